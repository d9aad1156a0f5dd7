//! The exported symbols, which the build script generates from the headers.
#![allow(clippy::redundant_closure, reason = "every function is generated in the same way")]

use crate::handler::Subject;
use crate::prelude::*;
use crate::{boundary, calls, fast_path};

include!(concat!(env!("OUT_DIR"), "/exports.rs"));
