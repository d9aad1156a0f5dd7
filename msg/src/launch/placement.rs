//! Which CPUs each rank gets.

use std::collections::BTreeMap;
use std::io;

use rustix::thread::{CpuSet, sched_getaffinity};

pub struct Placement {
    /// Whether there are more ranks than CPUs to run them, counting a container's quota.
    pub crowded: bool,
    /// Empty if ranks are not bound.
    cpus: Vec<Vec<usize>>,
}

impl Placement {
    pub fn choose(size: u32, bind: bool) -> io::Result<Self> {
        let (size, usable) = (size as usize, std::thread::available_parallelism()?.get());
        let (crowded, allowed) = (size > usable, sched_getaffinity(None)?);
        let allowed = Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)));
        let cpus = if bind && !crowded {
            deal(allowed.into_iter().map(|cpu| (cpu, core_of(cpu))), size)
        } else if bind && allowed.len() == usable && size.is_multiple_of(usable) {
            // Wakeups pile ranks up on one CPU, and the kernel is slow to spread ones that spin.
            allowed.into_iter().cycle().take(size).map(|cpu| vec![cpu]).collect()
        } else {
            Vec::new()
        };
        Ok(Self { crowded, cpus })
    }

    pub fn cpus(&self, rank: u32) -> Option<CpuSet> {
        let mut set = CpuSet::new();
        self.cpus.get(rank as usize)?.iter().for_each(|&cpu| set.set(cpu));
        Some(set)
    }
}

/// A core goes by the number of its first hardware thread.
fn core_of(cpu: usize) -> usize {
    let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
    let siblings = std::fs::read_to_string(path).unwrap_or_default();
    siblings.trim().split([',', '-']).next().and_then(|first| first.parse().ok()).unwrap_or(cpu)
}

/// A whole core for each rank if there are enough, else a hardware thread, spread over the cores.
fn deal(cpus_and_cores: impl Iterator<Item = (usize, usize)>, size: usize) -> Vec<Vec<usize>> {
    let mut cores = BTreeMap::<usize, Vec<usize>>::new();
    for (cpu, core) in cpus_and_cores {
        cores.entry(core).or_default().push(cpu);
    }
    if size <= cores.len() {
        return cores.into_values().take(size).collect();
    }
    let mut threads: Vec<_> = cores.values().flat_map(|cpus| cpus.iter().enumerate()).collect();
    threads.sort();
    threads.into_iter().take(size).map(|(_, &cpu)| vec![cpu]).collect()
}

#[cfg(test)]
mod tests {
    use super::deal;

    #[test]
    fn ranks_share_a_core_only_when_none_is_free() {
        // Three cores with two threads each, of which CPU 2 is not allowed.
        let host = || [0, 1, 3, 4, 5].into_iter().map(|cpu| (cpu, cpu / 2 * 2));
        assert_eq!(deal(host(), 2), [vec![0, 1], vec![3]]);
        assert_eq!(deal(host(), 4), [[0], [3], [4], [1]]);
    }
}
