//! One line of the survey of this host.

use crate::types::Transport;

/// What [`survey`](crate::survey) found out about one transport, device or kernel feature.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// The transport that it concerns.
    pub transport: Transport,
    /// What was looked at, such as `single copy` or `mlx5_0 port 1`.
    pub subject: String,
    /// Whether it works.
    pub usable: bool,
    /// A description or, if it does not work, the reason.
    pub detail: String,
    /// What to do about it, if it does not work.
    pub advice: Option<String>,
}

impl Finding {
    pub(crate) fn works(transport: Transport, subject: &str, detail: impl Into<String>) -> Self {
        Self {
            transport,
            subject: subject.into(),
            usable: true,
            detail: detail.into(),
            advice: None,
        }
    }

    pub(crate) fn fails(
        transport: Transport,
        subject: &str,
        why: impl Into<String>,
        advice: impl Into<String>,
    ) -> Self {
        Self { usable: false, advice: Some(advice.into()), ..Self::works(transport, subject, why) }
    }
}
