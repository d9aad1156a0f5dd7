//! Epochs in which the target takes part: a closed one is complete, and none leaks into the next.

use tautline::sim::{self, Network};
use tautline::{Datatype, ErrorKind, Lock, Op};

use super::{Rank, in_network};
use crate::support::everywhere::pattern;

scenarios! {
    every_size_is_put_and_got: [1, 3],
    the_tail_of_a_flood_is_there_when_wait_returns: [2],
    no_access_crosses_a_fence: [2, 3, 5, 8],
    a_post_counts_only_for_its_own_epoch_and_peer: [3],
    wrong_calls_are_refused_and_harm_nothing: [2],
}

fn every_size_is_put_and_got(&Rank { world, .. }: &Rank<'_>) {
    let (rank, size) = (world.rank(), world.size());
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
    with_each_kind!(world, u8, 150_000 + rank, |window| {
        assert_eq!(window.len_at(next).unwrap(), 150_000 + next);
        let epoch = window.fence().unwrap();
        for len in [0, 1, 240, 241, 1008, 1009, 8176, 8177, 149_990] {
            let put = epoch.iput(next, 3, pattern(len, rank)).unwrap();
            epoch.fence().unwrap();
            assert!(put.is_done());
            let (mut own, mut lent) = (vec![0; len], vec![0; len]);
            window.read(3, &mut own).unwrap();
            assert!(own == pattern(len, previous), "a put of {len} bytes");
            let owned = epoch.iget(next, 3, vec![0; len]).unwrap();
            world.endpoint().scope(|scope| {
                let get = epoch.iget(previous, 3, scope.lend_mut(&mut lent)).unwrap();
                epoch.fence().unwrap();
                assert!(get.is_done() && owned.is_done());
            });
            assert!(owned.wait().unwrap().0 == pattern(len, rank), "a get of {len} bytes");
            assert!(lent == pattern(len, (previous + size - 1) % size));
        }
        epoch.close().unwrap();
    });
}

fn the_tail_of_a_flood_is_there_when_wait_returns(&Rank { world, .. }: &Rank<'_>) {
    const PUTS: usize = 20_000;
    let other = 1 - world.rank();
    with_each_kind!(world, usize, PUTS, |window| {
        for round in 1..3 {
            let exposure = window.post(&[other]).unwrap();
            let epoch = window.start(&[other]).unwrap();
            (0..PUTS).for_each(|at| epoch.put(other, at, &[round * PUTS + at]).unwrap());
            epoch.close().unwrap();
            exposure.wait().unwrap();
            let mut values = vec![0; PUTS];
            window.read(0, &mut values).unwrap();
            assert!(values.into_iter().eq(round * PUTS..(round + 1) * PUTS));
        }
    });
}

/// Changing ranks overwrite and read one place, by frames in one epoch and directly in the next.
fn no_access_crosses_a_fence(&Rank { world, .. }: &Rank<'_>) {
    const LEN: usize = 1100;
    let mut random = fastrand::Rng::with_seed(1);
    with_each_kind!(world, u64, LEN, |window| {
        let mut expected = vec![0; world.size()];
        let epoch = window.fence().unwrap();
        for round in 1..80 {
            let (origin, target) = (random.usize(..world.size()), random.usize(..2));
            let (mine, mut seen) = (origin == world.rank(), [u64::MAX]);
            match random.usize(..4) {
                0 if mine => epoch.get(target, 0, &mut seen).unwrap(),
                1 if mine => seen[0] = epoch.fetch_and_op(target, 0, 0, Op::NoOp).unwrap(),
                0 | 1 => {}
                kind => {
                    if mine {
                        epoch.put(target, 0, &vec![round; [1, LEN][kind - 2]]).unwrap();
                    }
                    expected[target] = round;
                }
            }
            assert!([u64::MAX, expected[target]].contains(&seen[0]), "in round {round}");
            epoch.fence().unwrap();
        }
        epoch.close().unwrap();
        let mut own = [0];
        window.read(0, &mut own).unwrap();
        assert_eq!(own[0], expected[world.rank()]);
    });
}

/// Rank 0 alternates between two targets, each of which posts as early as it can.
fn a_post_counts_only_for_its_own_epoch_and_peer(rank: &Rank<'_>) {
    with_each_kind!(rank.world, u32, 1, |window| {
        for round in 1..20 {
            if rank.world.rank() == 0 {
                for target in [1 + round as usize % 2, 2 - round as usize % 2] {
                    window.start(&[target]).unwrap().put(target, 0, &[round]).unwrap();
                }
                continue;
            }
            if rank.world.rank() == 2 {
                rank.sleep_briefly();
            }
            let mut value = [0];
            window.read(0, &mut value).unwrap();
            assert_eq!(value, [round - 1], "a put came before its post");
            let mut exposure = window.post(&[0]).unwrap();
            while !exposure.test().unwrap() {
                rank.sleep_briefly();
            }
            window.read(0, &mut value).unwrap();
            assert_eq!(value, [round]);
        }
    });
}

