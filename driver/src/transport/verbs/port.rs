//! One port of a device: whether it can be used, and its addresses.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, fs};

use super::address::{DEFAULT_PARTITION_KEY, PortAddress};
use super::address_table::{AddressTable, LocalAddress, NoAddress};
use super::device::Device;
use super::locality::Claim;
use super::network::{Network, ip_of};
use super::pairing::LostPort;
use super::ranking::Ranked;
use super::sys;
use crate::os::interfaces::Interfaces;
use crate::types::{Error, Transport, VerbsConfig};

const LINK_LAYER_ETHERNET: u8 = 2;
pub(super) const SOFT_ROCE_VENDOR: u32 = 0xff_ffff;
/// Advice for two ports that carried a probe, and then nothing on the link itself.
pub(super) const NO_PATH: &str = "if the two ports cannot reach each other, choose others with \
                                  TAUTLINE_VERBS_DEVICE, or set TAUTLINE_TRANSPORT=tcp";

/// A port that is up.
pub(super) struct Port {
    pub device: Arc<Device>,
    pub number: u8,
    /// Best first, and never empty. All have the same `port_rank`.
    addresses: Vec<LocalAddress>,
    pub mtu_bytes: u32,
    pub max_transfer_bytes: u32,
    pub rate_gbps: f32,
    /// Tells the host's other endpoints that this one prefers the port.
    pub claim: Option<Claim>,
    /// On an endpoint's first port, the fastest port that the endpoint could not open.
    pub lost_sibling: Option<LostPort>,
}

/// Why a device or port cannot be used.
pub(super) struct Refusal {
    pub subject: String,
    pub why: String,
    pub advice: String,
    /// Whether a setting is to blame.
    pub invalid: bool,
    /// The port's speed, or 0 if that is not known.
    pub rate_gbps: u16,
}

impl Refusal {
    pub fn new(subject: &str, why: impl Into<String>, advice: &str) -> Self {
        let (subject, why, advice) = (subject.into(), why.into(), advice.into());
        Self { subject, why, advice, invalid: false, rate_gbps: 0 }
    }

    pub fn of_setting(subject: &str, why: String, advice: &str) -> Self {
        Self { invalid: true, ..Self::new(subject, why, advice) }
    }
}

impl From<Refusal> for Error {
    fn from(Refusal { subject, why, advice, invalid, .. }: Refusal) -> Self {
        let words = format!("{subject}: {why}; {advice}");
        if invalid { Self::invalid(words) } else { Self::unavailable(Transport::Verbs, words) }
    }
}

impl Port {
    pub fn examine(
        device: &Arc<Device>,
        number: u8,
        config: &VerbsConfig,
        interfaces: &Interfaces,
    ) -> Result<Self, Refusal> {
        let subject = &format!("{} port {number}", device.name);
        let wrong = |why, advice| Refusal::of_setting(subject, why, advice);
        let unfit = |why: &str, advice| Refusal::new(subject, why, advice);
        let limits = &device.limits;
        if device.is_iwarp {
            return Err(unfit("it is an iWARP card", "use the tcp transport on this card"));
        }
        if number > limits.phys_port_cnt {
            let why = format!("the device's last port is {}", limits.phys_port_cnt);
            return Err(wrong(why, "change TAUTLINE_VERBS_PORT"));
        }
        let port = (device.query_port(number))
            .map_err(|why| unfit(&format!("cannot query it: {why}"), "see the kernel log"))?;
        let ethernet = port.link_layer == LINK_LAYER_ETHERNET;
        if port.state != sys::IBV_PORT_ACTIVE {
            return Err(match port.state {
                _ if ethernet => {
                    unfit("it is down", "check the cable, and bring its network interface up")
                }
                sys::IBV_PORT_DOWN => unfit("it is down", "check the cable and the switch"),
                _ => unfit("no subnet manager has configured it", "start one, such as opensm"),
            });
        }

        let active_mtu = 128 << port.active_mtu;
        let mtu_bytes = config.mtu.unwrap_or(active_mtu);
        if mtu_bytes > active_mtu {
            let why = format!("an MTU of {mtu_bytes} is above the port's {active_mtu}");
            return Err(wrong(why, "lower TAUTLINE_VERBS_MTU, or raise the link's MTU"));
        }
        let max_depth = limits.max_qp_wr.min(limits.max_cqe / 2) as u32;
        if config.queue_depth > max_depth {
            let why = format!("a queue depth of {} is above its {max_depth}", config.queue_depth);
            return Err(wrong(why, "lower TAUTLINE_VERBS_QUEUE_DEPTH"));
        }

        let rate_gbps = read_rate_gbps(&device.sysfs, number);
        let table = AddressTable {
            device,
            port: number,
            attributes: &port,
            rate_gbps: if limits.vendor_id == SOFT_ROCE_VENDOR { 0 } else { rate_gbps as u16 },
            config,
        };
        let addresses = if ethernet { table.roce(interfaces) } else { table.infiniband() };
        let addresses =
            addresses.map_err(|lack| match (lack, config.gid_index, config.partition_key) {
                (NoAddress::Gid, Some(index), _) => wrong(
                    format!("it has no GID {index}"),
                    "set TAUTLINE_VERBS_GID_INDEX to one that `ibv_devinfo -v` lists",
                ),
                (NoAddress::Gid, None, _) => {
                    unfit("it has no GID", "give its interface an IP address")
                }
                (NoAddress::PartitionKey, _, Some(key)) => wrong(
                    format!("it has no partition key {key:#06x}"),
                    "set TAUTLINE_VERBS_PARTITION_KEY to one in the port's `pkeys` folder in sysfs",
                ),
                (NoAddress::PartitionKey, _, None) => {
                    unfit("it is in no partition", "have the subnet manager add it to one")
                }
            })?;
        Ok(Self {
            device: device.clone(),
            number,
            addresses,
            mtu_bytes,
            max_transfer_bytes: port.max_msg_sz,
            rate_gbps,
            claim: None,
            lost_sibling: None,
        })
    }

