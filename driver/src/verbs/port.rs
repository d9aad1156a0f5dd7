//! Finds out which ports can be used, and chooses a device, a port and a GID.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::{fmt, fs, io};

use super::device::{self, Device};
use super::sys::{self, ibv_port_state as State};
use crate::config::{Transport, VerbsConfig};
use crate::error::Error;
use crate::status::WorkStatus;

const LINK_LAYER_ETHERNET: u8 = 2;
const PORT_FLAG_GRH_REQUIRED: u8 = 1;
const SOFT_ROCE_VENDOR: u32 = 0xff_ffff;

/// What a port speaks. Only ports that speak the same can be linked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Network {
    RoceV1 = 1,
    RoceV2Ipv6,
    RoceV2Ipv4,
    InfiniBand,
}

impl Network {
    pub const ALL: [Self; 4] = [Self::RoceV1, Self::RoceV2Ipv6, Self::RoceV2Ipv4, Self::InfiniBand];
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::RoceV1 => "RoCE v1",
            Self::RoceV2Ipv6 => "RoCE v2 over IPv6",
            Self::RoceV2Ipv4 => "RoCE v2 over IPv4",
            Self::InfiniBand => "InfiniBand",
        })
    }
}

/// A port that is up, and its address.
pub(super) struct Port {
    pub device: Arc<Device>,
    pub number: u8,
    pub network: Network,
    pub lid: u16,
    pub gid: [u8; 16],
    pub gid_index: u8,
    /// Whether packets need a global route header even within one subnet.
    pub global: bool,
    pub mtu_bytes: u32,
    pub max_transfer_bytes: u32,
    pub rate_mbps: u32,
}

/// Why something cannot be used.
#[derive(Clone)]
pub(super) struct Refusal {
    pub subject: String,
    pub why: String,
    pub advice: String,
    /// Whether a setting is to blame.
    invalid: bool,
}

impl Refusal {
    fn new(subject: &str, why: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { subject: subject.into(), why: why.into(), advice: advice.into(), invalid: false }
    }

    fn of_setting(subject: &str, why: String, advice: &str) -> Self {
        Self { invalid: true, ..Self::new(subject, why, advice) }
    }
}

impl From<Refusal> for Error {
    fn from(Refusal { subject, why, advice, invalid }: Refusal) -> Self {
        let words = format!("{subject}: {why}; {advice}");
        if invalid { Self::invalid(words) } else { Self::unavailable(Transport::Verbs, words) }
    }
}

/// Every port that `config` allows, the best first, and then the unusable. Never empty.
pub(super) fn candidates(config: &VerbsConfig) -> Vec<Result<Port, Refusal>> {
    let listing = match device::list(|name| config.device.as_ref().is_none_or(|only| only == name))
    {
        Ok(listing) if !listing.is_empty() => listing,
        none => return vec![Err(no_devices(none.err()))],
    };
    let names = listing.iter().map(|(name, _)| &**name).collect::<Vec<_>>().join(", ");
    let mut all = Vec::new();
    for (name, device) in listing {
        match device {
            None => {}
            Some(Err(why)) => {
                let advice = "check the permissions of /dev/infiniband/uverbs*, and the kernel log";
                all.push(Err(Refusal::new(&name, format!("cannot open it: {why}"), advice)));
            }
            Some(Ok(device)) => {
                let ports = config.port.map_or(1..=device.limits.phys_port_cnt.max(1), |n| n..=n);
                all.extend(ports.map(|number| Port::examine(&device, number, config)));
            }
        }
    }
    if all.is_empty() {
        let why = format!("there is no device named {:?}", config.device.as_deref().unwrap_or(""));
        all.push(Err(Refusal::of_setting("RDMA", why, &format!("choose one of {names}"))));
    }
    // The sort is stable, so that hosts with the same cards choose the same one.
    all.sort_by_key(|candidate| match candidate {
        Ok(port) => Ok(Reverse((!port.is_emulated(), port.rate_mbps, port.network))),
        Err(refusal) => Err(!refusal.invalid),
    });
    all
}

fn no_devices(why: Option<io::Error>) -> Refusal {
    let kernel_has_one =
        fs::read_dir("/sys/class/infiniband").is_ok_and(|mut d| d.next().is_some());
    let (why, advice) = match why {
        Some(why) if sys::is_library_missing(&why) => (
            "libibverbs.so.1 cannot be loaded".into(),
            "install rdma-core (on Debian: libibverbs1 and ibverbs-providers)",
        ),
        Some(why) if why.raw_os_error() != Some(libc::ENOSYS) => {
            (format!("cannot list the devices: {why}"), "see what `ibv_devices` says")
        }
        _ if kernel_has_one => (
            "the kernel has an RDMA device that libibverbs cannot reach".into(),
            "install ibverbs-providers, load ib_uverbs, and pass /dev/infiniband into a container",
        ),
        _ => ("this host has no RDMA device".into(), "load the card's driver, if there is a card"),
    };
    Refusal::new("RDMA", why, advice)
}

