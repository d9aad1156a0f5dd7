//! The local steps of creating a window: export this rank's memory, and import the other members'.

use bytemuck::{Pod, Zeroable};
use tautline_core::{Dst, Error, ErrorKind, Result};
use tautline_driver::{self as driver, Access, Key, MemoryKind, Span, assert_layout};

use super::domain::Domain;
use super::locks::LOCK_WORDS_BYTES;
use super::member::{Member, Memory};
use super::origin::Origin;

/// Where a rank's memory for a window comes from.
#[derive(Clone, Copy)]
pub(crate) enum MemorySource {
    Caller(Dst),
    /// Allocate this many zeroed bytes. `None` means that the size has overflowed.
    Allocate(Option<usize>),
}

/// A key's bytes, padded to the largest size that a key may have. All zeros means no key.
type KeyBlob = [u8; 128];

/// What each member tells all others about its memory. All zeros means that its setup has failed.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Descriptor {
    id: u64,
    len: u64,
    lock_words_offset: u64,
    /// The bits of the domains that the memory allows.
    domains: u64,
    data: KeyBlob,
    lock_words: KeyBlob,
}
assert_layout!(Descriptor, 288, id: 0, len: 8, lock_words_offset: 16, domains: 24, data: 32, lock_words: 160);

/// The other members on this host.
pub(crate) fn ranks_on_this_host(origin: &Origin<'_>) -> Vec<usize> {
    let Origin { window, cx, .. } = origin;
    let is_on_this_host = |&rank: &usize| {
        let peer = cx.peers().driver_peer(window.members()[rank].process);
        let address = peer.and_then(|peer| cx.driver().peer_address(peer));
        address.is_some_and(|address| address.host() == cx.driver().address().host())
    };
    (0..window.size()).filter(is_on_this_host).collect()
}

/// Exports this rank's memory. Allocated memory is also offered to `neighbours` for mapping.
pub(crate) fn export(
    origin: Origin<'_>,
    source: MemorySource,
    neighbours: &[usize],
) -> Result<Descriptor> {
    let Origin { window, cx, .. } = origin;
    let peer_of = |&rank: &usize| cx.peers().driver_peer(window.members()[rank].process);
    let neighbours = Vec::from_iter(neighbours.iter().filter_map(peer_of));
    if let MemorySource::Caller(_) = source {
        window.teardown_mut().note_callers_memory();
    }
    let (own_rank, wire_id) = (window.rank(), window.id().wire);
    let (driver, own) = (cx.driver_mut(), &mut window.members_mut()[own_rank]);
    own.id = wire_id;
    // In the card domain a rank updates its own memory through its own card, as the others do.
    let loopback = driver.loopback().ok().flatten();
    let has_card = loopback.and_then(|peer| driver.link(peer)).is_some_and(|link| link.atomics);
    let mut domains = 0;
    match source {
        MemorySource::Caller(memory) => {
            let span = memory.span();
            // An origin decides from the offset alone whether a card can update an element.
            let is_aligned = span.is_empty() || span.as_ptr().addr().is_multiple_of(8);
            (own.len, own.data) = (span.len(), export_span(driver, span)?);
            if has_card
                && is_aligned
                && let Ok(words) = driver.allocate(LOCK_WORDS_BYTES, MemoryKind::Host)
            {
                own.lock_words = export_span(driver, words.into_span()).unwrap_or_default();
            }
        }
        MemorySource::Allocate(len) => {
            allocate(driver, own, len, &neighbours)?;
            domains |= Domain::CPU_BIT;
        }
    }
    let is_on_card =
        |memory: &Memory| memory.key.is_some_and(|it| it.is_on_card() || it.is_empty());
    if has_card && is_on_card(&own.data) && is_on_card(&own.lock_words) {
        domains |= Domain::CARD_BIT;
    }
    Ok(Descriptor {
        id: own.id,
        len: own.len as u64,
        lock_words_offset: own.lock_words_offset as u64,
        domains,
        data: to_blob(own.data.key),
        lock_words: to_blob(own.lock_words.key),
    })
}

