//! Making a window: its members exchange keys, map what they can, and choose an atomic domain.

use bytemuck::{Pod, Zeroable};
use tautline_driver::assert_layout;
use tautline_driver::internal::heap::Exhausted;
use tautline_driver::{self as driver, Access, Key, MemoryKind, Peer, Span, Transport};

use super::atomics::Domain;
use super::call::Call;
use super::locks::CONTROL_BYTES;
use super::state::Memory;
use super::table::WindowId;
use super::teardown;
use crate::api::collective;
use crate::buffer::Dst;
use crate::engine::Engine;
use crate::error::{Error, ErrorKind, Result, out_of_memory};
use crate::{Comm, Op};

/// What a rank brings to a window.
#[derive(Clone, Copy)]
pub(super) enum Contribution {
    Callers(Dst),
    /// This many zeroed bytes, or `None` for more than can be counted.
    Allocated(Option<usize>),
}

/// A key's blob, padded to the most that it may grow to.
type Blob = [u8; 128];

/// What each member tells all others.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Introduction {
    /// 0 if it could not set its memory up.
    id: u64,
    len: u64,
    control_offset: u64,
    /// The domains that its memory allows.
    domains: u64,
    data: Blob,
    /// Zeros if it has no lock words.
    control: Blob,
}
assert_layout!(Introduction, 288, id: 0, len: 8, control_offset: 16, domains: 24, data: 32, control: 160);

const CPU: u64 = 1;
const CARD: u64 = 2;

fn blob(key: Option<Key>) -> Blob {
    let mut blob = [0; size_of::<Blob>()];
    if let Some(bytes) = key.map(|key| key.to_bytes()) {
        blob[..bytes.as_ref().len()].copy_from_slice(bytes.as_ref());
    }
    blob
}

/// After an error, nothing can touch the caller's memory.
pub(super) fn create(
    comm: &Comm<'_>,
    memory: Contribution,
    made: &mut Option<WindowId>,
) -> Result<()> {
    let mut engine = comm.endpoint.engine();
    let comm = comm.within(comm.deadline.resolve(&engine));
    engine.core.contexts.live(comm.id)?;
    if let Err(why) = engine.protocols.windows.table.make_room(comm.size()) {
        drop(engine);
        // It takes part in the first step all the same, so that the others hear.
        introduce(&comm, Introduction::zeroed())?;
        return Err(out_of_memory(why));
    }
    let Engine { core, protocols, .. } = &mut *engine;
    let id = *made.insert(protocols.windows.table.insert(comm.id, core));
    protocols.windows.table[id.slot()].check_communicator(core);
    drop(engine);

    let mut may_be_in_use = false;
    let outcome = negotiate(&comm, id, memory, &mut may_be_in_use);
    if let Err(error) = &outcome {
        let mut engine = comm.endpoint.engine();
        let mut call = Call::new(&mut engine, id)?;
        call.window().fail(error.clone());
        call.window().parting.agreed = !may_be_in_use;
        teardown::dismantle(&mut call);
    }
    outcome
}

fn negotiate(comm: &Comm<'_>, id: WindowId, memory: Contribution, in_use: &mut bool) -> Result<()> {
    fn step<R>(
        comm: &Comm<'_>,
        id: WindowId,
        body: impl FnOnce(&mut Call<'_, '_>) -> Result<R>,
    ) -> Result<R> {
        Call::new(&mut comm.endpoint.engine(), id)?.within(comm.deadline).run(body)
    }

    // A rank that fails by itself, or runs out of time, still takes part, so that the others hear.
    let mut neighbours = Vec::new();
    let own = step(comm, id, |call| {
        neighbours = find_neighbours(call)?;
        expose(call, memory, &neighbours)
    });
    let all = introduce(comm, *own.as_ref().unwrap_or(&Introduction::zeroed()))?;
    let domains = step(comm, id, |call| meet(call, &all, &neighbours));
    own?;
    let domains = match domains {
        // The window is broken, which the last step reports.
        Err(error) if error.kind() == ErrorKind::TimedOut => 0,
        domains => domains?,
    };

    *in_use = true;
    let mut agreed = [0];
    comm.allreduce(&[domains], &mut agreed, Op::BitAnd)?;
    step(comm, id, |call| {
        call.window().domain = match agreed {
            [domains] if domains & CPU != 0 => Domain::Cpu,
            [domains] if domains & CARD != 0 => Domain::Card,
            _ => Domain::Software,
        };
        Ok(())
    })
}

