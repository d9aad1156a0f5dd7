//! The card's own reliable-connected queue pair: making it, and taking it through its states.

use std::io;
use std::mem::zeroed;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use super::device::Device;
use super::path::{self, Path};
use super::port::Port;
use super::receive_queue::OWN_DEPTH;
use super::registration::Rights;
use super::sys::{self, ibv_qp_attr_mask as Mask, ibv_qp_state as State};
use crate::types::{Error, Result};

/// What fills four 64-byte blocks of an mlx5 send queue, after the request's own segments.
pub(super) const MAX_INLINE_BYTES: usize = 220;
/// What an entry of the send queue pins on common cards.
const ENTRY_BYTES: usize = 256;

pub(super) struct RawQp {
    raw: NonNull<sys::ibv_qp>,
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
        let create = |inline: usize| {
            // SAFETY: the attributes are integers and pointers; the caller vouches for the queues.
            unsafe {
                let mut init: sys::ibv_qp_init_attr = zeroed();
                (init.send_cq, init.recv_cq, init.srq) = (completions, completions, receives);
                init.qp_type = sys::ibv_qp_type::IBV_QPT_RC;
                (init.cap.max_send_wr, init.cap.max_send_sge) = (depth, 1);
                init.cap.max_inline_data = inline as u32;
                if receives.is_null() {
                    (init.cap.max_recv_wr, init.cap.max_recv_sge) = (OWN_DEPTH as u32, 1);
                }
                let raw = sys::created(sys::ibv_create_qp(device.domain(), &mut init))?;
                io::Result::Ok((raw, init.cap.max_inline_data as usize))
            }
        };
        // A card does not say how much it can inline, so try smaller limits until it accepts one.
        let (raw, inline) = [96, 48, 0]
            .into_iter()
            .fold(create(MAX_INLINE_BYTES), |made, less| made.or_else(|_| create(less)))
            .map_err(|why| {
                device.refusal("create a queue pair", depth as usize * ENTRY_BYTES, why)
            })?;
        // SAFETY: it has just been made.
        let number = unsafe { raw.as_ref().qp_num };
        let pair = Self { raw, number, max_inline_bytes: inline.min(MAX_INLINE_BYTES), device };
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
    pub fn connect(&self, path: &Path, patience: Duration) -> io::Result<()> {
        // SAFETY: the queue pair lives, and a back end makes paths only from its one port.
        unsafe { path.connect(self.raw.as_ptr(), path::within(patience)) }
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut sys::ibv_qp {
        self.raw.as_ptr()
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

impl Drop for RawQp {
    fn drop(&mut self) {
        // SAFETY: `self` owns it, and its events are acknowledged as they are read.
        sys::destroyed("queue pair", unsafe { sys::ibv_destroy_qp(self.raw.as_ptr()) });
    }
}
