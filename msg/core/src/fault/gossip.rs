//! Spreads deaths, departures and replacements to the watched ranks, which pass them on in turn.
//!
//! Nothing is queued for a rank that gives no credit. It is told later what has changed since, in
//! one batch. So gossip takes bounded memory, and a busy rank holds up no close.

use std::collections::VecDeque;

use tautline_driver::{CONTROL_PAYLOAD_BYTES, Cause, Lane, Posted};

use super::fate::{Fate, Run};
use super::membership::{Member, Membership};
use crate::net::Net;
use crate::tables::Peers;
use crate::types::{ControlFrame, Kind, ProcessId};

const RUNS_PER_FRAME: usize = CONTROL_PAYLOAD_BYTES / size_of::<Run>();

struct Watched {
    process: ProcessId,
    /// The version of the membership that the process should be told of now.
    due: u64,
    /// The version that `backlog` goes up to.
    encoded: u64,
    /// The version that has been posted.
    posted: u64,
    backlog: VecDeque<ControlFrame>,
    /// Whether the process has been watched from the start, and has yet to send its greeting.
    is_awaited: bool,
}

#[derive(Default)]
pub(super) struct Gossip {
    watched: Vec<Watched>,
    /// The last version with a change that must not be lost.
    urgent: u64,
    /// The last version that any process has been told of.
    told: u64,
}

impl Gossip {
    /// Starts to watch the first ranks. The greetings prove each link in both directions.
    pub fn start(&mut self, peers: &mut Peers, membership: &Membership) {
        self.watch_more(peers, membership);
        for watched in &mut self.watched {
            watched.is_awaited = true;
            watched.backlog.push_back(Run::frame(&[]));
        }
    }

    /// Stops watching the processes that are gone.
    pub fn drop_gone(&mut self, membership: &Membership) {
        let lives = |process| membership.member(process).is_some_and(|it| !it.fate.is_gone());
        self.watched.retain(|watched| lives(watched.process));
    }

    /// Starts to watch each process that should be watched and is not yet.
    pub fn watch_more(&mut self, peers: &mut Peers, membership: &Membership) {
        for process in membership.to_watch() {
            if !self.watches(process) {
                peers.watch(process);
                let (encoded, posted, backlog, is_awaited) = Default::default();
                let due = membership.version();
                self.watched.push(Watched { process, due, encoded, posted, backlog, is_awaited });
            }
        }
    }

    pub fn processes(&self) -> impl Iterator<Item = ProcessId> {
        self.watched.iter().map(|watched| watched.process)
    }

    pub fn watches(&self, process: ProcessId) -> bool {
        self.processes().any(|watched| watched == process)
    }

    /// Stops awaiting a process's greeting, and says whether it was awaited.
    pub fn stop_awaiting(&mut self, process: ProcessId) -> bool {
        let watched = self.watched.iter_mut().find(|watched| watched.process == process);
        watched.is_some_and(|watched| std::mem::take(&mut watched.is_awaited))
    }

    pub fn awaits_any(&self) -> bool {
        self.watched.iter().any(|watched| watched.is_awaited)
    }

    /// Has all changes so far sent at the next flush.
    pub fn spread(&mut self, membership: &Membership) {
        self.watched.iter_mut().for_each(|watched| watched.due = membership.version());
    }

    /// As [`Gossip::spread`], for changes that this rank must pass on before it closes.
    pub fn spread_urgently(&mut self, membership: &Membership) {
        self.urgent = membership.version();
        self.spread(membership);
    }

    /// Whether there is an urgent change that no process has been told of.
    pub fn has_untold_change(&self) -> bool {
        self.told < self.urgent
    }

    /// Whether the urgent changes have gone to every watched process with a link, and to at least
    /// one.
    pub fn has_told(&self, peers: &Peers) -> bool {
        self.watched.iter().all(|watched| match peers.is_linked(watched.process) {
            true => watched.posted >= self.urgent,
            false => peers.failure(watched.process).is_some() || !self.has_untold_change(),
        })
    }

    /// Posts what is due, as far as there is credit.
    pub fn flush(&mut self, peers: &Peers, net: &mut Net, membership: &Membership) {
        // Most watched processes lack the same changes, so the last encoding is kept.
        let mut last: Option<(u64, Vec<ControlFrame>)> = None;
        for watched in self.watched.iter_mut().filter(|watched| peers.is_linked(watched.process)) {
            let lane = if watched.posted < self.urgent { Lane::Control } else { Lane::Data };
            loop {
                if let Some(frame) = watched.backlog.front() {
                    if post(peers, net, (watched.process, lane), frame) == Posted::NoCredit {
                        break;
                    }
                    watched.backlog.pop_front();
                    continue;
                }
                watched.posted = watched.encoded;
                self.told = self.told.max(watched.posted);
                if watched.encoded >= watched.due {
                    break;
                }
                let since = std::mem::replace(&mut watched.encoded, membership.version());
                last.take_if(|(version, _)| *version != since);
                let encode = || (since, encode(peers, net, membership, since));
                watched.backlog.extend(last.get_or_insert_with(encode).1.iter().cloned());
            }
        }
    }
}

/// Posts a frame ahead of those that are queued, on a link that is up.
pub(super) fn post(
    peers: &Peers,
    net: &mut Net,
    (to, lane): (ProcessId, Lane),
    frame: &ControlFrame,
) -> Posted {
    net.post_unowned(peers.driver_peer(to), lane, frame.header, &[&frame.payload])
}

/// The frames for the changes after a version. A replacement's address goes ahead of its fate, so
/// that no fate names an unknown process.
fn encode(peers: &Peers, net: &Net, membership: &Membership, since: u64) -> Vec<ControlFrame> {
    let (mut frames, mut runs) = (Vec::new(), Vec::new());
    for holder in membership.changed_since(since) {
        frames.extend(arrival(peers, net, holder));
        runs.extend((holder.fate != Fate::Alive).then(|| run_of(holder)));
    }
    runs.dedup_by(|next, run| run.absorb(next));
    frames.extend(runs.chunks(RUNS_PER_FRAME).map(Run::frame));
    frames
}

pub(super) fn run_of(member: &Member) -> Run {
    Run::of(member.rank, member.incarnation, member.fate)
}

/// The frame that makes a replacement known. A first incarnation needs none.
pub(super) fn arrival(peers: &Peers, net: &Net, member: &Member) -> Option<ControlFrame> {
    let address = (member.incarnation > 0).then(|| net.address_of(peers, member.process))??;
    let header = Kind::Arrival.header(member.rank.into(), 0);
    Some(ControlFrame::with_payload(header, &address.to_bytes()))
}

/// Tells a member which of the `relevant` processes have been given up although they may live. It
/// hears this ahead of any control frame that is queued for it later.
pub(crate) fn warn(
    peers: &mut Peers,
    membership: &Membership,
    to: ProcessId,
    relevant: impl Fn(ProcessId) -> bool,
) {
    use Cause::{Evicted, Protocol, Unreachable};
    if membership.member(to).is_some() {
        let may_live =
            |it: &&Member| matches!(it.fate, Fate::Failed(Unreachable | Evicted | Protocol));
        let expelled =
            membership.changed_since(0).filter(may_live).filter(|it| relevant(it.process));
        for runs in Vec::from_iter(expelled.map(run_of)).chunks(RUNS_PER_FRAME) {
            peers.queue(to, Run::frame(runs).expendable_unless_linked());
        }
    }
}
