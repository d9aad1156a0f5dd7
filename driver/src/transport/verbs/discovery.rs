//! Finds the host's ports, and ranks them.

use std::sync::Arc;
use std::{fs, io};

use super::device::{self, Device};
use super::locality::Topology;
use super::port::{Port, Refusal, read_rate_gbps};
use super::{ranking, sys};
use crate::os::interfaces::Interfaces;
use crate::types::{Config, VerbsConfig};

/// Drivers give a port without a cable a made-up speed, of up to this much.
const MAX_PLACEHOLDER_GBPS: u16 = 40;

/// Every port that the settings allow. At least one of the two lists has an entry.
pub(super) struct Candidates {
    /// Best first.
    pub usable: Vec<Port>,
    /// How many of them are as good as the first.
    pub equals: usize,
    /// Those for which a setting is to blame come first.
    pub unusable: Vec<Refusal>,
}

pub(super) fn candidates(config: &Config) -> Candidates {
    let (mut usable, mut unusable) = (Vec::new(), Vec::new());
    for candidate in examine_all(config) {
        match candidate {
            Ok(port) => usable.push(port),
            Err(refusal) => unusable.push(refusal),
        }
    }
    let equals = match usable.len() {
        few @ ..2 => few,
        _ => ranking::sort(&mut usable, &Topology::of_this_thread()),
    };
    unusable.sort_by_key(|refusal| !refusal.invalid);
    Candidates { usable, equals, unusable }
}

/// Whether this host has no RDMA library or no card, as opposed to a card that does not work.
pub(super) fn is_absent(config: &VerbsConfig) -> bool {
    match device::list(|_| false, config) {
        Ok(listing) if !listing.is_empty() => false,
        Err(why) if sys::is_library_missing(&why) => true,
        _ => !kernel_has_device(),
    }
}

/// The ports in the order of their devices' names. Never empty.
fn examine_all(Config { verbs: config, interfaces, .. }: &Config) -> Vec<Result<Port, Refusal>> {
    let is_wanted = |name: &str| config.device.as_ref().is_none_or(|only| only == name);
    let listing = match device::list(is_wanted, config) {
        Ok(listing) if !listing.is_empty() => listing,
        none => return vec![Err(no_devices(none.err()))],
    };
    let names = listing.iter().map(|(name, ..)| &**name).collect::<Vec<_>>().join(", ");
    let interfaces = Interfaces::read(interfaces);
    let mut all = Vec::new();
    for (name, sysfs, device) in listing {
        let Some(device) = device else { continue };
        let count = device.as_ref().map_or(1, |device| device.limits.phys_port_cnt.max(1));
        let mut first = Some(device);
        for number in config.port.map_or(1..=count, |number| number..=number) {
            // Each port gets a context of its own, because a context has one stream of events.
            let device = first.take().unwrap_or_else(|| open_again(&name, config)).map_err(|why| {
                let advice = "check the permissions of /dev/infiniband/uverbs*, and the kernel log";
                Refusal::new(&name, format!("cannot open it: {why}"), advice)
            });
            let port =
                device.and_then(|device| Port::examine(&device, number, config, &interfaces));
            all.push(port.map_err(|refusal| {
                let rate_gbps = read_rate_gbps(&sysfs, number) as u16;
                let is_known = rate_gbps > MAX_PLACEHOLDER_GBPS;
                Refusal { rate_gbps: if is_known { rate_gbps } else { 0 }, ..refusal }
            }));
        }
    }
    if all.is_empty() {
        let why = format!("there is no device named {:?}", config.device.as_deref().unwrap_or(""));
        let advice = format!("set TAUTLINE_VERBS_DEVICE to one of {names}");
        all.push(Err(Refusal::of_setting("RDMA", why, &advice)));
    }
    all
}

fn open_again(name: &str, config: &VerbsConfig) -> io::Result<Arc<Device>> {
    let opened = device::list(|other| other == name, config)?.into_iter().find_map(|(.., it)| it);
    opened.unwrap_or_else(|| Err(io::ErrorKind::NotFound.into()))
}

fn kernel_has_device() -> bool {
    fs::read_dir("/sys/class/infiniband").is_ok_and(|mut devices| devices.next().is_some())
}

fn no_devices(why: Option<io::Error>) -> Refusal {
    let (why, advice) = match why {
        Some(why) if sys::is_library_missing(&why) => (
            "libibverbs.so.1 cannot be loaded".into(),
            "install rdma-core (on Debian: libibverbs1 and ibverbs-providers)",
        ),
        Some(why) if why.raw_os_error() != Some(libc::ENOSYS) => {
            (format!("cannot list the devices: {why}"), "see what `ibv_devices` says")
        }
        _ if kernel_has_device() => (
            "the kernel has an RDMA device that libibverbs cannot reach".into(),
            "install ibverbs-providers, load ib_uverbs, and pass /dev/infiniband into a container",
        ),
        _ => ("this host has no RDMA device".into(), "load the card's driver, if there is a card"),
    };
    Refusal::new("RDMA", why, advice)
}
