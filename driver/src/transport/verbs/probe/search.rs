//! The connector's side of the probes: tries pairs of addresses, and chooses the best that works.
//!
//! The best pair starts alone, since it usually works. Once a pair has failed, several are tried at
//! a time, so that those which do not answer cost their time together. A trial is short, and silent
//! pairs are tried again until the connect timeout is spent.
//!
//! Only the thread that waits for a neighbour or for a packet times a trial out. So an acceptor that
//! does not poll delays a search, but neither widens it nor changes its result.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::cards::{Cards, Role};
use super::message::{BadProbe, Fault, MAX_PATIENCE, Message, SLOTS};
use super::paths::{Fact, Paths, Turn};
use crate::transport::verbs::pairing::{self, Inventory, Pair, Ranking};
use crate::transport::verbs::path::LOOKUP_TIME;
use crate::transport::verbs::qp_info::QpInfo;

/// How often a search looks whether its turn, or another search's result, has come.
const RECHECK: Duration = Duration::from_millis(20);
/// How long a pair rests after either end was busy or lacked the resources for its trial.
const PAUSE: Duration = Duration::from_millis(250);
const MAX_REFUSALS: u32 = 4;
/// How many pairs an error describes.
const MAX_REASONS: usize = 2;

/// A pair of ports that has carried a packet.
pub(crate) struct Choice {
    pub(super) pair: Pair,
    /// Why a faster pair, or one that the user has named, is not used.
    pub fallback: Option<String>,
}

/// What a search needs next.
pub(crate) enum SearchStep {
    Send(Vec<u8>),
    Wait,
    /// The search is over: this is the pair to use, or why there is none.
    Done(Result<Choice, String>),
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Idle,
    PausedUntil(Instant),
    /// Waits, at most until then, for another search's trial of the same path.
    SharingUntil(Instant),
    OnTrial,
}

struct Candidate {
    ranking: Ranking,
    state: State,
    /// A copy, so that it does not expire during the search.
    fact: Fact,
    /// How many trials could not run. They say nothing about the path.
    refusals: u32,
}

enum Stage {
    /// The acceptor has been asked to get ready.
    Asked,
    /// The acceptor is ready, and the packet waits for a thread.
    Ready(QpInfo),
    Sending,
}

struct Trial {
    candidate: usize,
    stage: Stage,
    began: Instant,
    turn: Turn,
}

pub(super) struct Search {
    own: Inventory,
    peer: Inventory,
    timeout: Duration,
    /// Whether the peer has told its addresses.
    has_addresses: bool,
    /// In the order in which they are tried.
    candidates: Vec<Candidate>,
    trials: [Option<Trial>; SLOTS],
    requests: VecDeque<Message>,
    due: Option<Instant>,
}

impl Search {
    pub fn new(own: Inventory, timeout: Duration) -> Self {
        let (peer, candidates, trials) = Default::default();
        let requests = [Message::Ask].into();
        Self { own, peer, timeout, has_addresses: false, candidates, trials, requests, due: None }
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.due
    }

    /// Handles an answer of the acceptor.
    pub fn handle(
        &mut self,
        answer: &[u8],
        now: Instant,
        paths: &mut Paths,
        cards: &mut impl Cards,
    ) -> Result<(), BadProbe> {
        match Message::decode(answer).ok_or(BadProbe)? {
            Message::LostPort(lost) if !self.has_addresses => self.peer.lost = Some(lost),
            Message::Addresses(addresses) if !self.has_addresses => {
                paths.expire(now);
                let candidate = |ranking| Candidate {
                    ranking,
                    state: State::Idle,
                    fact: Fact::default(),
                    refusals: 0,
                };
                let pairs = pairing::pairs(&self.own.addresses, &addresses);
                self.candidates = pairs.into_iter().map(candidate).collect();
                (self.peer.addresses, self.has_addresses) = (addresses, true);
            }
            Message::Ready { slot, from } => self.asked(slot)?.stage = Stage::Ready(from),
            Message::Failed { slot, fault } => {
                self.asked(slot)?;
                self.end_trial(slot, Err(fault), now, paths, cards);
            }
            _ => return Err(BadProbe),
        }
        Ok(())
    }

