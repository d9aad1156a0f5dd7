//! One copy to or from a neighbour's memory, under the protection of a key.
//!
//! The caller supplies the system call, so that loom can check the steps around it.

use std::io;

use crate::transport::shm::key_table::{KeySlot, WriteGuard};

/// A range of the owner's memory, with the key and the queue pair that ask for it.
#[derive(Clone, Copy)]
pub(crate) struct Access {
    pub key: u64,
    /// The owner's number for the queue pair.
    pub qp: u32,
    pub address: u64,
    pub len: u64,
    pub writes: bool,
}

/// Why a copy did not happen, or cannot be trusted.
#[derive(Debug)]
pub(crate) enum Failed {
    /// The key does not allow the copy, or was revoked during it.
    Denied,
    /// The owner's process has exited.
    Exited,
    /// The owner has fenced this process off.
    CutOff,
    Os(io::Error),
}

impl Access {
    pub fn is_allowed_by(&self, key_slot: &KeySlot) -> bool {
        key_slot.grant(self.key).is_some_and(|grant| {
            let offset = self.address.checked_sub(grant.address);
            let end = offset.and_then(|offset| offset.checked_add(self.len));
            end.is_some_and(|end| end <= grant.len)
                && grant.qp.is_none_or(|only| only == self.qp)
                && (!self.writes || grant.writable)
        })
    }

    /// Calls `copy` if the key allows the access. After a write, whatever its outcome, the caller
    /// must wake the owner, who may be waiting to finish a revocation.
    #[inline]
    pub fn copy(
        &self,
        key_slot: &KeySlot,
        write_guard: &WriteGuard,
        copy: impl FnOnce() -> io::Result<()>,
    ) -> Result<(), Failed> {
        let admitted =
            if self.writes { write_guard.enter(self.key) } else { !write_guard.is_locked() };
        let copied = (admitted && self.is_allowed_by(key_slot)).then(copy);
        if self.writes {
            write_guard.leave();
        }
        match copied {
            Some(Ok(())) if self.writes || key_slot.is_open(self.key) => Ok(()),
            Some(Err(why)) if why.raw_os_error() == Some(libc::ESRCH) => Err(Failed::Exited),
            _ if write_guard.is_locked() => Err(Failed::CutOff),
            Some(Err(why)) if key_slot.is_open(self.key) => Err(Failed::Os(why)),
            _ => Err(Failed::Denied),
        }
    }
}
