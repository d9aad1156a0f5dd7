//! Threads push to a receiver that sleeps whenever the ring allows it.

use std::sync::Arc;

use loom::sync::Notify;
use loom::thread;

use super::bounded;
use crate::mpsc::{Pushed, Receiver, Sender, ring};

struct Submitter {
    sender: Sender<u32>,
    doorbell: Notify,
}

impl Submitter {
    fn new() -> (Arc<Self>, Receiver<u32>) {
        let (sender, receiver) = ring(2);
        (Arc::new(Self { sender, doorbell: Notify::new() }), receiver)
    }

    /// `false` if the ring is closed.
    fn submit(&self, value: u32) -> bool {
        loop {
            match self.sender.push(value, |value| value) {
                Pushed::Done => return true,
                Pushed::WakeReceiver => break self.doorbell.notify(),
                Pushed::Full(_) => thread::yield_now(),
                Pushed::Closed(_) => return false,
            }
        }
        true
    }

    fn spawn(self: &Arc<Self>, values: &'static [u32]) -> thread::JoinHandle<bool> {
        let this = self.clone();
        thread::spawn(move || values.iter().all(|&value| this.submit(value)))
    }

    /// `None` once the ring is finished.
    fn receive(&self, receiver: &mut Receiver<u32>) -> Option<u32> {
        loop {
            match receiver.pop() {
                Some(value) => return Some(value),
                None if receiver.is_finished() => return None,
                None if receiver.arm() => self.doorbell.wait(),
                None => thread::yield_now(),
            }
        }
    }
}

#[test]
fn values_pass_through_reused_slots_in_order_and_no_wakeup_is_lost() {
    bounded(3, || {
        let (submitter, mut receiver) = Submitter::new();
        submitter.spawn(&[1, 2, 3]);
        assert_eq!([(); 3].map(|()| submitter.receive(&mut receiver).unwrap()), [1, 2, 3]);
    });
}

#[test]
fn two_senders_never_share_a_slot() {
    bounded(2, || {
        let (submitter, mut receiver) = Submitter::new();
        let _threads = [&[1], &[2]].map(|values| submitter.spawn(values));
        let values = [(); 2].map(|()| submitter.receive(&mut receiver).unwrap());
        assert!(matches!(values, [1, 2] | [2, 1]));
    });
}

#[test]
fn a_push_that_races_with_closing_is_either_refused_or_received() {
    bounded(3, || {
        let (submitter, mut receiver) = Submitter::new();
        let taken = submitter.spawn(&[1]);
        submitter.sender.close();
        let received = std::iter::from_fn(|| submitter.receive(&mut receiver)).count();
        assert_eq!(received, usize::from(taken.join().unwrap()));
    });
}
