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

use super::{Environment, coordinator, ticket};
use crate::settings::{Launcher, Settings};

/// The mark's low bits hold the rank's process id, which is below 2^22 on Linux.
const PID_MASK: u64 = (1 << 22) - 1;

/// One of these changes if a launcher runs between a rank and its descendant.
const LAUNCHERS_VARIABLES: &[&str] = &[
    ticket::VARIABLE,
    "PMI_FD",
    "PMI_PORT",
    "PMI_ID",
    "PMI_RANK",
    "PMIX_NAMESPACE",
    "PMIX_RANK",
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
    "TORCHELASTIC_RUN_ID",
];

/// A hash of the variables that give a process its place in a job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place(u64);

impl Place {
    /// `None` if the place is not from the environment, so that no descendant would inherit it.
    pub fn of(launcher: Launcher, settings: &Settings, environment: &Environment) -> Option<Self> {
        let more = match launcher {
            Launcher::Run | Launcher::Pmi | Launcher::Pmix => Vec::new(),
            Launcher::Coordinator => coordinator::variables_in_use(settings, environment)?,
            Launcher::Alone => return None,
        };
        let mut hasher = blake3::Hasher::new();
        hasher.update(&[launcher as u8]);
        for name in LAUNCHERS_VARIABLES.iter().chain(&more) {
            hasher.update(environment.text(name).unwrap_or_default().as_bytes()).update(&[0]);
        }
        let hash: u64 = bytemuck::pod_read_unaligned(&hasher.finalize().as_bytes()[..8]);
        // As a limit, the mark is out of any program's reach, and yet not "unlimited".
        Some(Self((1 << 62 | hash >> 2) & !PID_MASK))
    }

    /// Whether an ancestor of this process has joined in this place.
    pub fn is_an_ancestors(self, launcher: Launcher, environment: &Environment) -> bool {
        let mark = getrlimit(Resource::Locks).current.unwrap_or(u64::MAX);
        // One Hydra below another can set the very same variables, but hands out a new socket.
        let has_new_socket = || {
            launcher == Launcher::Pmi
                && matches!(environment.number(&["PMI_FD"]), Ok(Some(fd)) if is_unused_socket(fd))
        };
        mark & !PID_MASK == self.0 && mark != self.mark() && !has_new_socket()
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
