//! The exported symbols, which the build script generates from the headers.
#![allow(clippy::redundant_closure, clippy::redundant_field_names, reason = "generated code")]

use crate::handler::Subject;
use crate::prelude::*;
use crate::{boundary, calls, fast_path};

include!(concat!(env!("OUT_DIR"), "/exports.rs"));
