//! The heap of rank 1 cannot grow. Whatever would pile up there is refused, all that is under way
//! can still end, and the process does not abort.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::process;
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tautline::{Access, Any, Cause, Comm, CompletionQueue, Error, ErrorKind, Failed, Gather};
use tautline::{Deadline, InPlace, Key, Op, Request, Result};

use crate::support::heap::{self, Shortage};
use crate::support::processes::{Ranks, crash, rank};

/// What is left: too little to begin, and enough to be refused at several sizes of the tables.
const LEFT_BYTES: [usize; 4] = [300 << 10, 1300 << 10, 2900 << 10, 9 << 20];
/// More than fit.
const MANY: usize = 200_000;

/// `body` gets a way to begin the shortage, which does nothing at rank 0.
fn starved(ranks: Ranks, body: impl Fn(&Comm<'_>, &dyn Fn() -> Option<Shortage>)) {
    for left in LEFT_BYTES {
        ranks.clone().env("LEFT_BYTES", left).on_each_transport(|| {
            let endpoint = tautline::init().unwrap();
            endpoint.world().barrier().unwrap();
            body(&endpoint.world(), &|| (rank() == 1).then(|| heap::leave(left)));
        });
    }
}

/// Keeps what `start` gives until it fails, in a list that need not grow.
#[track_caller]
fn until_refused<T, E: Into<Error>>(list: &mut Vec<T>, mut start: impl FnMut() -> Result<T, E>) {
    while list.len() < list.capacity() {
        match start().map_err(Into::into) {
            Ok(started) => list.push(started),
            Err(error) => return assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}"),
        }
    }
    panic!("all {} have fitted", list.len());
}

/// Rank 0 dies when rank 1 says so, and that ends all of rank 1's requests at once.
fn outlive<'e, B: tautline::Held>(
    world: &Comm<'e>,
    starve: &dyn Fn() -> Option<Shortage>,
    start: impl FnMut() -> Result<Request<'e, B>, Failed<B>>,
) {
    if rank() == 0 {
        world.recv::<u8>(1, u64::MAX, &mut []).unwrap();
        crash();
    }
    let (mut open, _shortage) = (Vec::with_capacity(MANY), starve());
    until_refused(&mut open, start);
    world.send::<u8>(0, u64::MAX, &[]).unwrap();
    for request in open {
        let error = request.wait().map(drop).unwrap_err().error;
        assert_eq!((error.kind(), error.rank()), (ErrorKind::RankFailed, Some(0)));
    }
}

#[test]
fn receives_are_refused_and_a_death_ends_those_that_are_open() {
    starved(Ranks::new(2).expect_death(0), |world, starve| {
        world.endpoint().scope(|scope| {
            outlive(world, starve, || world.irecv(0, 0, scope.lend_mut::<u8>(&mut [])));
        });
    });
}

#[test]
fn sends_are_refused_and_a_death_ends_those_that_are_open() {
    starved(Ranks::new(2).expect_death(0), |world, starve| {
        let data = Arc::<[u8]>::from(vec![7; 300_000]);
        outlive(world, starve, || world.issend(0, 0, data.clone()));
    });
}

#[test]
fn collectives_are_refused_and_a_death_ends_those_that_are_open() {
    starved(Ranks::new(2).expect_death(0), |world, starve| {
        outlive(world, starve, || world.ibarrier());
    });
}

#[test]
fn dropped_sends_arrive_though_there_is_no_memory_to_keep_their_buffers() {
    starved(Ranks::new(2), |world, starve| {
        let (data, mut count) = (Arc::<[u8]>::from([7; 100]), [0]);
        if rank() == 0 {
            world.recv(1, 1, &mut count).unwrap();
            return (0..count[0])
                .for_each(|_| assert_eq!(world.recv_vec::<u8>(1, 0).unwrap().0, *data));
        }
        let (mut open, _shortage) = (Vec::with_capacity(MANY), starve());
        until_refused(&mut open, || world.issend(0, 0, data.clone()));
        count[0] = open.len();
        let _less = heap::leave(140 << 10);
        open.clear();
        world.send(0, 1, &count).unwrap();
    });
}

#[test]
fn a_queue_says_when_it_is_full_and_can_be_dropped() {
    starved(Ranks::new(2), |world, starve| {
        if rank() == 1 {
            let (endpoint, mut tickets) = (world.endpoint(), Vec::with_capacity(MANY));
            let (mut queue, _shortage) = (CompletionQueue::new(endpoint), starve());
            until_refused(&mut tickets, || {
                queue.try_reserve(endpoint, 1)?;
                Ok::<_, Error>(queue.push(world.irecv(0, 0, Vec::<u8>::new())?, 0))
            });
            let _less = heap::leave(140 << 10);
            drop(queue);
            endpoint.progress();
        }
        world.barrier().unwrap();
        // None of its receives is left to take this.
        world.sendrecv((1 - world.rank(), 0, &[1u8]), (Any, 0, &mut [0u8])).unwrap();
    });
}

