//! The card's own reliable-connected queue pair: making it, and taking it through its states.

use std::io;
use std::ptr::NonNull;
use std::sync::Arc;

use super::device::Device;
use super::port::Port;
use super::receive_queue::OWN_DEPTH;
use super::registration::Rights;
use super::sys::{self, Owned};
use crate::types::{Error, Result};

/// What fills four 64-byte blocks of an mlx5 send queue, after the request's own segments.
pub(super) const MAX_INLINE_BYTES: usize = 220;
/// What an entry of the send queue pins on common cards.
const ENTRY_BYTES: usize = 256;

pub(super) struct RawQp {
    raw: Owned<sys::ibv_qp>,
    /// The same queue pair, if it has the `ibv_wr_*` calls.
    extended: Option<NonNull<sys::ibv_qp_ex>>,
    pub number: u32,
    pub max_inline_bytes: usize,
    _device: Arc<Device>,
}

// SAFETY: libibverbs ties no queue pair to a thread.
unsafe impl Send for RawQp {}

impl RawQp {
    /// With a null `receives`, the queue pair gets a receive queue of its own.
    ///
    /// # Safety
    /// Both queues belong to the port's device and outlive the queue pair.
    pub unsafe fn for_link(
        port: &Port,
        depth: u32,
        completions: *mut sys::ibv_cq,
        receives: *mut sys::ibv_srq,
    ) -> Result<Self> {
        let device = &port.device;
        let own_depth = if receives.is_null() { OWN_DEPTH as u32 } else { 0 };
        let create = |inline: usize, operations: u32| {
            let mut init = attributes(completions, depth, own_depth);
            (init.srq, init.pd) = (receives, device.thread_domain().unwrap_or(device.domain()));
            (init.cap.max_inline_data, init.send_ops_flags) = (inline as u32, operations.into());
            // SAFETY: the caller's promise.
            unsafe { Self::create(device, init) }
        };
        // A card says neither how much it can inline nor whether it has the newer posting calls, so
        // ask for less until it accepts.
        let with = |inline| create(inline, operations(device)).or_else(|_| create(inline, 0));
        let pair = [96, 48, 0]
            .into_iter()
            .fold(with(MAX_INLINE_BYTES), |made, less| made.or_else(|_| with(less)))?;
        pair.put_on(port, port.partition_index(), Rights::RemoteWrite.flags(device))
    }

    /// A queue pair for one packet. It is in no thread domain, and lets its peer into no memory.
    ///
    /// # Safety
    /// The queue belongs to the port's device and outlives the queue pair.
    pub unsafe fn for_probe(
        port: &Port,
        partition_index: u16,
        completions: *mut sys::ibv_cq,
    ) -> Result<Self> {
        let mut init = attributes(completions, 1, 1);
        init.pd = port.device.domain();
        // SAFETY: the caller's promise.
        unsafe { Self::create(&port.device, init) }?.put_on(port, partition_index, 0)
    }

    /// # Safety
    /// All that `init` names belongs to the device and outlives the queue pair.
    unsafe fn create(device: &Arc<Device>, mut init: sys::ibv_qp_init_attr_ex) -> Result<Self> {
        let (is_extended, depth) = (init.send_ops_flags != 0, init.cap.max_send_wr as usize);
        // SAFETY: the caller's promise, and events are acknowledged as they are read.
        unsafe {
            let raw = if is_extended {
                init.comp_mask = sys::IBV_QP_INIT_ATTR_PD | sys::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
                sys::ibv_create_qp_ex(device.context(), &mut init)
            } else {
                sys::ibv_create_qp(init.pd, &mut init)
            };
            let refusal = |why| device.refusal("create a queue pair", depth * ENTRY_BYTES, why);
            Ok(Self {
                raw: Owned::new(raw, sys::ibv_destroy_qp).map_err(refusal)?,
                extended: is_extended.then(|| sys::ibv_qp_to_qp_ex(raw)).and_then(NonNull::new),
                number: (*raw).qp_num,
                max_inline_bytes: MAX_INLINE_BYTES.min(init.cap.max_inline_data as usize),
                _device: device.clone(),
            })
        }
    }

    fn put_on(self, port: &Port, pkey_index: u16, qp_access_flags: u32) -> Result<Self> {
        let mask = sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_PORT | sys::IBV_QP_ACCESS_FLAGS;
        let port_num = port.number;
        let to = sys::ibv_qp_attr { port_num, pkey_index, qp_access_flags, ..Default::default() };
        self.enter(sys::IBV_QPS_INIT, mask, to)
            .map_err(|why| Error::os(format!("put a queue pair on {port}"), why))?;
        Ok(self)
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
        self.enter(sys::IBV_QPS_ERR, 0, Default::default())
    }

    /// Moves to `state`, with those of the `attributes` that `mask` names.
    pub fn enter(&self, state: u32, mask: u32, mut attributes: sys::ibv_qp_attr) -> io::Result<()> {
        attributes.qp_state = state;
        let mask = (mask | sys::IBV_QP_STATE) as i32;
        // SAFETY: the queue pair lives.
        sys::checked(unsafe { sys::ibv_modify_qp(self.as_ptr(), &mut attributes, mask) })
    }
}

/// The attributes of a queue pair with room for so many requests, each with one piece of memory.
fn attributes(cq: *mut sys::ibv_cq, sends: u32, receives: u32) -> sys::ibv_qp_init_attr_ex {
    let mut init = sys::ibv_qp_init_attr_ex::default();
    (init.qp_type, init.send_cq, init.recv_cq) = (sys::IBV_QPT_RC, cq, cq);
    (init.cap.max_send_wr, init.cap.max_send_sge) = (sends, 1);
    (init.cap.max_recv_wr, init.cap.max_recv_sge) = (receives, receives.min(1));
    init
}

/// Every operation that is ever posted. A provider sizes the send queue's entries by them.
fn operations(device: &Device) -> u32 {
    let atomics = sys::IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | sys::IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP;
    let binds = sys::IBV_QP_EX_WITH_BIND_MW | sys::IBV_QP_EX_WITH_LOCAL_INV;
    sys::IBV_QP_EX_WITH_SEND_WITH_IMM
        | sys::IBV_QP_EX_WITH_RDMA_READ
        | sys::IBV_QP_EX_WITH_RDMA_WRITE
        | if device.has_atomics() { atomics } else { 0 }
        | if device.has_windows { binds } else { 0 }
}
