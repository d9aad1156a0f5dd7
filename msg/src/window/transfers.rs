//! Puts and gets by key, which belong to no window.

use std::ops::Range;

use slab::Slab;
use tautline_driver::internal::heap::Table;
use tautline_driver::{Access, Key};

use super::Windows;
use super::access::check_range;
use super::carrier::{Action, Client, Copying, Job};
use crate::buffer::Segments;
use crate::courier::{Begun, Courier, Envelope};
use crate::engine::Engine;
use crate::error::{Error, ErrorKind, Result, out_of_memory};
use crate::p2p::{self, Mode};
use crate::protocol::Family;
use crate::state::{CommId, Core, Owner, RequestId, State};
use crate::wire::Channel;

/// Whose memory is meant, and whether that rank hears of the access.
#[derive(Clone, Copy)]
pub(super) struct Destination {
    pub comm: CommId,
    pub rank: u32,
    pub key: Key,
    pub notify: Option<u64>,
}

struct Transfer {
    request: RequestId,
    to: Destination,
    operation: &'static str,
    bytes: usize,
    /// Ranges that have yet to be moved.
    open: usize,
    error: Option<Error>,
}

#[derive(Default)]
pub(super) struct Transfers {
    open: Slab<Transfer>,
}

impl Transfers {
    pub fn comm(&self, task: u32) -> CommId {
        self.open[task as usize].to.comm
    }

    pub fn on_moved(
        &mut self,
        core: &mut Core,
        courier: &mut Courier,
        task: u32,
        end: Result<u64>,
    ) {
        let transfer = &mut self.open[task as usize];
        transfer.error = transfer.error.take().or(end.err());
        transfer.open -= 1;
        if transfer.open > 0 {
            return;
        }
        let Destination { comm, rank: to, notify, .. } = transfer.to;
        let mut error = transfer.error.take();
        if let (None, Some(tag)) = (&error, notify) {
            let envelope = Envelope { comm, channel: Channel::User, to, tag };
            let owner = Owner::Protocol(Family::Window, task);
            match courier.send(core, envelope, Segments::default(), Mode::Standard, owner) {
                Ok(Begun::Open(_)) => return,
                Ok(Begun::Ended(_)) => {}
                Err(why) => error = Some(out_of_memory(why)),
            }
        }
        self.finish(core, task, error.map_or(Ok(()), Err));
    }

    pub fn finish(&mut self, core: &mut Core, task: u32, outcome: Result<()>) {
        let Transfer { request, to, operation, bytes, .. } = self.open.remove(task as usize);
        let outcome = outcome.map(|()| p2p::status(to.rank, to.notify.unwrap_or(0), bytes));
        let name = |error: Error| error.during(operation).with_rank(to.rank as usize);
        core.requests.finish(request, outcome.map_err(name));
    }
}

fn check(key: &Key, ranges: &[Range<usize>], copy: Copying) -> Result<()> {
    let mut total = 0usize;
    for range in ranges {
        let len = range.end.checked_sub(range.start);
        let len = len.ok_or_else(|| Error::invalid(format!("{range:?} ends before it starts")))?;
        check_range(range.start, len, key.len() as usize)?;
        total = total.saturating_add(len);
    }
    if total != copy.len() {
        let why = format!("the ranges have {total} bytes, and the buffer has {}", copy.len());
        return Err(Error::invalid(why));
    }
    if let (Copying::Put(_), Access::Read) = (copy, key.access()) {
        return Err(Error::new(ErrorKind::Denied, "the key allows only gets"));
    }
    Ok(())
}

/// Starts to copy between a buffer and these ranges, one after the other.
pub(super) fn start(
    engine: &mut Engine,
    to: Destination,
    ranges: &[Range<usize>],
    copy: Copying,
) -> Result<RequestId> {
    let Engine { core, courier, protocols, .. } = engine;
    let Windows { carrier, transfers, exports, .. } = &mut protocols.windows;
    let context = core.contexts.live(to.comm)?;
    let (process, revoked) = (context.members[to.rank as usize], context.revoked);
    check(&to.key, ranges, copy).map_err(|error| error.with_rank(to.rank as usize))?;

    carrier.make_room(process, ranges.len()).map_err(out_of_memory)?;
    transfers.open.make_room(1).map_err(out_of_memory)?;

    let task = transfers.open.vacant_key() as u32;
    let request = core.open_request(to.comm, Owner::Caller, State::Task(Family::Window, task));
    let mut at = 0;
    let pieces = ranges.iter().map(|range| {
        at += range.len();
        (range.start, copy.part(at - range.len(), range.len()))
    });
    // Counting the start as a piece lets a transfer with none end like any other.
    let (mut open, mut started) = (1, Ok(0));
    if revoked {
        started = Err(Error::revoked());
    } else if process != core.processes.me {
        for (offset, copy) in pieces.filter(|(_, copy)| copy.len() > 0) {
            let (action, client) = (Action::Copy(copy), Client::Transfer(task));
            carrier.submit(core, courier, process, Job { key: to.key, offset, action, client });
            open += 1;
        }
    } else if let Some(memory) = exports.find(&to.key) {
        pieces.for_each(|(offset, copy)| copy.apply(memory, offset));
    } else {
        started = Err(Error::new(ErrorKind::Denied, "the key is revoked, or is another rank's"));
    }
    let (operation, bytes) = (copy.name(), copy.len());
    transfers.open.insert(Transfer { request, to, operation, bytes, open, error: None });
    transfers.on_moved(core, courier, task, started);
    Ok(request)
}
