//! Message passing for distributed runtimes.

mod join;
#[doc(hidden)]
pub mod launch;
mod settings;

pub use join::JoinError;
pub use settings::{Settings, SettingsError};
