//! Groups, and making and freeing communicators.

use std::time::Duration;

use tautline::sim::{self, Fault, When};
use tautline::{Any, Cancelled, Comm, ErrorKind, Group, InPlace, Likeness, Op};

use crate::support::everywhere::{everywhere, in_processes, in_sim, pattern, simulated};

/// Gathers each member's rank in the world.
fn member_ranks(comm: Comm<'_>) -> Vec<usize> {
    let mut ranks = vec![0; comm.size()];
    comm.allgather(&[comm.endpoint().world().rank()], &mut ranks).unwrap();
    ranks
}

#[test]
fn groups_are_ordered_sets_that_outlive_their_communicator() {
    in_sim(5, 1, |endpoint| {
        let (world, copy) = (endpoint.world(), endpoint.world().duplicate().unwrap());
        let all = copy.group().unwrap();
        copy.free().unwrap();
        let ranks = |group: tautline::Result<Group>| -> Vec<_> {
            let group = group.unwrap();
            (0..group.size()).map(|rank| group.translate(rank, &all).unwrap().unwrap()).collect()
        };
        let (a, b) = (all.include(&[4, 0, 2]).unwrap(), all.exclude(&[0, 3]).unwrap());
        assert_eq!(ranks(a.union(&b)), [4, 0, 2, 1]);
        assert_eq!(ranks(a.intersection(&b)), [4, 2]);
        assert_eq!(ranks(b.difference(&a)), [1]);
        assert_eq!(a.rank(), [Some(1), None, Some(2), None, Some(0)][world.rank()]);
        assert_eq!(Group::empty().union(&a).unwrap().rank(), a.rank());
        assert_eq!(a.translate(1, &b).unwrap(), None);
        assert_eq!(all.compare(&world.group().unwrap()).unwrap(), Likeness::Identical);
        assert_eq!(a.compare(&all.exclude(&[1, 3]).unwrap()).unwrap(), Likeness::Similar);
        assert_eq!(a.compare(&b).unwrap(), Likeness::Unequal);
        for wrong in [all.include(&[5]), all.include(&[1, 1]), all.exclude(&[9])] {
            assert_eq!(wrong.unwrap_err().kind(), ErrorKind::Invalid);
        }
        assert_eq!(a.translate(3, &b).unwrap_err().kind(), ErrorKind::Invalid);
    });
}

