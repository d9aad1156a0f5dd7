//! A rank that calls rarely soon notices a revoke or a death, even after a burst of calls.

use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use tautline::{Comm, ErrorKind};

use super::{Job, Rank, SideChannel};
use crate::support::processes::{Ranks, crash};

/// Several ticks of the coarse clock.
const AWAY: Duration = Duration::from_millis(40);
/// Each length leaves the library's count of calls at a different value.
const BURSTS: [usize; 3] = [300, 340, 381];

/// Rank 0 makes `call` in a burst, and then rarely. In between, rank 1 revokes the communicator.
fn hears_of_a_revoke(rank: &Rank<'_>, sends: bool) {
    let channel = SideChannel::new(rank);
    let call = |comm: Comm<'_>, sends| match sends {
        true => comm.send(1 - rank.me, 0, &[0u8]),
        false => comm.recv(1 - rank.me, 0, &mut [0u8]).map(drop),
    };
    for burst in BURSTS {
        let comm = rank.world.duplicate().unwrap();
        if rank.me == 1 {
            let count = if sends { burst } else { burst + 10 };
            (0..count).for_each(|_| call(comm, !sends).unwrap());
            rank.sync();
            channel.wait();
            comm.revoke().unwrap();
            channel.signal();
        } else {
            // The messages to receive are all here before the burst.
            (0..usize::from(!sends)).for_each(|_| rank.sync());
            (0..burst).for_each(|_| call(comm, sends).unwrap());
            (0..usize::from(sends)).for_each(|_| rank.sync());
            channel.signal();
            channel.wait();
            let rarely = || (rank.pause(AWAY), call(comm, sends)).1;
            // A receive polls only as it ends, so one more may get a message from before the revoke.
            let outcome = (0..if sends { 2 } else { 3 }).try_for_each(|_| rarely());
            assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Revoked);
        }
        rank.sync();
    }
}

#[test]
fn rare_sends_after_a_burst_hear_of_a_revoke() {
    Job::new(2).in_processes(|rank| hears_of_a_revoke(rank, true));
}

#[test]
fn rare_receives_of_messages_that_are_here_hear_of_a_revoke() {
    Job::new(2).in_processes(|rank| hears_of_a_revoke(rank, false));
}

#[test]
fn rare_sends_after_a_burst_hear_of_a_death_or_a_close() {
    for (burst, dies) in BURSTS.into_iter().zip([true, false, true]) {
        let ranks = if dies { Ranks::new(2).expect_death(1) } else { Ranks::new(2) };
        ranks.on_each_transport(|| {
            let endpoint = tautline::init().unwrap();
            let rank = Rank::new(&endpoint, None);
            let (channel, world) = (SideChannel::new(&rank), rank.world);
            if rank.me == 1 {
                channel.wait();
                if dies {
                    crash();
                }
                return;
            }
            let other = channel.other_process();
            (0..burst).for_each(|_| world.send::<u8>(1, 0, &[]).unwrap());
            channel.signal();
            poll(&mut [PollFd::new(&other, PollFlags::IN)], None).unwrap();
            // A receive in between must not make every send skip reading the clock.
            let mut receives = Vec::new();
            let mut rarely = || {
                rank.pause(AWAY);
                receives.push(world.irecv(1, 1, Vec::<u8>::new()).unwrap());
                world.send::<u8>(1, 0, &[])
            };
            assert_eq!(rarely().and_then(|()| rarely()).unwrap_err().kind(), ErrorKind::RankFailed);
        });
    }
}
