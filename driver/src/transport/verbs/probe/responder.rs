//! The acceptor's side of the probes on one connection.

use std::time::Duration;

use super::cards::{Cards, Role};
use super::message::{BadProbe, MAX_PATIENCE, Message, SLOTS};
use crate::transport::verbs::pairing::Inventory;
use crate::types::Result;

#[derive(Default)]
pub(super) struct Responder {
    /// For each slot, whether its try is still unanswered.
    is_open: [bool; SLOTS],
    answers: Vec<Message>,
    patience: Duration,
}

impl Responder {
    /// How long the connector may stay silent because a trial is under way: this end looks for the
    /// other, the other for this one, and then the packet travels.
    pub fn delay(&self) -> Duration {
        3 * self.patience
    }

    /// Handles a request. The inner error says why this endpoint has no port to offer.
    pub fn handle(
        &mut self,
        request: &[u8],
        cards: &mut impl Cards,
    ) -> Result<Result<()>, BadProbe> {
        match Message::decode(request) {
            Some(Message::Ask) => Ok(cards.inventory().map(|Inventory { addresses, lost }| {
                self.answers.extend(lost.map(Message::LostPort));
                self.answers.push(Message::Addresses(addresses));
            })),
            Some(Message::Try { slot, patience, from }) if !self.is_open[usize::from(slot)] => {
                self.patience = patience.min(MAX_PATIENCE);
                let opened = cards.open(slot, from.to.ok_or(BadProbe)?);
                match opened.and_then(|_| cards.start(slot, Role::Receive, from, self.patience)) {
                    Ok(()) => self.is_open[usize::from(slot)] = true,
                    Err(fault) => self.answers.push(Message::Failed { slot, fault }),
                }
                Ok(Ok(()))
            }
            _ => Err(BadProbe),
        }
    }

    /// The answers that are ready to be sent.
    pub fn answers(&mut self, cards: &mut impl Cards) -> Vec<Vec<u8>> {
        for (slot, outcome) in cards.finished() {
            self.is_open[usize::from(slot)] = false;
            self.answers.push(match outcome {
                Ok(from) => Message::Ready { slot, from },
                Err(fault) => Message::Failed { slot, fault },
            });
        }
        self.answers.drain(..).map(|answer| answer.encode()).collect()
    }
}
