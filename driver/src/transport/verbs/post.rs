//! Posting work requests to the card.

use std::io;
use std::mem::MaybeUninit;
use std::ptr;

use super::raw_qp::RawQp;
use super::sys;
use crate::types::Atomic;

/// The most requests that one doorbell announces.
pub(super) const MAX_CHAIN: usize = 16;

/// A place in a peer's registered memory.
#[derive(Clone, Copy)]
pub(super) struct Remote {
    pub address: u64,
    pub key: u32,
}

/// Bytes of this process, with the key under which the card finds them.
#[derive(Clone, Copy)]
pub(super) struct Local {
    pub start: *mut u8,
    pub len: usize,
    /// With `None`, the bytes are inline: the post copies them into the request.
    pub key: Option<u32>,
}

// SAFETY: this is only an address. Whoever posts it vouches for the memory.
unsafe impl Send for Local {}

impl Local {
    /// For a request that has no bytes. It is not inline.
    pub const NONE: Self = Self { start: ptr::null_mut(), len: 0, key: Some(0) };
}

#[derive(Clone, Copy)]
pub(super) enum Verb {
    /// A send with this immediate data.
    Send(u32),
    Read(Remote),
    Write(Remote),
    Atomic(Remote, Atomic),
    /// Opens part of a region to the peer through a window. Takes [`Local::NONE`].
    Bind(sys::bind_mw_t),
    /// Unbinds the window with this key. Takes [`Local::NONE`].
    Invalidate(u32),
}

// SAFETY: a bind has only addresses. Whoever posts it vouches for the window and the region.
unsafe impl Send for Verb {}

#[derive(Clone, Copy)]
pub(super) struct Request {
    pub id: u64,
    pub verb: Verb,
    pub local: Local,
    pub signalled: bool,
}

/// Posts from one to [`MAX_CHAIN`] requests with one doorbell. After an error some of them,
/// but not the last, may have been posted.
///
/// # Safety
/// Their local bytes stay valid until they complete or, if inline, until this returns.
#[inline]
pub(super) unsafe fn post(pair: &RawQp, requests: &[Request]) -> io::Result<()> {
    assert!((1..=MAX_CHAIN).contains(&requests.len()));
    let mut chain = MaybeUninit::<[(sys::ibv_send_wr, sys::ibv_sge); MAX_CHAIN]>::uninit();
    let chain = chain.as_mut_ptr().cast::<(sys::ibv_send_wr, sys::ibv_sge)>();
    let mut next = ptr::null_mut();
    for (index, request) in requests.iter().enumerate().rev() {
        // SAFETY: the chain has room, as asserted.
        unsafe {
            let entry = chain.add(index);
            entry.write(request.encode());
            ((*entry).0.next, (*entry).0.sg_list) = (next, &raw mut (*entry).1);
            next = &raw mut (*entry).0;
        }
    }
    // SAFETY: the chain is complete, and the caller vouches for the memory.
    sys::checked(unsafe { sys::ibv_post_send(pair.as_ptr(), next, &mut ptr::null_mut()) })
}

/// Posts one send of at least one byte, through the `ibv_wr_*` calls if the queue pair has them.
/// Those write the card's request in place, where `ibv_post_send` must decode ours.
///
/// # Safety
/// As for [`post`].
#[inline(always)]
pub(super) unsafe fn post_send(
    pair: &RawQp,
    id: u64,
    immediate: u32,
    local: Local,
    signalled: bool,
) -> io::Result<()> {
    let request = || [Request { id, verb: Verb::Send(immediate), local, signalled }];
    // SAFETY: the caller's promise.
    let Some(pair) = pair.extended() else { return unsafe { post(pair, &request()) } };
    // SAFETY: the queue pair was made for this operation, and the caller vouches for the memory.
    unsafe {
        ((*pair).wr_id, (*pair).wr_flags) = (id, flags(local, signalled));
        sys::ibv_wr_start(pair);
        sys::ibv_wr_send_imm(pair, immediate.to_be());
        match local.key {
            None => sys::ibv_wr_set_inline_data(pair, local.start.cast(), local.len),
            Some(key) => sys::ibv_wr_set_sge(pair, key, local.start as u64, local.len as u32),
        }
        sys::checked(sys::ibv_wr_complete(pair))
    }
}

#[inline(always)]
fn flags(local: Local, signalled: bool) -> u32 {
    let signal = if signalled { sys::IBV_SEND_SIGNALED } else { 0 };
    signal | if local.key.is_none() { sys::IBV_SEND_INLINE } else { 0 }
}

impl Request {
    #[inline]
    fn encode(&self) -> (sys::ibv_send_wr, sys::ibv_sge) {
        let Local { start, len, key } = self.local;
        let mut request = sys::ibv_send_wr { wr_id: self.id, ..Default::default() };
        // A length of 0 would mean 2 GiB to some cards.
        request.num_sge = (len > 0).into();
        request.send_flags = flags(self.local, self.signalled);
        let rdma = |at: Remote| sys::rdma_t { remote_addr: at.address, rkey: at.key };
        match self.verb {
            Verb::Send(immediate) => {
                (request.opcode, request.imm_data) = (sys::IBV_WR_SEND_WITH_IMM, immediate.to_be());
            }
            Verb::Read(at) => {
                (request.opcode, request.wr.rdma) = (sys::IBV_WR_RDMA_READ, rdma(at));
            }
            Verb::Write(at) => {
                (request.opcode, request.wr.rdma) = (sys::IBV_WR_RDMA_WRITE, rdma(at));
            }
            Verb::Atomic(Remote { address: remote_addr, key: rkey }, update) => {
                let (opcode, compare_add, swap) = match update {
                    Atomic::Add(value) => (sys::IBV_WR_ATOMIC_FETCH_AND_ADD, value, 0),
                    Atomic::CompareSwap { expected, new } => {
                        (sys::IBV_WR_ATOMIC_CMP_AND_SWP, expected, new)
                    }
                };
                request.opcode = opcode;
                request.wr.atomic = sys::atomic_t { remote_addr, compare_add, swap, rkey };
            }
            Verb::Bind(bind) => (request.opcode, request.bind_mw) = (sys::IBV_WR_BIND_MW, bind),
            // The key shares its place with the immediate data.
            Verb::Invalidate(key) => {
                (request.opcode, request.imm_data) = (sys::IBV_WR_LOCAL_INV, key);
            }
        }
        (request, sys::ibv_sge { addr: start as u64, length: len as u32, lkey: key.unwrap_or(0) })
    }
}
