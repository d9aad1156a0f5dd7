//! Finds the host's ports, and ranks them.

use std::cmp::Reverse;
use std::{fs, io};

use super::port::{Port, Refusal};
use super::{device, sys};
use crate::types::VerbsConfig;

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
