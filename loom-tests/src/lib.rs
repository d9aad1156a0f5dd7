//! Loom models of the shipped lock-free code.
//!
//! The shipped source files are compiled here, against a `sync` module made of loom's types.
//! `scripts/weaken-orderings` shows that the models need every ordering and fence in them.
#![cfg(test)]

#[path = "../../driver/src/ring/copy_policy.rs"]
mod copy_policy;
#[path = "../../driver/src/os/cpu.rs"]
#[expect(dead_code, reason = "the models need only its copy")]
mod cpu;
#[path = "../../driver/src/transport/shm/doorbell.rs"]
mod doorbell;
#[path = "../../driver/src/transport/shm/transfers/guarded.rs"]
mod guarded;
#[path = "../../driver/src/transport/shm/job.rs"]
mod job;
#[path = "../../driver/src/transport/shm/key_table.rs"]
mod key_table;
#[path = "../../driver/src/ring/mpsc.rs"]
mod mpsc;
#[path = "../../driver/src/transport/shm/poll_set.rs"]
#[expect(dead_code, reason = "only the driver uses all of it")]
mod poll_set;
#[path = "../../driver/src/ring/spsc.rs"]
#[expect(dead_code, reason = "only the driver uses all of it")]
mod spsc;

mod models;
mod ring_storage;
mod sync;

// The included files import from these modules of the driver, so here are stand-ins.

mod queue {
    pub mod queue_pair {
        pub type QueuePairId = u32;
    }
}

mod ring {
    pub(crate) use crate::{copy_policy, sync};
}

mod os {
    pub(crate) use crate::cpu;
}

mod transport {
    pub mod shm {
        pub(crate) use crate::key_table;
    }
}

mod types {
    pub type Header = [u64; 3];

    pub const CONTROL_PAYLOAD_BYTES: usize = 0;

    #[derive(Clone, Copy, PartialEq, Eq)]
    pub enum Lane {
        Data,
        Control,
    }
}
