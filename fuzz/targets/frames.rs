//! What a linked peer sends.
#![no_main]

use tautline::fuzzing::{FRAMES, run};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    run(&[FRAMES, tautline_driver::fuzzing::FRAMES], bytes);
});
