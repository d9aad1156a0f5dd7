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

// The folders, from the bottom up. Each imports only those before it.
//
// types      plain values          transport  shared memory, verbs and TCP
// os         system calls          link       a peer's link, from first use to failure
// ring       lock-free rings       connect    dial, authenticate, choose a transport
// memory     regions and keys      endpoint   the public calls
// queue      queue pairs, credits  sim        the simulated transport and host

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

pub use endpoint::burst::Burst;
pub use endpoint::survey::survey;
pub use endpoint::{Armed, Endpoint};
pub use link::host::Waker;
pub use memory::{Access, Key, MemoryKind, Region, Span};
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
