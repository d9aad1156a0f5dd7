//! What a launcher's PMI server answers.
#![no_main]

use tautline::fuzzing::{PMI, run};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| run(&[PMI], bytes));
