//! The agreement machine alone, under every kind of order that links and deaths allow.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use tautline_driver::Cause;

use super::ballot::{Ballot, Loss};
use super::machine::{Machine, Step};
use super::message::Message;

/// The messages in flight, each with its depth in hops. `None` is the end of the link.
type Link = VecDeque<(Option<Message>, u32)>;

#[derive(Default)]
struct Rank {
    machine: Option<Machine>,
    decision: Option<Ballot>,
    knows_gone: BTreeSet<u32>,
    has_ended: bool,
}

struct Job {
    ranks: Vec<Rank>,
    links: BTreeMap<(u32, u32), Link>,
    random: fastrand::Rng,
    messages: usize,
    depth: u32,
}

impl Job {
    fn new(size: u32, seed: u64) -> Self {
        let rank = |rank: u32| {
            let flag = !(1u64 << (rank % 64));
            let machine = Some(Machine::new(rank, size, Ballot { flag, ..Ballot::default() }));
            Rank { machine, ..Rank::default() }
        };
        let (ranks, random) = ((0..size).map(rank).collect(), fastrand::Rng::with_seed(seed));
        let mut job = Self { ranks, links: BTreeMap::new(), random, messages: 0, depth: 0 };
        (0..size).for_each(|rank| job.step(rank, 0));
        job
    }

    fn step(&mut self, me: u32, depth: u32) {
        let Rank { machine, decision, knows_gone, .. } = &mut self.ranks[me as usize];
        let Some(running) = machine else { return };
        let gone = |rank| knows_gone.contains(&rank).then_some(Cause::Crashed);
        let send = |to, message| {
            self.messages += 1;
            self.links.entry((me, to)).or_default().push_back((Some(message), depth + 1));
        };
        match running.step(gone, send) {
            Step::Waiting => {}
            Step::Decided(ballot) => (*machine, *decision) = (None, Some(ballot)),
            Step::Abandoned => panic!("rank {me} heard `Done` before the decision"),
        }
    }

    /// Kills a rank, and drops some of its last messages.
    fn kill(&mut self, dead: u32) {
        if !std::mem::replace(&mut self.ranks[dead as usize].has_ended, true) {
            for to in (0..self.ranks.len() as u32).filter(|&to| to != dead) {
                let link = self.links.entry((dead, to)).or_default();
                link.truncate(self.random.usize(..=link.len()));
                link.push_back((None, 0));
            }
        }
    }

    fn deliver(&mut self, (from, to): (u32, u32)) {
        let mut link = self.links.remove(&(from, to)).unwrap();
        let (message, depth) = link.pop_front().unwrap();
        self.links.extend((!link.is_empty()).then_some(((from, to), link)));
        self.depth = self.depth.max(depth);
        let rank = &mut self.ranks[to as usize];
        match (message, &mut rank.machine) {
            _ if rank.has_ended => return,
            (None, _) => _ = rank.knows_gone.insert(from),
            (Some(message), Some(machine)) => machine.receive(from, message),
            (Some(Message::Done), None) => {}
            (Some(_), None) => {
                self.links.entry((to, from)).or_default().push_back((Some(Message::Done), 0));
            }
        }
        self.step(to, depth);
    }
}

#[test]
fn all_that_return_agree_even_if_they_die_next() {
    for seed in 0..1500 {
        let size = 1 + seed as u32 % 23;
        let mut job = Job::new(size, seed);
        let calm = job.random.u32(4..60);
        while !job.links.is_empty() {
            let link = *job.links.keys().nth(job.random.usize(..job.links.len())).unwrap();
            job.deliver(link);
            // Roots, and ranks that have just returned, are the deaths that matter.
            let root = job.ranks.iter().position(|rank| !rank.has_ended).unwrap_or(0) as u32;
            match job.random.u32(..3 * calm) {
                0 | 1 => job.kill(root),
                2 => job.kill(link.1),
                _ if seed % 2 == 0 && job.ranks[link.1 as usize].decision.is_some() => {
                    job.kill(link.1)
                }
                _ => {}
            }
        }
        assert!(job.ranks.iter().all(|it| it.has_ended || it.decision.is_some()), "seed {seed}");
        let mut decisions = job.ranks.iter().filter_map(|rank| rank.decision.as_ref());
        let Some(first) = decisions.next() else { continue };
        assert!(decisions.all(|decision| decision == first), "seed {seed}");
        for (number, rank) in (0..).zip(&job.ranks) {
            let is_lost = first.lost.contains_key(&number);
            assert!(
                if is_lost { rank.has_ended } else { first.flag & 1 << number == 0 },
                "seed {seed}"
            );
        }
    }
}

#[test]
fn four_thousand_ranks_agree_in_logarithmic_depth() {
    let mut job = Job::new(4096, 0);
    while !job.links.is_empty() {
        Vec::from_iter(job.links.keys().copied()).into_iter().for_each(|link| job.deliver(link));
    }
    assert!(job.ranks.iter().all(|rank| rank.decision.as_ref().is_some_and(|it| it.flag == 0)));
    assert_eq!((job.messages, job.depth), (4 * 4095, 2 * 12));
}

#[test]
fn a_ballot_survives_the_wire_and_damage_is_refused() {
    let network = tautline_driver::sim::Network::new(0, Default::default());
    let address = network.endpoint(&Default::default()).address().clone();
    let lost = [(3, Loss { cause: Cause::Evicted, acknowledged: true })].into();
    let ballot = Ballot {
        calls: 3,
        refused_by: Some(0),
        flag: 5,
        context: 9,
        lost,
        replacements: [(3, address)].into(),
    };
    let bytes = ballot.to_bytes();
    assert!((0..bytes.len()).all(|len| Ballot::from_bytes(&bytes[..len]).is_err()));
    assert!(Ballot::from_bytes(&[&bytes[..], &[0]].concat()).is_err());
    assert!(ballot.fits(4) && !ballot.fits(3));
    assert_eq!(Ballot::from_bytes(&bytes), Ok(ballot));
}
