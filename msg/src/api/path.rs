//! How messages reach a rank.

use tautline_core::Result;
use tautline_driver::Transport;

use super::Comm;

/// How messages reach another rank.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Path {
    /// What carries them.
    pub transport: Transport,
    /// The path in words.
    pub description: String,
    /// Why this is a slower transport than both ends have, or not its transport's fastest path.
    pub fallback: Option<String>,
    /// The longest message that is sent without waiting for its receive.
    pub eager_limit_bytes: usize,
}

impl Comm<'_> {
    /// How messages reach a rank, once a link to it is up. There is none to this rank.
    pub fn path(&self, rank: usize) -> Result<Option<Path>> {
        let engine = self.endpoint().engine();
        let (cx, process) = (engine.cx(), engine.cx().comms().live(self.id())?.member(rank)?);
        let link = cx.link(process).zip(cx.peers().eager_limit_bytes(process));
        Ok(link.map(|(link, eager_limit_bytes)| Path {
            transport: link.transport,
            description: link.path.clone(),
            fallback: link.fallback.clone(),
            eager_limit_bytes,
        }))
    }
}