    /// Makes all progress that needs no waiting. Call this until it has nothing more to send.
    pub fn poll(&mut self, now: Instant, paths: &mut Paths, cards: &mut impl Cards) -> SearchStep {
        if self.has_addresses && self.requests.is_empty() {
            self.due = None;
            for (slot, outcome) in cards.finished() {
                self.end_trial(slot, outcome.map(drop), now, paths, cards);
            }
            self.send_packets(now, paths, cards);
            self.candidates.iter_mut().for_each(|candidate| candidate.recall(paths));
            let working = self.candidates.iter().enumerate().filter(|(_, it)| it.fact.carries);
            let best = working.min_by_key(|(_, it)| it.ranking.class).map(|(index, _)| index);
            let undecided = self.undecided(best);
            if undecided.is_empty() {
                let choice = best.map(|best| self.choose(best, paths));
                return SearchStep::Done(choice.ok_or_else(|| self.why_none()));
            }
            self.start_trials(undecided, now, paths, cards);
        }
        self.requests.pop_front().map_or(SearchStep::Wait, |it| SearchStep::Send(it.encode()))
    }

    /// How long one step of a trial waits: for the neighbour at either end, or for the packet.
    fn patience(&self) -> Duration {
        MAX_PATIENCE.min(self.timeout / 2)
    }

    /// The longest that one end takes to find the other. A lookup cannot be cut short.
    fn step_time(&self) -> Duration {
        self.patience() + LOOKUP_TIME
    }

    fn asked(&mut self, slot: u8) -> Result<&mut Trial, BadProbe> {
        let trial = self.trials[usize::from(slot)].as_mut();
        trial.filter(|trial| matches!(trial.stage, Stage::Asked)).ok_or(BadProbe)
    }

    /// The candidates whose trials may yet change the result and are next in line.
    fn undecided(&self, best: Option<usize>) -> Vec<usize> {
        let all = &self.candidates;
        // Trials run side by side, so each slot has the whole timeout.
        let spent: Duration = all.iter().map(|it| it.fact.silent_for + PAUSE * it.refusals).sum();
        let has_time = spent < self.timeout.saturating_mul(all.len().min(SLOTS) as u32);
        let is_undecided = |it: &Candidate| {
            let may_start = has_time
                && !it.fact.is_final
                && it.fact.silent_for < self.timeout
                && it.refusals < MAX_REFUSALS;
            let matters = best.is_none_or(|best| {
                it.ranking.class < all[best].ranking.class && it.fact.silences == 0
            });
            matters && (may_start || it.state == State::OnTrial)
        };
        let mut indexes = Vec::from_iter((0..all.len()).filter(|&it| is_undecided(&all[it])));
        // No pair is tried again before all the others have been tried as often.
        let fewest = indexes.iter().map(|&index| all[index].fact.silences).min();
        indexes.retain(|&index| Some(all[index].fact.silences) == fewest);
        if best.is_some() {
            // The best of them that works ends the search soonest.
            indexes.sort_by_key(|&index| all[index].ranking.class);
        }
        indexes
    }

    fn start_trials(
        &mut self,
        mut undecided: Vec<usize>,
        now: Instant,
        paths: &mut Paths,
        cards: &mut impl Cards,
    ) {
        let has_failed =
            |it: &Candidate| !it.fact.silent_for.is_zero() || it.refusals >= MAX_REFUSALS;
        let width = if self.candidates.iter().any(has_failed) { SLOTS } else { 1 };
        let room = width.saturating_sub(self.trials.iter().flatten().count());
        let free = Vec::from_iter((0..SLOTS).filter(|&slot| self.trials[slot].is_none()));
        let (patience, until) = (self.patience(), now + self.step_time());
        undecided.retain(|&index| self.candidates[index].state != State::OnTrial);
        for (index, slot) in undecided.into_iter().zip(free).take(room) {
            let candidate = &mut self.candidates[index];
            let pair = candidate.ranking.pair;
            if candidate.may_start(now, until, paths) {
                match cards.open(slot as u8, pair.own) {
                    Ok(own) => {
                        let from = QpInfo { to: Some(pair.peer), ..own };
                        self.requests.push_back(Message::Try { slot: slot as u8, patience, from });
                        let (stage, turn) = (Stage::Asked, paths.take_turn(pair, until));
                        self.trials[slot] =
                            Some(Trial { candidate: index, stage, began: now, turn });
                        candidate.state = State::OnTrial;
                        continue;
                    }
                    Err(fault) => candidate.pause(fault, now),
                }
            }
            self.due = Some(now + RECHECK);
        }
    }

