//! What a caller or the environment hands in.
#![no_main]

use tautline::fuzzing::{BLOBS, run};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| run(&[BLOBS, tautline_launch::fuzzing::BLOBS], bytes));
