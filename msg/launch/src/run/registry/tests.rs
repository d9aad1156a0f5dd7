use std::thread::{self, JoinHandle};

use super::*;
use crate::error::JoinError;
use crate::join::tests::{address, assert_says, detect_with};

type Rank = JoinHandle<Result<AddressTable, JoinError>>;

/// Starts a rank with `address(number)`, and serves until the rank is waiting or has its reply.
fn arrive(registry: &mut Registry, ticket: Ticket, number: u32, timeout: &str) -> Rank {
    let ticket = ticket.to_string();
    let joining = detect_with(&[("TAUTLINE_JOB", &ticket), ("TAUTLINE_JOIN_TIMEOUT", timeout)]);
    let rank = thread::spawn(move || Ok(joining?.exchange(&address(number))?.0));
    while !rank.is_finished()
        && registry.server.waiting().all(|(_, it, _)| it.address != address(number))
    {
        registry.serve().unwrap();
        thread::yield_now();
    }
    rank
}

fn join(registry: &mut Registry, rank: u32, number: u32) -> Rank {
    let ticket = registry.ticket(rank);
    arrive(registry, ticket, number, "60s")
}

fn await_reply(registry: &mut Registry, rank: Rank) -> Result<AddressTable, JoinError> {
    while !rank.is_finished() {
        registry.serve().unwrap();
        thread::yield_now();
    }
    rank.join().unwrap()
}

#[track_caller]
fn assert_told(
    registry: &mut Registry,
    ranks: impl IntoIterator<Item = Rank>,
    numbers: &[Option<u32>],
) {
    let expected: AddressTable = numbers.iter().map(|number| number.map(address)).collect();
    for rank in ranks {
        assert_eq!(await_reply(registry, rank).unwrap(), expected);
    }
}

#[test]
fn rounds_follow_each_other_and_wait_for_nobody_who_has_ended() {
    let registry = &mut Registry::open(2).unwrap();
    let ranks = [join(registry, 1, 11), join(registry, 0, 10)];
    assert_told(registry, ranks, &[Some(10), Some(11)]);
    let rank = join(registry, 0, 20);
    registry.mark_ended(1);
    assert_told(registry, [rank], &[Some(20), None]);
}

#[test]
fn a_replacement_is_told_the_latest_addresses_at_once() {
    let registry = &mut Registry::open(2).unwrap();
    let ranks = [join(registry, 0, 10), join(registry, 1, 11)];
    assert_told(registry, ranks, &[Some(10), Some(11)]);
    for (rank, number, latest) in [(1, 21, [Some(10), Some(21)]), (0, 20, [Some(20), Some(21)])] {
        registry.expect_replacement(rank);
        let replacement = join(registry, rank, number);
        assert_told(registry, [replacement], &latest);
    }
}

#[test]
fn a_rank_replaced_before_the_first_round_counts_as_dead_in_it() {
    let registry = &mut Registry::open(2).unwrap();
    registry.expect_replacement(1);
    let (replacement, survivor) = (join(registry, 1, 21), join(registry, 0, 10));
    assert_told(registry, [survivor], &[Some(10), None]);
    assert_told(registry, [replacement], &[Some(10), Some(21)]);
}

#[test]
fn stale_duplicate_and_foreign_ranks_are_turned_away() {
    let registry = &mut Registry::open(3).unwrap();
    let (first, stale) = (join(registry, 0, 10), registry.ticket(2));
    registry.expect_replacement(2);
    for (ticket, words) in [
        (registry.ticket(0), "two processes claim to be rank 0"),
        (stale, "started as rank 2 has ended"),
        (Ticket { rank: 7, size: 8, ..stale }, "no job of 8"),
    ] {
        assert_says(arrive(registry, ticket, 99, "60s").join().unwrap(), words);
    }
    let ranks = [first, join(registry, 1, 11)];
    assert_told(registry, ranks, &[Some(10), Some(11), None]);
}

#[test]
fn a_rank_that_gives_up_hears_who_is_missing() {
    let registry = &mut Registry::open(20).unwrap();
    let ticket = registry.ticket(1);
    let rank = arrive(registry, ticket, 11, "1s");
    assert_says(await_reply(registry, rank), "ranks 0, 2, 3,");
}

#[test]
fn a_rank_does_not_wait_for_a_launcher_that_is_gone() {
    let mut registry = Registry::open(2).unwrap();
    let rank = join(&mut registry, 0, 10);
    drop(registry);
    assert_says(rank.join().unwrap(), "has ended");
}

#[test]
fn reports_come_in_order_and_only_those_on_a_running_process_count() {
    let registry = &mut Registry::open(4).unwrap();
    registry.mark_ended(0);
    registry.expect_replacement(2);
    let ticket = registry.ticket(0);
    let (socket, at) =
        (Socket::new(Domain::UNIX, Type::DGRAM, None).unwrap(), ticket.address(REPORTS));
    let report = |rank, incarnation, is_abort: bool, secret| {
        let abort_status = is_abort.then_some(42);
        let report = Report::new(rank, incarnation, abort_status, &secret);
        socket.send_to(bytemuck::bytes_of(&report), &at).unwrap();
    };
    socket.send_to(b"short", &at).unwrap();
    report(1, 0, true, tautline_driver::Secret::new("of another job"));
    for (rank, incarnation, is_abort) in
        [(3, 0, true), (0, 0, true), (2, 0, true), (9, 0, true), (2, 1, false), (1, 0, false)]
    {
        report(rank, incarnation, is_abort, ticket.secret());
    }
    assert_eq!(registry.take_reports(), [3, 2, 1]);
    assert_eq!([0, 1, 2, 3].map(|rank| registry.abort_status(rank)), [None, None, None, Some(42)]);
}
