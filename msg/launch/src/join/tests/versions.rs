//! The formats of joining, and the refusal of a launcher or a coordinator of another version.

use std::io::Write;
use std::net::TcpListener;

use bytemuck::bytes_of;

use super::*;
use crate::exchange::ticket::{Ticket, VARIABLE};
use crate::exchange::wire::{Greeting, Report};

const TICKET: &str = "2:2:4:3:abababababababababababababababababababababababababababababababab";

#[test]
fn a_ticket_of_another_version_or_with_more_fields_is_refused() {
    assert_eq!(Ticket { rank: 2, size: 4, incarnation: 3, key: [0xab; 32] }.to_string(), TICKET);
    let joining = detect_with(&[(VARIABLE, TICKET)]).unwrap();
    assert_eq!((joining.rank, joining.size, joining.incarnation), (2, 4, 3));
    for version in ["1", "3"] {
        let words =
            format!("with version {version}, and this program with version 2; use one release");
        assert_says(detect_with(&[(VARIABLE, &TICKET.replacen('2', version, 1))]), &words);
    }
    assert_says(detect_with(&[(VARIABLE, &format!("{TICKET}:more"))]), "holds no ticket");
}

#[test]
fn the_messages_have_the_documented_bytes() {
    let secret = Secret::new("job");
    let registration = Registration { rank: 1, size: 2, incarnation: 3, address: address(1) };
    let request =
        Request::new(&registration, Duration::from_secs(1), [[0xaa; 16], [0xbb; 16]], &secret);
    let reply =
        ReplyHeader::new(&ReplyBody::table(&vec![None, Some(address(1))]), &request, &secret);
    let report = Report::new(1, 3, Some(0), &secret);
    assert_eq!(
        hex::encode(bytes_of(&Greeting::new([0xaa; 16]))),
        "544c4a4e02000200aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"
    );
    let proof = |purpose, message: &[&[u8]]| *secret.prove(purpose, &message.concat()).as_bytes();

    let (request_proof, rest) = bytes_of(&request).split_at(32);
    assert_eq!(request_proof, proof("tautline join request, version 2", &[&[0xaa; 16], rest]));
    assert_eq!(
        hex::encode(&rest[..33]),
        "bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb010000000200000003000000e803000028"
    );

    let (reply_proof, rest) = bytes_of(&reply).split_at(32);
    let body = blake3::hash(&[&[0, 40], &*address(1).to_bytes()].concat());
    assert_eq!(
        reply_proof,
        proof("tautline join reply, version 2", &[request_proof, &rest[..4], body.as_bytes()])
    );
    assert_eq!(hex::encode(rest), "010000002a000000");

    let (report_proof, rest) = bytes_of(&report).split_at(32);
    assert_eq!(report_proof, proof("tautline failure report, version 2", &[rest]));
    assert_eq!(hex::encode(rest), "010000000300000001000000");
}

#[test]
fn a_coordinator_of_another_version_is_given_up_at_once() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let place = listener.local_addr().unwrap().to_string();
    let greeting = [&b"TLJN\x01\0\x01\0"[..], &[0; 16]].concat();
    let host = std::thread::spawn(move || listener.accept()?.0.write_all(&greeting));
    let job = [("TAUTLINE_COORDINATOR", &*place), ("TAUTLINE_SECRET", "job")];
    let joining = detect_with(&[&job[..], &[("RANK", "1"), ("WORLD_SIZE", "2")]].concat());
    assert_says(
        joining.unwrap().exchange(&address(1)),
        "with version 1, and this program with version 2",
    );
    host.join().unwrap().unwrap();
}
