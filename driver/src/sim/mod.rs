//! A simulated network: many ordinary [`Endpoint`](crate::Endpoint)s in one thread, under a seeded
//! virtual clock, with delays and faults. The same seed and the same calls give the same run, in
//! one release.
//!
//! Blocking code runs in *processes*, which take turns whenever one calls its endpoint or sleeps.
//! [`check`] shrinks a [`Scenario`] that fails to the fewest faults and operations that still fail.
//!
//! ```
//! use std::time::Duration;
//! use tautline_driver::sim::{Fault, Network, Settings, When};
//! use tautline_driver::{Cause, Config, Event};
//!
//! let network = Network::new(7, Settings::default());
//! let endpoints = [(); 2].map(|()| network.endpoint(&Config::default()));
//! let addresses = endpoints.each_ref().map(|endpoint| endpoint.address().clone());
//! network.inject(When::After(Duration::from_secs(60)), Fault::Kill(1));
//!
//! let causes = network.run_each(endpoints, |me, mut endpoint| {
//!     let other = endpoint.add_peer(&addresses[1 - me]).unwrap();
//!     endpoint.connect(other).unwrap();
//!     loop {
//!         if let Some(Event::Failed(_, failure)) = endpoint.wait(None) {
//!             return failure.cause();
//!         }
//!     }
//! })?;
//! assert_eq!(causes, [Some(Cause::Crashed), Some(Cause::LocalFault)]);
//! # Ok::<(), tautline_driver::sim::Halt>(())
//! ```

mod backend;
mod card;
mod counters;
mod events;
mod fault;
mod host;
mod network;
mod noise;
mod process;
mod queue_pair;
mod run;
mod scenario;
mod settings;
mod shrink;
mod trial;
mod wire;
mod world;

pub use counters::{Counters, Traffic};
pub use fault::{Fault, When};
pub use network::Network;
pub use noise::Noise;
pub use run::{Halt, HaltKind, Process, Scope};
pub use scenario::Scenario;
pub use settings::Settings;
pub use shrink::{Shrunk, check, check_within};
