//! PMI against a scripted server. The tests of the `tautline` command use real launchers.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use super::*;
use crate::join::launchers::pmi;

const OPENING: &str = "cmd=response_to_init pmi_version=1 rc=0\ncmd=my_kvsname kvsname=job\n\
                       cmd=get_result rc=0 msg=success value=(vector,(0,1,2))\n";

/// Joins as rank 1 of 2. Returns the result, and everything that the server received.
fn join_scripted(script: &str, hang_up: bool) -> (Result<AddressTable, JoinError>, String) {
    let (mut server, client) = UnixStream::pair().unwrap();
    rustix::io::fcntl_setfd(&client, rustix::io::FdFlags::empty()).unwrap();
    server.write_all(script.as_bytes()).unwrap();
    if hang_up {
        server.shutdown(Shutdown::Write).unwrap();
    }
    let number = client.as_raw_fd().to_string();
    let timeout = ("TAUTLINE_JOIN_TIMEOUT", if hang_up { "60s" } else { "1s" });
    let variables = [("PMI_FD", &*number), ("PMI_RANK", "1"), ("PMI_SIZE", "2"), timeout];
    let table = detect_with(&variables).and_then(|joining| Ok(joining.exchange(&address(1))?.0));
    assert_says(detect_with(&variables), "only once");
    client.shutdown(Shutdown::Write).unwrap();
    let mut heard = String::new();
    server.read_to_string(&mut heard).unwrap();
    (table, heard)
}

#[test]
fn a_rank_that_has_joined_finalises() {
    let script = format!(
        "{OPENING}cmd=barrier_out\ncmd=get_result rc=0 value=abcd\ncmd=put_result rc=0\n\
         cmd=barrier_out\ncmd=get_result value={}\ncmd=get_result value={}\ncmd=finalize_ack\n",
        address(0),
        address(1),
    );
    let (table, heard) = join_scripted(&script, true);
    assert_eq!(table.unwrap(), full_table(2));
    assert!(heard.starts_with("cmd=init pmi_version=1 pmi_subversion=1\n"));
    assert!(heard.ends_with("cmd=finalize\n"));
}

#[test]
fn a_barrier_that_never_ends_times_out_without_finalising() {
    let (table, heard) = join_scripted(OPENING, false);
    assert_says(table, "not every rank has reached");
    assert!(heard.ends_with("cmd=barrier_in\n"));
}

#[test]
fn a_refusal_is_quoted_and_an_endless_line_cut_off() {
    assert_says(join_scripted("cmd=response_to_init rc=-1 msg=busy\n", true).0, "msg=busy");
    assert_says(join_scripted(&"x".repeat(10_000), false).0, "answered");
}

#[test]
fn only_a_mapping_with_one_host_means_one_host() {
    for (mapping, expected) in [
        ("(vector,(0,1,4))", true),
        ("(vector,(0,1,1),(0,1,2))", true),
        ("(vector,(0,2,2))", false),
        ("(vector,(0,10,1))", false),
        ("(vector,(0,1,2),(1,1,1))", false),
        ("unknown", false),
    ] {
        assert_eq!(pmi::maps_to_one_host(mapping), expected, "{mapping}");
    }
}
