use std::thread::{self, JoinHandle};

use super::*;
use crate::join::JoinError;
use crate::join::tests::{address, assert_says, detect_with};

type Rank = JoinHandle<Result<Table, JoinError>>;

/// Serves until the rank, whose address has the given number, waits or has its answer.
fn arrive(desk: &mut Desk, ticket: Ticket, number: u32, timeout: &str) -> Rank {
    let ticket = ticket.to_string();
    let joining = detect_with(&[("TAUTLINE_JOB", &ticket), ("TAUTLINE_JOIN_TIMEOUT", timeout)]);
    let rank = thread::spawn(move || Ok(joining?.exchange(&address(number))?.0));
    while !rank.is_finished() && desk.lobby.waiting().all(|(_, it)| it.address != address(number)) {
        desk.serve().unwrap();
        thread::yield_now();
    }
    rank
}

fn join(desk: &mut Desk, rank: u32, number: u32) -> Rank {
    let ticket = desk.ticket(rank);
    arrive(desk, ticket, number, "60s")
}

fn answer(desk: &mut Desk, rank: Rank) -> Result<Table, JoinError> {
    while !rank.is_finished() {
        desk.serve().unwrap();
        thread::yield_now();
    }
    rank.join().unwrap()
}

#[track_caller]
fn assert_told(desk: &mut Desk, ranks: impl IntoIterator<Item = Rank>, numbers: &[Option<u32>]) {
    let expected: Table = numbers.iter().map(|number| number.map(address)).collect();
    for rank in ranks {
        assert_eq!(answer(desk, rank).unwrap(), expected);
    }
}

#[test]
fn rounds_follow_each_other_and_wait_for_nobody_who_has_ended() {
    let desk = &mut Desk::open(2).unwrap();
    let ranks = [join(desk, 1, 11), join(desk, 0, 10)];
    assert_told(desk, ranks, &[Some(10), Some(11)]);
    let rank = join(desk, 0, 20);
    desk.vacate(1);
    assert_told(desk, [rank], &[Some(20), None]);
}

#[test]
fn a_replacement_is_told_the_latest_addresses_at_once() {
    let desk = &mut Desk::open(2).unwrap();
    let ranks = [join(desk, 0, 10), join(desk, 1, 11)];
    assert_told(desk, ranks, &[Some(10), Some(11)]);
    for (rank, number, latest) in [(1, 21, [Some(10), Some(21)]), (0, 20, [Some(20), Some(21)])] {
        desk.expect_replacement(rank);
        let replacement = join(desk, rank, number);
        assert_told(desk, [replacement], &latest);
    }
}

#[test]
fn a_rank_replaced_before_the_first_round_counts_as_dead_in_it() {
    let desk = &mut Desk::open(2).unwrap();
    desk.expect_replacement(1);
    let (replacement, survivor) = (join(desk, 1, 21), join(desk, 0, 10));
    assert_told(desk, [survivor], &[Some(10), None]);
    assert_told(desk, [replacement], &[Some(10), Some(21)]);
}

#[test]
fn stale_duplicate_and_foreign_ranks_are_turned_away() {
    let desk = &mut Desk::open(3).unwrap();
    let (first, stale) = (join(desk, 0, 10), desk.ticket(2));
    desk.expect_replacement(2);
    for (ticket, words) in [
        (desk.ticket(0), "two processes claim to be rank 0"),
        (stale, "started as rank 2 has ended"),
        (Ticket { rank: 7, size: 8, ..stale }, "no job of 8"),
    ] {
        assert_says(arrive(desk, ticket, 99, "60s").join().unwrap(), words);
    }
    let ranks = [first, join(desk, 1, 11)];
    assert_told(desk, ranks, &[Some(10), Some(11), None]);
}

#[test]
fn a_rank_that_gives_up_hears_who_is_missing() {
    let desk = &mut Desk::open(20).unwrap();
    let ticket = desk.ticket(1);
    let rank = arrive(desk, ticket, 11, "1s");
    assert_says(answer(desk, rank), "ranks 0, 2, 3,");
}

#[test]
fn a_rank_does_not_wait_for_a_launcher_that_is_gone() {
    let mut desk = Desk::open(2).unwrap();
    let rank = join(&mut desk, 0, 10);
    drop(desk);
    assert_says(rank.join().unwrap(), "has ended");
}

#[test]
fn reports_come_in_order_and_only_those_on_a_running_process_count() {
    let desk = &mut Desk::open(4).unwrap();
    desk.vacate(0);
    desk.expect_replacement(2);
    let ticket = desk.ticket(0);
    let (socket, at) =
        (Socket::new(Domain::UNIX, Type::DGRAM, None).unwrap(), ticket.reports_address().unwrap());
    let report = |rank, incarnation, aborts: bool, secret| {
        let aborts = aborts.then_some(42);
        let report = Report::new(Ending { rank, incarnation, aborts }, &secret);
        socket.send_to(bytemuck::bytes_of(&report), &at).unwrap();
    };
    socket.send_to(b"short", &at).unwrap();
    report(1, 0, true, crate::Secret::new("of another job"));
    for (rank, incarnation, aborts) in
        [(3, 0, true), (0, 0, true), (2, 0, true), (9, 0, true), (2, 1, false), (1, 0, false)]
    {
        report(rank, incarnation, aborts, ticket.secret());
    }
    assert_eq!(desk.take_reports(), [3, 2, 1]);
    assert_eq!([0, 1, 2, 3].map(|rank| desk.aborts(rank)), [None, None, None, Some(42)]);
}
