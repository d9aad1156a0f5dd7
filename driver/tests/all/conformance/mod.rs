//! What every back end must do, seen through the public interface.
//!
//! Each case runs once per setup: `cargo test -p tautline-driver conformance::shm::` picks one.

mod bursts;
#[macro_use]
mod cases;
mod credits;
mod faults;
mod links;
mod memory;
mod messages;
mod setup;
mod waiting;

use setup::Setup;
use tautline_driver::Transport;

/// A setup on a real transport. The closure adjusts the settings of the nth endpoint.
macro_rules! real {
    ($(#[$attribute:meta])* $name:ident, $transport:ident, $adjust:expr) => {
        mod $name {
            use super::*;

            real_cases!([$(#[$attribute])*] Setup::real(Transport::$transport, $adjust));
        }
    };
}

macro_rules! simulated {
    ($name:ident, $adjust:expr) => {
        mod $name {
            use super::*;

            portable_cases!([] Setup::simulated($adjust));
        }
    };
}

simulated!(sim, |_| {});
simulated!(sim_cardless, |settings| settings.card = false);
simulated!(sim_minimal, |settings| {
    (settings.data_credits, settings.control_credits, settings.queue_depth) = (1, 1, 1);
    (settings.max_payload_bytes, settings.in_flight_percent) = (1024, 50);
});
real!(shm, Shm, |_, _| {});
real!(shm_small, Shm, |config, _| {
    config.shm.ring_bytes = 16 << 10;
    config.shm.single_copy = false;
});
real!(tcp, Tcp, |_, _| {});
real!(tcp_plain, Tcp, |config, _| config.tcp.io_uring = false);
real!(tcp_mixed, Tcp, |config, nth| config.tcp.io_uring = nth % 2 == 0);
real!(tcp_tiny, Tcp, |config, nth| {
    config.tcp.socket_buffer_bytes = Some(4096);
    config.tcp.receive_buffers = 1 + nth % 2;
});
real!(
    #[ignore = "needs an RDMA device"]
    verbs,
    Verbs,
    |_, _| {}
);
real!(
    #[ignore = "needs an RDMA device"]
    verbs_shallow,
    Verbs,
    |config, _| config.verbs.queue_depth = 16
);
