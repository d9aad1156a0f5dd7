//! Which of this host's addresses to publish, and in what order.

use std::cmp::Reverse;
use std::net::IpAddr;
use std::path::Path;

use ipnet::IpNet;

use crate::address::MAX_IPS;
use crate::error::{Error, Result};

/// The setting that overrides the choice, for errors to name.
pub(super) const OVERRIDE: &str = "TAUTLINE_INTERFACES";

/// How container and virtual-machine managers name what leads only to their own guests.
const GUEST_PREFIXES: [&str; 9] =
    ["docker", "br-", "podman", "cni", "virbr", "lxcbr", "lxdbr", "kube-", "nodelocaldns"];

/// One address of one interface.
pub(super) struct Interface {
    name: String,
    pub ip: IpAddr,
    is_running: bool,
    speed_mbps: u32,
}

/// All but link-local IPv6 addresses, which mean nothing without the other host's interface.
pub(super) fn list() -> Result<Vec<Interface>> {
    let found =
        if_addrs::get_if_addrs().map_err(|why| Error::os("list the network interfaces", why))?;
    let describe = |found: if_addrs::Interface| {
        // Virtual interfaces have no speed, or -1.
        let speed =
            std::fs::read_to_string(Path::new("/sys/class/net").join(&found.name).join("speed"));
        let speed_mbps = speed.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0);
        Interface { ip: found.ip(), is_running: found.is_oper_up(), speed_mbps, name: found.name }
    };
    let is_scoped = |ip| matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
    Ok(found.into_iter().filter(|found| !is_scoped(found.ip())).map(describe).collect())
}

/// The addresses to publish, best first: those that `wanted` names, or else all that lead out.
pub(super) fn choose(all: &[Interface], wanted: &[String]) -> Result<Vec<IpAddr>> {
    let mut ranked: Vec<_> = all.iter().enumerate().collect();
    ranked.sort_by_cached_key(|&(index, this)| {
        let is_for_guests = GUEST_PREFIXES.iter().any(|prefix| this.name.starts_with(prefix));
        // One interface's many addresses must not crowd another's only one out.
        let is_sibling =
            |other: &&Interface| other.name == this.name && other.ip.is_ipv6() == this.ip.is_ipv6();
        let siblings_before = all[..index].iter().filter(is_sibling).count();
        (
            is_for_guests,
            !this.is_running,
            siblings_before,
            Reverse(this.speed_mbps),
            this.ip.is_ipv6(),
        )
    });
    let ranked = || ranked.iter().map(|&(_, interface)| interface);

    let mut chosen = Vec::new();
    if wanted.is_empty() {
        chosen.extend(ranked().map(|interface| interface.ip).filter(|ip| !ip.is_loopback()));
    }
    for word in wanted.iter().map(|word| word.trim()) {
        let subnet = word.parse().or_else(|_| word.parse::<IpAddr>().map(IpNet::from)).ok();
        let is_meant = |this: &&Interface| {
            this.name == word || subnet.is_some_and(|subnet| subnet.contains(&this.ip))
        };
        chosen.extend(ranked().filter(is_meant).map(|interface| interface.ip));
    }
    // One list serves hosts of several kinds, so only a list that matches nothing is wrong.
    if chosen.is_empty() && !wanted.is_empty() {
        let here: Vec<_> = all.iter().map(|this| format!("{} {}", this.name, this.ip)).collect();
        return Err(Error::invalid(format!(
            "{OVERRIDE} takes interface names, addresses or subnets, and {:?} matches none here; \
             this host has: {}",
            wanted.join(","),
            here.join(", ")
        )));
    }
    let mut seen = rustc_hash::FxHashSet::default();
    Ok(chosen.into_iter().filter(|&ip| seen.insert(ip)).take(MAX_IPS).collect())
}
