//! Memory stays bounded, and holding a sender back blocks nothing else.

use std::time::Duration;

use tautline::{Any, Deadline, ErrorKind, wait_all};

use super::{Job, Protocol, Rank};
use crate::support::heap;

const BUDGET_BYTES: usize = 64 << 10;

#[test]
fn past_the_request_limit_a_call_gets_retry_and_its_buffer() {
    Job::new(2).tuned(|settings| settings.max_requests(4)).everywhere(|rank| {
        let world = rank.world;
        if rank.me == 1 {
            world.recv::<u8>(0, 9, &mut []).unwrap();
            return (0..5).for_each(|salt| rank.expect(Protocol::Inline, 0, 0, salt));
        }
        let mut open = Vec::from_iter((0..4).map(|salt| rank.start(Protocol::Inline, 1, 0, salt)));
        let refused = world.irecv(1, 0, rank.data(Protocol::Inline, 4)).unwrap_err();
        assert_eq!(refused.error.kind(), ErrorKind::Retry);
        let refused = world.isend(1, 0, refused.buffer).unwrap_err();
        assert_eq!(refused.error.kind(), ErrorKind::Retry);
        world.send::<u8>(1, 9, &[]).expect("a blocking call is never refused");
        open.remove(0).wait().unwrap();
        world.isend(1, 0, refused.buffer).unwrap().wait().unwrap();
    });
}

#[test]
fn retrying_is_enough_to_get_past_the_limit() {
    Job::new(2).tuned(|settings| settings.max_requests(2)).everywhere(|rank| {
        for number in 0..20u32 {
            if rank.me == 1 {
                assert_eq!(rank.world.recv_vec::<u32>(0, 0).unwrap().0, [number]);
                continue;
            }
            while let Err(refused) = rank.world.issend(1, 0, vec![number]) {
                assert_eq!(refused.error.kind(), ErrorKind::Retry);
            }
        }
    });
}

#[test]
fn a_flood_is_held_back_in_flat_memory() {
    Job::new(2).tuned(|settings| settings.eager_budget_bytes(BUDGET_BYTES)).in_processes(|rank| {
        let (world, mut message) = (rank.world, [0u64; 64]);
        rank.sync();
        let before = heap::live_bytes();
        if rank.me == 1 {
            let elsewhere = world.within(Duration::from_millis(300)).probe(Any, 9);
            assert_eq!(elsewhere.unwrap_err().kind(), ErrorKind::TimedOut);
        }
        for number in 0..10_000 {
            let grown = heap::live_bytes() - before;
            assert!(grown < 4 * BUDGET_BYTES as isize, "the heap grew by {grown} bytes");
            if rank.me == 0 {
                world.send(1, 0, &[number; 64]).unwrap();
            } else {
                world.recv(0, 0, &mut message).unwrap();
                assert_eq!(message[63], number);
            }
        }
    });
}

#[test]
fn a_sender_stalls_at_the_budget_and_gets_it_back_on_a_match() {
    Job::new(2).tuned(|settings| settings.eager_budget_bytes(BUDGET_BYTES)).in_sim(|rank| {
        let world = rank.world.within(Duration::from_millis(10));
        for _ in 0..2 {
            if rank.me == 0 {
                let sent = (0..).take_while(|_| world.send(1, 0, &[0u8; 512]).is_ok()).count();
                assert!((BUDGET_BYTES / 1024..BUDGET_BYTES / 512).contains(&sent), "{sent}");
                rank.world.send(1, 1, &[sent]).unwrap();
            } else {
                for _ in 0..rank.world.recv_vec::<usize>(0, 1).unwrap().0[0] {
                    world.recv(0, 0, &mut [0u8; 512]).unwrap();
                }
            }
            rank.sync();
        }
    });
}

fn receive_the_last_first(rank: &Rank<'_>, count: u64) {
    if rank.me == 0 {
        let send = |number| rank.world.isend(1, u64::from(number == count - 1), vec![number; 32]);
        let mut sends = (0..count).map(|number| send(number).unwrap()).collect();
        return assert!(wait_all(&mut sends, Deadline::NEVER).unwrap().iter().all(Result::is_ok));
    }
    let mut message = [0u64; 32];
    for (tag, number) in [(1, count - 1)].into_iter().chain((0..count - 1).map(|each| (0u64, each)))
    {
        rank.world.recv(0, tag, &mut message).unwrap();
        assert_eq!(message[31], number);
    }
}

#[test]
fn the_last_of_50_000_messages_can_be_received_first() {
    Job::new(2).in_processes(|rank| receive_the_last_first(rank, 50_000));
    let job = Job::new(2).seeds(4).tuned(|settings| settings.eager_budget_bytes(4096));
    job.in_sim(|rank| receive_the_last_first(rank, 1000));
}

#[test]
#[ignore = "needs an RDMA device"]
fn the_last_message_can_be_received_first_on_verbs() {
    let job = Job::new(2).tuned(|settings| settings.eager_budget_bytes(BUDGET_BYTES));
    job.on_verbs(|rank| receive_the_last_first(rank, 2000));
}

#[test]
fn an_unmatched_large_send_is_not_copied() {
    const BYTES: usize = 32 << 20;
    Job::new(2).in_processes(|rank| {
        let mut memory = vec![rank.me as u8; BYTES];
        rank.sync();
        let before = heap::live_bytes();
        rank.endpoint.scope(|scope| {
            let (sent, into) = memory.split_at_mut(BYTES / 2);
            let send = rank.world.isend(1 - rank.me, 0, scope.lend(sent)).unwrap();
            assert!(rank.world.within(Duration::from_millis(100)).probe(Any, 1).is_err());
            rank.world.probe(1 - rank.me, 0).unwrap();
            assert!(heap::live_bytes() - before < 1 << 20);
            rank.sync();
            rank.world.recv(1 - rank.me, 0, into).unwrap();
            send.wait().unwrap();
        });
        assert!(memory[BYTES / 2..] == vec![1 - rank.me as u8; BYTES / 2]);
    });
    Job::new(2).in_sim(|rank| {
        let send = (rank.me == 0).then(|| rank.start(Protocol::Read, 1, 0, 0));
        rank.sync();
        let counters = rank.network.unwrap().counters();
        assert!(counters.transfers == 0 && counters.bytes < 1000, "{counters:?}");
        rank.sync();
        match send {
            Some(send) => drop(send.wait().unwrap()),
            None => rank.expect(Protocol::Read, 0, 0, 0),
        }
    });
}