    /// Examines the port again, after its state or its tables have changed.
    pub fn refresh(
        &mut self,
        config: &VerbsConfig,
        interfaces: &Interfaces,
    ) -> Result<(), Refusal> {
        let mut port = Self::examine(&self.device, self.number, config, interfaces)?;
        port.set_rank(self.best_address().port_rank);
        *self = Self { claim: self.claim.take(), lost_sibling: self.lost_sibling.take(), ..port };
        Ok(())
    }

    /// Sets the port's place among the endpoint's ports.
    pub fn set_rank(&mut self, rank: u8) {
        self.addresses.iter_mut().for_each(|address| address.public.port_rank = rank);
    }

    /// Whether this is the endpoint's first port. A key holds the remote key of one protection
    /// domain, and atomics are atomic only within one card, so exports are registered here alone.
    pub fn holds_exports(&self) -> bool {
        self.best_address().holds_exports()
    }

    pub fn addresses(&self) -> impl Iterator<Item = PortAddress> {
        self.addresses.iter().map(|address| address.public)
    }

    /// The index into the partition table of the port's best address.
    pub fn partition_index(&self) -> u16 {
        self.addresses[0].partition_index
    }

    /// Fails if the port does not have this address, or no longer.
    pub fn find(&self, address: &PortAddress) -> Result<LocalAddress, Error> {
        let found = self.addresses.iter().find(|own| own.public == *address).copied();
        found.ok_or_else(|| Error::unavailable(Transport::Verbs, format!("{self} lacks {address}")))
    }

    pub fn is_up(&self) -> bool {
        self.device.query_port(self.number).is_ok_and(|port| port.state == sys::IBV_PORT_ACTIVE)
    }

    /// One of its addresses and that one's network, in words.
    pub fn describe(&self, address: &PortAddress) -> String {
        let PortAddress { network, lid, partition_key, gid, .. } = *address;
        match (network, self.find(address)) {
            (Network::InfiniBand, _) if partition_key != DEFAULT_PARTITION_KEY => {
                format!("{network}, LID {lid}, partition key {partition_key:#06x}")
            }
            (Network::InfiniBand, _) | (_, Err(_)) => format!("{network}, {address}"),
            (_, Ok(own)) => format!("{network}, GID {} ({})", own.gid_index, ip_of(gid)),
        }
    }
}

/// The speed of a port of the card with this folder in sysfs, or 0 if that is not known.
pub(super) fn read_rate_gbps(card: &Path, number: u8) -> f32 {
    parse_rate_gbps(
        &fs::read_to_string(card.join(format!("ports/{number}/rate"))).unwrap_or_default(),
    )
}

/// The number in a `rate` file, such as `2.5 Gb/sec (1X SDR)`, or 0.
pub(super) fn parse_rate_gbps(file: &str) -> f32 {
    let rate = file.split(' ').next().and_then(|rate| rate.parse().ok());
    rate.filter(|rate| (0.0..=f32::from(u16::MAX)).contains(rate)).unwrap_or(0.0)
}

impl Ranked for Port {
    fn location(&self) -> (&Path, u8) {
        (&self.device.sysfs, self.number)
    }

    fn best_address(&self) -> PortAddress {
        self.addresses[0].public
    }

    fn is_emulated(&self) -> bool {
        self.device.limits.vendor_id == SOFT_ROCE_VENDOR
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.device.name, self.number)
    }
}
