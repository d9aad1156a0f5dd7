//! A launcher and the programs that it starts can be of different releases.

use std::io::Write;
use std::net::TcpListener;

use bytemuck::bytes_of;

use super::ticket::{Ticket, VARIABLE};
use super::wire::Greeting;
use super::*;

const TICKET: &str = "1:2:4:3:abababababababababababababababababababababababababababababababab";

#[test]
fn a_ticket_of_version_1_keeps_its_text_and_its_socket() {
    let ticket = Ticket { rank: 2, size: 4, incarnation: 3, key: [0xab; 32] };
    assert_eq!(ticket.to_string(), TICKET);
    assert_eq!(
        ticket.address().unwrap().as_abstract_namespace().unwrap(),
        b"tautline-run-edab3e526e767e4dde23ae2f1cee3d51"
    );
}

#[test]
fn what_a_later_release_adds_to_a_ticket_is_ignored_unless_it_changes_the_version() {
    for text in [TICKET.to_owned(), format!("{TICKET}:more")] {
        let joining = detect_with(&[(VARIABLE, &text)]).unwrap();
        assert_eq!((joining.rank, joining.size, joining.incarnation), (2, 4, 3));
    }
    assert_says(detect_with(&[(VARIABLE, &TICKET.replacen('1', "2", 1))]), "a later release");
}

#[test]
fn a_conversation_of_version_1_keeps_its_bytes() {
    let secret = Secret::new("job");
    let claim = Claim { rank: 1, size: 2, incarnation: 3, address: address(1) };
    let request = Request::new(&claim, Duration::from_secs(1), [[0xaa; 16], [0xbb; 16]], &secret);
    let reply = Reply::new(&Answer::table(&vec![None, Some(address(1))]), &request, &secret);
    assert_eq!(
        hex::encode(bytes_of(&Greeting::new([0xaa; 16]))),
        "544c4a4e01000100aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"
    );
    // The proofs cover the address and the table that follow.
    assert_eq!(
        hex::encode(&bytes_of(&request)[..69]),
        "ae9c37a723634bea3adf79d6088ed1d199c4af91b1d245b71407d31c2ecfba5f\
         01000000bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb010000000200000003000000\
         e803000028"
    );
    assert_eq!(
        hex::encode(bytes_of(&reply)),
        "4fdb4f2d57588bb70ebf91a9ddb4cf620bef83c3e5900e18f70983b1cfa8f445\
         010000002a000000"
    );
}

#[test]
fn a_host_that_serves_only_later_versions_is_given_up_at_once() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let place = listener.local_addr().unwrap().to_string();
    let greeting = [&b"TLJN\x02\0\x03\0"[..], &[0; 16]].concat();
    let host = std::thread::spawn(move || listener.accept()?.0.write_all(&greeting));
    let job = [("TAUTLINE_COORDINATOR", &*place), ("TAUTLINE_SECRET", "job")];
    let joining = detect_with(&[&job[..], &[("RANK", "1"), ("WORLD_SIZE", "2")]].concat());
    assert_says(joining.unwrap().exchange(&address(1)), "versions 2 to 3");
    host.join().unwrap().unwrap();
}
