//! The acceptor's side of the probes on one connection.

use std::time::Duration;

use super::message::Message;
use super::queue_pair::ProbeQp;
use super::threads::Steps;
use super::{BadProbe, Prober, addresses, owner_of};
use crate::os::poller::Watcher;
use crate::transport::AnyBackend;
use crate::transport::verbs::path::within;
use crate::transport::verbs::qp_info::QpInfo;
use crate::types::{Error, Result};

pub(crate) struct Responder {
    steps: Steps<(u8, Result<ProbeQp, String>)>,
    /// One bit for each pair that has been tried.
    tried: u16,
    /// Queue pairs whose card acknowledges the connector's packet.
    ready: Vec<ProbeQp>,
    answers: Vec<Message>,
    patience: Duration,
}

impl Responder {
    /// When an answer is ready, `key` becomes ready in the watcher.
    pub fn new(watcher: &Watcher, key: u32) -> Result<Self> {
        let steps = Steps::new(watcher, key)?;
        Ok(Self {
            steps,
            tried: 0,
            ready: Vec::new(),
            answers: Vec::new(),
            patience: Duration::ZERO,
        })
    }

    /// How long the connector may stay silent because a probe is under way: first this end looks
    /// for the other, and then the other for this one.
    pub fn delay(&self) -> Duration {
        2 * self.patience
    }

    /// Handles a request. The inner error says why this endpoint has no port to offer.
    pub fn handle(
        &mut self,
        request: &[u8],
        prober: &mut Prober,
        backends: &mut [AnyBackend],
    ) -> Result<Result<()>, BadProbe> {
        match Message::decode(request) {
            Some(Message::Ask) => {
                Ok(addresses(backends).map(|all| self.answers.push(Message::Addresses(all))))
            }
            Some(Message::Try { pair, patience, from }) if self.tried & 1 << pair == 0 => {
                (self.tried, self.patience) = (self.tried | 1 << pair, patience);
                if let Err(error) = self.start(pair, from, prober, backends) {
                    self.answers.push(Message::Failed { pair, why: error.to_string() });
                }
                Ok(Ok(()))
            }
            _ => Err(BadProbe),
        }
    }

    /// The answers that are ready to be sent.
    pub fn answers(&mut self) -> Vec<Vec<u8>> {
        for (pair, outcome) in self.steps.finished() {
            self.answers.push(match &outcome {
                Ok(probe) => Message::Ready { pair, from: probe.info },
                Err(why) => Message::Failed { pair, why: why.clone() },
            });
            self.ready.extend(outcome);
        }
        self.answers.drain(..).map(|answer| answer.encode()).collect()
    }

    fn start(
        &mut self,
        pair: u8,
        peer: QpInfo,
        prober: &mut Prober,
        backends: &mut [AnyBackend],
    ) -> Result<()> {
        let address = peer.to.ok_or_else(|| Error::invalid("the probe names no address"))?;
        let (_, verbs) = owner_of(&address, backends)?;
        let probe = ProbeQp::new(verbs.usable_port()?, address)?;
        let (path, patience) = (verbs.path(probe.info, peer)?, self.patience);
        self.steps.start(&mut prober.threads, move |cancellation| {
            let is_in_time = within(patience);
            (pair, probe.receive(&path, || is_in_time() && !cancellation.is_set()).map(|()| probe))
        })
    }
}