#[test]
fn a_flood_that_cannot_be_kept_ends_the_link_and_leaves_no_gap() {
    // Kept in the queue's own nodes, in the pool, and as offers.
    for (words, budget) in [(1, "1GiB"), (100, "1GiB"), (100, "0")] {
        starved(Ranks::new(2).env("TAUTLINE_EAGER_BUDGET", budget), |world, starve| {
            if rank() == 0 {
                world.recv::<u8>(1, 0, &mut []).unwrap();
                (0..MANY / 2).for_each(|at| drop(world.isend(1, 0, vec![at; words]).unwrap()));
                let error = world.recv::<u8>(1, 0, &mut []).unwrap_err();
                return assert_eq!(error.kind(), ErrorKind::RankFailed, "{error}");
            }
            let (mut into, _shortage) = (vec![0usize; words], starve());
            world.send::<u8>(0, 0, &[]).unwrap();
            let error = world.recv::<u8>(0, 1, &mut []).unwrap_err();
            assert_eq!((error.kind(), error.cause()), (ErrorKind::Local, Some(Cause::LocalFault)));
            assert!(error.to_string().contains("out of memory"), "{error}");
            let kept = std::iter::from_fn(|| world.recv(0, 0, &mut into).ok().map(|_| into[0]));
            assert!(kept.zip(0..).all(|(got, sent)| got == sent));
        });
    }
}

#[test]
fn some_unexpected_messages_are_still_kept_once_new_work_is_refused() {
    Ranks::new(2).on_each_transport(|| {
        let (endpoint, mut data) = (tautline::init().unwrap(), [7u8; 1000]);
        let world = endpoint.world();
        world.barrier().unwrap();
        if rank() == 0 {
            world.recv::<u8>(1, 0, &mut []).unwrap();
            return (0..100).for_each(|tag| world.send(1, tag, &data).unwrap());
        }
        let _shortage = heap::leave(1000 << 10);
        assert_eq!(world.send(1, 0, &data).unwrap_err().kind(), ErrorKind::OutOfMemory);
        world.send::<u8>(0, 0, &[]).unwrap();
        (0..100).rev().for_each(|tag| _ = world.recv(0, tag, &mut data).unwrap());
    });
}

#[test]
fn a_message_that_cannot_be_kept_is_a_failure_even_if_its_sender_has_left_in_good_order() {
    Ranks::new(3).env("TAUTLINE_TRANSPORT", "shm").run(|| {
        let endpoint = tautline::init().unwrap();
        let (world, mut other) = (endpoint.world(), [0; 2]);
        // It might have been waiting for rank 1 to pass the message on.
        if rank() == 2 {
            assert_eq!(endpoint.wait_failure(Deadline::NEVER).unwrap().rank, 0);
            return world.send::<u8>(1, 0, &[]).unwrap();
        }
        // Rank 1 says when by a pipe, since a call might take the message in too early.
        let (reader, mut writer) = std::io::pipe().unwrap();
        let own = [process::id() as i32, reader.as_raw_fd()];
        world.sendrecv((1 - world.rank(), 0, &own), (1 - world.rank(), 0, &mut other)).unwrap();
        let [pid, pipe] = other;
        if rank() == 0 {
            File::open(format!("/proc/{pid}/fd/{pipe}")).unwrap().read_exact(&mut [0]).unwrap();
            world.send(1, 0, &[0u8; 1000]).unwrap();
            return endpoint.close().unwrap();
        }
        let sender = pidfd_open(Pid::from_raw(pid).unwrap(), PidfdFlags::empty()).unwrap();
        let heard = world.irecv(2, 0, Vec::<u8>::new()).unwrap();
        writer.write_all(&[0]).unwrap();
        poll(&mut [PollFd::new(&sender, PollFlags::IN)], None).unwrap();
        let shortage = heap::leave(500 << 10);
        let error = world.recv::<u8>(0, 1, &mut []).unwrap_err();
        drop(shortage);
        assert!(error.to_string().contains("out of memory"), "{error}");
        heard.wait().unwrap();
    });
}

