//! One card: its ports, its sysfs folder, its faults, and what it has seen.

use std::ffi::CString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::control::{self, Call, Connection, Counts, Model, Port, RawCard, RawHost};

/// A card of a [`crate::Host`].
#[derive(Clone)]
pub struct Card {
    raw: RawCard,
    sysfs: PathBuf,
}

impl Card {
    pub(crate) fn new(host: RawHost, name: &str, sysfs: PathBuf, model: Model) -> Self {
        let [name, path] =
            [name.as_bytes(), sysfs.as_os_str().as_bytes()].map(|it| CString::new(it).unwrap());
        // SAFETY: both strings end in a zero, and outlive the call.
        let raw = unsafe { control::standin_card(host, name.as_ptr(), path.as_ptr(), &model) };
        Self { raw, sysfs }
    }

    /// Adds or changes port 1 or 2, with no event. Its rate in sysfs is 100 Gb/s.
    pub fn set_port(&self, number: u8, port: Port) {
        control::standin_set_port(self.raw, number, &port);
        self.write_sysfs(&format!("ports/{number}/rate"), "100 Gb/sec (4X EDR)");
        for (index, gid) in port.gids.iter().enumerate().filter(|(_, gid)| gid.raw != [0; 16]) {
            let kind = if port.is_ethernet && !gid.is_roce_v1 { "RoCE v2" } else { "IB/RoCE v1" };
            self.write_sysfs(&format!("ports/{number}/gid_attrs/types/{index}"), kind);
        }
    }

    /// Writes a line to a file in the card's sysfs folder, such as `device/numa_node`.
    pub fn write_sysfs(&self, file: &str, line: &str) {
        let path = self.sysfs.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{line}\n")).unwrap();
    }

    /// What the card has been asked to do so far.
    pub fn counts(&self) -> Counts {
        control::standin_counts(self.raw)
    }

    /// Every queue pair that has ever been ready to send, oldest first.
    pub fn connections(&self) -> Vec<Connection> {
        let mut next = Connection::default();
        (0..)
            .map_while(|index| {
                control::standin_connection(self.raw, index, &mut next).then_some(next)
            })
            .collect()
    }

    /// Makes the next `times` such calls fail with this error number.
    pub fn refuse(&self, call: Call, error: i32, times: u32) {
        control::standin_refuse(self.raw, call, error, times);
    }

    /// Makes the next request of any send queue complete with this `ibv_wc_status`.
    pub fn fail_next_request(&self, status: u32) {
        control::standin_fail_next(self.raw, false, status);
    }

    /// Makes the next message that arrives complete with this `ibv_wc_status`.
    pub fn fail_next_receive(&self, status: u32) {
        control::standin_fail_next(self.raw, true, status);
    }

    /// Raises an `ibv_event_type` on every object that can have it, or on `port`, and does the
    /// damage that the event names.
    pub fn raise(&self, event: u32, port: u8) {
        control::standin_raise(self.raw, event, port);
    }

    /// The first step of a process's death: the card honours none of its keys.
    pub fn lose_keys(&self) {
        control::standin_lose_keys(self.raw);
    }

    /// The second step: its queue pairs fall silent.
    pub fn lose_queue_pairs(&self) {
        control::standin_lose_queue_pairs(self.raw);
    }
}
