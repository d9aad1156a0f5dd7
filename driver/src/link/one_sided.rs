//! Exports memory, and starts reads, writes and atomic updates of a peer's memory.
//!
//! The transport does the work where it can, and `software` does the rest.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicBool;

use rustc_hash::FxHashMap;

use crate::link::Links;
use crate::link::host::LinkTable;
use crate::link::software::Software;
use crate::memory::{
    Access, Allocation, Backing, Exports, Key, KeyId, KeySeed, LazyRegistration, MemoryKind,
    Region, Span,
};
use crate::os::mapping::Mapping;
use crate::queue::completion_queue::{CompletionQueue, Entry};
use crate::queue::queue_pair::{Action, Placement, Started, Work};
use crate::types::{Error, ErrorKind, Failure, Header, Operation, Peer, Posted, Result, Token};

pub(crate) struct OneSided {
    pub exports: Exports,
    pub software: Software,
    /// Memory that neighbours have passed and the caller has yet to map.
    passed: FxHashMap<(Peer, KeyId), OwnedFd>,
}

impl Placement for OneSided {
    fn place(&self, peer: Peer, kind: u8, header: &Header, len: usize) -> Option<*mut u8> {
        self.software.place(&self.exports, peer, kind, header, len)
    }
}

pub(crate) fn allocate(table: &mut LinkTable, len: usize, kind: MemoryKind) -> Result<Region> {
    let (start, backing) = match kind {
        MemoryKind::Host => {
            let mapping = Mapping::private(len)?;
            (mapping.as_ptr(), Backing::Private { _mapping: mapping })
        }
        MemoryKind::Shareable => {
            let (mapping, file) = Mapping::shareable(len)?;
            let (file, passed) = (Some(file.into()).into(), AtomicBool::new(false));
            (mapping.as_ptr(), Backing::Shared { mapping, file, passed })
        }
    };
    // SAFETY: the backing owns these fresh, zeroed bytes.
    unsafe { register(table, start, len, backing) }
}

/// # Safety
/// The `len` initialised bytes at `start` belong to the region alone while `backing` lives.
pub(crate) unsafe fn register(
    table: &mut LinkTable,
    start: *mut u8,
    len: usize,
    backing: Backing,
) -> Result<Region> {
    let mut allocation = Allocation { _registrations: Vec::new(), backing };
    // SAFETY: the caller's promise; back ends keep only the address.
    let memory = unsafe { Span::from_raw(start, len) };
    for backend in table.backends.iter_mut().filter(|_| len > 0) {
        allocation._registrations.extend(backend.register(&memory)?);
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { Region::new(start, len, allocation) })
}

pub(crate) fn register_lazily(
    table: &mut LinkTable,
    memory: *const [u8],
) -> Option<LazyRegistration> {
    // SAFETY: back ends keep only the address, until `activate` vouches for the memory.
    let memory = unsafe { Span::from_raw_const(memory.cast(), memory.len()) };
    let backends = table.backends.iter_mut();
    LazyRegistration::new(backends.filter_map(|backend| backend.register_lazily(&memory)).collect())
}

impl OneSided {
    pub fn new(key_seed: KeySeed) -> Self {
        let (software, passed) = Default::default();
        Self { exports: Exports::new(key_seed), software, passed }
    }

    pub fn export(
        &mut self,
        links: &mut Links,
        memory: Span,
        access: Access,
        only: Option<Peer>,
    ) -> Result<Key> {
        if access == Access::ReadWrite && !memory.is_writable() {
            return Err(Error::invalid("read-only memory cannot be exported for writing"));
        }
        let audience = match only {
            None => None,
            Some(peer) => {
                let not_up = || Error::invalid(format!("the link to {peer} is not up"));
                Some((peer, links.route(peer, Operation::Read)?.ok_or_else(not_up)?))
            }
        };
        let route = audience.map(|(_, route)| route);
        let audience = audience.map(|(peer, route)| (peer, route.backend));
        let id = self.exports.insert(memory.clone(), access, audience)?;
        let mut remote_key = None;
        let LinkTable { backends, cq, .. } = &mut links.table;
        for (index, backend) in backends.iter_mut().enumerate() {
            if route.is_none_or(|route| usize::from(route.backend) == index) {
                let only = route.map(|route| route.qp);
                remote_key = backend.expose(id, &memory, access, only, cq).or(remote_key);
            }
        }
        Ok(Key {
            id,
            address: memory.as_ptr() as u64,
            len: memory.len() as u64,
            access,
            remote_key,
            is_lent: only.is_some(),
        })
    }

    pub fn revoke(&mut self, table: &mut LinkTable, id: KeyId, token: Token) -> Result<Posted> {
        self.exports.revoke(id, token, |only| {
            let mut waiting = 0;
            for (index, backend) in table.backends.iter_mut().enumerate() {
                if only.is_none_or(|only| usize::from(only) == index) {
                    waiting += usize::from(backend.conceal(id, &mut table.cq) != Posted::Done);
                }
            }
            waiting
        })
    }

    /// Notes that a back end has concealed a key. Returns the revoker's token if it was the last.
    pub fn concealed(&mut self, id: KeyId) -> Option<Token> {
        self.exports.finish_revoke(id)
    }

