//! The hub and the operations of a shared endpoint, with a pump that sleeps whenever they let it.

#[path = "../../../msg/src/shared/hub.rs"]
#[expect(dead_code, reason = "only the pump uses all of it")]
#[expect(clippy::module_inception, reason = "the shipped files name each other")]
mod hub;
#[path = "../../../msg/src/shared/operation.rs"]
#[expect(dead_code, reason = "only the pump uses all of it")]
mod operation;
#[path = "../../../msg/src/shared/slot.rs"]
#[expect(dead_code, reason = "only the pump uses all of it")]
mod slot;

use std::sync::Arc;

use loom::thread;

use self::hub::{Command, Hub, HubRef, Inbox, Refusal};
use self::operation::{Kind, Operation};
use self::slot::Completer;
use super::bounded;

/// The `sync` module of those files, in loom's terms.
mod sync {
    pub(super) use loom::sync::Mutex;
    pub(super) use loom::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

    pub(super) use crate::mpsc;

    pub(super) struct Waker(pub std::sync::Arc<super::Doorbell>);

    impl Waker {
        pub fn wake(&self) {
            self.0.ring();
        }
    }

    pub(super) fn lock<T>(mutex: &Mutex<T>) -> loom::sync::MutexGuard<'_, T> {
        mutex.lock().unwrap()
    }

    pub(super) fn contain<R>(code: impl FnOnce() -> R) -> Option<R> {
        Some(code())
    }
}

// What they take from the rest of their crate.
type Result<T, E = String> = std::result::Result<T, E>;
type Deadline = u32;
type Ticket = u32;

struct Unclaimed;

impl Unclaimed {
    fn into_owned(self) -> Self {
        self
    }
}

trait Job: Send {
    fn open(self: Box<Self>) -> Completer<u32>;
}

impl Job for Completer<u32> {
    fn open(self: Box<Self>) -> Completer<u32> {
        *self
    }
}

/// An eventfd. Unlike loom's `Notify`, it never ends a wait that nobody has rung for.
#[derive(Default)]
struct Doorbell {
    rung: loom::sync::Mutex<bool>,
    sleeper: loom::sync::Condvar,
}

impl Doorbell {
    fn ring(&self) {
        *self.rung.lock().unwrap() = true;
        self.sleeper.notify_one();
    }

    fn clear(&self) {
        *self.rung.lock().unwrap() = false;
    }

    fn wait(&self) {
        let mut rung = self.rung.lock().unwrap();
        while !std::mem::take(&mut *rung) {
            rung = self.sleeper.wait(rung).unwrap();
        }
    }
}

impl std::task::Wake for Doorbell {
    fn wake(self: Arc<Self>) {
        self.ring();
    }
}

fn wait<T>(mut operation: Operation<T>) -> T {
    let doorbell = Arc::<Doorbell>::default();
    loop {
        match operation.take_or_wait(&doorbell.clone().into(), true) {
            std::task::Poll::Ready(value) => return value,
            std::task::Poll::Pending => doorbell.wait(),
        }
    }
}

struct Pump {
    hub: Arc<Hub>,
    inbox: Inbox,
    doorbell: Arc<Doorbell>,
}

impl Pump {
    fn new(limit: usize) -> (Self, Arc<HubRef>) {
        let doorbell = Arc::<Doorbell>::default();
        let (hub, inbox) = Hub::new(sync::Waker(doorbell.clone()), limit, 2);
        (Self { hub: hub.clone(), inbox, doorbell }, HubRef::new(hub))
    }

    fn sleep(&mut self) {
        if self.inbox.arm() { self.doorbell.wait() } else { thread::yield_now() }
    }

    /// Waits for a job or a command.
    fn next(&mut self) -> (Vec<Command>, Option<Completer<u32>>) {
        loop {
            let (commands, job) = self.inbox.next();
            if !commands.is_empty() || job.is_some() {
                return (commands, job.map(Job::open));
            }
            // Progress takes in wakeups, as it does any other event.
            self.doorbell.clear();
            self.sleep();
        }
    }
}

fn submit(hub_ref: &Arc<HubRef>) -> Result<Operation<u32>, Refusal> {
    let (operation, completer) = Operation::new(hub_ref, Kind::Receive);
    hub_ref.submit(Box::new(completer)).map(|()| operation).map_err(|(why, _)| why)
}

#[test]
fn a_job_wakes_the_pump_and_its_value_wakes_the_task() {
    bounded(3, || {
        let (mut pump, hub_ref) = Pump::new(2);
        let held = hub_ref.clone();
        let task = thread::spawn(move || wait(submit(&held).unwrap()));
        assert!(pump.next().1.unwrap().complete(7, None).is_none());
        assert_eq!(task.join().unwrap(), 7);
        assert_eq!(Arc::strong_count(pump.hub.waiter_token()), 1);
    });
}

