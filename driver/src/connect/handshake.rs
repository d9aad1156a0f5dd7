//! The handshake in which both sides prove the secret. This file does no I/O: it takes frames and
//! nonces, and returns frames.
//!
//! The hello carries a hash keyed with the secret. The hello and the challenge together give a
//! session key. Each later frame carries a hash, keyed with that, of its sender, its number and its
//! bytes. A hello can be replayed, so only frames that a [`Session`] has opened are trusted.

use blake3::{Hash, Hasher};
use bytemuck::bytes_of;

use super::wire::{self, Binding, Challenge, Hello, Message, Nonce, PROOF_BYTES, Refusal, VERSION};
use crate::types::{EndpointId, Secret};

/// An endpoint's own part in every handshake.
pub(super) struct Credentials {
    pub secret: Secret,
    pub id: EndpointId,
    pub capabilities: Capabilities,
}

/// What an acceptor tells the connector about itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Capabilities {
    /// A set of [`wire::bit`]s.
    pub transports: u8,
    pub greeting: u64,
}

/// Why a frame is rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum FrameError {
    #[error("{0}")]
    Refused(Refusal),
    #[error("what it sent does not prove the secret")]
    Unproved,
    #[error("what it sent is not Tautline's protocol")]
    Malformed,
}

/// The connector's state while it waits for the challenge.
pub(super) struct HelloSent {
    hello: Vec<u8>,
}

impl HelloSent {
    pub fn new(own: &Credentials, target: EndpointId, nonce: Nonce, timeouts: u8) -> Self {
        let body = Hello { version: VERSION.to_le(), timeouts, reserved: [0; 5], target, nonce };
        let mut hello = wire::frame(wire::HELLO, &[bytes_of(&body)], PROOF_BYTES);
        hello.extend(keyed(own.secret.key(), &[b"hello", &hello]).as_bytes());
        Self { hello }
    }

    pub fn hello(&self) -> &[u8] {
        &self.hello
    }

    pub fn finish(
        &self,
        own: &Credentials,
        frame: &[u8],
    ) -> Result<(Session, Capabilities), FrameError> {
        let parts = Parts::of(frame)?;
        let mut session = Session::new(own, &self.hello, parts.covered, Side::Connector);
        session.check(&parts)?;
        let challenge = wire::exactly(parts.body).filter(|_| parts.kind == wire::CHALLENGE);
        let challenge: Challenge = challenge.ok_or(FrameError::Malformed)?;
        let greeting = u64::from_le(challenge.greeting);
        Ok((session, Capabilities { transports: challenge.transports, greeting }))
    }
}

/// An acceptor's answer to a valid hello.
pub(super) struct Answer {
    pub session: Session,
    pub challenge: Vec<u8>,
    /// How often the connector has been timed out.
    pub timeouts: u8,
}

/// Checks a connection's first frame. Fails without a refusal if the frame is not a hello at all.
pub(super) fn answer(
    own: &Credentials,
    nonce: Nonce,
    frame: &[u8],
) -> Result<Answer, Option<Refusal>> {
    let parts = Parts::of(frame).ok().filter(|parts| parts.kind == wire::HELLO).ok_or(None)?;
    // Check the version first, because another version may lay out the rest differently.
    if wire::take::<[u8; 2]>(parts.body).ok_or(None)?.0 != VERSION.to_le_bytes() {
        return Err(Some(Refusal::OtherVersion(VERSION)));
    }
    let hello: Hello = wire::exactly(parts.body).ok_or(None)?;
    if keyed(own.secret.key(), &[b"hello", parts.covered]) != parts.proof {
        return Err(Some(Refusal::OtherSecret));
    }
    if hello.target != own.id {
        return Err(Some(Refusal::OtherEndpoint));
    }
    let body = Challenge {
        transports: own.capabilities.transports,
        reserved: [0; 7],
        greeting: own.capabilities.greeting.to_le(),
        nonce,
    };
    let challenge = wire::frame(wire::CHALLENGE, &[bytes_of(&body)], PROOF_BYTES);
    let mut session = Session::new(own, frame, &challenge, Side::Acceptor);
    let challenge = session.prove(challenge);
    session.count_sent();
    Ok(Answer { session, challenge, timeouts: hello.timeouts })
}

#[derive(Clone, Copy)]
enum Side {
    Connector,
    Acceptor,
}

/// One connection's key, and the count of frames in each direction.
pub(super) struct Session {
    key: Hash,
    side: Side,
    sent: u64,
    received: u64,
}

impl Session {
    fn new(own: &Credentials, hello: &[u8], challenge: &[u8], side: Side) -> Self {
        let key = keyed(own.secret.key(), &[b"session", hello, challenge]);
        Self { key, side, sent: 0, received: 0 }
    }

    /// Encodes the next frame, with its proof. Call [`Session::count_sent`] once the frame is sent.
    pub fn seal(&self, message: &Message) -> Vec<u8> {
        self.prove(message.encode())
    }

    pub fn count_sent(&mut self) {
        self.sent += 1;
    }

    pub fn open(&mut self, frame: &[u8]) -> Result<Message, FrameError> {
        let parts = Parts::of(frame)?;
        self.check(&parts)?;
        Message::decode(parts.kind, parts.body).ok_or(FrameError::Malformed)
    }

    /// Returns an id of this connection, which is the same at both ends.
    pub fn binding(&self) -> Binding {
        let [binding, _] = bytemuck::cast(*keyed(self.key.as_bytes(), &[b"binding"]).as_bytes());
        binding
    }

    fn prove(&self, mut frame: Vec<u8>) -> Vec<u8> {
        frame.extend(self.proof(self.side, self.sent, &frame).as_bytes());
        frame
    }

    fn check(&mut self, parts: &Parts<'_>) -> Result<(), FrameError> {
        let sender = match self.side {
            Side::Connector => Side::Acceptor,
            Side::Acceptor => Side::Connector,
        };
        // Hashes compare in constant time.
        if self.proof(sender, self.received, parts.covered) != parts.proof {
            return Err(FrameError::Unproved);
        }
        self.received += 1;
        Ok(())
    }

    fn proof(&self, sender: Side, number: u64, covered: &[u8]) -> Hash {
        keyed(self.key.as_bytes(), &[&[sender as u8], &number.to_le_bytes(), covered])
    }
}

/// A frame that ends in a proof.
struct Parts<'a> {
    kind: u16,
    body: &'a [u8],
    /// The bytes that the proof covers: head and body.
    covered: &'a [u8],
    proof: Hash,
}

impl<'a> Parts<'a> {
    fn of(frame: &'a [u8]) -> Result<Self, FrameError> {
        let (kind, rest) = wire::split(frame).ok_or(FrameError::Malformed)?;
        if kind == wire::REFUSAL {
            return Err(Refusal::decode(rest).map_or(FrameError::Malformed, FrameError::Refused));
        }
        let (body, proof) = rest.split_last_chunk().ok_or(FrameError::Malformed)?;
        let covered = &frame[..frame.len() - PROOF_BYTES];
        Ok(Self { kind, body, covered, proof: Hash::from_bytes(*proof) })
    }
}

/// Frames state their lengths, so joining the parts is unambiguous.
fn keyed(key: &[u8; 32], parts: &[&[u8]]) -> Hash {
    let mut hasher = Hasher::new_keyed(key);
    for part in parts {
        hasher.update(part);
    }
    hasher.finalize()
}

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
#[cfg(test)]
mod tests;
