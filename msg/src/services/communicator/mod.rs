//! Making communicators.

mod dropout;

pub(crate) use dropout::{Attempt, DROPPED_OUT, Lineage, on_dropped_out};