fn introduce(comm: &Comm<'_>, own: Introduction) -> Result<Vec<Introduction>> {
    let Ok(mut all) = bytemuck::try_zeroed_vec(comm.size()) else {
        collective::forgo(&mut comm.endpoint.engine(), comm.id);
        return Err(out_of_memory(Exhausted));
    };
    comm.allgather(&[own], &mut all).map(|()| all)
}

fn peer_of(call: &mut Call<'_, '_>, rank: usize) -> Option<Peer> {
    let process = call.window().members[rank].process;
    call.engine.core.processes[process].peer
}

/// Makes the links to these members, all at once, and keeps those that pass a test.
fn linked(
    call: &mut Call<'_, '_>,
    ranks: impl Iterator<Item = usize>,
    wanted: impl Fn(&driver::LinkInfo) -> bool,
) -> Result<Vec<(usize, Peer)>> {
    let own = call.window().rank;
    let ranks: Vec<_> = ranks.filter(|&rank| rank != own).collect();
    ranks.iter().for_each(|&rank| call.watch(rank));
    let mut kept = Vec::new();
    for rank in ranks {
        call.terms(rank)?;
        let peer = peer_of(call, rank);
        let peer = peer.filter(|&peer| call.engine.courier.driver.link(peer).is_some_and(&wanted));
        kept.extend(peer.map(|peer| (rank, peer)));
    }
    Ok(kept)
}

/// The members that shared memory reaches.
fn find_neighbours(call: &mut Call<'_, '_>) -> Result<Vec<(usize, Peer)>> {
    let mut near: Vec<_> = (0..call.window().members.len()).collect();
    near.retain(|&rank| {
        let (peer, driver) = (peer_of(call, rank), &call.engine.courier.driver);
        let address = peer.and_then(|peer| driver.peer_address(peer));
        address.is_some_and(|address| address.host() == driver.address().host())
    });
    linked(call, near.into_iter(), |link| link.transport == Transport::Shm)
}

