//! The connector's side of the probes: tries pairs of addresses, and chooses the best that works.
//!
//! The best pair starts alone, since it usually works. While none has worked, more and more of the
//! others join it, so that pairs which do not answer cost their time together and not in turn.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::message::Message;
use super::queue_pair::ProbeQp;
use super::threads::Steps;
use super::{BadProbe, Choice, Prober, addresses, owner_of};
use crate::os::poller::Watcher;
use crate::transport::AnyBackend;
use crate::transport::verbs::address::PortAddress;
use crate::transport::verbs::pairing::{self, Pair};
use crate::transport::verbs::path::within;
use crate::transport::verbs::qp_info::QpInfo;
use crate::types::Result;

/// How long the pairs under way have before as many again are started.
const STAGGER: Duration = Duration::from_millis(250);
/// How long a pair that works waits for a better one. This covers a repeated neighbour lookup at
/// each end.
const GRACE: Duration = Duration::from_millis(2500);
/// A failure that came sooner is cheap to find again, and may be a passing lack of resources.
const WORTH_REMEMBERING: Duration = Duration::from_secs(1);
/// How many pairs an error describes.
const MAX_REASONS: usize = 2;

/// What a [`Search`] needs next.
pub(crate) enum SearchStep {
    Send(Vec<u8>),
    Wait,
    /// The search is over: this is the pair to use, or why there is none.
    Done(Result<Choice, String>),
}

enum Trial {
    /// The acceptor has been asked to get ready.
    Asked(ProbeQp),
    Sending,
    Works,
    Failed(String),
}

pub(crate) struct Search {
    own: Vec<PortAddress>,
    /// Best first. Empty until the peer's addresses are known.
    pairs: Vec<Pair>,
    /// One for each pair that has been started. Pairs start in order.
    trials: Vec<Trial>,
    steps: Steps<(u8, Result<(), String>)>,
    requests: VecDeque<Message>,
    /// When more pairs start or, once one works, when the wait for a better one ends.
    due: Option<Instant>,
    began: Instant,
    /// The result, if the addresses alone have decided it.
    known: Option<Result<Choice, String>>,
}

impl Search {
    /// When a probe ends, `key` becomes ready in the watcher.
    pub fn new(backends: &mut [AnyBackend], watcher: &Watcher, key: u32) -> Result<Self> {
        Ok(Self {
            own: addresses(backends)?,
            pairs: Vec::new(),
            trials: Vec::new(),
            steps: Steps::new(watcher, key)?,
            requests: [Message::Ask].into(),
            due: None,
            began: Instant::now(),
            known: None,
        })
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.due
    }

    /// Handles an answer of the acceptor.
    pub fn handle(
        &mut self,
        answer: &[u8],
        prober: &mut Prober,
        backends: &mut [AnyBackend],
    ) -> Result<(), BadProbe> {
        let (pair, ready) = match Message::decode(answer) {
            Some(Message::Addresses(peer)) if self.pairs.is_empty() => {
                self.began = Instant::now();
                match pairing::pairs(&self.own, &peer) {
                    Ok(pairs) => (self.known, self.pairs) = (prober.recall(&pairs), pairs),
                    Err(why) => self.known = Some(Err(why)),
                }
                return Ok(());
            }
            Some(Message::Ready { pair, from }) => (pair, Ok(from)),
            Some(Message::Failed { pair, why }) => (pair, Err(why)),
            _ => return Err(BadProbe),
        };
        let trial = self.trials.get_mut(usize::from(pair)).ok_or(BadProbe)?;
        let Trial::Asked(probe) = std::mem::replace(trial, Trial::Sending) else {
            return Err(BadProbe);
        };
        let sent = ready.and_then(|peer| {
            self.send(pair, probe, peer, prober, backends).map_err(|error| error.to_string())
        });
        if let Err(why) = sent {
            self.trials[usize::from(pair)] = Trial::Failed(why);
        }
        Ok(())
    }

