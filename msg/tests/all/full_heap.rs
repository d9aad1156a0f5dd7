//! The heap of rank 1 cannot grow. Work that would pile up there is refused with `OutOfMemory`
//! while small allocations still have room, so the process does not abort.

use std::sync::Arc;

use tautline::sim::{self, Fault, When};
use tautline::{Access, Cause, Comm, CompletionQueue, Error, ErrorKind, Failed, Gather};
use tautline::{InPlace, Key, Op, Request, Result};

use crate::support::heap::{self, Limit};
use crate::support::processes::{Ranks, crash, rank};
use crate::support::simulated::{SECOND, quiet_job, serve_for};

/// How far the heap may grow: not enough for any work, and enough for tables of two sizes.
const FREE_BYTES: [usize; 3] = [700 << 10, 1300 << 10, 9 << 20];
/// More items than fit into any of those.
const MANY: usize = 200_000;

/// Runs `body` once for each of [`FREE_BYTES`]. Its second argument limits the heap of rank 1.
fn with_limits(ranks: Ranks, body: impl Fn(&Comm<'_>, &dyn Fn() -> Option<Limit>)) {
    for free in FREE_BYTES {
        ranks.clone().env("FREE_BYTES", free).on_each_transport(|| {
            let endpoint = tautline::init().unwrap();
            endpoint.world().barrier().unwrap();
            body(&endpoint.world(), &|| (rank() == 1).then(|| heap::limit(free)));
        });
    }
}

/// Calls `start` until it is refused, and keeps the results in `list`, which must not grow.
#[track_caller]
fn until_refused<T, E: Into<Error>>(list: &mut Vec<T>, mut start: impl FnMut() -> Result<T, E>) {
    while list.len() < list.capacity() {
        match start().map_err(Into::into) {
            Ok(started) => list.push(started),
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
                return assert!(heap::free_bytes() > 256 << 10, "{} are free", heap::free_bytes());
            }
        }
    }
    panic!("all {} have fitted", list.len());
}

/// Rank 1 starts requests until one is refused. Those that were admitted end when rank 0 dies.
fn pile_up<'e, B: tautline::Held>(
    world: &Comm<'e>,
    limit: &dyn Fn() -> Option<Limit>,
    start: impl FnMut() -> Result<Request<'e, B>, Failed<B>>,
) {
    if rank() == 0 {
        world.recv::<u8>(1, u64::MAX, &mut []).unwrap();
        crash();
    }
    let (mut open, limit) = (Vec::with_capacity(MANY), limit());
    until_refused(&mut open, start);
    drop(limit);
    world.send::<u8>(0, u64::MAX, &[]).unwrap();
    for request in open {
        let error = request.wait().map(drop).unwrap_err().error;
        assert_eq!((error.kind(), error.rank()), (ErrorKind::RankFailed, Some(0)));
    }
}

#[test]
fn receives_are_refused() {
    with_limits(Ranks::new(2).expect_death(0), |world, limit| {
        pile_up(world, limit, || world.irecv(0, 0, Vec::<u8>::new()));
    });
}

#[test]
fn sends_are_refused() {
    with_limits(Ranks::new(2).expect_death(0), |world, limit| {
        let data = Arc::<[u8]>::from(vec![7; 300_000]);
        pile_up(world, limit, || world.issend(0, 0, data.clone()));
    });
}

#[test]
fn collectives_are_refused() {
    with_limits(Ranks::new(2).expect_death(0), |world, limit| {
        pile_up(world, limit, || world.ibarrier())
    });
}

#[test]
fn a_refused_collective_uses_up_its_turn_and_fails_at_every_rank() {
    Ranks::new(2).on_each_transport(|| {
        let endpoint = tautline::init().unwrap();
        let (world, comm) = (endpoint.world(), endpoint.world().duplicate().unwrap());
        if rank() == 1 {
            let (mut open, _limit) = (Vec::with_capacity(MANY), heap::limit(700 << 10));
            until_refused(&mut open, || world.irecv(0, 1, Vec::<u8>::new()));
            assert_eq!(comm.ibarrier().unwrap_err().error.kind(), ErrorKind::OutOfMemory);
        }
        // Rank 0 sends nothing while the heap is limited, since that might end the link.
        world.broadcast(1, &mut [0u8]).unwrap();
        assert_eq!(comm.barrier().unwrap_err().kind(), ErrorKind::Abandoned);
        world.barrier().unwrap();
    });
}

#[test]
fn a_completion_queue_says_when_it_cannot_grow() {
    with_limits(Ranks::new(2), |world, limit| {
        if rank() == 1 {
            let (endpoint, mut tickets) = (world.endpoint(), Vec::with_capacity(MANY));
            let (mut queue, _limit) = (CompletionQueue::new(endpoint), limit());
            until_refused(&mut tickets, || {
                queue.try_reserve(endpoint, 1)?;
                Ok::<_, Error>(queue.push(world.irecv(0, 0, Vec::<u8>::new())?, 0))
            });
        }
        world.broadcast(1, &mut [0u8]).unwrap();
    });
}