    fn send_packets(&mut self, now: Instant, paths: &mut Paths, cards: &mut impl Cards) {
        let (patience, until) = (self.patience(), now + 2 * self.step_time());
        for slot in 0..SLOTS as u8 {
            let Some(trial) = &mut self.trials[usize::from(slot)] else { continue };
            let Stage::Ready(peer) = trial.stage else { continue };
            match cards.start(slot, Role::Send, peer, patience) {
                Ok(()) => {
                    trial.turn =
                        paths.take_turn(self.candidates[trial.candidate].ranking.pair, until);
                    trial.stage = Stage::Sending;
                }
                Err(Fault::Busy) => self.due = Some(now + RECHECK),
                Err(fault) => self.end_trial(slot, Err(fault), now, paths, cards),
            }
        }
    }

    fn end_trial(
        &mut self,
        slot: u8,
        outcome: Result<(), Fault>,
        now: Instant,
        paths: &mut Paths,
        cards: &mut impl Cards,
    ) {
        let Some(trial) = self.trials[usize::from(slot)].take() else { return };
        cards.close(slot);
        // Any time beyond a step's was spent waiting for one of the two ends to poll.
        let (took, patience) = ((now - trial.began).min(self.step_time()), self.patience());
        let candidate = &mut self.candidates[trial.candidate];
        let fact = &mut candidate.fact;
        match outcome {
            Ok(()) => fact.carries = true,
            Err(Fault::Silent(why)) => {
                (fact.silences, fact.silent_for) = (fact.silences + 1, fact.silent_for + took);
                (fact.is_final, fact.why) = (took < patience, why);
            }
            Err(fault) => return candidate.pause(fault, now),
        }
        paths.learn(candidate.ranking.pair, fact.clone(), now);
        candidate.state = State::Idle;
    }

    fn choose(&self, best: usize, paths: &mut Paths) -> Choice {
        for Candidate { ranking, fact, .. } in &self.candidates {
            if ranking.is_detour && (fact.carries || fact.silences > 0) {
                paths.learn_detour(ranking.pair, fact.carries);
            }
        }
        let Ranking { pair, class, .. } = self.candidates[best].ranking;
        let better = self.candidates.iter().filter(|it| it.ranking.class < class);
        let failed = better.map(|it| (it.ranking.pair, it.why().into()));
        Choice { pair, fallback: pairing::fallback(pair, failed, &self.own, &self.peer) }
    }

    fn why_none(&self) -> String {
        if self.candidates.is_empty() {
            return pairing::why_no_pair(&self.own.addresses, &self.peer.addresses);
        }
        let tried = self.candidates.iter().filter(|it| !it.fact.why.is_empty());
        let reasons = tried.clone().map(|it| format!("{}, {}", it.ranking.pair, it.why()));
        format!(
            "no two ports reach each other ({} of {} pairs tried): {}",
            tried.count(),
            self.candidates.len(),
            Vec::from_iter(reasons.take(MAX_REASONS)).join("; ")
        )
    }
}

impl Candidate {
    /// Takes over what other searches have found out about the path.
    fn recall(&mut self, paths: &Paths) {
        match paths.recall(self.ranking.pair) {
            _ if self.fact.carries => {}
            Some(fact) if fact.carries || fact.silences > self.fact.silences => {
                self.fact = fact.clone();
                if let State::SharingUntil(_) = self.state {
                    self.state = State::Idle;
                }
            }
            // Counted as tried, a detour holds up no other pair, and remains as a last resort.
            _ if self.ranking.is_detour && paths.are_isolated(self.ranking.pair) => {
                self.fact.silences = self.fact.silences.max(1);
            }
            _ => {}
        }
    }

    /// Whether a trial may start now. If another search tries the path, this waits for it `until`.
    fn may_start(&mut self, now: Instant, until: Instant, paths: &mut Paths) -> bool {
        let is_shared = paths.is_on_trial(self.ranking.pair, now);
        match self.state {
            State::PausedUntil(end) if now < end => false,
            State::SharingUntil(end) if is_shared && now < end => false,
            State::Idle | State::PausedUntil(_) if is_shared => {
                self.state = State::SharingUntil(until);
                false
            }
            _ => paths.has_free_turn(now),
        }
    }

    fn pause(&mut self, fault: Fault, now: Instant) {
        self.state = State::PausedUntil(now + PAUSE);
        if let Fault::Refused(why) = fault {
            (self.refusals, self.fact.why) = (self.refusals + 1, why);
        }
    }

    fn why(&self) -> &str {
        if self.fact.why.is_empty() { "no time was left to try" } else { &self.fact.why }
    }
}
