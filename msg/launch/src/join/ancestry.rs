//! Tells a rank from its descendants, which inherit the launcher's variables but are not ranks.
//!
//! A process that joins marks itself, and every process that it starts afterwards inherits the
//! mark. A wrapper script never joins, so the programs that it runs have no mark.
//!
//! The mark is stored in the soft `RLIMIT_LOCKS`, which Linux has not enforced since 2.4. The usual
//! ways do not work: setting a variable is unsafe while other threads run, many programs close
//! their children's descriptors, and an orphan has no ancestor to ask.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tautline_driver::log;

use super::environment::Environment;
use super::launchers::coordinator;
use crate::config::{JoinConfig, Launcher};
use crate::error::{JoinError, Result};
use crate::exchange::ticket;
use crate::sys::inherited::duplicate_socket;

/// The mark's low bits hold the rank's process id, which is below 2^22 on Linux.
const PID_MASK: u64 = (1 << 22) - 1;

/// The next bits hold a hash of the variables of the rank's own launcher. The bits above those hold
/// a hash of the variables of all launchers.
const OWN_MASK: u64 = ((1 << 20) - 1) << 22;

const PMI: &[&str] = &["PMI_FD", "PMI_PORT", "PMI_ID", "PMI_RANK"];
const PMIX: &[&str] = &["PMIX_NAMESPACE", "PMIX_RANK"];
/// Variables that differ between jobs even if the launcher's other variables are the same.
const JOB_IDS: &[&str] = &["SLURM_JOB_ID", "SLURM_STEP_ID", "TORCHELASTIC_RUN_ID"];

/// Hashes of the variables that make a process a certain rank of a certain job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fingerprint(u64);

impl Fingerprint {
    /// Returns `None` if the rank does not come from the environment, since no descendant could
    /// then inherit it.
    pub fn of(launcher: Launcher, config: &JoinConfig, environment: &Environment) -> Option<Self> {
        let own = match launcher {
            Launcher::Run => vec![ticket::VARIABLE],
            Launcher::Pmi => [PMI, JOB_IDS].concat(),
            Launcher::Pmix => [PMIX, JOB_IDS].concat(),
            Launcher::Coordinator => {
                [&coordinator::variables_in_use(config, environment)?, JOB_IDS].concat()
            }
            Launcher::Alone => return None,
        };
        let hash = |names: &[&str]| -> u64 {
            let mut hasher = blake3::Hasher::new();
            hasher.update(&[launcher as u8]);
            for name in names {
                hasher.update(environment.text(name).unwrap_or_default().as_bytes()).update(&[0]);
            }
            bytemuck::pod_read_unaligned(&hasher.finalize().as_bytes()[..8])
        };
        let all = [&own, PMI, PMIX, JOB_IDS, &[ticket::VARIABLE, "TAUTLINE_COORDINATOR"]].concat();
        // Bit 62 makes the limit too high for any program to reach, and yet not "unlimited".
        Some(Self((1 << 62 | hash(&all) >> 2) & !(OWN_MASK | PID_MASK) | hash(&own) & OWN_MASK))
    }

    /// Whether an ancestor of this process has already joined as the same rank of the same job.
    ///
    /// Fails if that is so and another launcher has run since. The inherited variables would hide
    /// the new launcher's.
    pub fn belongs_to_ancestor(
        self,
        launcher: Launcher,
        environment: &Environment,
    ) -> Result<bool> {
        let mark = getrlimit(Resource::Locks).current.filter(|mark| mark >> 62 == 1);
        let Some(difference) = mark.map(|mark| mark ^ self.mark()) else { return Ok(false) };
        // A nested Hydra can set exactly the same variables, but it hands out a new socket.
        let has_new_socket = || {
            launcher == Launcher::Pmi
                && matches!(environment.number(&["PMI_FD"]), Ok(Some(fd)) if duplicate_socket(fd).is_ok())
        };
        if difference & OWN_MASK != 0 || difference & PID_MASK == 0 || has_new_socket() {
            return Ok(false);
        }
        let why = "this process descends from a rank and has inherited its place, but another \
                   launcher has run since; set TAUTLINE_LAUNCHER to that one, or to none";
        if difference <= PID_MASK { Ok(true) } else { Err(JoinError(why.into())) }
    }

    /// Marks this process as the one that joined with this fingerprint.
    pub fn mark_process(self) {
        let limit = Rlimit { current: Some(self.mark()), ..getrlimit(Resource::Locks) };
        if let Err(error) = setrlimit(Resource::Locks, limit) {
            log!(debug, %error, "this rank's children will need TAUTLINE_LAUNCHER=none");
        }
    }

    fn mark(self) -> u64 {
        self.0 | u64::from(std::process::id()) & PID_MASK
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fingerprint(
        launcher: Launcher,
        config: &JoinConfig,
        variables: &[(&str, &str)],
    ) -> Option<Fingerprint> {
        Fingerprint::of(launcher, config, &variables.iter().copied().collect())
    }

    #[test]
    fn a_fingerprint_changes_with_a_launchers_variables_and_with_no_others() {
        let under_run = |more| {
            fingerprint(Launcher::Run, &JoinConfig::default(), &[(ticket::VARIABLE, "a"), more])
        };
        assert_eq!(under_run(("HOME", "/")), under_run(("RANK", "1")));
        assert_ne!(under_run(("HOME", "/")), under_run((ticket::VARIABLE, "b")));
        assert_ne!(under_run(("HOME", "/")), under_run(("PMIX_RANK", "0")));
        let by_coordinator =
            |rank| fingerprint(Launcher::Coordinator, &JoinConfig::default(), &[("RANK", rank)]);
        assert_ne!(by_coordinator("0"), by_coordinator("1"));
    }

    #[test]
    fn a_rank_that_is_given_in_code_has_no_fingerprint() {
        let in_code = crate::join::tests::coordinator_config("node0", 7400, 1, 2);
        let same = [("TAUTLINE_COORDINATOR", "node0:7400"), ("TAUTLINE_RANK", "1")];
        assert!(fingerprint(Launcher::Coordinator, &in_code, &same).is_some());
        assert_eq!(fingerprint(Launcher::Coordinator, &in_code, &same[..1]), None);
        assert_eq!(fingerprint(Launcher::Coordinator, &in_code, &same[1..]), None);
    }
}