fn expose(
    call: &mut Call<'_, '_>,
    memory: Contribution,
    near: &[(usize, Peer)],
) -> Result<Introduction> {
    let Engine { courier, protocols, .. } = &mut **call.engine;
    let (driver, window) = (&mut courier.driver, &mut protocols.windows.table[call.slot]);
    let own = &mut window.members[window.rank];
    own.id = window.id.wire;
    // Without a card of its own, a rank could not update its memory atomically with the others.
    let loopback = driver.loopback().ok().flatten();
    let has_card = loopback.and_then(|peer| driver.link(peer)).is_some_and(|link| link.atomics);
    let export = |driver: &mut driver::Endpoint, span: Span| {
        let key = driver.export(span.clone(), Access::ReadWrite)?;
        Ok::<_, Error>(Memory { key: Some(key), mapped: Some(span) })
    };
    let mut domains = 0;
    match memory {
        Contribution::Callers(memory) => {
            let span = memory.span();
            window.parting.is_callers = true;
            // An origin tells from an element's offset whether a card can update it.
            let is_aligned = span.is_empty() || span.as_ptr().addr().is_multiple_of(8);
            (own.len, own.data) = (span.len(), export(driver, span)?);
            if has_card
                && is_aligned
                && let Ok(words) = driver.allocate(CONTROL_BYTES, MemoryKind::Host)
            {
                own.control = export(driver, words.into_span()).unwrap_or_default();
            }
        }
        Contribution::Allocated(len) => {
            own.len = len.filter(|&len| len < isize::MAX as usize).ok_or_else(|| {
                Error::new(ErrorKind::OutOfMemory, "the window is larger than any memory")
            })?;
            own.control_offset = own.len.next_multiple_of(64);
            let kind = if near.is_empty() { MemoryKind::Host } else { MemoryKind::Shareable };
            let bytes = own.control_offset + CONTROL_BYTES;
            let span = match driver.allocate(bytes, kind) {
                // Shareable memory is a file, which `ulimit -f` can refuse.
                Err(error) if matches!(error.kind(), driver::ErrorKind::Limit(_)) => {
                    driver.allocate(bytes, MemoryKind::Host)
                }
                region => region,
            }?
            .into_span();
            own.data = export(driver, span.clone())?;
            own.control = own.data.clone();
            for (&(_, peer), key) in near.iter().zip(own.data.key.iter().cycle()) {
                // A neighbour that gets no mapping uses the key, and says so when the domain is chosen.
                let _ = driver.share(peer, key);
            }
            span.stop_sharing();
            domains |= CPU;
        }
    }
    let on_card =
        |memory: &Memory| memory.key.is_some_and(|key| key.is_on_card() || key.is_empty());
    if has_card && on_card(&own.data) && on_card(&own.control) {
        domains |= CARD;
    }
    Ok(Introduction {
        id: own.id,
        len: own.len as u64,
        control_offset: own.control_offset as u64,
        domains,
        data: blob(own.data.key),
        control: blob(own.control.key),
    })
}

/// Takes in what the members have said, and returns the domains that would work from here.
fn meet(call: &mut Call<'_, '_>, all: &[Introduction], near: &[(usize, Peer)]) -> Result<u64> {
    let window = call.window();
    let (own, size) = (window.rank, all.len());
    let mut trouble = None;
    for (rank, (member, said)) in window.members.iter_mut().zip(all).enumerate() {
        if rank == own {
            continue;
        }
        (member.id, member.len) = (said.id, said.len as usize);
        member.control_offset = said.control_offset as usize;
        member.data.key = Key::from_bytes(&said.data).ok().filter(|key| key.len() >= said.len);
        let holds_words = |key: &Key| {
            let end = said.control_offset.checked_add(CONTROL_BYTES as u64);
            said.control_offset.is_multiple_of(8) && end.is_some_and(|end| end <= key.len())
        };
        member.control.key = Key::from_bytes(&said.control).ok().filter(holds_words);
        let in_one = member.control.key == member.data.key && said.control_offset >= said.len;
        if member.data.key.is_none()
            || said.domains != 0 && member.control.key.is_none()
            || said.domains & CPU != 0 && !in_one
        {
            trouble.get_or_insert(rank);
        }
    }
    let mut mapped = 0;
    // Even after trouble, so that no descriptor stays behind.
    for &(rank, peer) in near.iter().filter(|&&(rank, _)| all[rank].domains & CPU != 0) {
        let key = call.window().members[rank].data.key;
        let span = key.and_then(|key| call.engine.courier.driver.map(peer, &key).ok().flatten());
        mapped += usize::from(span.is_some());
        let member = &mut call.window().members[rank];
        (member.data.mapped, member.control.mapped) = (span.clone(), span);
    }
    if let Some(rank) = trouble {
        let why = "it could not set up its memory for the window";
        return Err(Error::new(ErrorKind::Abandoned, why).with_rank(rank));
    }
    let mut domains = all.iter().fold(CPU | CARD, |domains, said| domains & said.domains);
    if mapped + 1 < size {
        domains &= !CPU;
    }
    if domains & CARD != 0 && linked(call, 0..size, |link| link.atomics)?.len() + 1 < size {
        domains &= !CARD;
    }
    Ok(domains)
}
