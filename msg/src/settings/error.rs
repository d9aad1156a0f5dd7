//! Why a setting was refused.

use tautline_core::Error;

/// A setting that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SettingsError {
    /// The variable does not take this value.
    #[error("{name} takes {takes}, not {value:?}")]
    #[non_exhaustive]
    BadValue {
        /// The variable.
        name: &'static str,
        /// The value that was given.
        value: String,
        /// A description of the values that the variable takes.
        takes: &'static str,
    },
    /// The variable's value is not UTF-8. The error omits the value, which may be a secret.
    #[error("{name} holds bytes that are not UTF-8 text")]
    #[non_exhaustive]
    NotText {
        /// The variable.
        name: &'static str,
    },
    /// No variable has this name.
    #[error("there is no setting {name}{}", .nearest.map(|real| format!("; did you mean {real}?")).unwrap_or_default())]
    #[non_exhaustive]
    Unknown {
        /// The name as it was given.
        name: String,
        /// The variable that the name may be a misspelling of.
        nearest: Option<&'static str>,
    },
}

impl From<SettingsError> for Error {
    fn from(error: SettingsError) -> Self {
        Self::invalid(error.to_string())
    }
}
