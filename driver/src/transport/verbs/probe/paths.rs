//! What an endpoint's searches share: facts about paths, and turns to try one.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::transport::verbs::address::PortAddress;
use crate::transport::verbs::pairing::Pair;

/// The most trials that an endpoint's searches run at once.
pub(super) const MAX_TURNS: usize = 64;
/// For this long, a fact also serves other peers that have the same address.
pub(super) const FACT_LIFETIME: Duration = Duration::from_secs(10);

/// What trials have shown about the path between two addresses.
#[derive(Clone, Default)]
pub(super) struct Fact {
    pub carries: bool,
    /// How many trials met silence, and how long they took in all.
    pub silences: u32,
    pub silent_for: Duration,
    /// Whether the kernel or the card has given the path up, so that waiting longer is useless.
    pub is_final: bool,
    pub why: String,
}

/// The right to run one trial. Dropping it ends the turn.
pub(super) type Turn = Arc<()>;

#[derive(Default)]
pub(super) struct Paths {
    facts: FxHashMap<Pair, (Instant, Fact)>,
    /// Each turn with its path and its end. Turns end by time too, so that acceptors which have
    /// stopped polling cannot hold up the links to others.
    turns: Vec<(Weak<()>, Pair, Instant)>,
    /// Whether a detour from an own GID has ever reached a subnet.
    detours: FxHashMap<([u8; 16], [u8; 16]), bool>,
}

/// The ranks of one host prefer different ports, but their packets take the same path.
fn path_of(Pair { own, peer }: Pair) -> Pair {
    let plain = |address| PortAddress { port_rank: 0, is_named: false, ..address };
    Pair { own: plain(own), peer: plain(peer) }
}

impl Paths {
    pub fn expire(&mut self, now: Instant) {
        self.facts.retain(|_, (at, _)| now - *at < FACT_LIFETIME);
    }

    pub fn recall(&self, pair: Pair) -> Option<&Fact> {
        self.facts.get(&path_of(pair)).map(|(_, fact)| fact)
    }

    pub fn learn(&mut self, pair: Pair, fact: Fact, now: Instant) {
        self.facts.insert(path_of(pair), (now, fact));
    }

    pub fn forget(&mut self, pair: Pair) {
        self.facts.remove(&path_of(pair));
    }

    /// Records how a detour fared, to a peer that some pair has reached.
    pub fn learn_detour(&mut self, Pair { own, peer }: Pair, carries: bool) {
        *self.detours.entry((own.gid, peer.subnet())).or_default() |= carries;
    }

    /// Whether the pair's two rails seem to have no router between them.
    pub fn are_isolated(&self, Pair { own, peer }: Pair) -> bool {
        self.detours.get(&(own.gid, peer.subnet())) == Some(&false)
    }

    /// Whether a trial of this path is running.
    pub fn is_on_trial(&mut self, pair: Pair, now: Instant) -> bool {
        self.end_turns(now);
        self.turns.iter().any(|&(_, path, _)| path == path_of(pair))
    }

    pub fn has_free_turn(&mut self, now: Instant) -> bool {
        self.end_turns(now);
        self.turns.len() < MAX_TURNS
    }

    pub fn take_turn(&mut self, pair: Pair, until: Instant) -> Turn {
        let turn = Turn::default();
        self.turns.push((Arc::downgrade(&turn), path_of(pair), until));
        turn
    }

    fn end_turns(&mut self, now: Instant) {
        self.turns.retain(|(turn, _, until)| turn.strong_count() > 0 && now < *until);
    }
}
