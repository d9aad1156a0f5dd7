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

mod connect;
mod endpoint;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;
mod heap;
#[doc(hidden)]
pub mod internal;
mod link;
mod memory;
mod os;
mod queue;
mod ring;
pub mod sim;
mod transport;
mod types;

pub use endpoint::{Armed, Endpoint};
pub use link::host::Waker;
pub use memory::{Access, Key, MemoryKind, Region, Span};
pub use os::cpu;
#[doc(hidden)]
pub use os::neighbour::peer_pid;
pub use ring::mpsc;
pub use transport::survey;
pub use types::{
    Address, AddressError, Atomic, CONTROL_PAYLOAD_BYTES, Cause, Completion, Config, Error,
    ErrorKind, Event, Failure, Finding, Header, Lane, LinkInfo, Message, Operation, Peer, Posted,
    Reach, Result, Secret, ShmConfig, TcpConfig, Token, Transport, VerbsConfig, WorkStatus,
    contain,
};
