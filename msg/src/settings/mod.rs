//! What a user can choose, in code or through `TAUTLINE_*` variables.

use std::ffi::OsString;
use std::time::Duration;

use tautline_driver::{Config, Secret, Transport};
use tautline_launch::{JoinConfig, Launcher};

mod error;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod table;
#[cfg(test)]
mod tests;
pub(crate) mod values;

pub use error::SettingsError;
use table::{VARIABLES, Variable};

const PREFIX: &str = "TAUTLINE_";
const MAX_EAGER_BUDGET_BYTES: usize = 1 << 30;

/// How a rank joins its job and moves its messages.
///
/// The common settings have methods, and [`Settings::set`] changes any by its variable's name.
///
/// ```
/// use std::time::Duration;
///
/// let mut settings = tautline::Settings::from_env()?.join_timeout(Duration::from_secs(30));
/// settings.set("TAUTLINE_EAGER_LIMIT", "16 KiB")?;
/// # Ok::<(), tautline::SettingsError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Settings {
    pub(crate) driver: Config,
    /// `None` uses each transport's own limit.
    pub(crate) eager_limit_bytes: Option<usize>,
    /// `None` chooses a budget from the job's size.
    pub(crate) eager_budget_bytes: Option<usize>,
    pub(crate) max_requests: u32,
    /// `None` decides by comparing the ranks on this host with its CPUs.
    pub(crate) crowded: Option<bool>,
    /// `None` prints nothing, unless [`Settings::printing_by_default`] is called.
    pub(crate) print_fallback: Option<bool>,
    pub(crate) join: JoinConfig,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            driver: Config::default(),
            eager_limit_bytes: None,
            eager_budget_bytes: None,
            max_requests: 1 << 22,
            crowded: None,
            print_fallback: None,
            join: JoinConfig::default(),
        }
    }
}

impl Settings {
    /// The defaults, changed by the `TAUTLINE_*` variables of this process.
    ///
    /// An empty variable counts as absent. An unknown one is ignored, unless it looks like a
    /// misspelling.
    pub fn from_env() -> Result<Self, SettingsError> {
        Self::from_variables(std::env::vars_os())
    }

    fn from_variables(
        variables: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<Self, SettingsError> {
        let mut settings = Self::default();
        for (name, value) in variables {
            let (name, value) = (name.to_string_lossy(), value.to_str());
            let upper = name.to_ascii_uppercase();
            if !upper.starts_with(PREFIX) || value.is_some_and(|value| value.trim().is_empty()) {
                continue;
            }
            match find(&upper) {
                Ok(variable) if variable.name == name => {
                    let value = value.ok_or(SettingsError::NotText { name: variable.name })?;
                    variable.apply(&mut settings, value)?;
                }
                Ok(&Variable { name: real, .. }) | Err(Some(real)) => {
                    return Err(SettingsError::Unknown { name: name.into(), nearest: Some(real) });
                }
                Err(None) => {}
            }
        }
        Ok(settings)
    }

    /// Changes one setting as its variable would. The name may be in any case and may leave out
    /// `TAUTLINE_`. After an error, nothing has changed.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), SettingsError> {
        let upper = name.trim().to_ascii_uppercase().replace('-', "_");
        find(&format!("{PREFIX}{}", upper.strip_prefix(PREFIX).unwrap_or(&upper)))
            .map_err(|nearest| SettingsError::Unknown { name: name.into(), nearest })?
            .apply(self, value)
    }

    /// Uses this transport alone, instead of the best one for each peer.
    #[must_use]
    pub fn transport(mut self, transport: Transport) -> Self {
        self.driver.transport = Some(transport);
        self
    }

    /// Limits the addresses that other hosts connect to. Each item is an interface name, an address
    /// or a subnet, and the best comes first.
    #[must_use]
    pub fn interfaces(mut self, interfaces: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.driver.interfaces = interfaces.into_iter().map(Into::into).collect();
        self
    }

    /// Sets the size of the largest message that is sent before its receive is posted. Each
    /// transport has a limit of its own, which this can only lower.
    #[must_use]
    pub fn eager_limit_bytes(mut self, bytes: usize) -> Self {
        self.eager_limit_bytes = Some(bytes);
        self
    }

    /// Sets how much unmatched data one sender may leave at a receiver. More than 1 GiB counts as
    /// 1 GiB.
    #[must_use]
    pub fn eager_budget_bytes(mut self, bytes: usize) -> Self {
        self.eager_budget_bytes = Some(bytes.min(MAX_EAGER_BUDGET_BYTES));
        self
    }

    /// Sets how many requests may be open at once. 0 counts as 1.
    #[must_use]
    pub fn max_requests(mut self, requests: u32) -> Self {
        self.max_requests = requests.max(1);
        self
    }

    /// Sets how long joining waits for the launcher or the other ranks.
    #[must_use]
    pub fn join_timeout(mut self, timeout: Duration) -> Self {
        self.join.timeout = timeout;
        self
    }

    /// Sets the job's secret, where no launcher hands one out.
    #[must_use]
    pub fn secret(mut self, secret: Secret) -> Self {
        self.join.secret = Some(secret);
        self
    }

    /// Says whether ranks share CPUs. If they do, a waiting rank yields its CPU at once.
    #[must_use]
    pub fn crowded(mut self, crowded: bool) -> Self {
        self.crowded = Some(crowded);
        self
    }

    /// Joins as `rank` of `size` through rank 0, which listens at `host` and `port`, whatever
    /// started the process. This needs a [secret](Settings::secret).
    #[must_use]
    pub fn coordinator(
        mut self,
        host: impl Into<String>,
        port: u16,
        rank: usize,
        size: usize,
    ) -> Self {
        // A number that does not fit becomes `u32::MAX`, which joining reports as too large.
        let [rank, size] = [rank, size].map(|it| it.try_into().unwrap_or(u32::MAX));
        self.join.launcher = Some(Launcher::Coordinator);
        (self.join.rank, self.join.size) = (Some(rank), Some(size));
        self.join.coordinator = Some((host.into(), port));
        self
    }

    /// Prints a fallback unless a setting forbids it, for programs that have no `tracing` subscriber.
    #[doc(hidden)]
    #[must_use]
    pub fn printing_by_default(mut self) -> Self {
        self.print_fallback.get_or_insert(true);
        self
    }

    /// Changes the driver's settings. Opening an endpoint overrides some of them.
    #[doc(hidden)]
    #[must_use]
    pub fn driver(mut self, change: impl FnOnce(&mut Config)) -> Self {
        change(&mut self.driver);
        self
    }

    /// The driver's settings, for `tautline info`.
    #[doc(hidden)]
    pub fn driver_config(&self) -> &Config {
        &self.driver
    }
}

/// Looks a variable up by name. On failure, returns the variable that `name` may be a typo of.
fn find(name: &str) -> Result<&'static Variable, Option<&'static str>> {
    VARIABLES.iter().find(|variable| variable.name == name).ok_or_else(|| {
        let near = VARIABLES.iter().filter_map(|variable| {
            let max_edits = if variable.name.len() - PREFIX.len() <= 4 { 1 } else { 2 };
            let distance = (name.len().abs_diff(variable.name.len()) <= max_edits)
                .then(|| strsim::damerau_levenshtein(name, variable.name))?;
            (distance <= max_edits).then_some((distance, variable.name))
        });
        near.min().map(|(_, real)| real)
    })
}
