//! The stand-in itself catches what it claims to.

use std::process::Command;

use tautline_verbs_tests::{FOLDER, Fabric, Model, Port};

#[test]
fn a_program_that_breaks_each_rule_is_caught_each_time() {
    let output = Command::new(format!("{FOLDER}/rules")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
#[should_panic(expected = "the path's MTU does not fit the port")]
fn a_violation_fails_its_test() {
    let fabric = Fabric::default();
    let (mut a, _b) = crate::rig::pair(&fabric, Model::full());
    // The endpoint is not told that its port has changed.
    let port = Port::infiniband(1);
    a.card.set_port(1, Port { mtu_bytes: 256, ..port });
    drop(a.node.endpoint.loopback());
}
