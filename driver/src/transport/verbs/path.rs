//! Connects one of the card's queue pairs to a peer's: the moves to RTR and to RTS.

use std::io;
use std::mem::zeroed;
use std::time::Duration;

use super::address_table::LocalAddress;
use super::pairing::Pair;
use super::port::Port;
use super::qp_info::QpInfo;
use super::settings;
use super::sys::{self, ibv_qp_attr_mask as Mask, ibv_qp_state as State};
use crate::types::{Error, Result, Transport, VerbsConfig};

/// Retry for ever, every 0.64 ms, if the receiver has no slot. That happens only while a third peer
/// overspends its credits, until that peer is cut off.
const RNR_RETRY_FOR_EVER: u8 = 7;
const RNR_TIMER: u8 = 12;
/// How long the kernel looks for a neighbour before a move to RTR fails.
pub(super) const LOOKUP_TIME: Duration = Duration::from_secs(1);
/// The pause before another move to RTR, in case the last one failed without waiting.
const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// All that the card needs to reach the peer's queue pair.
pub(super) struct Path {
    port: u8,
    source: LocalAddress,
    own: QpInfo,
    /// As agreed.
    peer: QpInfo,
    service_level: u8,
    timeout_code: u8,
    retries: u8,
    max_reads: u8,
}

impl Path {
    /// Fails if the port has lost the address in `own`, or that address cannot reach the peer's.
    pub fn new(port: &Port, config: &VerbsConfig, own: QpInfo, peer: QpInfo) -> Result<Self> {
        let pair = Pair { own: own.address, peer: peer.address };
        pair.check().map_err(|why| Error::unavailable(Transport::Verbs, why))?;
        Ok(Self {
            port: port.number,
            source: port.find(&own.address)?,
            own,
            peer: peer.agreed_with(&own),
            service_level: config.service_level,
            timeout_code: settings::timeout_code(config.timeout),
            retries: config.retries,
            max_reads: port.device.limits.max_qp_init_rd_atom.min(peer.read_depth.into()) as u8,
        })
    }

    pub fn mtu_bytes(&self) -> u32 {
        self.peer.mtu_bytes
    }

    /// Makes a queue pair ready to receive from the peer and to send.
    ///
    /// On RoCE the kernel first looks the neighbour up, and gives up after a second. One lost
    /// request outlasts that, so this tries again for as long as `may_retry` allows.
    ///
    /// # Safety
    /// The queue pair lives, and is on this path's port.
    pub unsafe fn connect(
        &self,
        queue_pair: *mut sys::ibv_qp,
        mut may_retry: impl FnMut() -> bool,
    ) -> io::Result<()> {
        let receiving = Mask::IBV_QP_AV
            | Mask::IBV_QP_PKEY_INDEX
            | Mask::IBV_QP_PATH_MTU
            | Mask::IBV_QP_DEST_QPN
            | Mask::IBV_QP_RQ_PSN
            | Mask::IBV_QP_MAX_DEST_RD_ATOMIC
            | Mask::IBV_QP_MIN_RNR_TIMER;
        let sending = Mask::IBV_QP_SQ_PSN
            | Mask::IBV_QP_TIMEOUT
            | Mask::IBV_QP_RETRY_CNT
            | Mask::IBV_QP_RNR_RETRY
            | Mask::IBV_QP_MAX_QP_RD_ATOMIC;
        // SAFETY: the caller's promise.
        let to_rtr = || unsafe {
            enter(queue_pair, State::IBV_QPS_RTR, receiving.0, |to| self.describe(to))
        };
        while let Err(why) = to_rtr() {
            if why.raw_os_error() != Some(libc::ETIMEDOUT) || !may_retry() {
                return Err(why);
            }
            std::thread::sleep(RETRY_PAUSE);
        }
        // SAFETY: the caller's promise.
        unsafe {
            enter(queue_pair, State::IBV_QPS_RTS, sending.0, |to| {
                (to.sq_psn, to.timeout) = (self.own.first_packet, self.timeout_code);
                (to.retry_cnt, to.rnr_retry) = (self.retries, RNR_RETRY_FOR_EVER);
                to.max_rd_atomic = self.max_reads;
            })
        }
    }

    fn describe(&self, to: &mut sys::ibv_qp_attr) {
        let Self { source, own, peer, .. } = self;
        let pair = Pair { own: own.address, peer: peer.address };
        (to.pkey_index, to.path_mtu) = (source.partition_index, (peer.mtu_bytes / 128).ilog2());
        (to.dest_qp_num, to.rq_psn) = (peer.queue_pair, peer.first_packet);
        (to.max_dest_rd_atomic, to.min_rnr_timer) = (own.read_depth, RNR_TIMER);
        let path = &mut to.ah_attr;
        (path.port_num, path.dlid, path.sl) =
            (self.port, pair.destination_lid(), self.service_level);
        if pair.is_global() {
            path.is_global = 1;
            (path.grh.dgid.raw, path.grh.sgid_index) = (peer.address.gid, source.gid_index);
            (path.grh.hop_limit, path.grh.traffic_class) = (u8::MAX, source.traffic_class);
        }
    }
}

/// Moves a queue pair to `state`, with the attributes that `mask` names and `fill` sets.
///
/// # Safety
/// The queue pair lives.
pub(super) unsafe fn enter(
    queue_pair: *mut sys::ibv_qp,
    state: State::Type,
    mask: u32,
    fill: impl FnOnce(&mut sys::ibv_qp_attr),
) -> io::Result<()> {
    // SAFETY: the attributes are plain integers.
    let mut attributes: sys::ibv_qp_attr = unsafe { zeroed() };
    attributes.qp_state = state;
    fill(&mut attributes);
    let mask = (mask | Mask::IBV_QP_STATE.0) as i32;
    // SAFETY: the caller's promise.
    sys::checked(unsafe { sys::ibv_modify_qp(queue_pair, &mut attributes, mask) })
}
