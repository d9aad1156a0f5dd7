//! What is said while a link is made or a job is joined.
#![no_main]

use tautline::fuzzing::run;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    run(&[tautline_launch::fuzzing::HANDSHAKE, tautline_driver::fuzzing::HANDSHAKE], bytes);
});
