//! Which of this host's addresses to publish, and in what order.

use std::cmp::Reverse;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::path::Path;

use ipnet::IpNet;

use crate::types::{Config, Error, Finding, MAX_IPS, Result, Transport};

/// The name of the setting that overrides the choice. Error messages mention it.
pub(crate) const OVERRIDE: &str = "TAUTLINE_INTERFACES";

/// Name prefixes of the bridges that container and VM managers make. These lead only to local
/// guests.
const GUEST_PREFIXES: [&str; 9] =
    ["docker", "br-", "podman", "cni", "virbr", "lxcbr", "lxdbr", "kube-", "nodelocaldns"];

/// One address of one interface.
struct Interface {
    name: String,
    ip: IpAddr,
    prefix_bits: u8,
    is_running: bool,
    speed_mbps: u32,
}

impl Interface {
    /// Whether a word of the setting is this interface's name, its address, or a subnet around it.
    fn is_named_by(&self, word: &str) -> bool {
        let subnet = word.parse().or_else(|_| word.parse::<IpAddr>().map(IpNet::from));
        self.name == word || subnet.is_ok_and(|subnet| subnet.contains(&self.ip))
    }
}

/// This host's addresses, and the setting that names some of them.
pub(crate) struct Interfaces<'a> {
    /// Empty where they cannot be listed.
    all: Vec<Interface>,
    wanted: &'a [String],
}

impl<'a> Interfaces<'a> {
    pub fn read(wanted: &'a [String]) -> Self {
        Self { all: list().unwrap_or_default(), wanted }
    }

    pub fn prefix_bits(&self, ip: IpAddr) -> Option<u8> {
        self.all.iter().find(|this| this.ip == ip).map(|this| this.prefix_bits)
    }

    /// The index of the first word of the setting that names this address.
    pub fn place_in_setting(&self, ip: IpAddr) -> Option<usize> {
        let unlisted =
            Interface { name: "/".into(), ip, prefix_bits: 0, is_running: false, speed_mbps: 0 };
        let this = self.all.iter().find(|this| this.ip == ip).unwrap_or(&unlisted);
        self.wanted.iter().position(|word| this.is_named_by(word.trim()))
    }
}

/// Lists this host's addresses. Skips link-local IPv6 ones, which are useless without the other
/// host's interface name.
fn list() -> Result<Vec<Interface>> {
    let found = if_addrs::get_if_addrs().map_err(|why| {
        Error::os(format!("list the network interfaces (or give {OVERRIDE} the addresses)"), why)
    })?;
    let describe = |found: if_addrs::Interface| {
        // Virtual interfaces have no speed, or -1.
        let speed =
            std::fs::read_to_string(Path::new("/sys/class/net").join(&found.name).join("speed"));
        let speed_mbps = speed.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0);
        let prefix_bits = match &found.addr {
            if_addrs::IfAddr::V4(address) => address.prefixlen,
            if_addrs::IfAddr::V6(address) => address.prefixlen,
        };
        let (ip, is_running) = (found.ip(), found.is_oper_up());
        Interface { name: found.name, ip, prefix_bits, is_running, speed_mbps }
    };
    let is_scoped = |ip| matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
    Ok(found.into_iter().filter(|found| !is_scoped(found.ip())).map(describe).collect())
}

/// This host's addresses, or none where they cannot be listed.
pub(crate) fn own_ips() -> Vec<IpAddr> {
    if_addrs::get_if_addrs().iter().flatten().map(if_addrs::Interface::ip).collect()
}

/// Returns the addresses that this host publishes. If the interfaces cannot be listed, as in a
/// sandbox without netlink, `wanted` must hold plain addresses.
pub(crate) fn published(wanted: &[String]) -> Result<Vec<IpAddr>> {
    match list() {
        Ok(all) => choose(&all, wanted),
        Err(error) => {
            let given = wanted.iter().take(MAX_IPS).map(|word| word.trim().parse().ok());
            given.collect::<Option<Vec<_>>>().filter(|ips| !ips.is_empty()).ok_or(error)
        }
    }
}