#[test]
fn no_command_is_slept_through() {
    bounded(3, || {
        let (mut pump, hub_ref) = Pump::new(2);
        let held = hub_ref.clone();
        let task = thread::spawn(move || (0..2).for_each(|_| held.send(Command::Wake)));
        let mut count = 0;
        while count < 2 {
            count += pump.next().0.len();
        }
        task.join().unwrap();
    });
}

#[test]
fn a_drop_is_heard_of_before_the_next_job_of_its_thread() {
    bounded(3, || {
        let (mut pump, hub_ref) = Pump::new(2);
        let first = submit(&hub_ref).unwrap();
        let completer = pump.next().1.unwrap();
        let held = hub_ref.clone();
        let task = thread::spawn(move || {
            drop(first);
            submit(&held).unwrap()
        });
        let before = completer.started(1);
        assert!(!before.was_cancelled);
        let mut heard = before.was_dropped;
        loop {
            let (commands, job) = pump.next();
            heard |= commands.iter().any(|command| matches!(command, Command::Detach(1)));
            if job.is_some() {
                break assert!(heard);
            }
        }
        drop(task.join().unwrap());
    });
}

#[test]
fn the_message_of_a_dropped_operation_comes_back_exactly_once() {
    bounded(3, || {
        let (mut pump, hub_ref) = Pump::new(2);
        let operation = submit(&hub_ref).unwrap();
        let completer = pump.next().1.unwrap();
        let task = thread::spawn(move || drop(operation));
        let at_once = completer.complete(7, Some(Unclaimed)).is_some();
        task.join().unwrap();
        let commands = pump.inbox.commands();
        let later =
            commands.iter().filter(|command| matches!(command, Command::PutBack(_))).count();
        assert_eq!(usize::from(at_once) + later, 1);
    });
}

#[test]
fn a_cancellation_that_races_with_the_start_reaches_the_pump() {
    bounded(3, || {
        let (mut pump, hub_ref) = Pump::new(2);
        let operation = submit(&hub_ref).unwrap();
        let completer = pump.next().1.unwrap();
        let task = thread::spawn(move || {
            operation.start_cancel();
            operation
        });
        let before = completer.started(1);
        assert!(!before.was_dropped);
        if !before.was_cancelled {
            assert!(matches!(pump.next().0[..], [Command::Cancel(1)]));
        }
        drop(task.join().unwrap());
    });
}

#[test]
fn a_count_that_a_refused_job_held_is_room_for_whoever_waits() {
    bounded(2, || {
        let (mut pump, hub_ref) = Pump::new(3);
        // These fill the ring, so the next job takes the last count and is then refused.
        let _open = [submit(&hub_ref).unwrap(), submit(&hub_ref).unwrap()];
        let held = hub_ref.clone();
        let task = thread::spawn(move || assert_eq!(submit(&held).err(), Some(Refusal::RingFull)));
        while !pump.hub.has_room() {
            pump.doorbell.wait();
        }
        task.join().unwrap();
        while pump.inbox.next().1.is_some() {}
    });
}

#[test]
fn closing_begins_with_its_deadline_after_every_accepted_job_and_all_get_the_result() {
    bounded(2, || {
        let (mut pump, hub_ref) = Pump::new(2);
        let (closer, sender) = (hub_ref.clone(), hub_ref.clone());
        let closer = thread::spawn(move || {
            let [first, second] = [Some(5), None].map(|deadline| {
                let (operation, completer) = Operation::new(&closer, Kind::Notification);
                closer.close(Command::Close(deadline, completer));
                operation
            });
            (wait(first), wait(second))
        });
        let sender = thread::spawn(move || submit(&sender).is_ok());
        let (mut commands, mut jobs) = (Vec::new(), 0);
        let last = loop {
            let (more, job) = pump.inbox.next();
            commands.extend(more);
            jobs += usize::from(job.is_some());
            match pump.inbox.finished() {
                Some(last) => break last,
                None => pump.sleep(),
            }
        };
        commands.extend(last);
        assert!(matches!(commands[0], Command::Close(Some(5), _)));
        pump.hub.set_closed(&Err(String::new()));
        commands.into_iter().for_each(|command| command.complete_after_close(&Err(String::new())));
        assert_eq!(closer.join().unwrap(), (Err(String::new()), Err(String::new())));
        assert_eq!(jobs, usize::from(sender.join().unwrap()));
    });
}
