//! Queue pairs, completion queues and credit flow control over shared memory, RDMA verbs and TCP.
//!
//! An [`Endpoint`] has one owner, who posts work and polls for [`Event`]s. The driver runs no
//! callbacks and keeps no backlog: a post without credit is refused. This crate is usable alone;
//! tags and communicators belong to the `tautline` crate.
//!
//! Documented items follow semantic versioning. Hidden items serve Tautline's other crates, and may
//! change in any release.
//!
//! ```
//! use tautline_driver::{Config, Endpoint, Event, Lane, Posted, Secret};
//!
//! let secret = Secret::new("known to both sides");
//! let mut alice = Endpoint::open(&Config::default(), &secret)?;
//! let mut bob = Endpoint::open(&Config::default(), &secret)?;
//! let to_bob = alice.add_peer(bob.address())?;
//!
//! // The first post makes the link, which needs both sides to poll.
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

// Each module imports only the modules above it.

// Plain values.
mod types;
// System calls and CPU copies.
mod os;
// The lock-free rings.
mod ring;
// Registered memory and keys.
mod memory;
// Queue pairs, the completion queue and credits.
mod queue;
// Shared memory, verbs and TCP.
mod transport;
// A peer's link, from first use to failure.
mod link;
// Dialing, authentication and the choice of a transport.
mod connect;
// The public calls.
mod endpoint;
// The simulated transport and host.
pub mod sim;

#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;

pub use endpoint::burst::Burst;
pub use endpoint::survey::survey;
pub use endpoint::{Armed, Endpoint};
pub use link::host::Waker;
pub use memory::{Access, Key, LazyRegistration, MemoryKind, Region, Span};
pub use os::cpu;
#[doc(hidden)]
pub use os::neighbour::peer_pid;
pub use queue::queue_pair::Plan;
pub use ring::mpsc;
pub use types::{
    Address, AddressError, Atomic, CONTROL_PAYLOAD_BYTES, Cause, Completion, Config, Error,
    ErrorKind, Event, Failure, Finding, Header, Lane, LinkInfo, Message, Operation, Peer, Posted,
    Reach, Result, Secret, ShmConfig, TcpConfig, Token, Transport, VerbsConfig, WorkStatus,
    contain,
};
