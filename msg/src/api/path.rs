//! How messages reach a rank.

use tautline_driver::Transport;

use super::Comm;
use crate::error::Result;

/// How messages reach another rank.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Path {
    /// What carries them.
    pub transport: Transport,
    /// The path in words.
    pub description: String,
    /// What was refused, if this is not the transport's fastest path.
    pub fallback: Option<String>,
    /// The longest message that is sent without waiting for its receive.
    pub eager_limit_bytes: usize,
}

impl Comm<'_> {
    /// How messages reach a rank, once a link to it is up. There is none to this rank.
    pub fn path(&self, rank: usize) -> Result<Option<Path>> {
        let (rank, mut engine) = (self.member(rank)?, self.endpoint.engine());
        let process = engine.core.contexts.live(self.id)?.members[rank as usize];
        let process = &engine.core.processes[process];
        let link = process.peer.and_then(|peer| engine.courier.driver.link(peer));
        Ok(link.zip(process.link.as_ref()).map(|(link, terms)| Path {
            transport: link.transport,
            description: link.path.clone(),
            fallback: link.fallback.clone(),
            eager_limit_bytes: terms.eager_limit_bytes,
        }))
    }
}
