//! A bounded, lock-free ring with many senders and one receiver.
//!
//! A sender claims a position by advancing the tail, and then fills that position's slot. The tail
//! also says whether the receiver is asleep and whether the ring is closed, so a claim cannot race
//! with sleeping or closing.

use std::sync::Arc;

use crate::ring::sync::{AtomicU64, Ordering, UnsafeCell};

const ASLEEP: u64 = 1;
const CLOSED: u64 = 2;
const POSITION_SHIFT: u32 = 2;

struct Slot<T> {
    /// The position for which the slot is free, or that position plus one once the slot is filled.
    turn: AtomicU64,
    value: UnsafeCell<Option<T>>,
}

struct Ring<T> {
    /// The next position to claim, shifted above the two flags. Every access is Relaxed, because
    /// the tail orders no data and its updates have one order among themselves.
    tail: AtomicU64,
    slots: Box<[Slot<T>]>,
}

// SAFETY: a slot's turn gives its value to one thread at a time, so values only move between them.
unsafe impl<T: Send> Sync for Ring<T> {}

impl<T> Ring<T> {
    fn slot(&self, position: u64) -> &Slot<T> {
        &self.slots[position as usize & (self.slots.len() - 1)]
    }
}

/// The sending end, which threads share.
pub struct Sender<T>(Arc<Ring<T>>);

/// The receiving end, which one thread owns.
pub struct Receiver<T> {
    ring: Arc<Ring<T>>,
    head: u64,
}

/// The outcome of [`Sender::push`].
#[derive(Debug, PartialEq, Eq)]
#[must_use = "the receiver may need waking, or the value may have come back"]
pub enum Pushed<V> {
    /// The value is in the ring.
    Done,
    /// The value is in the ring, and this sender must wake the receiver.
    WakeReceiver,
    /// The ring has no room. The value comes back.
    Full(V),
    /// The ring is closed. The value comes back.
    Closed(V),
}

/// A ring with room for at least `capacity` values.
pub fn ring<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    // With one slot, "filled" and "free for the next position" would be the same turn.
    let positions = 0..capacity.max(2).next_power_of_two() as u64;
    let slot = |position| Slot { turn: AtomicU64::new(position), value: UnsafeCell::new(None) };
    let ring = Arc::new(Ring { tail: AtomicU64::new(0), slots: positions.map(slot).collect() });
    (Sender(ring.clone()), Receiver { ring, head: 0 })
}

impl<T> Sender<T> {
    /// Appends `convert(value)`, or gives `value` back. The receiver waits for `convert`, which
    /// must be quick and not panic.
    pub fn push<V>(&self, value: V, convert: impl FnOnce(V) -> T) -> Pushed<V> {
        let ring = &*self.0;
        let mut tail = ring.tail.load(Ordering::Relaxed);
        let position = loop {
            let position = tail >> POSITION_SHIFT;
            if tail & CLOSED != 0 {
                return Pushed::Closed(value);
            }
            // Acquire: pairs with the Release in `pop`, which has emptied the slot.
            if ring.slot(position).turn.load(Ordering::Acquire) < position {
                return Pushed::Full(value);
            }
            let next = (position + 1) << POSITION_SHIFT;
            match ring.tail.compare_exchange(tail, next, Ordering::Relaxed, Ordering::Relaxed) {
                Ok(_) => break position,
                Err(newer) => tail = newer,
            }
        };
        let (slot, value) = (ring.slot(position), convert(value));
        // SAFETY: the slot is free for this position, which this thread alone has claimed.
        slot.value.with_mut(|place| unsafe { *place = Some(value) });
        // Release: pairs with the Acquire in `pop`.
        slot.turn.store(position + 1, Ordering::Release);
        if tail & ASLEEP == 0 { Pushed::Done } else { Pushed::WakeReceiver }
    }

    /// Refuses every later push. The caller wakes the receiver.
    pub fn close(&self) {
        self.0.tail.fetch_or(CLOSED, Ordering::Relaxed);
    }
}

impl<T> Receiver<T> {
    /// Takes the oldest value. `None` if there is none, or if its sender has yet to fill it in.
    pub fn pop(&mut self) -> Option<T> {
        let slot = self.ring.slot(self.head);
        // Acquire: pairs with the Release in `push`.
        if slot.turn.load(Ordering::Acquire) != self.head + 1 {
            return None;
        }
        // SAFETY: the slot has been filled, and no sender touches it before the store below.
        let value = slot.value.with_mut(|place| unsafe { (*place).take() });
        // Release: pairs with the Acquire in `push`.
        slot.turn.store(self.head + self.ring.slots.len() as u64, Ordering::Release);
        self.head += 1;
        value
    }

    /// Prepares for sleep. `true` if the ring is empty and open, in which case the next push is
    /// told to wake the receiver.
    pub fn arm(&mut self) -> bool {
        let (empty, tail) = (self.head << POSITION_SHIFT, &self.ring.tail);
        // Always write, since a plain read could find the flag of an earlier sleep.
        let tail = tail.fetch_or(ASLEEP, Ordering::Relaxed);
        tail & !ASLEEP == empty
    }

    /// Whether the ring is closed and every value has been popped.
    pub fn is_finished(&self) -> bool {
        self.ring.tail.load(Ordering::Relaxed) & !ASLEEP == self.head << POSITION_SHIFT | CLOSED
    }
}
