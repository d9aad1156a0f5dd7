//! A rank with a full heap drops something that a third rank waits for. That rank must hear of it.

use std::fs::File;
use std::io::{PipeWriter, Read};
use std::os::fd::AsRawFd;
use std::time::Duration;

use tautline::{Comm, ErrorKind};

use crate::support::heap;
use crate::support::processes::{Ranks, rank};

/// Keeps these ranks from closing, which would end the others' waits too, until all have got here.
/// A guest may have been cut off, and is then not waited for.
fn meet(world: &Comm<'_>, host: usize, guests: &[usize]) {
    if world.rank() == host {
        guests.iter().for_each(|&guest| _ = world.recv::<u8>(guest, 9, &mut []));
        guests.iter().for_each(|&guest| _ = world.send::<u8>(guest, 9, &[]));
    } else {
        let _ = world.sendrecv::<u8, u8>((host, 9, &[]), (host, 9, &mut []));
    }
}

#[test]
fn a_sender_that_is_cut_off_while_it_closes_counts_as_failed_everywhere() {
    // Any order of the cut and the close must pass. These are the two that no link shows.
    for hears_gossip_first in [false, true] {
        Ranks::new(4).env("GOSSIP_FIRST", hears_gossip_first).on_each_transport(|| {
            let (endpoint, mut data) = (tautline::init().unwrap(), [0u8; 1000]);
            let world = endpoint.world();
            if rank() == 0 {
                world.recv::<u8>(2, 0, &mut []).unwrap();
                // Enough to keep a close over TCP waiting for its reader.
                let sent = (world.broadcast(0, &mut data))
                    .and_then(|()| (0..28).try_for_each(|_| world.send(2, 1, &[0u8; 8000])));
                return drop((sent, endpoint.close()));
            }
            if rank() == 2 {
                let never = world.irecv(0, 2, Vec::<u8>::new()).unwrap();
                let _shortage = heap::leave(500 << 10);
                world.send::<u8>(0, 0, &[]).unwrap();
                std::thread::sleep(Duration::from_millis(if hears_gossip_first { 500 } else { 5 }));
                never.wait().unwrap_err();
            }
            // Rank 2 is the one that passes it on to rank 3.
            let outcome = world.broadcast(0, &mut data);
            if rank() == 3 {
                assert_eq!(outcome.unwrap_err().kind(), ErrorKind::RankFailed);
            }
            meet(&world, 3, &[1, 2]);
        });
    }
}

/// Keeps all but rank 1 out of the library until it drops what this returns. A message or a link
/// that reached it in a shortage would be cut, at a moment that no test can choose.
fn hold_the_others(world: &Comm<'_>) -> Option<PipeWriter> {
    let [(mut arrivals, arrive), (wait, gate)] = [(); 2].map(|()| std::io::pipe().unwrap());
    let mut place = [std::process::id() as i32, arrive.as_raw_fd(), wait.as_raw_fd()];
    // By way of rank 0, so that rank 1 makes no new link.
    match rank() {
        1 => world.send(0, 0, &place).unwrap(),
        0 => _ = world.recv(1, 0, &mut place).unwrap(),
        _ => {}
    }
    world.broadcast(0, &mut place).unwrap();
    if rank() == 1 {
        arrivals.read_exact(&mut vec![0; world.size() - 1]).unwrap();
        return Some(gate);
    }
    let [arrive, wait] = [place[1], place[2]].map(|fd| format!("/proc/{}/fd/{fd}", place[0]));
    let mut wait = File::open(wait).unwrap();
    std::fs::write(arrive, [0]).unwrap();
    wait.read_to_end(&mut Vec::new()).unwrap();
    None
}

/// Rank 1, which has no link to rank 4, gives a barrier up on each of so many communicators.
fn forgo_unlinked(count: usize, check: impl Fn(&Comm<'_>, ErrorKind)) {
    Ranks::new(6).env("COUNT", count).on_each_transport(|| {
        let endpoint = tautline::init().unwrap();
        let world = endpoint.world();
        let comms = Vec::from_iter((0..count).map(|_| world.duplicate().unwrap()));
        let spare = world.duplicate().unwrap();
        let gate = hold_the_others(&world);
        if rank() == 1 {
            // These take the tasks that were kept for later.
            let open = [(); 4].map(|()| spare.ibarrier().unwrap());
            let shortage = heap::leave(100 << 10);
            for comm in &comms {
                assert_eq!(comm.barrier().unwrap_err().kind(), ErrorKind::OutOfMemory);
            }
            drop((shortage, gate));
            open.into_iter().for_each(|barrier| drop(barrier.cancel()));
        } else {
            // Its neighbours fail at once, and so never answer rank 4.
            check(&world, comms[count - 1].barrier().unwrap_err().kind());
        }
        meet(&world, 0, &[1, 2, 3, 4, 5]);
    });
}

#[test]
fn a_collective_that_is_given_up_fails_at_a_member_without_a_link() {
    forgo_unlinked(1, |world, kind| {
        assert_eq!((kind, world.failed_ranks().unwrap()), (ErrorKind::Abandoned, vec![]));
    });
}

#[test]
fn a_member_sees_its_link_end_if_there_is_no_memory_to_tell_it() {
    forgo_unlinked(8, |_, kind| {
        assert!(matches!(kind, ErrorKind::Abandoned | ErrorKind::RankFailed), "{kind:?}");
    });
}
