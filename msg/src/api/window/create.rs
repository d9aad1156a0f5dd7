//! Creating a window: the members exchange keys, map what they can, and agree on an atomic domain.

use bytemuck::Zeroable;
use tautline_core::{Error, ErrorKind, Result};

use super::call::Call;
use super::free;
use crate::api::collective;
use crate::api::comm::Comm;
use crate::services::collective::Op;
use crate::services::window::setup::{self, Descriptor, MemorySource};
use crate::services::window::{Domain, LinkCaps, PeerAccess, WindowId};

/// Creates a window. Its id goes to `created` at once, so that the caller can release the window
/// during a panic. After an error, nothing can touch the caller's memory.
pub(super) fn create(
    comm: &Comm<'_>,
    source: MemorySource,
    created: &mut Option<WindowId>,
) -> Result<()> {
    let mut engine = comm.endpoint().engine();
    let comm = comm.within(comm.deadline().resolve(&engine));
    let (cx, services) = engine.parts();
    cx.comms().live(comm.id())?;
    let inserted = services.windows.insert(cx, comm.id());
    drop(engine);
    let id = match inserted {
        Ok(id) => *created.insert(id),
        // This rank still takes part in the exchange, so that the others hear of its failure.
        Err(error) => return exchange(&comm, Descriptor::zeroed()).and(Err(error)),
    };

    // No member can use the window before this rank has voted on the domain.
    let (outcome, peer_access) = match share_memory(&comm, id, source) {
        Ok(domains) => (agree_on_domain(&comm, id, domains), PeerAccess::Possible),
        Err(error) => (Err(error), PeerAccess::Over),
    };
    if let Err(error) = &outcome {
        let mut engine = comm.endpoint().engine();
        let mut call = Call::new(&mut engine, id)?;
        call.window().fail(error.clone());
        free::release(call, id, peer_access);
    }
    outcome
}

/// Exchanges keys and maps memory. Returns the bits of the domains that would work from this rank.
fn share_memory(comm: &Comm<'_>, id: WindowId, source: MemorySource) -> Result<u64> {
    let mut neighbours = Vec::new();
    let own = step(comm, id, |call| {
        let on_this_host = setup::ranks_on_this_host(&call.origin());
        neighbours = connect(call, on_this_host, |link| link.shares_memory)?;
        setup::export(call.origin(), source, &neighbours)
    });
    // A rank that has failed or timed out still takes part, so that the others hear of that.
    let all = exchange(comm, *own.as_ref().unwrap_or(&Descriptor::zeroed()))?;
    let domains = step(comm, id, |call| {
        let domains = setup::import(call.origin(), &all, &neighbours)?;
        let has_atomics = domains & Domain::CARD_BIT != 0
            && connect(call, (0..all.len()).collect(), |link| link.atomics)?.len() + 1 == all.len();
        Ok(if has_atomics { domains } else { domains & !Domain::CARD_BIT })
    });
    own?;
    match domains {
        // The timeout has broken the window, and the step after the vote reports that.
        Err(error) if error.kind() == ErrorKind::TimedOut => Ok(0),
        domains => domains,
    }
}

fn agree_on_domain(comm: &Comm<'_>, id: WindowId, domains: u64) -> Result<()> {
    let mut common = [0];
    comm.allreduce(&[domains], &mut common, Op::BitAnd)?;
    step(comm, id, |call| {
        call.window().set_domain(Domain::fastest_of(common[0]));
        Ok(())
    })
}

fn step<R>(
    comm: &Comm<'_>,
    id: WindowId,
    body: impl FnOnce(&mut Call<'_, '_>) -> Result<R>,
) -> Result<R> {
    Call::new(&mut comm.endpoint().engine(), id)?.within(comm.deadline()).run(body)
}

fn exchange(comm: &Comm<'_>, own: Descriptor) -> Result<Vec<Descriptor>> {
    let Ok(mut all) = bytemuck::try_zeroed_vec(comm.size()) else {
        collective::forgo(&mut comm.endpoint().engine(), comm.id());
        return Err(Error::out_of_memory());
    };
    comm.allgather(&[own], &mut all).map(|()| all)
}

/// Connects to the other members among `ranks`, all at once. Returns those whose link is wanted.
fn connect(
    call: &mut Call<'_, '_>,
    mut ranks: Vec<usize>,
    is_wanted: fn(LinkCaps) -> bool,
) -> Result<Vec<usize>> {
    ranks.retain(|&rank| rank != call.window().rank());
    ranks.iter().for_each(|&rank| call.origin().watch(rank));
    ranks.iter().try_for_each(|&rank| call.link(rank).map(drop))?;
    ranks.retain(|&rank| call.window().link(rank).is_some_and(is_wanted));
    Ok(ranks)
}
