//! The variables that launchers set, and which launcher they point to.

use std::collections::HashMap;

use crate::config::{JoinConfig, Launcher};
use crate::error::{JoinError, Result};
use crate::exchange::ticket;

/// Variables that hold a job's size, each with advice for when that job cannot be joined.
const SIZES: &[(&str, &str)] = &[
    ("WORLD_SIZE", "set MASTER_ADDR and MASTER_PORT, or TAUTLINE_COORDINATOR"),
    ("PMI_SIZE", "pass PMI_FD on to the program"),
    ("OMPI_COMM_WORLD_SIZE", "pass the PMIX_ variables on to the program"),
    ("SLURM_STEP_NUM_TASKS", "use `srun --mpi=pmi2` or `srun --mpi=pmix`"),
];

pub struct Environment(HashMap<String, String>);

impl<Text: Into<String>> FromIterator<(Text, Text)> for Environment {
    fn from_iter<Pairs: IntoIterator<Item = (Text, Text)>>(pairs: Pairs) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

impl Environment {
    pub fn of_process() -> Self {
        std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
            .collect()
    }

    /// The trimmed value of a variable. An empty variable counts as unset.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// The number in the first of these variables that is set.
    pub fn number<T: std::str::FromStr>(&self, names: &[&str]) -> Result<Option<T>> {
        let found = names.iter().find_map(|name| Some((name, self.text(name)?)));
        let parsed = found.map(|(name, text)| {
            let why = || format!("{name} is {text:?}, which is not a number that it can hold");
            text.parse().map_err(|_| JoinError(why()))
        });
        parsed.transpose()
    }

    /// Chooses the innermost launcher whose variables are set, unless `config` names one.
    pub fn launcher(&self, config: &JoinConfig) -> Result<Launcher> {
        let has = |name| self.text(name).is_some();
        // Slurm often starts torchrun. The workers then inherit PMI variables that are meant for
        // torchrun itself.
        let under_torchrun = has("TORCHELASTIC_RUN_ID");
        if let Some(chosen) = config.launcher {
            Ok(chosen)
        } else if has(ticket::VARIABLE) {
            Ok(Launcher::Run)
        } else if (has("PMI_FD") || has("PMI_PORT")) && !under_torchrun {
            Ok(Launcher::Pmi)
        } else if has("PMIX_RANK") && !under_torchrun {
            Ok(Launcher::Pmix)
        } else if config.coordinator.is_some()
            || has("MASTER_ADDR") && (has("WORLD_SIZE") || config.size.is_some())
        {
            Ok(Launcher::Coordinator)
        } else if let Some((evidence, advice)) = self.evidence_of_other_ranks(config) {
            Err(JoinError(format!(
                "{evidence} says that this process is one of several, but there is no way to \
                 reach the others; {advice}, or set TAUTLINE_LAUNCHER=none to run alone"
            )))
        } else {
            Ok(Launcher::Alone)
        }
    }

    /// Finds a variable which shows that the job has other ranks. Returns its name, and advice.
    fn evidence_of_other_ranks(&self, config: &JoinConfig) -> Option<(&'static str, &'static str)> {
        const ADVICE: &str = "set TAUTLINE_COORDINATOR, TAUTLINE_SIZE and TAUTLINE_SECRET";
        match (config.size, config.rank) {
            (Some(2..), _) => Some(("TAUTLINE_SIZE", ADVICE)),
            (_, Some(1..)) => Some(("TAUTLINE_RANK", ADVICE)),
            (None, _) if self.text("JOB_COMPLETION_INDEX").is_some() => {
                Some(("JOB_COMPLETION_INDEX", ADVICE))
            }
            _ => SIZES
                .iter()
                .copied()
                .find(|(name, _)| matches!(self.number::<u32>(&[name]), Ok(Some(2..)))),
        }
    }
}
