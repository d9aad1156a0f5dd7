//! The settings that joining takes. `tautline::Settings` fills them in.

use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::time::Duration;

use tautline_driver::Secret;

/// How a process joins its job.
#[derive(Clone, Debug)]
pub struct JoinConfig {
    /// How long to wait for the launcher or the other ranks.
    pub timeout: Duration,
    /// The job's secret, if no launcher hands one out.
    pub secret: Option<Secret>,
    /// `None` detects the launcher from the environment.
    pub launcher: Option<Launcher>,
    /// The host and port at which rank 0 listens, for [`Launcher::Coordinator`].
    pub coordinator: Option<(String, u16)>,
    /// This process's rank, for [`Launcher::Coordinator`].
    pub rank: Option<u32>,
    /// The number of ranks, for [`Launcher::Coordinator`].
    pub size: Option<u32>,
    /// The PMIx client library. `None` means `libpmix.so.2` on the loader's path.
    pub pmix_library: Option<PathBuf>,
}

impl Default for JoinConfig {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(300),
            secret: None,
            launcher: None,
            coordinator: None,
            rank: None,
            size: None,
            pmix_library: None,
        }
    }
}

/// A way of joining a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launcher {
    /// `tautline run`.
    Run,
    /// PMI-1, as under Hydra and `srun --mpi=pmi2`.
    Pmi,
    /// PMIx, as under Open MPI's `mpirun` and `srun --mpi=pmix`.
    Pmix,
    /// No launcher: rank 0 listens at an address that all ranks know.
    Coordinator,
    /// A job of one.
    Alone,
}

/// Parses `yes`, `no` and their usual synonyms.
pub fn parse_flag(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "yes" | "y" | "on" | "true" | "1" => Some(true),
        "no" | "n" | "off" | "false" | "0" => Some(false),
        _ => None,
    }
}

/// Parses `host:port` or `[IPv6]:port`.
pub fn parse_host_and_port(text: &str) -> Option<(String, u16)> {
    let (host, port) = text.rsplit_once(':')?;
    let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(ip) => ip.parse::<Ipv6Addr>().is_ok().then_some(ip)?,
        None => Some(host).filter(|host| !host.is_empty() && !host.contains([':', '/', ' ']))?,
    };
    Some((host.into(), port.parse().ok().filter(|&port| port != 0)?))
}
