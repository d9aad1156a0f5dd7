//! Message passing for distributed runtimes.

mod join;
mod settings;

pub use join::JoinError;
pub use settings::{Settings, SettingsError};
