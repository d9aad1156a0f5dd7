//! How far a card is from this thread's CPUs, and the spreading of endpoints over equal cards.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::thread::{CpuSet, sched_getaffinity};
use socket2::{Domain, SockAddr, Socket, Type};

/// The distance that the kernel gives from a NUMA node to itself.
const LOCAL: u32 = 10;
/// The most NUMA nodes that Linux supports.
const MAX_NODES: usize = 1024;
/// Beyond this many endpoints on each port, further ones are not spread.
const MAX_ENDPOINTS_PER_PORT: usize = 1024;

/// The NUMA nodes of a host, as seen from some of its CPUs.
pub(super) struct Topology {
    /// Each node's number, and its distance from the nearest of those CPUs.
    distances: Vec<(usize, u32)>,
}

impl Topology {
    pub fn of_this_thread() -> Self {
        let allowed = sched_getaffinity(None).ok();
        let is_allowed = |cpu| allowed.is_none_or(|set| cpu < CpuSet::MAX_CPU && set.is_set(cpu));
        Self::read(Path::new("/sys/devices/system/node"), is_allowed)
    }

    pub fn read(folder: &Path, is_allowed: impl Fn(usize) -> bool) -> Self {
        Self::parse(|file| fs::read_to_string(folder.join(file)).unwrap_or_default(), is_allowed)
    }

    /// `read` gives the text of a file in the folder of the NUMA nodes.
    pub fn parse(read: impl Fn(String) -> String, is_allowed: impl Fn(usize) -> bool) -> Self {
        let mut distances: Vec<_> =
            numbers(&read("online".into())).take(MAX_NODES).map(|n| (n, u32::MAX)).collect();
        for (node, _) in distances.clone() {
            if numbers(&read(format!("node{node}/cpulist"))).any(&is_allowed) {
                // The file has one number for each node that is online, in order.
                let row = read(format!("node{node}/distance"));
                for ((_, least), word) in distances.iter_mut().zip(row.split_whitespace()) {
                    *least = word.parse().map_or(*least, |distance: u32| distance.min(*least));
                }
            }
        }
        Self { distances }
    }

    /// The distance to the card with this folder in sysfs. A card on no known node counts as local.
    pub fn distance(&self, card: &Path) -> u32 {
        self.distance_to(&fs::read_to_string(card.join("device/numa_node")).unwrap_or_default())
    }

    /// The distance to the node that a `numa_node` file names.
    pub fn distance_to(&self, file: &str) -> u32 {
        let node = file.trim().parse().ok();
        let known = self.distances.iter().find(|&&(it, far)| Some(it) == node && far != u32::MAX);
        known.map_or(LOCAL, |&(_, distance)| distance)
    }
}

/// The numbers of a list such as `0-3,8`.
fn numbers(list: &str) -> impl Iterator<Item = usize> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<u16>().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten().map(usize::from)
}

/// An endpoint's place on a port, which other endpoints of the host count until it is dropped.
pub(super) struct Claim {
    _socket: OwnedFd,
}

/// Picks the port that the fewest endpoints of this host have picked, and returns its index. A port
/// is given as its card's folder in sysfs, and its number.
///
/// A claim is an abstract socket name. So it needs no help from a launcher, counts other jobs too,
/// is free of races, and ends with its process. Nothing can connect to the socket.
pub(super) fn claim_least_used(ports: &[(&Path, u8)]) -> Option<(usize, Claim)> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None).ok()?;
    for place in 0..MAX_ENDPOINTS_PER_PORT {
        for (index, (card, number)) in ports.iter().enumerate() {
            let card = blake3::hash(card.as_os_str().as_bytes()).to_hex();
            let name = format!("\0tautline-port-{}-{number}-{place}", &card[..16]);
            match socket.bind(&SockAddr::unix(name).ok()?) {
                Ok(()) => return Some((index, Claim { _socket: socket.into() })),
                Err(why) if why.kind() == std::io::ErrorKind::AddrInUse => {}
                Err(_) => return None,
            }
        }
    }
    None
}
