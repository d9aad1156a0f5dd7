use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::connect::wire::{MAX_BODY_BYTES, Offer};
use crate::link::host::Farewell;
use crate::memory::KeyId;
use crate::types::{Address, MAX_IPS};

const ACCEPTOR: EndpointId = [2; 16];

fn endpoint(id: u8) -> Credentials {
    let capabilities = Capabilities { transports: id, greeting: u64::MAX - u64::from(id) };
    Credentials { secret: Secret::new("job"), id: [id; 16], capabilities }
}

/// One handshake between endpoints 1 and 2, up to the challenge.
fn begin(connector_nonce: u8, acceptor_nonce: u8) -> (HelloSent, Answer) {
    let hello_sent = HelloSent::new(&endpoint(1), ACCEPTOR, [connector_nonce; 16], 3);
    let answer = answer(&endpoint(2), [acceptor_nonce; 16], hello_sent.hello()).unwrap();
    (hello_sent, answer)
}

fn sessions(connector_nonce: u8, acceptor_nonce: u8) -> (Session, Session) {
    let (hello_sent, answer) = begin(connector_nonce, acceptor_nonce);
    (hello_sent.finish(&endpoint(1), &answer.challenge).unwrap().0, answer.session)
}

fn largest_offer() -> Message {
    let ips = vec![[0x20; 16].into(); MAX_IPS].into();
    let from = Address { id: [1; 16], incarnation: 7, host: 8, port: 9, ips };
    let (fallback, terms) = ("x".repeat(512), vec![6; 256]);
    Message::Offer(Offer { from, greeting: 5, transport: 2, has_pidfd: true, fallback, terms })
}

/// Whether any stage of a handshake accepts these bytes.
fn is_accepted(frame: &[u8]) -> bool {
    let (hello_sent, mut answered) = begin(1, 1);
    answer(&endpoint(2), [1; 16], frame).is_ok()
        || hello_sent.finish(&endpoint(1), frame).is_ok()
        || answered.session.open(frame).is_ok()
}

/// A valid hello, challenge and offer.
fn good_frames() -> [Vec<u8>; 3] {
    let (hello_sent, answer) = begin(1, 1);
    [hello_sent.hello().to_vec(), answer.challenge, sessions(1, 1).0.seal(&largest_offer())]
}

#[test]
fn both_sides_agree_and_every_message_survives() {
    let (hello_sent, answer) = begin(1, 1);
    let (mut connector, capabilities) = hello_sent.finish(&endpoint(1), &answer.challenge).unwrap();
    let mut acceptor = answer.session;
    assert_eq!((capabilities, answer.timeouts), (endpoint(2).capabilities, 3));
    assert_eq!(connector.binding(), acceptor.binding());
    assert_ne!(connector.binding(), sessions(1, 2).0.binding());
    for message in [
        largest_offer(),
        Message::Accept(vec![1; 256]),
        Message::Decline("no card".into()),
        Message::Probe(vec![2; 904]),
        Message::Crossed,
        Message::Fenced,
        Message::Attach { from: [1; 16], binding: [3; 16] },
        Message::Attached,
        Message::Share(KeyId(1 << 40)),
        Message::Farewell(Farewell::Departing),
        Message::Farewell(Farewell::CutOff),
    ] {
        for _ in 0..2 {
            assert_eq!(acceptor.open(&connector.seal(&message)).as_ref(), Ok(&message));
            connector.count_sent();
            std::mem::swap(&mut connector, &mut acceptor);
        }
    }
}

#[test]
fn version_2_keeps_its_bytes() {
    let (hello_sent, answer) = begin(0xaa, 0xbb);
    let (connector, acceptor) = sessions(0xaa, 0xbb);
    let from = Address { id: [1; 16], incarnation: 7, host: 8, port: 9, ips: [].into() };
    let transport = wire::bit(crate::Transport::Tcp);
    let (fallback, terms) = Default::default();
    let offer = Offer { from, greeting: 5, transport, has_pidfd: false, fallback, terms };
    assert_eq!(
        hex::encode(hello_sent.hello()),
        "5441555401004800020003000000000002020202020202020202020202020202\
         aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa1a8065975f5f5ed4348b6e8c4b8bf30b\
         ad9ccb0cd4da0c2f860645a4b042b02f"
    );
    assert_eq!(
        hex::encode(answer.challenge),
        "54415554020040000200000000000000fdffffffffffffffbbbbbbbbbbbbbbbb\
         bbbbbbbbbbbbbbbb63810a0fb90be475f045ec528ef0a96bb44dfbfa092de1f2\
         fbf38e36efc0c6ab"
    );
    assert_eq!(
        hex::encode(connector.seal(&Message::Offer(offer))),
        "544155540400580005000000000000002800040000000000544c410107000000\
         0800000000000000010101010101010101010101010101010900000000000000\
         b72390c07abf200304bfddd099ad237da8d8ac2d4e73c4f6668f8c69bee0bad4"
    );
    assert_eq!(
        hex::encode(acceptor.seal(&Message::Accept(Vec::new()))),
        "5441555405002000b7b5966788a936fab439271ebf9eead58b17ebaae9e66261\
         6743ab06ca079efd"
    );
    assert_eq!(hex::encode(connector.binding()), "9b812da9063d49b09e8fcb9cea952392");
    assert_eq!(
        hex::encode(Refusal::OtherVersion(VERSION).encode()),
        "5441555403000600070002000200"
    );
}

