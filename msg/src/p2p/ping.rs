//! Tells a peer that computes from one that calls the library and has no use for this rank's sends.
//!
//! Closing waits for the first for as long as it takes. The second may itself be waiting for this
//! rank to leave.

use crate::state::{Core, Note, ProcessId};
use crate::wire::{Head, Kind, Violation};

/// What has come of the last ping on a link.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Ping {
    /// None was sent, or the peer was taking a message's data when it answered.
    #[default]
    Clear,
    Unanswered,
    /// The peer has answered, and was taking no data from this rank.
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

pub(super) fn on_ping(core: &mut Core, from: ProcessId) -> Result<(), Violation> {
    let mut requests = core.requests.unfinished();
    let is_fetching = requests.any(|(_, request)| super::receive::fetches_from(request, from));
    drop(requests);
    core.processes.note(from, Note::new(Head::new(Kind::Pong, is_fetching.into(), 0)));
    Ok(())
}

pub(super) fn on_pong(
    core: &mut Core,
    from: ProcessId,
    is_fetching: bool,
) -> Result<(), Violation> {
    match core.processes.link(from) {
        Some(link) if link.ping != Ping::Unanswered => Err("it answered a ping that was not sent"),
        Some(link) => {
            link.ping = if is_fetching { Ping::Clear } else { Ping::Idle };
            Ok(())
        }
        None => Ok(()),
    }
}