    /// Makes all progress that needs no waiting. Call this until it has nothing more to send.
    pub fn poll(&mut self, prober: &mut Prober, backends: &mut [AnyBackend]) -> SearchStep {
        if let Some(result) = self.known.take() {
            return SearchStep::Done(result);
        }
        let now = Instant::now();
        for (pair, outcome) in self.steps.finished() {
            if outcome.is_ok() && self.best_that_works().is_none() {
                self.due = Some(now + GRACE.min(prober.patience));
            }
            self.trials[usize::from(pair)] = outcome.map_or_else(Trial::Failed, |()| Trial::Works);
        }
        while self.trials.len() < self.pairs.len()
            && self.best_that_works().is_none()
            && (self.have_failed(self.trials.len()) || self.due.is_some_and(|due| due <= now))
        {
            self.start_more(prober, backends);
            self.due = (self.trials.len() < self.pairs.len()).then_some(now + STAGGER);
        }
        let result = match self.best_that_works() {
            Some(best) if self.have_failed(best) || self.due.is_some_and(|due| due <= now) => {
                Ok(self.choose(best))
            }
            None if !self.pairs.is_empty() && self.have_failed(self.pairs.len()) => {
                let reasons = (0..self.pairs.len().min(MAX_REASONS)).map(|it| self.reason(it));
                let reasons = Vec::from_iter(reasons).join("; ");
                Err(format!(
                    "no two ports reach each other ({} tried): {reasons}",
                    self.pairs.len()
                ))
            }
            _ => {
                let request = self.requests.pop_front();
                return request.map_or(SearchStep::Wait, |it| SearchStep::Send(it.encode()));
            }
        };
        if result.is_ok() || now - self.began >= WORTH_REMEMBERING {
            prober.results.insert(self.pairs.clone(), (now, result.clone()));
        }
        SearchStep::Done(result)
    }

    fn best_that_works(&self) -> Option<usize> {
        self.trials.iter().position(|trial| matches!(trial, Trial::Works))
    }

    /// Whether the first `count` pairs have all been tried and have failed.
    fn have_failed(&self, count: usize) -> bool {
        let first = self.trials.get(..count);
        first.is_some_and(|first| first.iter().all(|trial| matches!(trial, Trial::Failed(_))))
    }

    fn choose(&self, index: usize) -> Choice {
        let pair = self.pairs[index];
        let faster = (0..index).find(|&it| self.pairs[it].rate_gbps() > pair.rate_gbps());
        Choice { pair, fallback: faster.map(|it| format!("a faster port: {}", self.reason(it))) }
    }

    fn reason(&self, index: usize) -> String {
        let Pair { own, peer } = self.pairs[index];
        let why = if let Trial::Failed(why) = &self.trials[index] { why } else { "no answer" };
        format!("from {own} to {peer}, {why}")
    }

    /// Doubles the number of pairs that have been started.
    fn start_more(&mut self, prober: &Prober, backends: &mut [AnyBackend]) {
        let started = self.trials.len();
        for (Pair { own, peer }, pair) in
            self.pairs.iter().zip(0..).skip(started).take(started.max(1))
        {
            let probe = owner_of(own, backends)
                .and_then(|(_, verbs)| ProbeQp::new(verbs.usable_port()?, *own));
            self.trials.push(match probe {
                Ok(probe) => {
                    let from = QpInfo { to: Some(*peer), ..probe.info };
                    self.requests.push_back(Message::Try { pair, patience: prober.patience, from });
                    Trial::Asked(probe)
                }
                Err(error) => Trial::Failed(error.to_string()),
            });
        }
    }

    fn send(
        &self,
        pair: u8,
        probe: ProbeQp,
        peer: QpInfo,
        prober: &mut Prober,
        backends: &mut [AnyBackend],
    ) -> Result<()> {
        let (_, verbs) = owner_of(&probe.info.address, backends)?;
        let (path, patience) = (verbs.path(probe.info, peer)?, prober.patience);
        self.steps.start(&mut prober.threads, move |cancellation| {
            let is_in_time = within(patience);
            (pair, probe.send(&path, || is_in_time() && !cancellation.is_set()))
        })
    }
}
