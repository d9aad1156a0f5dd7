//! The fast paths and the general path take turns on the same links, and keep order and counts.

use fastrand::Rng;
use tautline::{Any, Comm, Op, Settings, Source, Tag};

use super::{Job, Rank};
use crate::support::everywhere::pattern;

const ROUNDS: u64 = 250;
/// Both sides of each length at which a message changes its protocol.
const LENS: [usize; 15] =
    [0, 1, 8, 8, 8, 17, 32, 33, 600, 2047, 2048, 9000, 65_537, 100_000, 200_000];

/// Random messages, as length, tag and salt.
fn messages(random: &mut Rng) -> Vec<(usize, u64, usize)> {
    let (count, kinds) = (random.usize(1..60), random.usize(1..=LENS.len()));
    (0..count).map(|salt| (LENS[random.usize(..kinds)], random.u64(..4), salt)).collect()
}

fn send(comm: &Comm<'_>, to: usize, sent: &[(usize, u64, usize)], may_block: bool) {
    let (mut random, mut open) = (Rng::with_seed(sent.len() as u64), Vec::new());
    for &(len, tag, salt) in sent {
        match may_block && random.bool() {
            true => comm.send(to, tag, &pattern(len, salt)).unwrap(),
            false => open.push(comm.isend(to, tag, pattern(len, salt)).unwrap()),
        }
    }
    open.into_iter().for_each(|request| drop(request.wait().unwrap()));
}

fn receive(comm: &Comm<'_>, from: usize, mut left: Vec<(usize, u64, usize)>, in_order: bool) {
    let (mut random, mut open) = (Rng::with_seed(left.len() as u64), Vec::new());
    let blocking_share = random.u8(..5);
    while !left.is_empty() {
        let tag = left[if in_order { 0 } else { random.usize(..left.len()) }].1;
        let oldest = left.iter().position(|sent| sent.1 == tag).unwrap();
        let (len, tag, salt) = left.remove(oldest);
        let source = if random.u8(..4) == 0 { Any.into() } else { Source::from(from) };
        let with = if oldest == 0 && random.bool() { Any.into() } else { Tag::from(tag) };
        let mut into = vec![0u8; len + 1];
        if random.u8(..4) < blocking_share {
            let status = comm.recv(source, with, &mut into).unwrap();
            assert!(status.tag == tag && into[..status.bytes] == pattern(len, salt), "overtaken");
        } else {
            open.push((comm.irecv(source, with, into).unwrap(), len, tag, salt));
        }
    }
    for (request, len, tag, salt) in open {
        let (into, status) = request.wait().unwrap();
        assert!(status.tag == tag && into[..status.bytes] == pattern(len, salt), "overtaken");
    }
}

fn mix(rank: &Rank<'_>) {
    let (world, size) = (rank.world, rank.world.size());
    // Each sender has its own communicator, so that a wildcard matches only that sender.
    let comms: Vec<_> = (0..size).map(|_| world.duplicate().unwrap()).collect();
    for round in 0..ROUNDS {
        let mut random = Rng::with_seed(round);
        let (from, in_order) = (random.usize(..size), random.bool());
        let (to, sent) = ((from + random.usize(1..size)) % size, messages(&mut random));
        if rank.me == from {
            send(&comms[from], to, &sent, in_order);
        } else if rank.me == to {
            receive(&comms[from], from, sent, in_order);
        }
        for repeat in 0..random.u64(..8).saturating_sub(4) {
            let mut sum = [0];
            world.allreduce(&[round + repeat], &mut sum, Op::Sum).unwrap();
            assert_eq!(sum, [(round + repeat) * size as u64]);
        }
    }
    for (from, to) in (0..size).flat_map(|from| (0..size).map(move |to| (from, to))) {
        if from != to && rank.me == from {
            let sent = world.counters(to).unwrap();
            world.send(to, 0, &[sent.messages_sent + 1, sent.bytes_sent + 16]).unwrap();
        } else if from != to && rank.me == to {
            let mut sent = [0u64; 2];
            world.recv(from, 0, &mut sent).unwrap();
            let got = world.counters(from).unwrap();
            assert_eq!(
                ([got.messages_received, got.bytes_received], got.unexpected_bytes),
                (sent, 0)
            );
        }
    }
}

fn with(mut settings: Settings, changes: &[(&str, &str)]) -> Settings {
    changes.iter().for_each(|(name, value)| settings.set(name, value).unwrap());
    settings
}

#[test]
fn all_ways_of_sending_and_receiving_keep_one_order() {
    Job::new(2).tuned(|settings| with(settings, &[("TAUTLINE_CROWDED", "no")])).in_processes(mix);
}

#[test]
fn three_ranks_keep_order_with_the_smallest_ring_and_a_tight_budget() {
    const TIGHT: &[(&str, &str)] =
        &[("TAUTLINE_SHM_RING_SIZE", "16 KiB"), ("TAUTLINE_EAGER_BUDGET", "8 KiB")];
    Job::new(3).tuned(|settings| with(settings, TIGHT)).in_processes(mix);
}