#[test]
fn the_secret_is_not_on_the_wire() {
    let secret = endpoint(1).secret;
    for frame in good_frames() {
        assert!(!frame.windows(8).any(|window| secret.key().windows(8).any(|part| part == window)));
    }
}

#[test]
fn another_secret_or_target_is_refused() {
    let outsider = Credentials { secret: Secret::new("other job"), ..endpoint(1) };
    let refusal =
        |hello_sent: HelloSent| answer(&endpoint(2), [0; 16], hello_sent.hello()).err().flatten();
    assert_eq!(
        refusal(HelloSent::new(&outsider, ACCEPTOR, [0; 16], 0)),
        Some(Refusal::OtherSecret)
    );
    assert_eq!(
        refusal(HelloSent::new(&endpoint(1), [3; 16], [0; 16], 0)),
        Some(Refusal::OtherEndpoint)
    );
    let (hello_sent, answer) = begin(1, 1);
    assert_eq!(hello_sent.finish(&outsider, &answer.challenge).err(), Some(FrameError::Unproved));
}

#[test]
fn a_recorded_handshake_cannot_be_replayed() {
    let [_, challenge, offer] = good_frames();
    assert_eq!(begin(1, 2).1.session.open(&offer), Err(FrameError::Unproved));
    assert_eq!(begin(2, 1).0.finish(&endpoint(1), &challenge).err(), Some(FrameError::Unproved));
}

#[test]
fn a_frame_is_accepted_only_once_and_in_order() {
    let (mut connector, mut acceptor) = sessions(1, 1);
    let [first, second] = [(); 2].map(|()| {
        let frame = connector.seal(&Message::Crossed);
        connector.count_sent();
        frame
    });
    let opened = [&second, &first, &first, &second].map(|frame| acceptor.open(frame).is_ok());
    assert_eq!(opened, [false, true, false, true]);
}

#[test]
fn a_reflected_frame_is_refused() {
    let (hello_sent, mut answered) = begin(1, 1);
    assert!(hello_sent.finish(&endpoint(1), hello_sent.hello()).is_err());
    assert!(answer(&endpoint(1), [0; 16], hello_sent.hello()).is_err());
    assert!(answered.session.open(&answered.challenge).is_err());
    // When both directions are at the same count, only the sender's side makes the proofs differ.
    let (mut connector, _) = sessions(1, 1);
    connector.count_sent();
    assert_eq!(connector.open(&connector.seal(&Message::Fenced)), Err(FrameError::Unproved));
}

#[test]
fn every_cut_or_changed_frame_is_refused() {
    for frame in good_frames() {
        assert!(is_accepted(&frame) && !is_accepted(&[&frame[..], &[0]].concat()));
        for at in 0..frame.len() {
            let mut changed = frame.clone();
            changed[at] ^= 1 << (at % 8);
            assert!(!is_accepted(&changed) && !is_accepted(&frame[..at]), "byte {at}");
            let missing = wire::missing(&frame[..at]).unwrap();
            assert!(missing > 0 && at + missing <= frame.len());
        }
    }
}

#[test]
fn another_version_is_refused_in_words_that_name_both() {
    let (hello_sent, _) = begin(1, 1);
    for theirs in [1, VERSION + 1] {
        // Another version may lay out the rest of the hello differently.
        let hello = wire::frame(wire::HELLO, &[&theirs.to_le_bytes(), &[7; 99]], 0);
        let refusal = answer(&endpoint(2), [0; 16], &hello).err().flatten();
        assert_eq!(refusal, Some(Refusal::OtherVersion(VERSION)));

        let received = hello_sent.finish(&endpoint(1), &Refusal::OtherVersion(theirs).encode());
        let words = format!("wire version {theirs}, and this endpoint version {VERSION}");
        assert!(received.err().unwrap().to_string().contains(&words));
    }
}

#[test]
fn a_long_reason_is_cut_and_cannot_steer_a_terminal() {
    let (connector, mut acceptor) = sessions(1, 1);
    let received = acceptor.open(&connector.seal(&Message::Decline("\x1b[2Jéé".repeat(999))));
    assert!(matches!(received, Ok(Message::Decline(why)) if why.starts_with(" [2Jé")));
}

proptest! {
    #![proptest_config(crate::fuzzing::seeds::cases(256))]

    #[test]
    fn garbage_is_refused(kind in 0..16u16, bytes in vec(any::<u8>(), 0..1100)) {
        prop_assert!(!is_accepted(&bytes) && !is_accepted(&wire::frame(kind, &[&bytes], 0)));
    }

    #[test]
    fn no_head_asks_for_more_than_the_limit(rest in any::<[u8; 4]>()) {
        let head = [*b"TAUT", rest].concat();
        prop_assert!(wire::missing(&head).is_none_or(|bytes| bytes <= MAX_BODY_BYTES));
    }

    #[test]
    fn proved_garbage_is_a_message_or_malformed(kind in 4..16u16, body in vec(any::<u8>(), 0..990)) {
        let (connector, mut acceptor) = sessions(1, 1);
        let opened = acceptor.open(&connector.prove(wire::frame(kind, &[&body], PROOF_BYTES)));
        prop_assert_eq!(opened, Message::decode(kind, &body).ok_or(FrameError::Malformed));
    }
}
