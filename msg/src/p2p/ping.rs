//! Tells a peer that computes from one that calls the library and has no use for this rank's sends.
//!
//! Closing waits for the first for as long as it takes. The second may itself be waiting for this
//! rank to leave.

use crate::state::{Core, Note, ProcessId};
use crate::wire::{Head, Kind, Violation};

/// What has come of the last ping on a link.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Ping {
    /// None was sent, or the peer has answered that it is busy.
    #[default]
    Clear,
    Unanswered,
    /// The peer has answered that it is not.
    Idle,
}

/// Whether the process has answered the last ping as idle. Sends the next, unless one is unanswered.
pub(crate) fn is_idle(core: &mut Core, process: ProcessId) -> bool {
    let Some(link) = core.processes.stir(process) else { return true };
    let last = std::mem::replace(&mut link.ping, Ping::Unanswered);
    if last != Ping::Unanswered {
        link.queue_note(Note::new(Head::new(Kind::Ping, 0, 0)));
    }
    last == Ping::Idle
}

/// This rank is busy if it is taking a message's data from the asker, or if only its progress thread
/// is here while the program `computes`.
#[cold]
pub(crate) fn on_ping(core: &mut Core, from: ProcessId, computes: bool) {
    let is_fetching = |(_, request)| super::receive::fetches_from(request, from);
    let is_busy = computes || core.requests.unfinished().any(is_fetching);
    core.processes.note(from, Note::new(Head::new(Kind::Pong, is_busy.into(), 0)));
}

pub(super) fn on_pong(core: &mut Core, from: ProcessId, is_busy: bool) -> Result<(), Violation> {
    match core.processes.link(from) {
        Some(link) if link.ping != Ping::Unanswered => Err("it answered a ping that was not sent"),
        Some(link) => {
            link.ping = if is_busy { Ping::Clear } else { Ping::Idle };
            Ok(())
        }
        None => Ok(()),
    }
}
