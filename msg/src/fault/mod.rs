//! Faults: noticing them. `docs/faults.md` describes what callers see.

mod api;
mod events;
mod frames;
mod gossip;
mod notice;
mod ring;
mod roster;

use std::time::Instant;

pub use api::{PendingSend, SendState};
pub use events::FailureEvent;
use frames::FaultKind;
use notice::Notice;

use crate::Address;
use crate::courier::Courier;
use crate::protocol::{Heard, News, Protocol};
use crate::state::{CommId, Core, ProcessId};
use crate::wire::{Head, Violation};

#[derive(Default)]
pub(crate) struct Faults {
    notice: Notice,
}

impl Faults {
    /// Starts to watch this rank's neighbours in the job.
    pub fn start(
        core: &mut Core,
        courier: &mut Courier,
        world: CommId,
        addresses: &[Option<Address>],
    ) -> Self {
        Self { notice: Notice::start(core, courier, world, addresses) }
    }

    /// Whether this rank's death would now be noticed, and no neighbour waits for it to call.
    pub fn is_watched(&self, core: &Core, courier: &Courier) -> bool {
        self.notice.is_watched(core) && courier.notes_in_flight == 0
    }
}

impl Protocol for Faults {
    fn on_frame(
        &mut self,
        core: &mut Core,
        from: ProcessId,
        head: Head,
        payload: &[u8],
    ) -> Result<Heard, Violation> {
        match head.kind.try_into()? {
            FaultKind::Fates => self.notice.on_fates(core, from, payload)?,
            FaultKind::Arrival => self.notice.on_arrival(core, from, head.subject, payload)?,
        }
        Ok(Heard::Handled)
    }

    fn on_news(&mut self, core: &mut Core, courier: &mut Courier, news: News) {
        self.notice.on_news(core, courier, news);
    }

    fn advance(&mut self, core: &mut Core, courier: &mut Courier) {
        self.notice.advance(core, courier);
    }

    fn alarm(&self) -> Option<Instant> {
        self.notice.alarm()
    }

    fn is_quiet(&self, core: &Core) -> bool {
        self.notice.is_watched(core)
    }
}
