//! What a caller can choose about a simulated network.

use std::time::Duration;

/// A network's settings. Start from [`Settings::default`] and assign to fields. A number below its
/// stated least value counts as that value.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The shortest time that anything takes to cross the network.
    pub min_delay: Duration,
    /// The longest such time. Most delays are far shorter.
    pub max_delay: Duration,
    /// Credits of each direction of a link that any message may spend: at least 1.
    pub data_credits: u16,
    /// Further credits for control messages: at least 1.
    pub control_credits: u16,
    /// Work requests that each send queue holds: at least 1.
    pub queue_depth: u16,
    /// The largest payload of one message: at least 1 KiB.
    pub max_payload_bytes: u32,
    /// How many sends and revocations in a hundred stay in flight. Such a send leaves only when
    /// its endpoint is next polled.
    pub in_flight_percent: u8,
    /// Whether endpoints have an RDMA card, with direct reads and writes, atomics and a loopback.
    /// Without one, the target's software serves reads and writes, as over TCP.
    pub card: bool,
    /// How much virtual time one run may take.
    pub time_limit: Duration,
    /// How many steps one run may take.
    pub step_limit: u64,
    /// The stack of each process, of which only what is touched takes memory: at least 64 KiB.
    pub stack_bytes: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            min_delay: Duration::from_micros(1),
            max_delay: Duration::from_micros(100),
            data_credits: 8,
            control_credits: 2,
            queue_depth: 8,
            max_payload_bytes: 4096,
            in_flight_percent: 10,
            card: true,
            time_limit: Duration::from_secs(600),
            step_limit: 100_000_000,
            stack_bytes: 1 << 20,
        }
    }
}

impl Settings {
    pub(super) fn within_bounds(self) -> Self {
        Self {
            max_delay: self.max_delay.max(self.min_delay),
            control_credits: self.control_credits.max(1),
            queue_depth: self.queue_depth.max(1),
            max_payload_bytes: self.max_payload_bytes.max(1024),
            stack_bytes: self.stack_bytes.max(64 << 10),
            ..self
        }
    }
}