/// Allocates and exports one region that has the data, followed by the lock words.
fn allocate(
    driver: &mut driver::Endpoint,
    own: &mut Member,
    len: Option<usize>,
    neighbours: &[driver::Peer],
) -> Result<()> {
    own.len = len.filter(|&len| len < isize::MAX as usize).ok_or_else(|| {
        Error::new(ErrorKind::OutOfMemory, "the window is larger than any memory")
    })?;
    own.lock_words_offset = own.len.next_multiple_of(64);
    let kind = if neighbours.is_empty() { MemoryKind::Host } else { MemoryKind::Shareable };
    let bytes = own.lock_words_offset + LOCK_WORDS_BYTES;
    let region = match driver.allocate(bytes, kind) {
        // Shareable memory is a file, which `ulimit -f` can refuse.
        Err(error) if matches!(error.kind(), driver::ErrorKind::Limit(_)) => {
            driver.allocate(bytes, MemoryKind::Host)
        }
        region => region,
    };
    let span = region?.into_span();
    own.data = export_span(driver, span.clone())?;
    own.lock_words = own.data.clone();
    for (&peer, key) in neighbours.iter().zip(own.data.key.iter().cycle()) {
        // A neighbour that gets no mapping uses the key, and votes against the CPU domain.
        let _ = driver.share(peer, key);
    }
    span.stop_sharing();
    Ok(())
}

fn export_span(driver: &mut driver::Endpoint, span: Span) -> Result<Memory> {
    let key = driver.export(span.clone(), Access::ReadWrite)?;
    Ok(Memory { key: Some(key), mapped: Some(span) })
}

fn to_blob(key: Option<Key>) -> KeyBlob {
    let mut blob = [0; size_of::<KeyBlob>()];
    if let Some(bytes) = key.map(|key| key.to_bytes()) {
        blob[..bytes.as_ref().len()].copy_from_slice(bytes.as_ref());
    }
    blob
}

/// Takes in every member's descriptor, and maps the memory of `neighbours`. Returns the bits of the
/// domains that all memory allows from this rank.
pub(crate) fn import(origin: Origin<'_>, all: &[Descriptor], neighbours: &[usize]) -> Result<u64> {
    let Origin { window, cx, .. } = origin;
    let (own_rank, mut failed) = (window.rank(), None);
    for (rank, (member, descriptor)) in window.members_mut().iter_mut().zip(all).enumerate() {
        if rank != own_rank && read_descriptor(member, descriptor).is_none() {
            failed.get_or_insert(rank);
        }
    }
    let mut mapped = 0;
    // Map even if a member has failed, so that the driver keeps no file descriptor for the window.
    for &rank in neighbours.iter().filter(|&&rank| all[rank].domains & Domain::CPU_BIT != 0) {
        let member = &mut window.members_mut()[rank];
        let offer = cx.peers().driver_peer(member.process).zip(member.data.key);
        let span = offer.and_then(|(peer, key)| cx.driver_mut().map(peer, &key).ok().flatten());
        mapped += usize::from(span.is_some());
        (member.data.mapped, member.lock_words.mapped) = (span.clone(), span);
    }
    if let Some(rank) = failed {
        let why = "it could not set up its memory for the window";
        return Err(Error::new(ErrorKind::Abandoned, why).with_rank(rank));
    }
    let cpu = if mapped + 1 == all.len() { Domain::CPU_BIT } else { 0 };
    Ok(all.iter().fold(cpu | Domain::CARD_BIT, |domains, it| domains & it.domains))
}

/// Fills a member in. Returns `None` if its descriptor lacks a key or contradicts itself.
fn read_descriptor(member: &mut Member, descriptor: &Descriptor) -> Option<()> {
    let &Descriptor { id, len, lock_words_offset: offset, domains, .. } = descriptor;
    (member.id, member.len, member.lock_words_offset) = (id, len as usize, offset as usize);
    let holds_lock_words = |key: &Key| {
        let end = offset.checked_add(LOCK_WORDS_BYTES as u64);
        offset.is_multiple_of(8) && end.is_some_and(|end| end <= key.len())
    };
    let data = Key::from_bytes(&descriptor.data).ok().filter(|key| key.len() >= len);
    let lock_words = Key::from_bytes(&descriptor.lock_words).ok().filter(holds_lock_words);
    (member.data.key, member.lock_words.key) = (data, lock_words);
    let is_one_region = lock_words == data && offset >= len;
    let is_valid = data.is_some()
        && (domains == 0 || lock_words.is_some())
        && (domains & Domain::CPU_BIT == 0 || is_one_region);
    is_valid.then_some(())
}