#[test]
fn groups_of_different_endpoints_do_not_mix() {
    let (network, settings) = simulated(0);
    let [a, b] = [(); 2].map(|()| sim::job(&network, 1, &settings).unwrap().remove(0));
    let theirs = b.world().group().unwrap();
    assert_eq!(a.world().group().unwrap().union(&theirs).unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(a.world().create(&theirs).unwrap_err().kind(), ErrorKind::Invalid);
}

#[test]
fn a_split_orders_each_colour_by_key_and_then_by_rank() {
    everywhere(6, |endpoint| {
        let (world, rank) = (endpoint.world(), endpoint.world().rank());
        let colour = [Some(0), Some(u64::MAX), Some(0), None, Some(0), Some(u64::MAX)][rank];
        let comm = world.split(colour, [5, 0, -1, 0, 5, 0][rank]).unwrap();
        let expected = colour.map(|colour| if colour == 0 { vec![2, 0, 4] } else { vec![1, 5] });
        assert_eq!(comm.map(member_ranks), expected);
        assert_eq!(comm.map(|comm| member_ranks(comm.duplicate().unwrap())), expected);
        world.barrier().unwrap();
    });
}

#[test]
fn a_split_by_host_joins_the_ranks_of_one_host() {
    in_processes(3, |endpoint| {
        let key = -(endpoint.world().rank() as i64);
        assert_eq!(member_ranks(endpoint.world().split_by_host(key).unwrap()), [2, 1, 0]);
    });
    in_sim(3, 1, |endpoint| assert_eq!(endpoint.world().split_by_host(0).unwrap().size(), 1));
}

#[test]
fn a_group_becomes_a_communicator_with_or_without_the_other_ranks() {
    in_sim(6, 4, |endpoint| {
        let (world, all) = (endpoint.world(), endpoint.world().group().unwrap());
        let lists = [vec![3, 0, 1], vec![5, 2]];
        let mine = lists.into_iter().find(|list| list.contains(&world.rank()));
        let group = all.include(mine.as_deref().unwrap_or(&[])).unwrap();
        let comm = world.create(&group).unwrap();
        assert_eq!(comm.map(member_ranks), mine);
        if let Some(comm) = comm {
            assert_eq!(comm.create(&all).unwrap_err().kind(), ErrorKind::Invalid);
            for _ in 0..2 {
                assert_eq!(Some(member_ranks(world.create_among(&group, 7).unwrap())), mine);
            }
        } else {
            assert_eq!(world.create_among(&group, 7).unwrap_err().kind(), ErrorKind::Invalid);
        }
        assert_eq!(member_ranks(world), [0, 1, 2, 3, 4, 5]);
    });
}

#[test]
fn live_ranks_can_make_a_communicator_after_a_death() {
    let (network, settings) = simulated(1);
    let ranks = sim::job(&network, 4, &settings).unwrap();
    network.inject(When::After(Duration::from_millis(10)), Fault::Kill(1));
    let run = network.run_each(ranks, |rank, endpoint| {
        let world = endpoint.world();
        let error = world.recv::<u8>(if rank == 1 { 0 } else { 1 }, 0, &mut []).unwrap_err();
        if rank != 1 {
            assert_eq!(world.duplicate().unwrap_err().kind(), error.kind());
            let live = world.group().unwrap().exclude(&[1]).unwrap();
            assert_eq!(member_ranks(world.create_among(&live, 0).unwrap()), [0, 2, 3]);
        }
    });
    run.unwrap();
}

#[test]
fn open_requests_outlive_a_free_and_nothing_else_does() {
    in_sim(2, 4, |endpoint| {
        let (world, comm) = (endpoint.world(), endpoint.world().duplicate().unwrap());
        let other = 1 - comm.rank();
        let receive = comm.irecv(other, 0, vec![0u8; 9000]).unwrap();
        let send = comm.isend(other, 0, pattern(9000, other)).unwrap();
        let sum = comm.iallreduce(InPlace, vec![2], Op::Sum).unwrap();
        comm.free().unwrap();
        for result in [comm.barrier(), comm.send(0, 0, &[0]), comm.free(), world.free()] {
            assert_eq!(result.unwrap_err().kind(), ErrorKind::Invalid);
        }
        assert!(receive.wait().unwrap().0 == pattern(9000, comm.rank()));
        assert_eq!(sum.wait().unwrap().0.1, [4]);
        send.wait().unwrap();
    });
}

#[test]
fn nothing_sent_on_a_freed_communicator_reaches_a_new_one() {
    everywhere(3, |endpoint| {
        let world = endpoint.world();
        let next = (world.rank() + 1) % 3;
        let mut unreceived = Vec::new();
        for round in 0..30u64 {
            let comm = world.duplicate().unwrap();
            // These may arrive before their communicator exists, or after it has gone.
            let wanted = comm.isend(next, 0, vec![round]).unwrap();
            let withdrawn = comm.issend(next, 0, vec![u64::MAX]).unwrap();
            withdrawn.start_cancel();
            let eager = comm.isend(next, 0, vec![0u8; 100]).unwrap();
            unreceived.push(comm.issend(next, 0, vec![0u8; 200]).unwrap());
            unreceived.push(comm.isend(next, 0, vec![0u8; 300_000]).unwrap());
            assert_eq!(comm.recv_vec::<u64>(Any, Any).unwrap().0, [round]);
            wanted.wait().unwrap();
            assert!(matches!(withdrawn.cancel(), Cancelled::Won(_)));
            comm.free().unwrap();
            // With a small budget this send uses a rendezvous, which the freed receiver refuses.
            assert!(eager.wait().err().is_none_or(|it| it.error.kind() == ErrorKind::Abandoned));
        }
        for send in unreceived {
            assert_eq!(send.wait().unwrap_err().error.kind(), ErrorKind::Abandoned);
        }
        world.barrier().unwrap();
    });
}

#[test]
fn tens_of_thousands_of_communicators_can_be_alive() {
    crate::support::processes::Ranks::new(2).run(|| {
        let endpoint = tautline::init().unwrap();
        let other = 1 - endpoint.world().rank();
        let comms: Vec<_> = (0..20_000).map(|_| endpoint.world().duplicate().unwrap()).collect();
        let sample = || comms.iter().enumerate().step_by(97);
        sample().for_each(|(index, comm)| comm.send(other, 0, &[index]).unwrap());
        for (index, comm) in sample().rev() {
            assert_eq!(comm.recv_vec::<usize>(Any, Any).unwrap().0, [index]);
        }
        comms.into_iter().for_each(|comm| comm.free().unwrap());
        endpoint.close().unwrap();
    });
}

#[test]
fn a_communicator_that_only_some_ranks_have_made_waits_for_none_of_the_others() {
    let half_made = [(); 3].map(|()| std::cell::Cell::new(0));
    for seed in 0..180 {
        let (network, settings) = simulated(seed);
        let (how, ranks) = (seed as usize % 3, sim::job(&network, 5, &settings).unwrap());
        let (busy, moment) = (std::cell::Cell::new(4), Duration::from_micros(seed / 3 * 7));
        if how < 2 {
            network.inject(When::FrameFrom(4, 1 + seed / 3), Fault::Kill(4));
        }
        let run = network.run_each(ranks, |rank, endpoint| {
            let world = endpoint.world();
            let survivors = world.group().unwrap().exclude(&[4]).unwrap();
            let until = endpoint.now() + moment;
            let make = || match how {
                0 => world.split((rank < 4).then_some(0), 0),
                1 => world.create(&survivors),
                _ => world.within((rank == 0).then_some(until)).duplicate().map(Some),
            };
            let made = Vec::from_iter(std::iter::repeat_with(make).take(400).map_while(Result::ok));
            for comm in made.into_iter().flatten() {
                if let Err(error) = comm.barrier() {
                    assert_eq!(error.kind(), ErrorKind::Revoked, "seed {seed}: {error}");
                    half_made[how].set(half_made[how].get() + 1);
                }
            }
            // Ranks stay, because a departure would end the other ranks' waits too.
            busy.set(busy.get() - usize::from(rank < 4));
            for _ in 0..1000 {
                if busy.get() == 0 {
                    return;
                }
                network.sleep(Duration::from_millis(1));
                endpoint.progress();
            }
            assert!(rank == 4, "seed {seed}: a rank still waits");
        });
        run.unwrap();
    }
    assert!(half_made.iter().all(|count| count.get() > 0), "{half_made:?}");
}
