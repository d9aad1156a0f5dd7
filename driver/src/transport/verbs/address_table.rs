//! Reads a port's GID and partition tables, and picks the addresses that links may use.

use std::cmp::Reverse;
use std::fs;
use std::net::IpAddr;

use super::address::{DEFAULT_PARTITION_KEY, FULL_MEMBER, PortAddress, floating_lid};
use super::device::Device;
use super::network::{Network, ip_of, roce};
use super::sys;
use crate::os::interfaces::Interfaces;
use crate::types::VerbsConfig;

/// The most addresses of one port that peers are told.
const MAX_ADDRESSES: usize = 4;
const PORT_FLAG_GRH_REQUIRED: u8 = 1;
/// Where a subnet manager puts the GID that other subnets can route to.
const ROUTABLE_GID_INDEX: u8 = 1;
/// DSCP 26 and ECN, which switches are usually set up to carry without loss.
const LOSSLESS_TRAFFIC_CLASS: u8 = 106;

/// An address of one of this host's ports, with what the card needs to send from it.
#[derive(Clone, Copy, Debug)]
pub(super) struct LocalAddress {
    pub public: PortAddress,
    pub gid_index: u8,
    pub partition_index: u16,
    pub traffic_class: u8,
}

/// Why a port has no address.
pub(super) enum NoAddress {
    Gid,
    PartitionKey,
}

pub(super) struct AddressTable<'a> {
    pub device: &'a Device,
    pub port: u8,
    pub attributes: &'a sys::ibv_port_attr,
    pub rate_gbps: u16,
    pub config: &'a VerbsConfig,
}

impl AddressTable<'_> {
    /// The addresses of an InfiniBand port: one GID in each partition, full memberships first.
    pub fn infiniband(&self) -> Result<Vec<LocalAddress>, NoAddress> {
        let entry = |index| Some((index, self.device.query_gid(self.port, index)?));
        let routable = || entry(ROUTABLE_GID_INDEX).filter(|(_, gid)| floating_lid(*gid).is_some());
        let gid = self.config.gid_index.map_or_else(|| routable().or_else(|| entry(0)), entry);
        let (gid_index, gid) = gid.ok_or(NoAddress::Gid)?;
        let keys = (0..self.attributes.pkey_tbl_len)
            .filter_map(|index| Some((index, self.device.query_partition_key(self.port, index)?)));
        let address = self.address(gid_index, gid, Network::InfiniBand);
        let in_partition = |(partition_index, partition_key)| {
            let public = PortAddress { partition_key, ..address.public };
            LocalAddress { public, partition_index, ..address }
        };
        let keys = best_partition_keys(keys, self.config.partition_key);
        let all: Vec<_> = keys.into_iter().map(in_partition).collect();
        if all.is_empty() { Err(NoAddress::PartitionKey) } else { Ok(all) }
    }

    /// The addresses of a RoCE port, best first. RoCE has only the default partition.
    pub fn roce(&self, interfaces: &Interfaces) -> Result<Vec<LocalAddress>, NoAddress> {
        let entry = |index| {
            let gid = self.device.query_gid(self.port, index)?;
            let kind = self.sysfs(&format!("ports/{}/gid_attrs/types/{index}", self.port));
            let mut address = self.address(index, gid, roce(&kind, gid));
            let ip = ip_of(gid);
            // The usual length stands in for an unknown one, which only orders the probes.
            let usual = if matches!(ip, IpAddr::V4(_)) { 24 } else { 64 };
            address.public.prefix_bits = interfaces.prefix_bits(ip).unwrap_or(usual);
            address.public.is_named = interfaces.place_in_setting(ip).is_some();
            Some(address)
        };
        let mut all: Vec<_> = match self.config.gid_index {
            Some(index) => entry(index).into_iter().collect(),
            None => {
                (0..=u8::MAX).take(self.attributes.gid_tbl_len as usize).filter_map(entry).collect()
            }
        };
        all.sort_by_key(|LocalAddress { public, .. }| {
            gid_order(public, interfaces.place_in_setting(ip_of(public.gid)))
        });
        all.truncate(MAX_ADDRESSES);
        if all.is_empty() { Err(NoAddress::Gid) } else { Ok(all) }
    }

    fn address(&self, gid_index: u8, gid: [u8; 16], network: Network) -> LocalAddress {
        let public = PortAddress {
            port_rank: 0,
            network,
            global: network != Network::InfiniBand
                || self.config.gid_index.is_some()
                || self.attributes.flags & PORT_FLAG_GRH_REQUIRED != 0,
            is_named: false,
            prefix_bits: 0,
            lid: self.attributes.lid,
            partition_key: DEFAULT_PARTITION_KEY,
            rate_gbps: self.rate_gbps,
            gid,
        };
        let traffic_class = match (self.config.traffic_class, network) {
            (VerbsConfig::AUTO_TRAFFIC_CLASS, Network::InfiniBand | Network::RoceV1) => 0,
            (VerbsConfig::AUTO_TRAFFIC_CLASS, _) => {
                default_traffic_class(&self.sysfs(&format!("tc/{}/traffic_class", self.port)))
            }
            (given, _) => given,
        };
        LocalAddress { public, gid_index, partition_index: 0, traffic_class }
    }

    fn sysfs(&self, file: &str) -> String {
        fs::read_to_string(self.device.sysfs.join(file)).unwrap_or_default()
    }
}

/// Sorts first the GIDs that the user has named, and then those that routers are likely to carry.
pub(super) fn gid_order(
    address: &PortAddress,
    place_in_setting: Option<usize>,
) -> impl Ord + use<> {
    let is_v1 = address.network == Network::RoceV1;
    let place = place_in_setting.unwrap_or(usize::MAX);
    (place, is_v1, address.is_link_local(), Reverse(address.network))
}

/// The entries of a partition table that links may use: full members first, in the table's order.
pub(super) fn best_partition_keys(
    table: impl Iterator<Item = (u16, u16)>,
    wanted: Option<u16>,
) -> Vec<(u16, u16)> {
    let is_usable = |&(_, key): &(u16, u16)| {
        key & !FULL_MEMBER != 0 && wanted.is_none_or(|wanted| (key ^ wanted) & !FULL_MEMBER == 0)
    };
    let mut keys: Vec<_> = table.filter(is_usable).collect();
    keys.sort_by_key(|(_, key)| key & FULL_MEMBER == 0);
    keys.truncate(MAX_ADDRESSES);
    keys
}

/// The traffic class for RoCE v2, given the port's `traffic_class` file. That file may also hold
/// rules for single destinations, which the card's driver applies itself.
pub(super) fn default_traffic_class(file: &str) -> u8 {
    let global = file.lines().find_map(|line| line.strip_prefix("Global tclass=")?.parse().ok());
    global.unwrap_or(LOSSLESS_TRAFFIC_CLASS)
}
