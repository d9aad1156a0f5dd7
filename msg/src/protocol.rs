//! How the protocols above point-to-point messaging plug into progress.

use std::time::Instant;

use tautline_driver::Token;

use crate::Status;
use crate::courier::Courier;
use crate::error::Result;
use crate::fault::Faults;
use crate::services::collective::Collectives;
use crate::services::connect::Connections;
use crate::services::recovery::Recovery;
use crate::services::window::Windows;
use crate::state::{CommId, Core, ProcessId};
use crate::wire::{Head, Violation};

/// Names a protocol. Its frames have kinds from 32 times its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Collective = 1,
    Window = 2,
    Fault = 3,
    Pairing = 4,
}

impl Family {
    pub const ALL: [Self; 4] = [Self::Collective, Self::Window, Self::Fault, Self::Pairing];

    pub fn of_kind(kind: u8) -> Option<Self> {
        Self::ALL.get(usize::from(kind / 32).checked_sub(1)?).copied()
    }

    /// A token for the protocol's own driver work. No request has such an id.
    pub fn token(self, work: u32) -> Token {
        u64::from(work) << 32 | u64::from(u32::MAX - self as u32)
    }

    #[inline]
    pub fn of_token(token: Token) -> Option<(Self, u32)> {
        let family = Self::ALL.get((u32::MAX - token as u32).checked_sub(1)? as usize)?;
        Some((*family, (token >> 32) as u32))
    }
}

/// Something that every protocol hears of. Any of them may push one to [`Core::news`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum News {
    Connected(ProcessId),
    /// A link that refused a post may have credit again.
    Credit(ProcessId),
    /// A process's failure has been recorded, in it and in its communicators.
    Ended(ProcessId),
    /// A communicator's list of failed ranks has grown. It may have been destroyed since.
    MemberFailed(CommId),
    /// An operation has failed for want of a process that left in good order. Others may now wait
    /// for this rank in vain, so it must count as a failure everywhere.
    Missed(ProcessId),
    /// A process that has ended and been replaced is out of the job, and is a guest from now on.
    Dismissed(ProcessId),
    /// A communicator has been marked as revoked. It may have been destroyed since.
    Revoked(CommId),
    /// A communicator is gone from the table.
    Destroyed(CommId),
    /// The endpoint is about to wait until every protocol [`Protocol::is_quiet`], and close.
    Closing,
    /// The time is this, which is at or past some protocol's [`Protocol::alarm`].
    Alarm(Instant),
}

/// What became of a frame.
pub(crate) enum Heard {
    Handled,
    /// Its context is still being created here. It comes again when that has changed.
    Early,
}

/// A state machine that progress drives. None of these calls blocks or runs the caller's code.
pub(crate) trait Protocol {
    /// Takes in a frame of its family. The payload is still in the driver, so replies are queued.
    fn on_frame(
        &mut self,
        _: &mut Core,
        _from: ProcessId,
        _: Head,
        _payload: &[u8],
    ) -> Result<Heard, Violation> {
        Err("it sent a frame with an unknown Kind")
    }

    /// A send or receive that it started with [`crate::state::Owner::Protocol`] has ended.
    fn on_part_ended(&mut self, _: &mut Core, _: &mut Courier, _task: u32, _: Result<Status>) {}

    /// Driver work with one of its [`Family::token`]s has ended.
    fn on_work_ended(&mut self, _: &mut Core, _: &mut Courier, _work: u32, _: Result<u64>) {}

    fn on_news(&mut self, _: &mut Core, _: &mut Courier, _: News) {}

    /// Does what needs the driver, after [`Core::schedule`].
    fn advance(&mut self, _: &mut Core, _: &mut Courier) {}

    /// The caller would like a [`crate::state::State::Task`] undone. This may be ignored.
    fn cancel(&mut self, _: &mut Core, _task: u32) {}

    /// When it next needs [`News::Alarm`]. Asked again after each call to `advance` or `on_news`.
    fn alarm(&self) -> Option<Instant> {
        None
    }

    /// Whether it owes no peer anything that closing would cut off.
    fn is_quiet(&self, _: &Core) -> bool {
        true
    }
}

#[derive(Default)]
pub(crate) struct Protocols {
    pub collectives: Collectives,
    pub windows: Windows,
    pub faults: Faults,
    pub connections: Connections,
    pub recovery: Recovery,
}

impl Protocols {
    #[inline]
    pub fn get(&mut self, family: Family) -> &mut dyn Protocol {
        match family {
            Family::Collective => &mut self.collectives,
            Family::Window => &mut self.windows,
            Family::Fault => self,
            Family::Pairing => &mut self.connections,
        }
    }
}

/// [`Family::Fault`] is the failure detector, followed by recovery.
impl Protocol for Protocols {
    fn on_frame(
        &mut self,
        core: &mut Core,
        from: ProcessId,
        head: Head,
        payload: &[u8],
    ) -> Result<Heard, Violation> {
        if head.kind < 100 {
            return self.faults.on_frame(core, from, head, payload);
        }
        let others = (&self.collectives, &mut self.windows);
        self.recovery.on_frame(core, &self.faults, others, from, head, payload)
    }

    fn on_news(&mut self, core: &mut Core, courier: &mut Courier, news: News) {
        self.faults.on_news(core, courier, news, || self.recovery.must_flush());
        self.recovery.on_news(core, &self.faults, news);
    }

    fn advance(&mut self, core: &mut Core, courier: &mut Courier) {
        self.faults.advance(core, courier);
        self.recovery.advance(core, courier, &mut self.faults);
    }

    fn cancel(&mut self, core: &mut Core, task: u32) {
        self.recovery.cancel(core, task);
    }

    fn alarm(&self) -> Option<Instant> {
        self.faults.alarm().into_iter().chain(self.recovery.alarm()).min()
    }

    fn is_quiet(&self, core: &Core) -> bool {
        self.faults.is_quiet(core)
    }
}
