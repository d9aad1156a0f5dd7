//! Updates are atomic for each element and keep their origin's order, in every domain.

use std::time::Duration;

use tautline::sim::{self, Fault, When};
use tautline::{
    Compound, Datatype, Domain, Element, Endpoint, ErrorKind, Kernel, Lock, Op, Settings, Transport,
};

use super::{Rank, in_network};
use crate::support::everywhere::simulated;
use crate::support::processes::{self, Ranks};

scenarios! {
    no_update_is_lost: [1, 3],
    one_origins_updates_keep_their_order: [2],
    compounds_stay_whole_and_their_gaps_untouched: [3],
    a_narrow_update_leaves_its_neighbours_alone: [2],
    an_access_arrives_without_a_flush: [2],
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

/// Ten counters, two bytes of padding and eight more counters: no frame holds a whole number.
static WIDE: [Compound; 1] = [Compound { bytes: 20, gap: 10..12, kernel: wide_kernel }];

fn wide_kernel(op: Op) -> Option<Kernel> {
    let sum: Kernel = |into, from| {
        let bytes = into.iter_mut().zip(from).enumerate();
        for (_, (into, from)) in bytes.filter(|(at, _)| !WIDE[0].gap.contains(&(at % 20))) {
            *into += from;
        }
    };
    (op == Op::Sum).then_some(sum)
}

fn compounds_stay_whole_and_their_gaps_untouched(&Rank { world, .. }: &Rank<'_>) {
    const LEN: usize = 20 * 60;
    world.endpoint().define_compounds(&WIDE);
    with_each_kind!(world, u8, LEN + 3, |window| {
        let (epoch, raw) = (window.lock_all(Lock::Shared).unwrap(), window.raw());
        let (mut seen, wide) = ([0; LEN], Element::Compound(0));
        for round in 1..=4 {
            raw.accumulate(0, 3, &[1; LEN], (wide, Op::Sum)).unwrap();
            // Only this rank writes this gap, so its last value must stay.
            epoch.put(0, 3 + 20 * world.rank() + 10, &[round]).unwrap();
            epoch.flush().unwrap();
            raw.get_accumulate(0, 3, &[], &mut seen, (wide, Op::NoOp)).unwrap();
            assert_eq!(seen[20 * world.rank() + 10], round);
            for element in seen.chunks(20) {
                assert!(element[..10].iter().chain(&element[12..]).all(|&it| it == element[0]));
            }
        }
        for how in [(wide, Op::Max), (Element::Compound(1), Op::Sum)] {
            assert_eq!(raw.accumulate(0, 3, &[1; 20], how).unwrap_err().kind(), ErrorKind::Invalid);
        }
        world.barrier().unwrap();
        raw.get_accumulate(0, 3, &[], &mut seen, (wide, Op::NoOp)).unwrap();
        assert!(seen.chunks(20).all(|element| element[19] == 12 && element[11] == 0));
        drop(epoch);
    });
}

/// Rank 1 updates every other element of a word, while the owner stores to those between.
fn a_narrow_update_leaves_its_neighbours_alone(rank: &Rank<'_>) {
    const ROUNDS: u16 = 30;
    with_each_kind!(rank.world, u16, 4, |window| {
        let (epoch, mut own, mut stores) = (window.lock_all(Lock::Shared).unwrap(), [0; 4], 0);
        for _ in 0..if rank.world.rank() == 1 { ROUNDS } else { 0 } {
            [0, 2].into_iter().for_each(|at| epoch.accumulate(0, at, &[1], Op::Sum).unwrap());
        }
        while rank.world.rank() == 0 && own[2] < ROUNDS {
            rank.world.endpoint().wait_for_progress(Duration::from_micros(3));
            window.read(0, &mut own).unwrap();
            assert_eq!([own[1], own[3]], [stores; 2], "a store was undone");
            stores = stores.wrapping_add(1);
            [1, 3].into_iter().for_each(|at| window.write(at, &[stores]).unwrap());
        }
        drop(epoch);
    });
}

fn an_access_arrives_without_a_flush(rank: &Rank<'_>) {
    let world = rank.world;
    with_each_kind!(world, u32, 2, |window| {
        let (epoch, mut own) = (window.lock_all(Lock::Shared).unwrap(), [0; 2]);
        if world.rank() == 1 {
            epoch.accumulate(0, 0, &[1], Op::Replace).unwrap();
            epoch.put(0, 1, &[2]).unwrap();
            world.recv::<u8>(0, 0, &mut []).unwrap();
        } else {
            while own != [1, 2] {
                rank.sleep_briefly();
                window.sync().unwrap();
                window.read(0, &mut own).unwrap();
            }
            world.send::<u8>(1, 0, &[]).unwrap();
        }
        drop(epoch);
    });
}

/// Rank 1 dies or stops at some moment of its updates, often while it holds the lock.
#[test]
fn a_rank_that_dies_or_stops_inside_an_update_hangs_nobody() {
    let timeouts = std::cell::Cell::new(0);
    for seed in 0..48 {
        let ((network, settings), dies) = (simulated(4 * seed), seed % 2 == 0);
        let run = network.run_each(sim::job(&network, 3, &settings).unwrap(), |rank, endpoint| {
            let mut window = endpoint.world().allocate_window::<f64>(8).unwrap();
            assert_eq!(window.domain().unwrap(), Domain::Card);
            window.set_deadline((!dies).then_some(Duration::from_millis(50)));
            let epoch = window.lock_all(Lock::Shared).unwrap();
            endpoint.world().barrier().unwrap();
            let began = network.elapsed();
            if rank == 1 {
                let fault =
                    if dies { Fault::Kill(1) } else { Fault::Stall(1, Duration::from_secs(2)) };
                network.inject(When::After(Duration::from_micros(100 + 7 * seed)), fault);
            }
            let mut updates = (0..if dies { u32::MAX } else { 60 })
                .map(|_| epoch.accumulate(0, 0, &[1.0; 8], Op::Sum));
            let error = updates.find_map(Result::err).map(|error| (error.kind(), error.rank()));
            assert!(rank == 1 || network.elapsed() - began < Duration::from_secs(1), "seed {seed}");
            match error {
                _ if rank == 1 => {}
                Some((ErrorKind::RankFailed, Some(1))) if dies => {}
                Some((ErrorKind::TimedOut, None)) if !dies => timeouts.update(|count| count + 1),
                Some((ErrorKind::Abandoned, None)) | None if !dies => {}
                other => panic!("seed {seed}: {other:?}"),
            }
            drop(epoch);
            let _ = endpoint.world().barrier();
        });
        run.unwrap();
    }
    assert!(timeouts.get() > 0, "the rank was never stopped with the lock");
}

#[test]
fn a_long_update_takes_the_lock_more_than_once() {
    let body = |&Rank { world, .. }: &Rank<'_>| {
        let values: Vec<u32> = (0..40_000).collect();
        let window = world.allocate_window::<u32>(values.len()).unwrap();
        let (epoch, mut sums) = (window.fence().unwrap(), vec![0; values.len()]);
        epoch.accumulate(0, 0, &values, Op::Sum).unwrap();
        epoch.fence().unwrap();
        epoch.get_accumulate(0, 0, &[], &mut sums, Op::NoOp).unwrap();
        epoch.close().unwrap();
        assert!(sums.into_iter().eq(values.iter().map(|value| 2 * value)));
        window.free().unwrap();
    };
    super::in_job(2, ("TAUTLINE_TRANSPORT", "shm"), body);
    super::in_seeds(2, 1, body);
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
