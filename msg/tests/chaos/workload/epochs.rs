//! Creates a window, uses it with epochs of one kind, and frees it.

use fastrand::Rng;
use tautline::{Comm, Lock, Op, Result, Window};

use super::length;

pub fn one(comm: &Comm<'_>, shared: &mut Rng, own: &mut Rng, longest: usize) -> Result<()> {
    let len = 2 + length(shared, longest / 8);
    let window = comm.allocate_window::<u64>(len)?;
    let used = match shared.u8(..3) {
        0 => count(comm, &window, shared),
        kind => shift(comm, &window, shared, len, kind == 1),
    };
    if used.is_err() {
        comm.revoke()?;
        if own.bool() {
            return used;
        }
    }
    used.and(window.free().map_err(Into::into))
}

/// Each rank puts to the rank at a random distance. The data must be there when the epoch has closed.
fn shift(
    comm: &Comm<'_>,
    window: &Window<'_, u64>,
    shared: &mut Rng,
    len: usize,
    by_fence: bool,
) -> Result<()> {
    let (me, size) = (comm.rank(), comm.size());
    for _ in 0..shared.u8(1..=2) {
        let (distance, salt) = (shared.usize(..size), shared.u32(..) as usize);
        let (to, from) = ((me + distance) % size, (me + size - distance) % size);
        let data =
            |rank: usize| Vec::from_iter((0..len).map(|at| (salt + at * size + rank) as u64));
        if by_fence {
            let epoch = window.fence()?;
            epoch.put(to, 0, &data(me))?;
            epoch.close()?;
        } else {
            let exposure = window.post(&[from])?;
            let epoch = window.start(&[to])?;
            epoch.put(to, 0, &data(me))?;
            epoch.close()?;
            exposure.wait()?;
        }
        let mut arrived = vec![0; len];
        window.read(0, &mut arrived)?;
        assert!(arrived == data(from), "a closed epoch is not complete at rank {me}");
    }
    Ok(())
}

/// Ranks count at a few targets, under an exclusive lock and atomically. No count may be lost.
fn count(comm: &Comm<'_>, window: &Window<'_, u64>, shared: &mut Rng) -> Result<()> {
    let (me, size) = (comm.rank(), comm.size());
    let few = [shared.usize(..size), shared.usize(..size)];
    let targets = Vec::from_iter((0..size).map(|_| few[shared.usize(..2)]));
    let (target, mut counts) = (targets[me], [0; 2]);

    let epoch = window.lock(target, Lock::Exclusive)?;
    epoch.get(target, 0, &mut counts[..1])?;
    epoch.put(target, 0, &[counts[0] + 1])?;
    epoch.close()?;
    let everywhere = size <= 8 && shared.bool();
    let epoch = if everywhere {
        window.lock_all(Lock::Shared)?
    } else {
        window.lock(target, Lock::Shared)?
    };
    epoch.fetch_and_op(target, 1, 1, Op::Sum)?;
    epoch.close()?;

    comm.barrier()?;
    window.read(0, &mut counts)?;
    let expected = targets.iter().filter(|&&target| target == me).count() as u64;
    assert_eq!(counts, [expected; 2], "updates were lost at rank {me}");
    Ok(())
}
