//! One port of a device: whether it can be used, and its address.

use std::sync::Arc;
use std::{fmt, fs};

use super::device::Device;
use super::network::{Network, best_gid, ip_of, roce};
use super::sys::ibv_port_state as State;
use crate::types::{Error, Transport, VerbsConfig};

const LINK_LAYER_ETHERNET: u8 = 2;
const PORT_FLAG_GRH_REQUIRED: u8 = 1;
pub(super) const SOFT_ROCE_VENDOR: u32 = 0xff_ffff;
/// Advice for two ports that use the same protocol, but may be on separate networks.
pub(super) const NO_PATH: &str = "if the two ports cannot reach each other, choose others with \
                                  TAUTLINE_VERBS_DEVICE, or set TAUTLINE_TRANSPORT=tcp";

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

/// Why a device or port cannot be used.
#[derive(Clone)]
pub(super) struct Refusal {
    pub subject: String,
    pub why: String,
    pub advice: String,
    /// Whether a setting is to blame.
    pub invalid: bool,
}

impl Refusal {
    pub fn new(subject: &str, why: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { subject: subject.into(), why: why.into(), advice: advice.into(), invalid: false }
    }

    pub fn of_setting(subject: &str, why: String, advice: &str) -> Self {
        Self { invalid: true, ..Self::new(subject, why, advice) }
    }
}

impl From<Refusal> for Error {
    fn from(Refusal { subject, why, advice, invalid }: Refusal) -> Self {
        let words = format!("{subject}: {why}; {advice}");
        if invalid { Self::invalid(words) } else { Self::unavailable(Transport::Verbs, words) }
    }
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
        if device.is_iwarp {
            let why = "it is an iWARP card";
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