#[test]
fn a_flood_that_cannot_be_kept_ends_the_link_and_leaves_no_gap() {
    // Tiny eager messages, larger ones, and requests to send are each stored differently.
    for (words, budget) in [(1, "1GiB"), (100, "1GiB"), (100, "0")] {
        Ranks::new(2).env("TAUTLINE_EAGER_BUDGET", budget).on_each_transport(|| {
            let endpoint = tautline::init().unwrap();
            let world = endpoint.world();
            if rank() == 0 {
                world.recv::<u8>(1, 0, &mut []).unwrap();
                (0..50_000usize).for_each(|at| drop(world.isend(1, 0, vec![at; words]).unwrap()));
                let error = world.recv::<u8>(1, 0, &mut []).unwrap_err();
                return assert_eq!(error.kind(), ErrorKind::RankFailed, "{error}");
            }
            let (mut into, never) = (vec![0usize; words], world.irecv(0, 1, Vec::<u8>::new()));
            world.send::<u8>(0, 0, &[]).unwrap();
            let limit = heap::limit(1300 << 10);
            let error = never.unwrap().wait().unwrap_err().error;
            drop(limit);
            assert_eq!((error.kind(), error.cause()), (ErrorKind::Local, Some(Cause::LocalFault)));
            assert!(error.to_string().contains("out of memory"), "{error}");
            let kept = std::iter::from_fn(|| world.recv(0, 0, &mut into).ok().map(|_| into[0]));
            assert_eq!(kept.zip(0..).find(|(got, sent)| got != sent), None);
        });
    }
}

#[test]
fn messages_to_oneself_are_refused_and_the_rest_can_be_received() {
    with_limits(Ranks::new(2).env("TAUTLINE_EAGER_BUDGET", "1GiB"), |world, limit| {
        if rank() == 1 {
            let (mut sent, mut into, limit) = (Vec::with_capacity(MANY), [0; 50], limit());
            let mut numbers = 0usize..;
            until_refused(&mut sent, || {
                let number = numbers.next().unwrap();
                world.send(1, 0, &[number; 50]).map(|()| number)
            });
            drop(limit);
            for number in sent {
                world.recv(1, 0, &mut into).unwrap();
                assert_eq!(into, [number; 50]);
            }
        }
    });
}

#[test]
fn communicators_and_windows_are_refused_at_every_rank() {
    with_limits(Ranks::new(2), |world, limit| {
        let (mut comms, mut windows) = (Vec::with_capacity(MANY), Vec::with_capacity(MANY));
        let limit = limit();
        until_refused(&mut comms, || world.duplicate());
        assert_eq!(world.split(Some(0), 0).unwrap_err().kind(), ErrorKind::OutOfMemory);
        comms.drain(..).for_each(|comm| comm.free().unwrap());
        let error = loop {
            match world.create_window(Vec::<u8>::new()) {
                Ok(window) => windows.push(window),
                Err(failed) => break failed.error,
            }
        };
        let kind = if rank() == 1 { ErrorKind::OutOfMemory } else { ErrorKind::Abandoned };
        assert_eq!(error.kind(), kind, "{error}");
        drop(limit);
        windows.drain(..).for_each(|window| drop(window.free().unwrap()));
        world.duplicate().unwrap().barrier().unwrap();
    });
}

#[test]
fn keys_and_puts_are_refused() {
    with_limits(Ranks::new(2), |world, limit| {
        let (endpoint, mut region) = (world.endpoint(), world.endpoint().allocate(MANY).unwrap());
        let target = endpoint.export(region.split_off(MANY - 1), Access::ReadWrite).unwrap();
        let mut blob = target.key().to_bytes();
        world.broadcast(0, &mut blob).unwrap();
        if rank() == 1 {
            let key = Key::from_bytes(&blob).unwrap();
            let (mut puts, mut exports) = (Vec::with_capacity(MANY), Vec::with_capacity(MANY));
            let limit = limit();
            until_refused(&mut exports, || {
                endpoint.export(region.split_off(region.len() - 1), Access::Read)
            });
            exports.clear();
            until_refused(&mut puts, || world.iput((0, &key), &[0..1, 0..1], &[7u8; 2][..], None));
            drop(limit);
            puts.into_iter().for_each(|put| _ = put.wait().unwrap());
        }
        world.broadcast(1, &mut [0u8]).unwrap();
    });
}

