//! What the ranks of an agreement tell each other.

use tautline_core::{Result, Violation};

use super::ballot::Ballot;
use crate::services::recovery::frames::Kind;

#[derive(Clone, Debug)]
pub(crate) enum Message {
    /// To the parent: the merged votes of all live ranks in the sender's subtree.
    Vote(Ballot),
    /// To a child.
    Decision(Ballot),
    /// To the parent: all live ranks in the sender's subtree hold this decision.
    Held(Ballot),
    /// Every live rank holds the decision, if there is one.
    Done,
}

impl Message {
    pub fn parse(kind: Kind, bytes: &[u8]) -> Result<Self, Violation> {
        Ok(match kind {
            Kind::Vote => Self::Vote(Ballot::from_bytes(bytes)?),
            Kind::Decision => Self::Decision(Ballot::from_bytes(bytes)?),
            Kind::Held => Self::Held(Ballot::from_bytes(bytes)?),
            _ => Self::Done,
        })
    }

    pub fn encode(&self) -> (Kind, Vec<u8>) {
        match self {
            Self::Vote(ballot) => (Kind::Vote, ballot.to_bytes()),
            Self::Decision(ballot) => (Kind::Decision, ballot.to_bytes()),
            Self::Held(ballot) => (Kind::Held, ballot.to_bytes()),
            Self::Done => (Kind::Done, Vec::new()),
        }
    }

    /// Whether the message names only ranks below `size`.
    pub fn fits(&self, size: u32) -> bool {
        match self {
            Self::Vote(ballot) | Self::Decision(ballot) | Self::Held(ballot) => ballot.fits(size),
            Self::Done => true,
        }
    }
}
