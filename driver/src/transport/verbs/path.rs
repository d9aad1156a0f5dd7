//! Connects one of the card's queue pairs to a peer's: the moves to RTR and to RTS.

use std::io;
use std::time::Duration;

use super::pairing::Pair;
use super::port::Port;
use super::qp_info::QpInfo;
use super::raw_qp::RawQp;
use super::{settings, sys};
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
pub(super) struct Path(sys::ibv_qp_attr);

impl Path {
    /// Fails if the port has lost the address in `own`, or that address cannot reach the peer's.
    pub fn new(port: &Port, config: &VerbsConfig, own: QpInfo, peer: QpInfo) -> Result<Self> {
        let pair = Pair { own: own.address, peer: peer.address };
        pair.check().map_err(|why| Error::unavailable(Transport::Verbs, why))?;
        let source = port.find(&own.address)?;
        let mut address = sys::ibv_ah_attr::default();
        (address.port_num, address.dlid) = (port.number, pair.destination_lid());
        (address.sl, address.is_global) = (config.service_level, pair.is_global().into());
        if pair.is_global() {
            (address.grh.dgid.raw, address.grh.sgid_index) = (peer.address.gid, source.gid_index);
            (address.grh.hop_limit, address.grh.traffic_class) = (u8::MAX, source.traffic_class);
        }
        Ok(Self(sys::ibv_qp_attr {
            ah_attr: address,
            pkey_index: source.partition_index,
            path_mtu: (peer.agreed_with(&own).mtu_bytes / 128).ilog2(),
            dest_qp_num: peer.queue_pair,
            rq_psn: peer.first_packet,
            max_dest_rd_atomic: own.read_depth,
            min_rnr_timer: RNR_TIMER,
            sq_psn: own.first_packet,
            timeout: settings::timeout_code(config.timeout),
            retry_cnt: config.retries,
            rnr_retry: RNR_RETRY_FOR_EVER,
            max_rd_atomic: port.device.limits.max_qp_init_rd_atom.min(peer.read_depth.into()) as u8,
            ..Default::default()
        }))
    }

    pub fn mtu_bytes(&self) -> usize {
        128 << self.0.path_mtu
    }

    /// Makes a queue pair on this path's port ready to receive from the peer and to send.
    ///
    /// On RoCE the kernel first looks the neighbour up, and gives up after a second. One lost
    /// request outlasts that, so this tries again for as long as `may_retry` allows.
    pub fn connect(&self, pair: &RawQp, mut may_retry: impl FnMut() -> bool) -> io::Result<()> {
        let receiving = sys::IBV_QP_AV
            | sys::IBV_QP_PKEY_INDEX
            | sys::IBV_QP_PATH_MTU
            | sys::IBV_QP_DEST_QPN
            | sys::IBV_QP_RQ_PSN
            | sys::IBV_QP_MAX_DEST_RD_ATOMIC
            | sys::IBV_QP_MIN_RNR_TIMER;
        let sending = sys::IBV_QP_SQ_PSN
            | sys::IBV_QP_TIMEOUT
            | sys::IBV_QP_RETRY_CNT
            | sys::IBV_QP_RNR_RETRY
            | sys::IBV_QP_MAX_QP_RD_ATOMIC;
        while let Err(why) = pair.enter(sys::IBV_QPS_RTR, receiving, self.0) {
            if why.raw_os_error() != Some(libc::ETIMEDOUT) || !may_retry() {
                return Err(why);
            }
            std::thread::sleep(RETRY_PAUSE);
        }
        pair.enter(sys::IBV_QPS_RTS, sending, self.0)
    }
}