fn wrong_calls_are_refused_and_harm_nothing(&Rank { world, .. }: &Rank<'_>) {
    #[track_caller]
    fn invalid<T: std::fmt::Debug>(outcome: tautline::Result<T>) {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Invalid);
    }
    let (rank, other) = (world.rank(), 1 - world.rank());
    let window = world.create_window(vec![0u8; 8 * rank]).unwrap();
    let raw = world.endpoint().window(window.raw().id());
    invalid(raw.put(1, 0, &[1u8]));
    [raw.complete(), raw.wait(), raw.unlock(0), raw.unlock_all(), raw.flush(None)]
        .into_iter()
        .for_each(invalid);
    [raw.post(&[2]), raw.start(&[0, 0]), raw.lock(2, Lock::Shared)].into_iter().for_each(invalid);
    invalid(raw.write(8 * rank, &[1u8]));

    raw.lock(0, Lock::Shared).unwrap();
    [raw.put(1, 0, &[1u8]), raw.lock(0, Lock::Shared), raw.fence(), raw.start(&[])]
        .into_iter()
        .for_each(invalid);
    raw.unlock(0).unwrap();

    raw.fence().unwrap();
    raw.put::<u8>(0, 0, &[]).unwrap();
    [raw.put(0, 0, &[1u8]), raw.put(1, 8, &[1u8]), raw.put(1, usize::MAX, &[1u8])]
        .into_iter()
        .for_each(invalid);
    invalid(raw.accumulate(1, 0, &[0; 4], (Datatype::F32, Op::BitOr)));
    invalid(raw.accumulate(1, 0, &[0; 3], (Datatype::U16, Op::Sum)));
    invalid(raw.get_accumulate(1, 0, &[0; 2], &mut [0; 4], (Datatype::U16, Op::Sum)));
    assert_eq!(raw.iget(other, 7, vec![5u8; 2]).unwrap_err().buffer, [5, 5]);
    raw.put(1, rank, &[7u8]).unwrap();
    invalid(raw.lock(0, Lock::Shared));
    raw.last_fence().unwrap();
    invalid(raw.put(1, 0, &[1u8]));

    assert_eq!(window.free().unwrap(), [7, 7, 0, 0, 0, 0, 0, 0][..8 * rank]);
    invalid(raw.fence());
}

/// How many frames rank 0 sends in all for each epoch with one small put.
fn frames_per_fence(size: usize) -> u64 {
    let frames = |epochs| {
        let mut settings = sim::Settings::default();
        (settings.card, settings.data_credits) = (false, 1000);
        let network = Network::new(0, settings);
        in_network(&network, sim::job(&network, size, &Default::default()).unwrap(), |rank| {
            let window = rank.world.create_window(vec![0u64; size]).unwrap();
            let epoch = window.fence().unwrap();
            for _ in 0..epochs {
                epoch.put(1, rank.world.rank(), &[1]).unwrap();
                epoch.fence().unwrap();
            }
            drop(epoch);
            window.free().unwrap();
        });
        (1..size).map(|to| network.traffic(0, to).frames).sum::<u64>()
    };
    (frames(60) - frames(10) + 25) / 50
}

#[test]
fn a_fence_takes_one_frame_on_two_ranks_and_logarithmically_many_on_more() {
    assert_eq!(frames_per_fence(2), 1);
    assert_eq!(frames_per_fence(16), 1 + 4);
}

#[test]
fn a_flood_of_puts_is_held_back_by_a_target_that_makes_no_call() {
    let network = Network::new(0, Default::default());
    let puts = std::cell::Cell::new(0);
    in_network(&network, sim::job(&network, 2, &Default::default()).unwrap(), |rank| {
        let window = rank.world.create_window(vec![0u64]).unwrap();
        let epoch = window.fence().unwrap();
        if rank.world.rank() == 0 {
            for _ in 0..10_000 {
                drop(epoch.iput(1, 0, vec![1]).unwrap());
                puts.set(puts.get() + 1);
            }
        } else {
            (0..100).for_each(|_| rank.sleep_briefly());
            assert!((1..2000).contains(&puts.get()), "{} puts were taken", puts.get());
        }
        drop(epoch);
        window.free().unwrap();
    });
}
