//! A rank's side of launching: finding the launcher, and learning every rank's address through it.
//!
//! Joining takes two steps, because an endpoint needs the job's secret before it has an address.
//! Call [`detect`], open the endpoint, and then call [`Joining::exchange`].

use tautline_driver::log;

use self::ancestry::Fingerprint;
use self::environment::Environment;
use self::session::Joining;
use crate::config::{JoinConfig, Launcher};
use crate::error::Result;
use crate::sys::stdio;

pub mod abort;
mod ancestry;
mod environment;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod launchers;
pub mod reporter;
pub mod session;
#[cfg(test)]
pub mod tests;

/// Finds the launcher that started this process. A descendant of a rank is a job of one.
pub fn detect(config: &JoinConfig) -> Result<Joining> {
    let environment = Environment::of_process();
    let launcher = environment.launcher(config)?;
    let fingerprint = Fingerprint::of(launcher, config, &environment);
    if fingerprint.map_or(Ok(false), |it| it.belongs_to_ancestor(launcher, &environment))? {
        log!(debug, "running alone, since the launcher's variables are an ancestor's");
        return launchers::join(Launcher::Alone, config, &environment);
    }
    if launcher != Launcher::Alone {
        // Launchers end a job with a signal, which would discard the lines that a rank has buffered.
        stdio::buffer_by_line();
    }
    let joining = launchers::join(launcher, config, &environment)?;
    let Joining { rank, size, one_host, exchange, .. } = joining;
    log!(debug, ?launcher, rank, size, one_host, "joining a job");
    let mark = move || fingerprint.into_iter().for_each(Fingerprint::mark_process);
    Ok(Joining { exchange: Box::new(move |mine| exchange(mine).inspect(|_| mark())), ..joining })
}
