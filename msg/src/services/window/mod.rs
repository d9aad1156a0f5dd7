//! One-sided access: keys, and windows with their epochs.
//!
//! An origin reaches a target by the shortest route that there is: a copy if the memory is mapped,
//! else the driver's reads and writes, with small puts and software updates batched into frames.
//! Each protocol keeps its state in a small type that frames drive; the call that waits on that
//! state stands beside it.

mod absent;
mod access;
mod api;
mod atomics;
mod batches;
mod call;
mod carrier;
mod creation;
mod epoch;
mod exports;
mod fence;
mod frames;
mod keys;
mod locks;
mod pscw;
mod raw;
mod state;
mod table;
mod teardown;
#[cfg(test)]
mod tests;
mod transfers;
mod update;
mod update_lock;

use std::sync::atomic as sync;

pub use api::Window;
pub use atomics::Domain;
pub use epoch::{Epoch, Exposure, Fenced, Locked, Opening, Started};
pub use keys::{Export, Key};
pub use locks::Lock;
pub use raw::RawWindow;
pub use table::WindowId;
pub use update::{Compound, Element, Kernel};

use rustc_hash::FxHashSet;

use self::batches::Batches;
use self::carrier::{Carrier, Client};
use self::exports::Exports;
use self::frames::Kind;
use self::table::Table;
use self::transfers::Transfers;
use crate::Status;
use crate::courier::Courier;
use crate::error::Result;
use crate::protocol::{Family, Heard, News, Protocol};
use crate::state::{Core, ProcessId};
use crate::wire::{Head, Violation};

#[derive(Default)]
pub(crate) struct Windows {
    table: Table,
    batches: Batches,
    carrier: Carrier,
    transfers: Transfers,
    exports: Exports,
    /// How many requests the accesses to windows have opened.
    accesses: u32,
    /// The tasks that their callers have cancelled since the last step of progress.
    cancelled: FxHashSet<u32>,
    compounds: &'static [Compound],
}

impl Windows {
    /// A task for an access to a window. The top bit sets it apart from those of transfers.
    fn new_task(&mut self) -> u32 {
        self.accesses = self.accesses.wrapping_add(1);
        self.accesses | 1 << 31
    }

    /// After closing, forgets each window whose memory a stopped peer or a card may yet write.
    pub fn leak(&mut self, courier: &Courier) {
        let is_written = |window: &state::WindowState| {
            let key = &window.members[window.rank].data.key;
            window.work > 0 || key.as_ref().is_some_and(|key| courier.driver.is_exported(key))
        };
        std::mem::take(&mut self.table)
            .into_windows()
            .filter(is_written)
            .for_each(std::mem::forget);
    }

    /// Tells those whose driver work has ended, and takes leaving windows a step further.
    fn digest(&mut self, core: &mut Core, courier: &mut Courier) {
        loop {
            while let Some((client, outcome)) = self.carrier.finished.pop_front() {
                match client {
                    Client::Window(slot, purpose)
                        if self.table[slot].awaits_cause(core, purpose, &outcome) =>
                    {
                        self.carrier.held.push(client);
                    }
                    Client::Window(slot, purpose) => {
                        self.table[slot].on_work_ended(core, purpose, outcome);
                        self.table.stir(slot);
                    }
                    Client::Transfer(task) => self.transfers.on_moved(core, courier, task, outcome),
                    Client::Export(number) => {
                        self.exports.remove(number);
                        if self.exports.is_empty() {
                            courier.driver.lift_bars();
                        }
                    }
                }
            }
            let Some(slot) = self.table.next_stirred() else { return };
            teardown::advance(&mut self.table, &mut self.carrier, core, courier, slot);
        }
    }
}

impl Protocol for Windows {
    fn on_frame(
        &mut self,
        core: &mut Core,
        from: ProcessId,
        head: Head,
        payload: &[u8],
    ) -> Result<Heard, Violation> {
        let kind = Kind::try_from(head.kind)?;
        let Some(window) = self.table.find(head.subject).filter(|window| window.is_reachable())
        else {
            teardown::answer_for_the_freed(core, from, kind, head, payload)?;
            return Ok(Heard::Handled);
        };
        let rank = head.source as usize;
        if window.members.get(rank).is_none_or(|member| member.process != from) {
            return Err("it sent a window's frame in another rank's name");
        }
        if kind.carries_records() {
            access::serve(window, core, self.compounds, rank, payload)?;
        }
        match kind {
            Kind::Records => {}
            Kind::Flush => access::on_flush(window, core, rank, head.argument),
            Kind::Flushed => window.members[rank].frames.on_flushed(head.argument)?,
            Kind::Fetched => window.fetch.on_fetched(rank, payload)?,
            Kind::Fence => window.fence.on_marker(rank, head.detail, head.argument)?,
            Kind::Post => window.pscw.on_post(rank)?,
            Kind::Complete => window.pscw.on_complete(rank)?,
            Kind::Lock | Kind::Unlock | Kind::Granted => {
                locks::on_frame(window, core, rank, kind, head.detail)?;
            }
            Kind::Left => {
                teardown::on_left(window, rank, head, payload)?;
                let slot = window.id.slot();
                self.table.stir(slot);
                core.schedule(Family::Window);
            }
        }
        Ok(Heard::Handled)
    }

    fn on_part_ended(&mut self, core: &mut Core, _: &mut Courier, task: u32, end: Result<Status>) {
        self.transfers.finish(core, task, end.map(drop));
    }

    fn on_work_ended(
        &mut self,
        core: &mut Core,
        courier: &mut Courier,
        work: u32,
        outcome: Result<u64>,
    ) {
        self.carrier.on_completion(core, courier, work, outcome);
        self.digest(core, courier);
    }

    fn on_news(&mut self, core: &mut Core, courier: &mut Courier, news: News) {
        match news {
            News::Connected(process) | News::Credit(process) => {
                self.carrier.pump(core, courier, process);
                self.send_batches(core, courier);
            }
            News::Ended(process) => {
                self.carrier.pump(core, courier, process);
                self.table.visit(None, |window| window.on_ended(core, process));
            }
            News::MemberFailed(comm) | News::Revoked(comm) => {
                self.table.visit(Some(comm), |window| window.check_communicator(core));
                if let News::Revoked(_) = news {
                    let transfers = &self.transfers;
                    self.carrier.withdraw(courier, |client| {
                        matches!(client, Client::Transfer(task) if transfers.comm(task) == comm)
                    });
                }
            }
            // It may hold a key, and with a new link could use that before it says who it is.
            News::Dismissed(process) if !self.exports.is_empty() => {
                if let Some(address) = core.processes.last_addresses.get(&process) {
                    courier.driver.bar(address);
                }
            }
            News::Closing => self.table.visit(None, teardown::on_closing),
            _ => return,
        }
        self.digest(core, courier);
    }

    fn cancel(&mut self, core: &mut Core, task: u32) {
        self.transfers.cancel(core, task);
        self.cancelled.insert(task);
        core.schedule(Family::Window);
    }

    fn advance(&mut self, core: &mut Core, courier: &mut Courier) {
        if !self.cancelled.is_empty() {
            let tasks = std::mem::take(&mut self.cancelled);
            self.carrier.withdraw(courier, |client| {
                client.task().is_some_and(|task| tasks.contains(&task))
            });
        }
        self.digest(core, courier);
    }
}
