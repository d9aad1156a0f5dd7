//! Completion queues.

use std::time::Duration;

use tautline::{Armed, CompletionQueue, Deadline, ErrorKind};

use super::{Job, Protocol, Rank};

#[test]
fn every_outcome_comes_out_once_with_its_value() {
    Job::new(2).everywhere(|rank| {
        let (endpoint, other) = (rank.endpoint, 1 - rank.me);
        let protocol = |value: u64| Protocol::ALL[value as usize % 4];
        let (mut sends, mut receives) =
            (CompletionQueue::new(endpoint), CompletionQueue::new(endpoint));
        for value in 0..20 {
            sends.push(rank.start(protocol(value), other, value, value as usize), value);
            let into = vec![0u8; rank.len(protocol(19 - value))];
            receives.push(rank.world.irecv(other, 19 - value, into).unwrap(), 19 - value);
        }
        let mut values = Vec::new();
        while !receives.is_empty() {
            // What is not taken stays for the next call.
            let (value, outcome) = receives.wait(endpoint, Deadline::NEVER).next().unwrap();
            assert!(outcome.unwrap().0 == rank.data(protocol(value), value as usize));
            values.push(value);
        }
        while !sends.is_empty() {
            values.extend(sends.poll(endpoint).map(|(value, sent)| sent.map(|_| value).unwrap()));
        }
        values.sort();
        assert_eq!(values, Vec::from_iter((0..40).map(|twice| twice / 2)));
        assert_eq!(sends.wait(endpoint, Deadline::NEVER).count(), 0);
    });
}

#[test]
fn a_ticket_cancels_its_own_request_and_no_later_one() {
    Job::new(1).seeds(1).in_sim(|&Rank { endpoint, world, .. }| {
        let mut queue = CompletionQueue::new(endpoint);
        let ticket = queue.push(world.irecv(0, 0, vec![0u8]).unwrap(), 1);
        queue.cancel(endpoint, ticket);
        let (value, outcome) = queue.poll(endpoint).next().unwrap();
        assert_eq!((value, outcome.unwrap_err().error.kind()), (1, ErrorKind::Cancelled));
        queue.push(world.irecv(0, 0, vec![0u8]).unwrap(), 2);
        queue.cancel(endpoint, ticket);
        assert_eq!((queue.wait(endpoint, Duration::from_secs(1)).count(), queue.len()), (0, 1));
    });
}

#[test]
fn an_endpoint_is_busy_while_a_queue_holds_an_outcome() {
    Job::new(1).in_processes(|&Rank { endpoint, world, .. }| {
        let mut queue = CompletionQueue::new(endpoint);
        queue.push(world.isend(0, 0, vec![1u8]).unwrap(), 0);
        queue.push(world.irecv(0, 0, vec![0u8]).unwrap(), 1);
        for _ in 0..2 {
            assert_eq!([endpoint.arm(), endpoint.arm()], [Armed::Busy; 2]);
            queue.poll(endpoint).next().unwrap().1.unwrap();
        }
        assert_eq!(endpoint.arm(), Armed::Idle);
    });
}

#[test]
fn an_endpoint_is_busy_once_a_probe_has_completed_a_receive() {
    Job::new(2).in_sim(|rank| {
        let Rank { endpoint, world, me, .. } = *rank;
        rank.sync();
        if me == 0 {
            rank.pause(Duration::from_secs(1));
            world.send(1, 0, &[1u8]).unwrap();
            return rank.pause(Duration::from_secs(5));
        }
        let receive = world.irecv(0, 0, vec![0u8]).unwrap();
        while endpoint.arm() == Armed::Busy {
            endpoint.progress();
        }
        assert!(!receive.is_done());
        rank.pause(Duration::from_secs(2));
        assert_eq!(world.try_probe(0, 1).unwrap(), None);
        assert!(receive.is_done() && endpoint.arm() == Armed::Busy);
    });
}