/// Returns the loopback address that works: 127.0.0.1, or else ::1.
pub(crate) fn loopback() -> io::Result<IpAddr> {
    // Connecting a datagram socket looks up the route, and sends nothing.
    let check = |ip: IpAddr| {
        let socket = UdpSocket::bind((ip, 0))?;
        socket.connect(socket.local_addr()?).map(|()| ip)
    };
    check(Ipv4Addr::LOCALHOST.into()).or_else(|why| check(Ipv6Addr::LOCALHOST.into()).or(Err(why)))
}

/// Reports the address at which neighbours would reach an endpoint over TCP.
pub(crate) fn survey_loopback() -> Finding {
    let (tcp, subject) = (Transport::Tcp, "loopback");
    match loopback() {
        Ok(ip) => Finding::works(tcp, subject, ip.to_string()),
        Err(why) => Finding::fails(tcp, subject, why.to_string(), "bring the interface `lo` up"),
    }
}

/// Reports the addresses at which other hosts would reach an endpoint.
pub(crate) fn survey_interfaces(config: &Config) -> Finding {
    let (tcp, subject) = (Transport::Tcp, "interfaces");
    let advice = format!("bring one up, or correct {}", OVERRIDE);
    match published(&config.interfaces) {
        Ok(ips) if ips.is_empty() => Finding::fails(tcp, subject, "none leads out", advice),
        Ok(ips) => Finding::works(
            tcp,
            subject,
            Vec::from_iter(ips.iter().map(IpAddr::to_string)).join(" "),
        ),
        Err(error) => Finding::fails(tcp, subject, error.to_string(), advice),
    }
}

/// Picks the addresses to publish, best first: those that `wanted` names, or else all but loopback.
fn choose(all: &[Interface], wanted: &[String]) -> Result<Vec<IpAddr>> {
    let mut ranked: Vec<_> = all.iter().enumerate().collect();
    ranked.sort_by_cached_key(|&(index, this)| {
        let is_for_guests = GUEST_PREFIXES.iter().any(|prefix| this.name.starts_with(prefix));
        // Rank an interface's further addresses lower, so they cannot crowd out another interface's
        // only address.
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
        chosen.extend(ranked().filter(|this| this.is_named_by(word)).map(|this| this.ip));
    }
    // One list may serve unlike hosts, so it is an error only if no entry matches.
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

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(wanted: &[&str]) -> Result<String> {
        let all = [
            ("lo", "127.0.0.1", 0),
            ("docker0", "172.17.0.1", 400_000),
            ("eth0", "2001:db8::1", 1000),
            ("eth0", "192.0.2.1", 1000),
            ("ib0", "198.51.100.1", 200_000),
            ("ib0", "198.51.100.2", 200_000),
        ];
        let all = all.map(|(name, ip, speed_mbps)| Interface {
            name: name.into(),
            ip: ip.parse().unwrap(),
            prefix_bits: 24,
            is_running: true,
            speed_mbps,
        });
        let wanted: Vec<_> = wanted.iter().map(|&word| word.into()).collect();
        Ok(choose(&all, &wanted)?.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn the_fastest_comes_first_and_container_bridges_last() {
        let best_first = "198.51.100.1 192.0.2.1 2001:db8::1 198.51.100.2 172.17.0.1";
        assert_eq!(chosen(&[]).unwrap(), best_first);
    }

    #[test]
    fn the_override_picks_by_name_address_or_subnet_in_its_own_order() {
        let wanted = ["2001:db8::/32", " eth0 ", "absent0", "198.51.100.2", "172.17.9.9/16"];
        assert_eq!(chosen(&wanted).unwrap(), "2001:db8::1 192.0.2.1 198.51.100.2 172.17.0.1");
    }

    #[test]
    fn an_override_that_matches_nothing_lists_what_exists() {
        let error = chosen(&["eth9", "192.0.2.0/99"]).unwrap_err().to_string();
        for part in [OVERRIDE, "eth9", "eth0 192.0.2.1", "ib0 198.51.100.2"] {
            assert!(error.contains(part), "{error}");
        }
    }
}
