//! Telling a rank from its descendants, which inherit the launcher's variables but are no ranks.
//!
//! A process that joins leaves a mark, which all that it starts afterwards inherit. A wrapper
//! script never joins, so each program that it runs is unmarked.
//!
//! The mark is the soft `RLIMIT_LOCKS`, which Linux has not enforced since 2.4. A variable cannot
//! be set while other threads run, many programs close the descriptors of their children, and an
//! orphan has no ancestor to ask.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tautline_driver::internal::inherited::is_unused_socket;

use super::{Environment, JoinError, coordinator, ticket};
use crate::settings::{Launcher, Settings};

/// The mark's low bits hold the rank's process id, which is below 2^22 on Linux.
const PID_MASK: u64 = (1 << 22) - 1;

/// The next bits hold a hash of the variables of the rank's own launcher. Those above hold one of
/// all launchers' variables.
const OWN_MASK: u64 = ((1 << 20) - 1) << 22;

const PMI: &[&str] = &["PMI_FD", "PMI_PORT", "PMI_ID", "PMI_RANK"];
const PMIX: &[&str] = &["PMIX_NAMESPACE", "PMIX_RANK"];
/// These tell apart jobs whose launchers set the same variables.
const JOB_IDS: &[&str] = &["SLURM_JOB_ID", "SLURM_STEP_ID", "TORCHELASTIC_RUN_ID"];

/// Hashes of the variables that give a process its place in a job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place(u64);

impl Place {
    /// `None` if the place is not from the environment, so that no descendant would inherit it.
    pub fn of(launcher: Launcher, settings: &Settings, environment: &Environment) -> Option<Self> {
        let own = match launcher {
            Launcher::Run => vec![ticket::VARIABLE],
            Launcher::Pmi => [PMI, JOB_IDS].concat(),
            Launcher::Pmix => [PMIX, JOB_IDS].concat(),
            Launcher::Coordinator => {
                [&coordinator::variables_in_use(settings, environment)?, JOB_IDS].concat()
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
        // As a limit, the mark is out of any program's reach, and yet not "unlimited".
        Some(Self((1 << 62 | hash(&all) >> 2) & !(OWN_MASK | PID_MASK) | hash(&own) & OWN_MASK))
    }

    /// Whether an ancestor of this process has joined in this place. It is an error if one has, and
    /// another launcher has run since, whose variables this one's would hide.
    pub fn is_an_ancestors(
        self,
        launcher: Launcher,
        environment: &Environment,
    ) -> Result<bool, JoinError> {
        let mark = getrlimit(Resource::Locks).current.filter(|mark| mark >> 62 == 1);
        // One Hydra below another can set the very same variables, but hands out a new socket.
        let has_new_socket = || {
            launcher == Launcher::Pmi
                && matches!(environment.number(&["PMI_FD"]), Ok(Some(fd)) if is_unused_socket(fd))
        };
        match mark.map(|mark| mark ^ self.mark()) {
            Some(other) if other & OWN_MASK != 0 || other & PID_MASK == 0 => Ok(false),
            Some(_) if has_new_socket() => Ok(false),
            Some(..=PID_MASK) => Ok(true),
            Some(_) => Err(JoinError::Environment(
                "this process descends from a rank and has inherited its place, but another \
                 launcher has run since; set TAUTLINE_LAUNCHER to that one, or to none"
                    .into(),
            )),
            None => Ok(false),
        }
    }

    /// Marks this process as the one that has joined in this place.
    pub fn take(self) {
        let limit = Rlimit { current: Some(self.mark()), ..getrlimit(Resource::Locks) };
        if let Err(error) = setrlimit(Resource::Locks, limit) {
            crate::log!(debug, %error, "this rank's children will need TAUTLINE_LAUNCHER=none");
        }
    }

    fn mark(self) -> u64 {
        self.0 | u64::from(std::process::id()) & PID_MASK
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(launcher: Launcher, settings: &Settings, variables: &[(&str, &str)]) -> Option<Place> {
        Place::of(launcher, settings, &variables.iter().copied().collect())
    }

    #[test]
    fn a_place_changes_with_a_launchers_variables_and_with_no_others() {
        let under_run =
            |more| place(Launcher::Run, &Settings::default(), &[(ticket::VARIABLE, "a"), more]);
        assert_eq!(under_run(("HOME", "/")), under_run(("RANK", "1")));
        assert_ne!(under_run(("HOME", "/")), under_run((ticket::VARIABLE, "b")));
        assert_ne!(under_run(("HOME", "/")), under_run(("PMIX_RANK", "0")));
        let by_coordinator =
            |rank| place(Launcher::Coordinator, &Settings::default(), &[("RANK", rank)]);
        assert_ne!(by_coordinator("0"), by_coordinator("1"));
    }

    #[test]
    fn a_place_that_is_given_in_code_is_not_inherited() {
        let in_code = Settings::default().coordinator("node0", 7400, 1, 2);
        let same = [("TAUTLINE_COORDINATOR", "node0:7400"), ("TAUTLINE_RANK", "1")];
        assert!(place(Launcher::Coordinator, &in_code, &same).is_some());
        assert_eq!(place(Launcher::Coordinator, &in_code, &same[..1]), None);
        assert_eq!(place(Launcher::Coordinator, &in_code, &same[1..]), None);
    }
}
