//! Fuzzes the handshake with damaged frames that carry valid proofs, so that they reach the
//! parsers.

use super::{Capabilities, Credentials, FrameError, HelloSent, Session, Side, answer, keyed};
use crate::connect::wire::{self, HEAD_BYTES, MAX_BODY_BYTES, Message, PROOF_BYTES, Refusal};
use crate::fuzzing::input::{Input, Result, address, bytes, damaged, word};
use crate::types::Secret;

fn endpoint(id: u8) -> Credentials {
    let capabilities = Capabilities { transports: id, greeting: id.into() };
    Credentials { secret: Secret::new("job"), id: [id; 16], capabilities }
}

/// Returns `good` without its proof, and perhaps with another kind or body.
fn mutated(input: &mut Input<'_>, good: &[u8]) -> Result<Vec<u8>> {
    let (kind, body) = wire::split(good).unwrap();
    let body = damaged(input, &body[..body.len() - PROOF_BYTES])?;
    Ok(wire::frame(word(input, &[kind.into()])? as u16, &[&body], PROOF_BYTES))
}

/// Returns the first frame of a stream, as `Channel::receive` would.
fn first_frame(stream: &[u8]) -> Option<&[u8]> {
    let mut len = 0;
    while let missing @ 1.. = wire::missing(stream.get(..len)?)? {
        len += missing;
        assert!(len <= HEAD_BYTES + MAX_BODY_BYTES, "a head asks for more than the limit");
    }
    Some(&stream[..len])
}

/// Sometimes damages a frame in transit. Returns the bytes that arrive, and whether they are
/// intact.
fn delivered(input: &mut Input<'_>, frame: &[u8]) -> Result<(Vec<u8>, bool)> {
    let stream = if input.ratio(1, 4)? { damaged(input, frame)? } else { frame.to_vec() };
    let arrived = first_frame(&stream).unwrap_or(&stream);
    Ok((arrived.to_vec(), arrived == frame))
}

/// Checks a hello and its challenge. If both are accepted, both sides must have the same session.
pub fn hello_and_challenge(input: &mut Input<'_>) -> Result<bool> {
    let (connector, acceptor) = (endpoint(1), endpoint(2));
    let mut hello = mutated(input, HelloSent::new(&connector, acceptor.id, [0; 16], 0).hello())?;
    hello.extend(keyed(connector.secret.key(), &[b"hello", &hello]).as_bytes());
    let (arrived, is_intact) = delivered(input, &hello)?;
    let hello_sent = HelloSent { hello };
    let answer = match answer(&acceptor, [1; 16], &arrived) {
        Ok(answer) => answer,
        Err(None) => return Ok(false),
        Err(Some(refusal)) => {
            let (arrived, is_intact) = delivered(input, &refusal.encode())?;
            let error = hello_sent.finish(&connector, &arrived).err().expect("it has no proof");
            assert!(!is_intact || error == FrameError::Refused(refusal), "{error}");
            return Ok(false);
        }
    };
    assert!(is_intact, "a hello that was changed on its way is believed");

    let challenge = mutated(input, &answer.challenge)?;
    let session = Session::new(&acceptor, hello_sent.hello(), &challenge, Side::Acceptor);
    let challenge = session.prove(challenge);
    let (arrived, is_intact) = delivered(input, &challenge)?;
    let Ok((finished, capabilities)) = hello_sent.finish(&connector, &arrived) else {
        assert!(arrived != answer.challenge, "the acceptor's own challenge is refused");
        return Ok(false);
    };
    assert!(is_intact && finished.binding() == session.binding());
    let is_genuine = challenge == answer.challenge;
    assert_eq!(finished.binding() == answer.session.binding(), is_genuine);
    assert!(!is_genuine || capabilities == acceptor.capabilities);
    Ok(true)
}

/// Checks a frame after the challenge. A message that decodes must survive being encoded again.
pub fn message(input: &mut Input<'_>) -> Result<bool> {
    let sides = [Side::Connector, Side::Acceptor];
    let [mut sender, mut receiver] = sides.map(|side| Session::new(&endpoint(1), &[], &[], side));
    let (kind, body) = if input.arbitrary()? {
        let from = address(input)?;
        let (flags, fallback_bytes) = (input.arbitrary::<u16>()?, word(input, &[0, 0, 9])?);
        let fixed =
            [input.arbitrary()?, from.len() as u64 | u64::from(flags) << 16 | fallback_bytes << 32];
        (4, [bytemuck::cast_slice(&fixed), &from, bytes(input, 300)?].concat())
    } else {
        (input.int_in_range(0..=15)?, bytes(input, 300)?.to_vec())
    };
    let frame = sender.prove(wire::frame(kind, &[&damaged(input, body)?], PROOF_BYTES));
    let (arrived, is_intact) = delivered(input, &frame)?;
    let message = match receiver.open(&arrived) {
        Ok(message) => message,
        Err(FrameError::Refused(refusal)) => {
            assert_eq!(Refusal::decode(&refusal.encode()[HEAD_BYTES..]), Some(refusal));
            assert!(!refusal.to_string().is_empty());
            return Ok(false);
        }
        Err(_) => return Ok(false),
    };
    assert!(is_intact, "a frame that was changed on its way is believed");
    assert!(receiver.open(&arrived).is_err(), "a frame is believed twice");
    sender.count_sent();
    match (receiver.open(&sender.seal(&message)).unwrap(), message) {
        // A long reason is cut.
        (Message::Decline(_), Message::Decline(why)) => assert!(!why.contains(char::is_control)),
        (Message::Offer(again), Message::Offer(offer)) if offer.fallback.len() > 512 => {
            assert_eq!((again.from, again.terms), (offer.from, offer.terms));
        }
        (again, message) => assert_eq!(again, message),
    }
    Ok(true)
}
