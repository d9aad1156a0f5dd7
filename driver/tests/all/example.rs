//! The example runs as its documentation says.

use std::process::Command;

use crate::support::Watchdog;

#[test]
fn two_processes_trade_messages_and_memory() {
    let _watchdog = Watchdog::start();
    let output = Command::new(env!("CARGO"))
        .args(["run", "--quiet", "-p", "tautline-driver", "--example", "two_processes"])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        "100000 messages over shm add up to 5000050000\n\
         4194304 bytes read from the sender add up to 29360128\n"
    );
}
