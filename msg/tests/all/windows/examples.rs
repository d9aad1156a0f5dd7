//! The Jacobi examples, which compare their result with the serial one.
#![expect(clippy::duplicate_mod, reason = "each example has the shared part as its own module")]

use crate::support::processes::Ranks;

#[path = "../../../examples/jacobi_messages.rs"]
mod by_messages;
#[path = "../../../examples/jacobi_windows.rs"]
mod by_windows;

#[test]
fn both_jacobi_examples_match_the_serial_answer() {
    for size in [1, 4] {
        Ranks::new(size).on_each_transport(|| by_messages::main().unwrap());
        Ranks::new(size).on_each_transport(|| by_windows::main().unwrap());
    }
}
