//! Endpoints that sleep as soon as they can. A lost wakeup is a deadlock, which loom reports.

use std::rc::Rc;

use loom::sync::{Condvar, Mutex};
use loom::thread;

use super::bounded;
use super::spsc::tiny;
use crate::doorbell::{BUCKETS, Doorbell, PollFlag};
use crate::key_table::WriteGuard;
use crate::poll_set::{PollSet, Pollable};
use crate::queue::queue_pair::QueuePairId;
use crate::ring_storage::{LoomStorage, ring};
use crate::spsc::{Consumer, Producer};
use crate::sync::Fencing;
use crate::types::Lane;

/// What peers see of an endpoint: its doorbell, and an edge-triggered eventfd.
#[derive(Default)]
struct ControlArea {
    doorbell: Doorbell,
    edge: Mutex<bool>,
    written: Condvar,
}

/// One end of a link, and the endpoint that it belongs to.
struct End {
    poll_flag: PollFlag,
    control: Rc<ControlArea>,
    id: QueuePairId,
}

struct Link {
    outgoing: Producer<LoomStorage>,
    incoming: Consumer<LoomStorage>,
    ours: Rc<End>,
    theirs: Rc<End>,
    active: bool,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Message(u64),
    Credit,
}

impl Link {
    fn notify(&self) {
        let End { poll_flag, control, id } = &*self.theirs;
        if poll_flag.call(&control.doorbell, id % BUCKETS, self.fencing()) {
            *control.edge.lock().unwrap() = true;
            control.written.notify_one();
        }
    }

    fn send(&mut self, word: u64) -> bool {
        let sent = self.outgoing.push(Lane::Data, 0, [word; 3], &[], 0);
        if sent {
            self.notify();
        }
        sent
    }

    fn next_in_burst(&mut self) -> Option<Event> {
        let record = self.incoming.look(0)?;
        self.outgoing.expect_reply(record.len);
        self.incoming.skip(record.len);
        self.outgoing.end_run();
        self.return_credit();
        Some(Event::Message(record.header[0]))
    }

    fn poll(&mut self) -> Option<Event> {
        self.return_credit();
        if self.outgoing.take_regained_credit() {
            return Some(Event::Credit);
        }
        let record = self.incoming.front().unwrap()?;
        self.incoming.skip(record.len);
        Some(Event::Message(record.header[0]))
    }
}

impl Pollable for Link {
    fn poll_flag(&self) -> &PollFlag {
        &self.ours.poll_flag
    }

    fn fencing(&self) -> Fencing {
        Fencing::Asymmetric
    }

    fn return_credit(&mut self) {
        if self.incoming.return_credit() {
            self.notify();
        }
    }

    fn has_work(&mut self) -> bool {
        self.incoming.peek().is_some() || self.outgoing.has_regained_credit()
    }

    fn active(&mut self) -> &mut bool {
        &mut self.active
    }
}

struct Endpoint {
    poll_set: PollSet<Link>,
    control: Rc<ControlArea>,
}

impl Endpoint {
    fn new() -> Self {
        Self { poll_set: PollSet::new(), control: Rc::default() }
    }

    /// Makes a link with this number, and returns the far end, which never parks.
    fn link(&mut self, id: QueuePairId) -> Link {
        let end = |control| Rc::new(End { poll_flag: PollFlag::default(), control, id });
        let (near, far) = (end(self.control.clone()), end(Rc::default()));
        let ((near_out, far_in), (far_out, near_in)) = (ring(tiny(2)), ring(tiny(2)));
        let link = |outgoing, incoming, ours: &Rc<End>, theirs: &Rc<End>| Link {
            outgoing,
            incoming,
            ours: ours.clone(),
            theirs: theirs.clone(),
            active: false,
        };
        self.poll_set.insert(id, link(near_out, near_in, &near, &far));
        link(far_out, far_in, &far, &near)
    }

    fn poll(&mut self) -> Option<Event> {
        let in_burst = self.poll_set.current().and_then(Link::next_in_burst);
        in_burst.or_else(|| self.poll_set.poll(&self.control.doorbell, Link::poll))
    }