    pub fn start(&mut self, links: &mut Links, peer: Peer, work: Work) -> Result<Posted> {
        let operation = work.action.operation();
        let refuse = |why: String| Err(Error::on(peer, operation, ErrorKind::Invalid(why)));
        let (key, offset, len) = (&work.key, work.offset, work.action.len() as u64);
        if offset.checked_add(len).is_none_or(|end| end > key.len) {
            return refuse(format!("{len} bytes at {offset} do not fit a key of {}", key.len));
        }
        match &work.action {
            Action::Read(into) if !into.is_writable() => {
                return refuse("the memory to read into is read-only".into());
            }
            Action::Write(_) | Action::Atomic(_) if key.access == Access::Read => {
                return refuse("the key allows only reads".into());
            }
            Action::Atomic(_) if (key.address + offset) % 8 != 0 => {
                return refuse(format!("the word at {offset} is not aligned to 8 bytes"));
            }
            _ => {}
        }
        let Some(route) = links.route(peer, operation)? else { return Ok(Posted::NoCredit) };
        if len == 0 {
            return Ok(Posted::Done);
        }
        let LinkTable { backends, cq, .. } = &mut links.table;
        match backends[usize::from(route.backend)].start(route.qp, &work, cq) {
            Started::Posted(posted) => Ok(posted),
            Started::Denied => Err(Error::on(peer, operation, ErrorKind::Denied)),
            Started::Indirect if operation == Operation::Atomic => {
                refuse("no card serves this link and key".into())
            }
            Started::Indirect => {
                let posted = self.software.start(peer, work);
                self.software.send_ready(&mut links.table, &self.exports);
                Ok(posted)
            }
        }
    }

    pub fn share(&mut self, links: &mut Links, peer: Peer, key: &Key) -> Result<bool> {
        let peers = &links.table.peers;
        let info = peers.route(peer).and_then(|_| peers.get(peer)?.info.as_ref());
        let can_map = info.is_some_and(|info| info.shares_memory);
        match self.exports.writable(key.id).filter(|_| can_map).and_then(Span::file_to_pass) {
            Some(file) => links.host.share(peer, key.id, file.as_fd()),
            None => Ok(false),
        }
    }

    pub fn keep_passed(&mut self, peer: Peer, id: KeyId, file: OwnedFd) {
        // Keep only the peer's latest offer. An earlier one that nobody has mapped would leak.
        self.passed.retain(|(owner, _), _| *owner != peer);
        self.passed.insert((peer, id), file);
    }

    pub fn map(&mut self, links: &mut Links, peer: Peer, key: &Key) -> Result<Option<Span>> {
        // The memory travels on the connection's socket, so it may arrive after the message about
        // it.
        links.host.collect_shared(peer, &mut links.table);
        for report in std::mem::take(&mut links.table.cq) {
            match report {
                Entry::Shared(peer, id, file) => self.keep_passed(peer, id, file),
                other => links.table.cq.push_back(other),
            }
        }
        let Some(file) = self.passed.remove(&(peer, key.id)) else { return Ok(None) };
        let mapping = Mapping::of(file)?;
        if mapping.len() as u64 != key.len {
            return Err(Error::invalid(format!("{peer} passed memory that does not fit its key")));
        }
        let (start, len) = (mapping.as_ptr(), mapping.len());
        let backing = Backing::Shared { mapping, file: None.into(), passed: AtomicBool::new(true) };
        let allocation = Allocation { _registrations: Vec::new(), backing };
        // SAFETY: the backing keeps the bytes mapped. Others write them too, so the region becomes
        // a span at once, and `passed` keeps it from ever being a region again.
        Ok(Some(unsafe { Region::new(start, len, allocation) }.into_span()))
    }

    /// Fails the work that software was doing on a link that has ended, and drops the peer's
    /// offers.
    pub fn link_ended(&mut self, peer: Peer, failure: &Failure, cq: &mut CompletionQueue) {
        self.software.fail(peer, failure, cq);
        self.passed.retain(|(owner, _), _| *owner != peer);
        cq.retain(|report| !matches!(report, Entry::Shared(owner, ..) if *owner == peer));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::Cause;

    #[test]
    fn only_the_memory_that_each_peer_passed_last_is_kept() {
        let mut one_sided = OneSided::new([0; 32]);
        for (peer, id) in [(0, 1), (1, 2), (0, 3)] {
            one_sided.keep_passed(
                Peer::numbered(peer),
                KeyId(id),
                Mapping::shareable(1).unwrap().1,
            );
        }
        let is_kept =
            |(peer, id)| one_sided.passed.contains_key(&(Peer::numbered(peer), KeyId(id)));
        assert_eq!([(0, 1), (1, 2), (0, 3)].map(is_kept), [false, true, true]);
    }

    #[test]
    fn memory_that_a_removed_peer_had_just_passed_is_not_kept() {
        let (removed, other) = (Peer::numbered(0), Peer::numbered(1));
        let shared = |peer| Entry::Shared(peer, KeyId(1), Mapping::shareable(1).unwrap().1);
        let mut cq = CompletionQueue::from([shared(removed), shared(other)]);
        OneSided::new([0; 32]).link_ended(removed, &Failure::new(Cause::Evicted, "test"), &mut cq);
        assert!(matches!(cq.make_contiguous(), [Entry::Shared(peer, ..)] if *peer == other));
    }
}