impl Port {
    pub fn examine(
        device: &Arc<Device>,
        number: u8,
        config: &VerbsConfig,
    ) -> Result<Self, Refusal> {
        let subject = &format!("{} port {number}", device.name);
        let wrong = |why, advice| Refusal::of_setting(subject, why, advice);
        let limits = &device.limits;
        if device.is_iwarp || limits.max_srq == 0 {
            let why = "it has no reliable connections on a shared receive queue, or is iWARP";
            return Err(Refusal::new(subject, why, "use the tcp transport on this card"));
        }
        if number > limits.phys_port_cnt {
            let why = format!("the device's last port is {}", limits.phys_port_cnt);
            return Err(wrong(why, "choose another port"));
        }
        let port = device.query_port(number).map_err(|why| {
            Refusal::new(subject, format!("cannot query it: {why}"), "see the kernel log")
        })?;
        let ethernet = port.link_layer == LINK_LAYER_ETHERNET;
        let (why, advice) = match port.state {
            State::IBV_PORT_ACTIVE => ("", ""),
            _ if ethernet => ("it is down", "check the cable, and bring its network interface up"),
            State::IBV_PORT_DOWN => ("it is down", "check the cable and the switch"),
            _ => ("no subnet manager has configured it", "start one, such as opensm"),
        };
        if !why.is_empty() {
            return Err(Refusal::new(subject, why, advice));
        }

        let active_mtu = 128 << port.active_mtu;
        let mtu_bytes = config.mtu.unwrap_or(active_mtu);
        if mtu_bytes > active_mtu {
            let why = format!("an MTU of {mtu_bytes} is above the port's {active_mtu}");
            return Err(wrong(why, "lower the setting, or raise the link's MTU"));
        }
        let max_depth = limits.max_qp_wr.min(limits.max_cqe / 2) as u32;
        if config.queue_depth > max_depth {
            let why = format!("a queue depth of {} is above its {max_depth}", config.queue_depth);
            return Err(wrong(why, "lower the setting"));
        }

        let sysfs = |file: &str| {
            fs::read_to_string(device.sysfs.join(format!("ports/{number}/{file}"))).ok()
        };
        let entry = |index| {
            let gid = device.query_gid(number, index)?;
            let kind = || sysfs(&format!("gid_attrs/types/{index}")).unwrap_or_default();
            Some((index, gid, if ethernet { roce(&kind(), gid) } else { Network::InfiniBand }))
        };
        let (gid_index, gid, network) = match config.gid_index {
            Some(index) => entry(index).ok_or_else(|| {
                wrong(format!("it has no GID {index}"), "choose one that `ibv_devinfo -v` lists")
            })?,
            None => {
                let entries = if ethernet { port.gid_tbl_len as usize } else { 1 };
                best_gid((0..=u8::MAX).take(entries).filter_map(entry)).ok_or_else(|| {
                    Refusal::new(subject, "it has no GID", "give its interface an IP address")
                })?
            }
        };
        let rate_gbps = sysfs("rate").and_then(|rate| rate.split(' ').next()?.parse::<f32>().ok());
        Ok(Self {
            device: device.clone(),
            number,
            network,
            lid: port.lid,
            gid,
            gid_index,
            global: ethernet
                || config.gid_index.is_some()
                || port.flags & PORT_FLAG_GRH_REQUIRED != 0,
            mtu_bytes,
            max_transfer_bytes: port.max_msg_sz,
            rate_mbps: (rate_gbps.unwrap_or(0.0) * 1000.0) as u32,
        })
    }

    pub fn is_emulated(&self) -> bool {
        self.device.limits.vendor_id == SOFT_ROCE_VENDOR
    }

    /// Whether this is how the port fails a receive that is too small for its frame.
    pub fn means_oversize(&self, status: WorkStatus) -> bool {
        status == WorkStatus::LocalLength
            || (status == WorkStatus::LocalQueuePair && self.is_emulated())
    }

    pub fn is_up(&self) -> bool {
        self.device.query_port(self.number).is_ok_and(|port| port.state == State::IBV_PORT_ACTIVE)
    }

    /// Its network and its address there, in words.
    pub fn address(&self) -> String {
        match self.network {
            Network::InfiniBand => format!("{}, LID {}", self.network, self.lid),
            _ => format!("{}, GID {} ({})", self.network, self.gid_index, ip_of(self.gid)),
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.device.name, self.number)
    }
}

fn ip_of(gid: [u8; 16]) -> IpAddr {
    Ipv6Addr::from(gid).to_canonical()
}

fn roce(kind: &str, gid: [u8; 16]) -> Network {
    match ip_of(gid) {
        _ if !kind.contains("v2") => Network::RoceV1,
        IpAddr::V4(_) => Network::RoceV2Ipv4,
        IpAddr::V6(_) => Network::RoceV2Ipv6,
    }
}

pub(super) type GidEntry = (u8, [u8; 16], Network);

/// The first of the entries that routers are most likely to carry.
pub(super) fn best_gid(entries: impl Iterator<Item = GidEntry>) -> Option<GidEntry> {
    entries.min_by_key(|&(_, gid, network)| {
        let link_local = match ip_of(gid) {
            IpAddr::V4(ip) => ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_unicast_link_local(),
        };
        (network == Network::RoceV1, link_local, Reverse(network))
    })
}