#[test]
fn scratch_space_and_lists_whose_size_the_caller_sets_are_refused() {
    Ranks::new(2).on_each_transport(|| {
        let (endpoint, mut data) = (tautline::init().unwrap(), vec![1u64; 1 << 20]);
        let (world, parts) = (endpoint.world(), Gather(vec![&[0u8][..]; MANY]));
        let comm = world.duplicate().unwrap();
        let _limit = (rank() == 1).then(|| heap::limit(1300 << 10));
        let kind = if rank() == 1 { ErrorKind::OutOfMemory } else { ErrorKind::Abandoned };
        assert_eq!(comm.allreduce(InPlace, &mut data, Op::Sum).unwrap_err().kind(), kind);
        if rank() == 1 {
            let failed = world.isend(0, 0, parts).unwrap_err();
            assert_eq!((failed.error.kind(), failed.buffer.0.len()), (kind, MANY));
        }
        world.barrier().unwrap();
    });
}

/// What happens first, when rank 2 learns both that it cannot keep the messages of rank 0 and
/// that rank 0 is closing.
#[derive(Clone, Copy, PartialEq)]
enum First {
    /// Rank 2 ends the link, and rank 0 closes later without having noticed.
    Cut,
    /// Rank 0 has closed, and rank 2 finds its messages and its goodbye together.
    Close,
    /// Other ranks tell rank 2 of the close, and the messages arrive only afterwards.
    Gossip,
}

/// Rank 2 loses a broadcast that it should pass on to rank 3, whose wait must then end.
fn lose_the_messages_of_a_rank_that_closes(first: First) {
    // The limit on the heap holds for the whole process, so the simulation gets its own.
    Ranks::new(1).run(|| {
        let mut settings = sim::Settings::default();
        (settings.data_credits, settings.queue_depth) = (100, 100);
        let (network, ranks) = quiet_job(4, settings);
        let sleep_until = |seconds: u32| network.sleep(seconds * SECOND - network.elapsed());
        let run = network.run_each(ranks, |rank, endpoint| {
            let (world, mut data) = (endpoint.world(), [0u8; 1000]);
            serve_for(&endpoint, SECOND / 2);
            if rank == 0 {
                sleep_until(1);
                if first == First::Gossip {
                    network.inject(When::Now, Fault::CutOneWay(0, 2));
                }
                (0..60).for_each(|_| world.send(2, 1, &[0u8; 4000]).unwrap());
                world.broadcast(0, &mut data).unwrap();
                sleep_until(if first == First::Cut { 4 } else { 2 });
                return drop(endpoint.close());
            }
            if rank == 2 {
                let never = world.irecv(0, 2, Vec::<u8>::new()).unwrap();
                sleep_until(3);
                if first == First::Gossip {
                    serve_for(&endpoint, SECOND / 2);
                    network.inject(When::Now, Fault::Heal);
                }
                let limit = heap::limit(400 << 10);
                let error = never.wait().unwrap_err().error;
                drop(limit);
                assert!(error.to_string().contains("out of memory"), "{error}");
            } else if first == First::Close {
                sleep_until(5);
            }
            let outcome = world.broadcast(0, &mut data);
            if rank == 3 {
                assert_eq!(outcome.unwrap_err().kind(), ErrorKind::RankFailed);
                assert!(network.elapsed() < 30 * SECOND, "only a departure ended the wait");
            }
            serve_for(&endpoint, 60 * SECOND);
        });
        run.unwrap();
    });
}

#[test]
fn a_sender_that_is_cut_off_before_it_closes_counts_as_failed_everywhere() {
    lose_the_messages_of_a_rank_that_closes(First::Cut);
}

#[test]
fn a_sender_that_is_cut_off_after_it_has_closed_counts_as_failed_everywhere() {
    lose_the_messages_of_a_rank_that_closes(First::Close);
}

#[test]
fn a_sender_that_is_cut_off_after_gossip_of_its_close_counts_as_failed_everywhere() {
    lose_the_messages_of_a_rank_that_closes(First::Gossip);
}

#[test]
fn a_refused_collective_fails_at_a_member_without_a_link() {
    Ranks::new(1).run(|| {
        let (network, ranks) = quiet_job(6, sim::Settings::default());
        let run = network.run_each(ranks, |rank, endpoint| {
            let (world, comm) = (endpoint.world(), endpoint.world().duplicate().unwrap());
            serve_for(&endpoint, SECOND);
            if rank == 1 {
                assert!(world.path(4).unwrap().is_none());
                let (mut open, _limit) = (Vec::with_capacity(MANY), heap::limit(700 << 10));
                until_refused(&mut open, || world.irecv(0, 1, Vec::<u8>::new()));
                assert_eq!(comm.ibarrier().unwrap_err().error.kind(), ErrorKind::OutOfMemory);
            } else {
                network.sleep(SECOND);
                assert_eq!(comm.barrier().unwrap_err().kind(), ErrorKind::Abandoned);
                assert!(
                    world.failed_ranks().unwrap().is_empty() && network.elapsed() < 30 * SECOND
                );
            }
            serve_for(&endpoint, 60 * SECOND);
        });
        run.unwrap();
    });
}
