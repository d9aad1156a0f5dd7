//! The declarations of `standin/control.h`.
#![allow(missing_docs, reason = "the names say it all")]

use std::ffi::{c_char, c_int, c_void};
use std::net::{IpAddr, Ipv6Addr};
use std::ptr::NonNull;

/// What a kind of card can do.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Model {
    pub has_srq: bool,
    pub has_windows: bool,
    pub has_atomics: bool,
    pub has_thread_domains: bool,
    /// `ibv_create_qp_ex` with the `ibv_wr_*` calls, and `ibv_create_cq_ex`.
    pub has_extended_calls: bool,
    /// Without it, a registration that asks for it fails with `EINVAL`.
    pub has_relaxed_ordering: bool,
    pub has_last_wqe_event: bool,
    pub is_iwarp: bool,
    pub vendor_id: u32,
    pub max_inline_bytes: u32,
    pub max_qp_wr: u32,
    pub max_srq_wr: u32,
    pub max_cqe: u32,
    pub max_message_bytes: u32,
    pub max_pinned_bytes: u64,
}

impl Model {
    /// A card with every feature.
    pub fn full() -> Self {
        standin_full_model()
    }

    /// A card with no optional feature, and low limits.
    pub fn basic() -> Self {
        Self {
            has_srq: false,
            has_windows: false,
            has_atomics: false,
            has_thread_domains: false,
            has_extended_calls: false,
            has_relaxed_ordering: false,
            max_inline_bytes: 48,
            max_cqe: 4095,
            max_message_bytes: 256 << 10,
            ..Self::full()
        }
    }
}

/// An entry of a port's GID table. All zeros is an empty one.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Gid {
    pub raw: [u8; 16],
    /// Only addresses with the same number reach each other.
    pub network: u32,
    pub is_roce_v1: bool,
}

impl Gid {
    /// The GID of an IPv4 or IPv6 address.
    pub fn new(address: &str, network: u32) -> Self {
        let raw = match address.parse().unwrap() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
            IpAddr::V6(ip) => ip.octets(),
        };
        Self { raw, network, is_roce_v1: false }
    }
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Port {
    pub is_ethernet: bool,
    pub is_up: bool,
    /// Whether it loses every packet, although it looks up.
    pub is_cut: bool,
    pub needs_grh: bool,
    pub lid: u16,
    /// Where ports of other subnets must send to. With 0 they cannot reach this port.
    pub router_lid: u16,
    pub mtu_bytes: u32,
    pub pkeys: [u16; 4],
    pub gids: [Gid; 8],
}

impl Port {
    /// A port of the default subnet, on network 0.
    pub fn infiniband(lid: u16) -> Self {
        let gid = Gid::new(&Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, lid).to_string(), 0);
        Self { is_ethernet: false, lid, mtu_bytes: 4096, ..Self::ethernet(&[gid]) }
    }

    pub fn ethernet(gids: &[Gid]) -> Self {
        Self {
            is_ethernet: true,
            is_up: true,
            mtu_bytes: 1024,
            pkeys: [0xffff, 0, 0, 0],
            gids: std::array::from_fn(|index| gids.get(index).copied().unwrap_or_default()),
            ..Self::default()
        }
    }
}

/// What a card has been asked to do. Only `pinned_bytes` and the `live_` counts ever fall.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Counts {
    pub registrations: u64,
    pub relaxed_registrations: u64,
    pub live_registrations: u64,
    pub pinned_bytes: u64,
    pub live_windows: u64,
    pub binds: u64,
    pub invalidations: u64,
    /// Requests of peers that this card has refused.
    pub denials: u64,
    pub live_queue_pairs: u64,
    pub doorbells: u64,
    pub sends: u64,
    pub inline_sends: u64,
    pub signalled_sends: u64,
    pub reads: u64,
    /// Calls that post to a shared receive queue.
    pub refills: u64,
}

/// What a queue pair had been given when it became ready to send.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Connection {
    pub has_srq: bool,
    pub service_level: u8,
    pub traffic_class: u8,
    pub timeout: u8,
    pub retries: u8,
    pub max_reads: u8,
    pub pkey_index: u16,
    pub mtu_bytes: u32,
    pub send_depth: u32,
}

/// A call that a test can make fail.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub enum Call {
    Open,
    Register,
    AllocWindow,
    CreateQp,
    MoveToRtr,
    PostSend,
    PostReceive,
    Poll,
}

/// A fabric, host or card. The stand-in never frees one.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Handle<const KIND: char>(NonNull<c_void>);

// SAFETY: the stand-in takes its lock for every use of a handle.
unsafe impl<const KIND: char> Send for Handle<KIND> {}
// SAFETY: as above.
unsafe impl<const KIND: char> Sync for Handle<KIND> {}

pub(crate) type RawFabric = Handle<'f'>;
pub(crate) type RawHost = Handle<'h'>;
pub(crate) type RawCard = Handle<'c'>;

// SAFETY: these are the declarations of control.h, and only the stand-in makes a handle.
unsafe extern "C" {
    pub(crate) safe fn standin_fabric() -> RawFabric;
    pub(crate) safe fn standin_hold(fabric: RawFabric, is_held: bool);
    pub(crate) safe fn standin_skip_timeouts(fabric: RawFabric);
    pub(crate) safe fn standin_settle(fabric: RawFabric);
    pub(crate) safe fn standin_take_violations(fabric: RawFabric) -> *mut c_char;
    pub(crate) safe fn standin_host(fabric: RawFabric) -> RawHost;
    pub(crate) safe fn standin_enter(host: RawHost);
    safe fn standin_full_model() -> Model;
    pub(crate) fn standin_card(
        host: RawHost,
        name: *const c_char,
        sysfs: *const c_char,
        model: &Model,
    ) -> RawCard;
    pub(crate) safe fn standin_set_port(card: RawCard, number: u8, port: &Port);
    pub(crate) safe fn standin_counts(card: RawCard) -> Counts;
    pub(crate) safe fn standin_connection(card: RawCard, index: usize, to: &mut Connection)
    -> bool;
    pub(crate) safe fn standin_refuse(card: RawCard, call: Call, error: c_int, times: u32);
    pub(crate) safe fn standin_fail_next(card: RawCard, is_receive: bool, status: u32);
    pub(crate) safe fn standin_raise(card: RawCard, event: u32, port: u8);
    pub(crate) safe fn standin_lose_keys(card: RawCard);
    pub(crate) safe fn standin_lose_queue_pairs(card: RawCard);
}
