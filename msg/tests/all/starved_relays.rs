//! A rank with a full heap drops something that a third rank waits for. That rank must hear of it.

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
                let _shortage = heap::limit(500 << 10);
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
