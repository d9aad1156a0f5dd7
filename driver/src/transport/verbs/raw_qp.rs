//! The card's own reliable-connected queue pair: making it, and taking it through its states.

use std::io;
use std::mem::zeroed;
use std::ptr::NonNull;
use std::sync::Arc;

use super::device::Device;
use super::path::{self, Path};
use super::port::Port;
use super::receive_queue::OWN_DEPTH;
use super::registration::Rights;
use super::sys::{
    self, ibv_qp_attr_mask as Mask, ibv_qp_create_send_ops_flags as Operations,
    ibv_qp_init_attr_mask as Init, ibv_qp_state as State,
};
use crate::types::{Error, Result};

/// What fills four 64-byte blocks of an mlx5 send queue, after the request's own segments.
pub(super) const MAX_INLINE_BYTES: usize = 220;
/// What an entry of the send queue pins on common cards.
const ENTRY_BYTES: usize = 256;
/// How often a link looks its neighbour up. Each lookup can block the caller's poll for a second.
const MAX_LOOKUPS: u32 = 3;

pub(super) struct RawQp {
    raw: NonNull<sys::ibv_qp>,
    /// The same queue pair, if it has the `ibv_wr_*` calls.
    extended: Option<NonNull<sys::ibv_qp_ex>>,
    pub number: u32,
    pub max_inline_bytes: usize,
    device: Arc<Device>,
}

// SAFETY: libibverbs ties no queue pair to a thread.
unsafe impl Send for RawQp {}

impl RawQp {
    /// With a null `receives`, the queue pair gets a receive queue of its own.
    ///
    /// # Safety
    /// Both queues belong to the port's device and outlive the queue pair.
    pub unsafe fn new(
        port: &Port,
        depth: u32,
        completions: *mut sys::ibv_cq,
        receives: *mut sys::ibv_srq,
    ) -> Result<Self> {
        let device = port.device.clone();
        let create = |inline: usize, operations: u64| {
            // SAFETY: the attributes are integers and pointers; the caller vouches for the queues.
            unsafe {
                let mut init: sys::ibv_qp_init_attr_ex = zeroed();
                (init.send_cq, init.recv_cq, init.srq) = (completions, completions, receives);
                init.qp_type = sys::ibv_qp_type::IBV_QPT_RC;
                (init.cap.max_send_wr, init.cap.max_send_sge) = (depth, 1);
                init.cap.max_inline_data = inline as u32;
                if receives.is_null() {
                    (init.cap.max_recv_wr, init.cap.max_recv_sge) = (OWN_DEPTH as u32, 1);
                }
                init.pd = device.thread_domain().unwrap_or(device.domain());
                let (raw, extended) = if operations == 0 {
                    // The older attributes are the start of the newer ones.
                    (sys::created(sys::ibv_create_qp(init.pd, (&raw mut init).cast()))?, None)
                } else {
                    init.comp_mask =
                        Init::IBV_QP_INIT_ATTR_PD.0 | Init::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS.0;
                    init.send_ops_flags = operations;
                    let raw = sys::created(sys::ibv_create_qp_ex(device.context(), &mut init))?;
                    (raw, NonNull::new(sys::ibv_qp_to_qp_ex(raw.as_ptr())))
                };
                io::Result::Ok((raw, extended, init.cap.max_inline_data as usize))
            }
        };
        // A card says neither how much it can inline nor whether it has the newer posting calls, so
        // ask for less until it accepts.
        let with = |inline| create(inline, operations(&device)).or_else(|_| create(inline, 0));
        let (raw, extended, inline) = [96, 48, 0]
            .into_iter()
            .fold(with(MAX_INLINE_BYTES), |made, less| made.or_else(|_| with(less)))
            .map_err(|why| {
                device.refusal("create a queue pair", depth as usize * ENTRY_BYTES, why)
            })?;
        // SAFETY: it has just been made.
        let number = unsafe { raw.as_ref().qp_num };
        let pair =
            Self { raw, extended, number, max_inline_bytes: inline.min(MAX_INLINE_BYTES), device };
        let mask = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS;
        pair.enter(State::IBV_QPS_INIT, mask.0, |to| {
            (to.port_num, to.pkey_index) = (port.number, port.partition_index());
            to.qp_access_flags = Rights::RemoteWrite.flags(&pair.device);
        })
        .map_err(|why| Error::os(format!("put a queue pair on {port}"), why))?;
        Ok(pair)
    }

    /// Makes the queue pair ready to receive from the peer and to send. A probe has just found the
    /// neighbour, so this blocks only if the kernel has forgotten it since.
    pub fn connect(&self, path: &Path) -> io::Result<()> {
        let mut lookups = 1..MAX_LOOKUPS;
        // SAFETY: the queue pair lives, and a back end makes paths only from its one port.
        unsafe { path.connect(self.raw.as_ptr(), || lookups.next().is_some()) }
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut sys::ibv_qp {
        self.raw.as_ptr()
    }

    #[inline]
    pub fn extended(&self) -> Option<*mut sys::ibv_qp_ex> {
        self.extended.map(NonNull::as_ptr)
    }

    /// Stops the queue pair for good. It no longer answers the peer, and flushes its requests.
    pub fn stop(&self) -> io::Result<()> {
        self.enter(State::IBV_QPS_ERR, 0, |_| {})
    }

    fn enter(
        &self,
        state: State::Type,
        mask: u32,
        fill: impl FnOnce(&mut sys::ibv_qp_attr),
    ) -> io::Result<()> {
        // SAFETY: the queue pair lives.
        unsafe { path::enter(self.raw.as_ptr(), state, mask, fill) }
    }

    /// The attributes that the card holds for the queue pair.
    #[cfg(test)]
    pub fn query(&self) -> (sys::ibv_qp_attr, sys::ibv_qp_init_attr) {
        // SAFETY: the queue pair lives, and the attributes are integers and pointers.
        unsafe {
            let (mut now, mut init) = (zeroed(), zeroed());
            let all = (Mask::IBV_QP_DEST_QPN.0 << 1) - 1;
            assert_eq!(sys::ibv_query_qp(self.raw.as_ptr(), &mut now, all as i32, &mut init), 0);
            (now, init)
        }
    }
}

/// Every operation that is ever posted. A provider sizes the send queue's entries by them.
fn operations(device: &Device) -> u64 {
    let atomics = Operations::IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD
        | Operations::IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP;
    let binds = Operations::IBV_QP_EX_WITH_BIND_MW | Operations::IBV_QP_EX_WITH_LOCAL_INV;
    let always = Operations::IBV_QP_EX_WITH_SEND_WITH_IMM
        | Operations::IBV_QP_EX_WITH_RDMA_READ
        | Operations::IBV_QP_EX_WITH_RDMA_WRITE;
    let if_it_has = |has, operations: Operations| if has { operations.0 } else { 0 };
    (always.0 | if_it_has(device.has_atomics(), atomics) | if_it_has(device.has_windows, binds))
        .into()
}

impl Drop for RawQp {
    fn drop(&mut self) {
        // SAFETY: `self` owns it, and its events are acknowledged as they are read.
        sys::destroyed("queue pair", unsafe { sys::ibv_destroy_qp(self.raw.as_ptr()) });
    }
}
