//! Queue pairs, completion queues and credit flow control over shared memory, RDMA verbs and TCP.
//!
//! An [`Endpoint`] has one owner, who posts work and polls for [`Event`]s. It never calls back,
//! never queues behind the caller's back, and hands no result over except through its status.
//! Tags and communicators belong to the `tautline` crate; this one is usable without it.
//!
//! What this documentation shows follows semantic versioning. Hidden items serve Tautline's other
//! crates, and may change in any release.
//!
//! ```
//! use tautline_driver::{Config, Endpoint, Event, Lane, Posted, Secret};
//!
//! let secret = Secret::new("known to both sides");
//! let mut alice = Endpoint::open(&Config::default(), &secret)?;
//! let mut bob = Endpoint::open(&Config::default(), &secret)?;
//! let to_bob = alice.add_peer(bob.address())?;
//!
//! // The first post makes the link, which takes calls on both sides.
//! while alice.send(to_bob, Lane::Data, [1, 2, 3], &[b"hello"], None)? == Posted::NoCredit {
//!     let _ = (alice.poll(), bob.poll());
//! }
//! loop {
//!     if let Some(Event::Message(message)) = bob.wait(None) {
//!         assert_eq!((message.header, message.payload), ([1, 2, 3], &b"hello"[..]));
//!         break;
//!     }
//! }
//! # Ok::<(), tautline_driver::Error>(())
//! ```

mod address;
mod backend;
mod bootstrap;
mod config;
mod credit;
#[cfg(test)]
#[path = "credit/tests.rs"]
mod credit_tests;
mod endpoint;
mod error;
mod event;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;
mod heap;
mod host;
#[doc(hidden)]
pub mod internal;
mod layout;
mod links;
mod memory;
mod one_sided;
mod os;
mod pace;
mod peer;
mod shm;
pub mod sim;
mod software;
mod status;
mod submissions;
mod sync;
mod tcp;
mod transports;
mod unwind;
#[cfg(any(feature = "verbs", feature = "verbs-dlopen"))]
mod verbs;

pub use address::{Address, AddressError};
pub use config::{Config, Reach, Secret, ShmConfig, TcpConfig, Transport, VerbsConfig};
pub use endpoint::{Armed, Endpoint};
pub use error::{Cause, Error, ErrorKind, Failure, Operation, Result};
pub use event::{
    Atomic, CONTROL_PAYLOAD_BYTES, Completion, Event, Header, Lane, LinkInfo, Message, Posted,
    Token,
};
pub use host::Waker;
pub use memory::{Access, Key, MemoryKind, Region, Span};
pub use peer::Peer;
pub use status::WorkStatus;
pub use transports::{Finding, survey};

pub(crate) use layout::assert_layout;
pub(crate) use unwind::log;
