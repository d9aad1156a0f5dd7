//! One file for each way of joining a job.

use super::environment::Environment;
use super::session::Joining;
use crate::config::{JoinConfig, Launcher};
use crate::error::Result;

mod alone;
pub mod coordinator;
pub mod pmi;
mod pmix;
mod run;

pub fn join(launcher: Launcher, config: &JoinConfig, environment: &Environment) -> Result<Joining> {
    match launcher {
        Launcher::Run => run::join(config, environment),
        Launcher::Pmi => pmi::join(config, environment),
        Launcher::Pmix => pmix::join(config),
        Launcher::Coordinator => coordinator::join(config, environment),
        Launcher::Alone => alone::join(config),
    }
}