#[test]
fn a_collective_that_cannot_begin_fails_at_every_rank() {
    Ranks::new(2).on_each_transport(|| {
        let endpoint = tautline::init().unwrap();
        let world = endpoint.world();
        let shortage = (rank() == 1).then(|| heap::leave(100 << 10));
        if rank() == 0 {
            // Not before, or rank 1 would have to keep its part.
            world.recv::<u8>(1, 0, &mut []).unwrap();
        }
        let error = world.duplicate().unwrap_err();
        drop(shortage);
        let kind = if rank() == 1 { ErrorKind::OutOfMemory } else { ErrorKind::Abandoned };
        assert_eq!(
            (error.kind(), world.barrier().unwrap_err().kind()),
            (kind, ErrorKind::Abandoned)
        );
        if rank() == 1 {
            world.send::<u8>(0, 0, &[]).unwrap();
        }
    });
}

#[test]
fn messages_to_oneself_are_refused_and_the_rest_can_be_received() {
    starved(Ranks::new(2).env("TAUTLINE_EAGER_BUDGET", "1GiB"), |world, starve| {
        if rank() == 1 {
            let (mut sent, mut into, _shortage) = (Vec::with_capacity(MANY), [0; 50], starve());
            let mut numbers = 0usize..;
            until_refused(&mut sent, || {
                let number = numbers.next().unwrap();
                world.send(1, number as u64, &[number; 50]).map(|()| number)
            });
            // In an order that needs an index.
            for &number in sent.iter().rev() {
                world.recv(1, number as u64, &mut into).unwrap();
                assert_eq!(into, [number; 50]);
            }
        }
    });
}

#[test]
fn communicators_and_windows_are_refused_at_every_rank() {
    starved(Ranks::new(2), |world, starve| {
        let (mut comms, mut windows) = (Vec::with_capacity(MANY), Vec::with_capacity(MANY));
        let shortage = starve();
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
        windows.drain(..).for_each(|window| drop(window.free().unwrap()));
        drop(shortage);
        world.duplicate().unwrap().barrier().unwrap();
    });
}

#[test]
fn keys_and_puts_are_refused() {
    starved(Ranks::new(2), |world, starve| {
        let (endpoint, mut region) = (world.endpoint(), world.endpoint().allocate(MANY).unwrap());
        let target = endpoint.export(region.split_off(MANY - 1), Access::ReadWrite).unwrap();
        let mut blob = target.key().to_bytes();
        world.broadcast(0, &mut blob).unwrap();
        if rank() == 1 {
            let key = Key::from_bytes(&blob).unwrap();
            let (mut puts, mut exports) = (Vec::with_capacity(MANY), Vec::with_capacity(MANY));
            let _shortage = starve();
            until_refused(&mut exports, || {
                endpoint.export(region.split_off(region.len() - 1), Access::Read)
            });
            exports.clear();
            until_refused(&mut puts, || world.iput((0, &key), &[0..1, 0..1], &[7u8; 2][..], None));
            puts.into_iter().for_each(|put| _ = put.wait().unwrap());
        }
        world.barrier().unwrap();
    });
}

#[test]
fn a_collective_without_scratch_fails_at_every_rank_and_a_long_list_of_parts_is_refused() {
    Ranks::new(2).on_each_transport(|| {
        let (endpoint, mut data) = (tautline::init().unwrap(), vec![1u64; 1 << 20]);
        let (world, parts) = (endpoint.world(), Gather(vec![&[0u8][..]; MANY]));
        let comm = world.duplicate().unwrap();
        let _shortage = (rank() == 1).then(|| heap::leave(1300 << 10));
        let kind = if rank() == 1 { ErrorKind::OutOfMemory } else { ErrorKind::Abandoned };
        assert_eq!(comm.allreduce(InPlace, &mut data, Op::Sum).unwrap_err().kind(), kind);
        if rank() == 1 {
            let failed = world.isend(0, 0, parts).unwrap_err();
            assert_eq!((failed.error.kind(), failed.buffer.0.len()), (kind, MANY));
        }
        world.barrier().unwrap();
    });
}

#[test]
fn a_refusal_takes_no_memory_at_all() {
    Ranks::new(1).run(|| {
        let endpoint = tautline::init().unwrap();
        let (world, shortage) = (endpoint.world(), heap::leave(0));
        let errors = [
            world.irecv(0, 0, Vec::<u8>::new()).unwrap_err().error,
            world.issend(0, 0, Vec::<u8>::new()).unwrap_err().error,
            world.ibarrier().unwrap_err().error,
            world.send(0, 0, &[0u8; 100]).unwrap_err(),
        ];
        drop(shortage);
        for error in errors {
            assert_eq!(format!("{error:?}"), "OutOfMemory: this process is out of memory");
        }
    });
}