    /// Sleeps, unless there is work or, once the links are parked, `is_idle` says otherwise.
    fn sleep(&mut self, is_idle: impl FnOnce() -> bool) {
        if self.poll_set.park_all() && is_idle() && self.control.doorbell.sleep() {
            let mut edge = self.control.edge.lock().unwrap();
            while !std::mem::take(&mut *edge) {
                edge = self.control.written.wait(edge).unwrap();
            }
        }
    }

    fn wait(&mut self) -> Event {
        loop {
            match self.poll() {
                Some(events) => return events,
                None => self.sleep(|| true),
            }
        }
    }
}

fn spawn_sender(mut link: Link, words: &'static [u64]) {
    thread::spawn(move || words.iter().for_each(|&word| assert!(link.send(word))));
}

#[test]
fn a_message_wakes_a_sleeper() {
    loom::model(|| {
        let mut endpoint = Endpoint::new();
        spawn_sender(endpoint.link(0), &[1]);
        assert_eq!(endpoint.wait(), Event::Message(1));
    });
}

#[test]
fn a_link_that_is_parked_again_wakes_the_receiver_again() {
    bounded(4, || {
        let mut endpoint = Endpoint::new();
        spawn_sender(endpoint.link(0), &[1, 2]);
        assert_eq!([endpoint.wait(), endpoint.wait()], [Event::Message(1), Event::Message(2)]);
    });
}

#[test]
fn two_senders_both_wake_the_receiver_whether_or_not_they_share_a_bucket() {
    for second in [1, BUCKETS] {
        bounded(2, move || {
            let mut endpoint = Endpoint::new();
            let links = (endpoint.link(0), endpoint.link(second));
            spawn_sender(links.0, &[1]);
            spawn_sender(links.1, &[2]);
            let mut events = [endpoint.wait(), endpoint.wait()];
            events.sort();
            assert_eq!(events, [Event::Message(1), Event::Message(2)]);
        });
    }
}

#[test]
fn credit_wakes_a_blocked_sender() {
    bounded(4, || {
        let mut endpoint = Endpoint::new();
        let mut far = endpoint.link(0);
        while endpoint.poll_set.get_mut(0).unwrap().send(0) {}
        thread::spawn(move || while far.poll().is_some() {});
        assert_eq!(endpoint.wait(), Event::Credit);
        assert!(endpoint.poll_set.get_mut(0).unwrap().send(0));
    });
}

#[test]
fn a_link_that_a_sweep_parks_comes_back_to_an_endpoint_that_never_sleeps() {
    loom::model(|| {
        let mut endpoint = Endpoint::new();
        let (mut far, _idle) = (endpoint.link(0), endpoint.link(1));
        let sending = thread::spawn(move || assert!(far.send(1)));
        endpoint.poll_set.sweep();
        let early = endpoint.poll();
        sending.join().unwrap();
        assert_eq!(early.or_else(|| endpoint.poll()), Some(Event::Message(1)));
    });
}

#[test]
fn a_wakeup_from_a_removed_link_hides_no_other() {
    bounded(2, || {
        let mut endpoint = Endpoint::new();
        let links = (endpoint.link(0), endpoint.link(BUCKETS));
        assert!(endpoint.poll_set.park_all());
        spawn_sender(links.0, &[1]);
        spawn_sender(links.1, &[2]);
        endpoint.poll_set.remove(0);
        assert_eq!(endpoint.poll_set.iter().count(), 1);
        assert_eq!(endpoint.wait(), Event::Message(2));
    });
}

#[test]
fn a_writer_that_leaves_wakes_the_revoker() {
    loom::model(|| {
        let mut endpoint = Endpoint::new();
        let (far, write_guard) = (endpoint.link(0), Rc::new(WriteGuard::default()));
        write_guard.open();
        assert!(write_guard.enter(1));
        let writer = write_guard.clone();
        thread::spawn(move || {
            writer.leave();
            far.notify();
        });
        while write_guard.is_writing_with(1) {
            endpoint.sleep(|| write_guard.is_writing_with(1));
            assert_eq!(endpoint.poll(), None);
        }
    });
}
