//! Collectives, in simulations and on the real transports.

mod errors;
mod memory;
mod mismatches;
mod requests;
mod results;
