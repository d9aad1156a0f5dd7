//! A device's asynchronous events.

use super::device::Device;
use super::sys;
use crate::types::Cause;

pub(super) enum DeviceEvent {
    /// A queue pair has stopped by itself.
    Stopped(u32, Cause, &'static str),
    /// A queue pair that has stopped takes no more slots from the shared receive queue.
    LastReceive(u32),
    /// A port's state or address has changed.
    Port(u8, &'static str),
    /// Nothing on this device can go on.
    Fatal(&'static str),
    Other(u32),
    Harmless,
}

/// The next event. The device's event descriptor must not block.
pub(super) fn next(device: &Device) -> Option<DeviceEvent> {
    use DeviceEvent::{Fatal, Harmless, LastReceive, Other, Port, Stopped};

    let mut raw = sys::ibv_async_event::default();
    // SAFETY: the context is open.
    if unsafe { sys::ibv_get_async_event(device.context(), &mut raw) } != 0 {
        return None;
    }
    // SAFETY: used only for events of a queue pair, which lives until they are acknowledged.
    let pair = || unsafe { (*raw.element.qp).qp_num };
    // SAFETY: every bit pattern is an integer.
    let port = unsafe { raw.element.port_num } as u8;
    let event = match raw.event_type {
        0 => Fatal("a completion queue failed"),
        1 => Stopped(pair(), Cause::LocalFault, "the queue pair failed"),
        2 => Stopped(pair(), Cause::Protocol, "the peer made a request that the card forbids"),
        3 => Stopped(pair(), Cause::Protocol, "the peer used a key that is wrong or revoked"),
        // Established, drained, migrated, not migrated, and a receive queue's limit. None needs
        // action.
        4..=7 | 15 => Harmless,
        8 => Fatal("the device failed"),
        9 => Port(port, "the port is up"),
        10 => Port(port, "the port is down"),
        11 => Port(port, "the port's LID changed"),
        12 => Port(port, "the port's partition keys changed"),
        13 => Port(port, "the subnet manager changed"),
        14 => Fatal("the shared receive queue failed"),
        16 => LastReceive(pair()),
        17 => Port(port, "the subnet manager restarted"),
        18 => Port(port, "the port's GID table changed"),
        other => Other(other),
    };
    // SAFETY: it is the event that was just read.
    unsafe { sys::ibv_ack_async_event(&mut raw) };
    Some(event)
}
