//! What a launcher's PMI server answers.
#![no_main]

use tautline::fuzzing::run;
use tautline_launch::fuzzing::PMI;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| run(&[PMI], bytes));
