//! Updates are atomic for each element and keep their origin's order, in every domain.

use tautline::sim::{self, Fault, When};
use tautline::{Datatype, Domain, Endpoint, Lock, Op, Settings, Transport};

use super::{Rank, in_network};
use crate::support::everywhere::simulated;
use crate::support::processes::{self, Ranks};

scenarios! {
    no_update_is_lost: [1, 3],
    one_origins_updates_keep_their_order: [2],
}

fn no_update_is_lost(&Rank { world, .. }: &Rank<'_>) {
    const ROUNDS: u64 = 20;
    let total = ROUNDS * world.size() as u64;
    with_each_kind!(world, u64, 8, |window| {
        let (epoch, raw) = (window.lock_all(Lock::Shared).unwrap(), window.raw());
        let mut tickets = 0;
        for _ in 0..ROUNDS {
            tickets += epoch.fetch_and_op(0, 0, 1, Op::Sum).unwrap();
            let mut seen = 0;
            while let now = epoch.compare_and_swap(0, 1, seen, seen + 1).unwrap()
                && now != seen
            {
                seen = now;
            }
            raw.accumulate(0, 16, &0.5f64.to_ne_bytes(), (Datatype::F64, Op::Sum)).unwrap();
            // These bytes span two words, and the next element is not aligned.
            raw.accumulate(0, 29, &[1; 6], (Datatype::U8, Op::Sum)).unwrap();
            raw.accumulate(0, 46, &1u32.to_ne_bytes(), (Datatype::U32, Op::Sum)).unwrap();
        }
        epoch.close().unwrap();
        let mut sum = [0];
        world.allreduce(&[tickets], &mut sum, Op::Sum).unwrap();
        assert_eq!(sum, [total * (total - 1) / 2], "a ticket was drawn twice");
        if world.rank() == 0 {
            let (mut words, mut bytes) = ([0; 3], [0u8; 28]);
            window.read(0, &mut words).unwrap();
            raw.read(24, &mut bytes).unwrap();
            assert_eq!(words, [total, total, (total as f64 / 2.0).to_bits()]);
            let mut expected = [0; 28];
            expected[5..11].fill(total as u8);
            expected[22] = total as u8;
            assert_eq!(bytes, expected);
        }
    });
}

fn one_origins_updates_keep_their_order(&Rank { world, .. }: &Rank<'_>) {
    const LEN: usize = 700;
    let other = 1 - world.rank();
    let values: Vec<i32> = (0..LEN as i32).collect();
    with_each_kind!(world, i32, LEN + 2, |window| {
        let (epoch, mut earlier) = (window.fence().unwrap(), vec![0; LEN]);
        epoch.accumulate(other, 1, &values, Op::Replace).unwrap();
        epoch.accumulate(other, 1, &[-3; LEN], Op::Product).unwrap();
        epoch.get_accumulate(other, 1, &[-300; LEN], &mut earlier, Op::Max).unwrap();
        assert!(earlier.iter().copied().eq(values.iter().map(|value| -3 * value)));
        assert_eq!(epoch.compare_and_swap(other, 2, 99, 5).unwrap(), -3);
        epoch.get_accumulate(other, 1, &[], &mut earlier, Op::NoOp).unwrap();
        assert!(earlier.iter().copied().eq(values.iter().map(|value| (-3 * value).max(-300))));
        epoch.close().unwrap();
        let mut own = vec![9; LEN + 2];
        window.read(0, &mut own).unwrap();
        assert_eq!(own, [&[0], &earlier[..], &[0]].concat());
    });
}

#[test]
fn a_fetch_may_be_longer_than_one_round() {
    super::in_seeds(2, 4, |&Rank { world, .. }| {
        let values: Vec<u8> = crate::support::everywhere::pattern(70_001, 0);
        let window = world.create_window(values.clone()).unwrap();
        let (epoch, mut earlier) = (window.fence().unwrap(), vec![0; values.len()]);
        epoch.get_accumulate(1 - world.rank(), 0, &values, &mut earlier, Op::BitXor).unwrap();
        epoch.close().unwrap();
        assert!(earlier == values && window.free().unwrap().iter().all(|&byte| byte == 0));
    });
}

#[test]
fn a_window_over_shm_and_tcp_has_one_domain() {
    Ranks::new(3).env("TAUTLINE_TRANSPORT", "auto").run(|| {
        let mut settings = Settings::from_env().unwrap();
        if processes::rank() == 2 {
            settings = settings.transport(Transport::Tcp);
        }
        super::run(Endpoint::join(&settings).unwrap(), None, |rank| {
            let window = rank.world.allocate_window::<u8>(1).unwrap();
            assert_eq!(window.raw().domain().unwrap(), Domain::Software);
            if rank.world.rank() == 1 {
                assert_eq!([0, 2].map(|to| rank.transport(to)), [Transport::Shm, Transport::Tcp]);
                assert!(window.raw().address_of(0).unwrap().is_some());
            }
            window.free().unwrap();
            no_update_is_lost(rank);
            super::passive::locks_exclude(rank);
        });
    });
}

#[test]
fn one_key_that_no_card_serves_puts_the_window_into_software() {
    for (network, settings) in [0, 1].map(simulated) {
        in_network(&network, sim::job(&network, 3, &settings).unwrap(), |rank| {
            for (failures, domain) in [(0, Domain::Card), (1, Domain::Software)] {
                if rank.world.rank() == 1 {
                    network.inject(When::Now, Fault::FailRegistrations(1, failures));
                }
                let window = rank.world.create_window(vec![0u64]).unwrap();
                assert_eq!(window.raw().domain().unwrap(), domain);
                let epoch = window.lock_all(Lock::Shared).unwrap();
                (0..30).for_each(|at| epoch.accumulate(at % 3, 0, &[1], Op::Sum).unwrap());
                epoch.close().unwrap();
                assert_eq!(window.free().unwrap(), [30]);
            }
        });
    }
}
