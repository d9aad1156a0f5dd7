//! A fabric and its hosts.

use std::ffi::CStr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU16, Ordering};

use tempfile::TempDir;

use crate::card::Card;
use crate::control::{self, Model, Port, RawFabric, RawHost};

/// Cards that may reach each other, and no other test's. Dropping it panics if there was a
/// violation, so declare it before the endpoints.
pub struct Fabric {
    raw: RawFabric,
    sysfs: TempDir,
    hosts: AtomicU16,
}

/// The cards that one endpoint sees.
#[derive(Clone)]
pub struct Host {
    raw: RawHost,
    number: u16,
    sysfs: PathBuf,
}

impl Default for Fabric {
    fn default() -> Self {
        let sysfs = TempDir::with_prefix("tautline-sysfs-").unwrap();
        Self { raw: control::standin_fabric(), sysfs, hosts: AtomicU16::new(0) }
    }
}

impl Fabric {
    /// Adds a host with no card.
    pub fn host(&self) -> Host {
        // Relaxed: only a counter.
        let number = self.hosts.fetch_add(1, Ordering::Relaxed) + 1;
        let sysfs = self.sysfs.path().join(number.to_string());
        Host { raw: control::standin_host(self.raw), number, sysfs }
    }

    /// Adds a host whose one card, `card0`, has one InfiniBand port, and enters that host.
    pub fn enter_new_host(&self, model: Model) -> Card {
        let host = self.host();
        host.enter();
        host.card("card0", model, Port::infiniband(host.number))
    }

    /// Stops or restarts all cards. While they are held, requests stay in their queues.
    pub fn hold(&self, is_held: bool) {
        control::standin_hold(self.raw, is_held);
    }

    /// Runs every request that can run, even while the cards are held.
    pub fn settle(&self) {
        control::standin_settle(self.raw);
    }

    /// From now on, a request that gets no answer exceeds its retries at once.
    pub fn skip_timeouts(&self) {
        control::standin_skip_timeouts(self.raw);
    }

    /// Takes the violations so far, one to a line.
    pub fn take_violations(&self) -> String {
        let lines = control::standin_take_violations(self.raw);
        if lines.is_null() {
            return String::new();
        }
        // SAFETY: the stand-in hands over a string from `malloc`.
        unsafe {
            let copy = CStr::from_ptr(lines).to_string_lossy().into_owned();
            libc::free(lines.cast());
            copy
        }
    }
}

impl Drop for Fabric {
    fn drop(&mut self) {
        let violations = self.take_violations();
        assert!(violations.is_empty() || std::thread::panicking(), "violations:\n{violations}");
    }
}

impl Host {
    /// Adds a card with one port.
    pub fn card(&self, name: &str, model: Model, port: Port) -> Card {
        let card = Card::new(self.raw, name, self.sysfs.join(name), model);
        card.set_port(1, port);
        card
    }

    /// Makes this host's cards the ones that the calling thread lists. Any thread may use a card
    /// that is open.
    pub fn enter(&self) {
        control::standin_enter(self.raw);
    }
}
