//! Which CPUs each rank gets.

use std::collections::BTreeMap;

use crate::sys::affinity::CpuSet;

pub struct Placement {
    /// Whether there are more ranks than CPUs to run them, counting a container's quota.
    crowded: bool,
    /// Each rank's CPUs. Empty if ranks are not bound.
    cpus: Vec<Vec<usize>>,
}

/// A physical core. The field order sorts the cores of a package, and of a NUMA node, together.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Core {
    package: usize,
    node: usize,
    first_thread: usize,
}

impl Placement {
    /// Divides the allowed CPUs among the ranks. If a sandbox hides which CPUs are allowed, ranks
    /// are not bound.
    pub fn choose(size: u32, bind: bool) -> Self {
        let allowed = CpuSet::allowed().map(|set| Vec::from_iter(set.iter())).unwrap_or_default();
        // `available_parallelism` counts a container's quota, but misses the affinity mask on very
        // large hosts.
        let usable = std::thread::available_parallelism().map_or(1, usize::from);
        let usable = if allowed.is_empty() { usable } else { usable.min(allowed.len()) };
        let size = size as usize;
        let crowded = size > usable;
        let cpus = if !bind || allowed.is_empty() {
            Vec::new()
        } else if !crowded {
            distribute(allowed.into_iter().map(|cpu| (cpu, core_of(cpu))), size)
        } else if allowed.len() == usable && size.is_multiple_of(usable) {
            // Bind crowded ranks round-robin. Wakeups pile ranks up on one CPU, and the kernel is
            // slow to spread ranks that spin.
            allowed.into_iter().cycle().take(size).map(|cpu| vec![cpu]).collect()
        } else {
            Vec::new()
        };
        Self { crowded, cpus }
    }

    pub fn cpus(&self, rank: u32) -> Option<CpuSet> {
        Some(self.cpus.get(rank as usize)?.iter().copied().collect())
    }

    pub fn is_crowded(&self) -> bool {
        self.crowded
    }
}

fn core_of(cpu: usize) -> Core {
    let folder = format!("/sys/devices/system/cpu/cpu{cpu}");
    let first_number = |name| {
        let list = std::fs::read_to_string(format!("{folder}/topology/{name}")).ok()?;
        list.trim().split([',', '-']).next()?.parse().ok()
    };
    let mut entries = std::fs::read_dir(&folder).into_iter().flatten().flatten();
    let node = entries.find_map(|it| it.file_name().to_str()?.strip_prefix("node")?.parse().ok());
    Core {
        package: first_number("physical_package_id").unwrap_or(0),
        node: node.unwrap_or(0),
        first_thread: first_number("thread_siblings_list").unwrap_or(cpu),
    }
}

/// Divides all CPUs among `size` ranks, which must not outnumber them. Each rank gets adjacent
/// whole cores if there are enough, and otherwise some hardware threads of one core.
fn distribute(cpus_and_cores: impl Iterator<Item = (usize, Core)>, size: usize) -> Vec<Vec<usize>> {
    let mut cores = BTreeMap::<Core, Vec<usize>>::new();
    for (cpu, core) in cpus_and_cores {
        cores.entry(core).or_default().push(cpu);
    }
    let cores = Vec::from_iter(cores.into_values());
    if size <= cores.len() {
        return split(&cores, size).map(<[_]>::concat).collect();
    }
    // Every core takes one rank before any takes a second, and so on.
    let turns = cores
        .iter()
        .enumerate()
        .flat_map(|(core, cpus)| (0..cpus.len()).map(move |turn| (turn, core)));
    let (mut turns, mut ranks_on) = (Vec::from_iter(turns), vec![0; cores.len()]);
    turns.sort();
    turns[..size].iter().for_each(|&(_, core)| ranks_on[core] += 1);
    cores.iter().zip(ranks_on).flat_map(|(cpus, ranks)| split(cpus, ranks)).map(Vec::from).collect()
}

/// Cuts `items` into runs whose lengths differ by at most one.
fn split<T>(items: &[T], runs: usize) -> impl Iterator<Item = &[T]> {
    let start = move |run: usize| (run * items.len()).div_ceil(runs);
    (0..runs).map(move |run| &items[start(run)..start(run + 1)])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn core(package: usize, first_thread: usize) -> Core {
        Core { package, node: 0, first_thread }
    }

    #[test]
    fn ranks_share_a_core_only_when_none_is_free() {
        // Three cores with two threads each, of which CPU 2 is not allowed.
        let host = || [0, 1, 3, 4, 5].into_iter().map(|cpu| (cpu, core(0, cpu / 2 * 2)));
        assert_eq!(distribute(host(), 1), [[0, 1, 3, 4, 5]]);
        assert_eq!(distribute(host(), 2), [vec![0, 1, 3], vec![4, 5]]);
        assert_eq!(distribute(host(), 3), [vec![0, 1], vec![3], vec![4, 5]]);
        assert_eq!(distribute(host(), 4), [vec![0], vec![1], vec![3], vec![4, 5]]);
    }

    #[test]
    fn a_share_stays_in_one_package_however_the_cpus_are_numbered() {
        // Even CPUs are in the first package, and CPUs n and n + 4 are one core.
        let host = (0..8).map(|cpu| (cpu, core(cpu % 2, cpu % 4)));
        assert_eq!(distribute(host, 2), [[0, 4, 2, 6], [1, 5, 3, 7]]);
    }

    #[test]
    fn every_cpu_goes_to_one_rank_and_shares_are_even() {
        for (cores, threads) in [(1, 1), (7, 1), (6, 2), (5, 4), (300, 4)] {
            let cpus = cores * threads;
            for size in (1..=cpus).filter(|size| *size < 30 || size % 97 == 0).chain([cpus]) {
                let shares = distribute((0..cpus).map(|cpu| (cpu, core(0, cpu / threads))), size);
                assert_eq!((shares.len(), shares.concat()), (size, Vec::from_iter(0..cpus)));
                let lengths = || shares.iter().map(Vec::len);
                let (least, most) = (lengths().min().unwrap(), lengths().max().unwrap());
                assert!(least > 0 && most - least <= threads, "{shares:?}");
                assert!(size > cores || lengths().all(|cpus| cpus % threads == 0), "{shares:?}");
            }
        }
    }
}
