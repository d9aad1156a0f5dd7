//! The caller's code panics at each place where a handle or its pump runs it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, RawWaker, RawWakerVTable, Wake, Waker};

use tautline::{Deadline, Endpoint, ErrorKind, Handle, Operation, Settings, Source, Turn};

use super::{LARGE, alone, ended, job, on_each_transport, turn_until_idle};
use crate::support::everywhere::pattern;

/// Panics when it is dropped, woken or converted.
struct Bomb;

impl Drop for Bomb {
    fn drop(&mut self) {
        panic!("on purpose");
    }
}

impl From<Bomb> for Source {
    fn from(_: Bomb) -> Self {
        0.into()
    }
}

impl From<Bomb> for Deadline {
    fn from(_: Bomb) -> Self {
        Self::NEVER
    }
}

struct PanicsOnWake;

impl Wake for PanicsOnWake {
    fn wake(self: Arc<Self>) {
        panic!("on purpose");
    }
}

impl Wake for Bomb {
    fn wake(self: Arc<Self>) {}
}

fn panics_on_clone() -> Waker {
    static TABLE: RawWakerVTable = RawWakerVTable::new(|_| panic!("on purpose"), drop, drop, drop);
    // SAFETY: none of its functions uses the pointer.
    unsafe { Waker::from_raw(RawWaker::new(std::ptr::null(), &TABLE)) }
}

fn watch<T>(operation: &mut Operation<T>, waker: Waker) {
    assert!(Pin::new(operation).poll(&mut Context::from_waker(&waker)).is_pending());
}

fn panics(code: impl FnOnce()) -> bool {
    catch_unwind(AssertUnwindSafe(code)).is_err()
}

fn receive(handle: &Handle) -> Operation<tautline::Outcome<Vec<u8>>> {
    handle.irecv(0, 0, vec![0u8; LARGE]).unwrap()
}

type Case = fn(&Handle, &mut dyn FnMut());

/// In each case the caller's code panics. Some cases also start and drop a receive for tag 0.
const HARMLESS: [Case; 11] = [
    |handle, turn_until_idle| {
        let mut receive = receive(handle);
        watch(&mut receive, Arc::new(PanicsOnWake).into());
        turn_until_idle();
        assert!(receive.is_done());
    },
    |handle, turn_until_idle| {
        let mut receive = receive(handle);
        watch(&mut receive, Arc::new(Bomb).into());
        turn_until_idle();
        assert!(receive.is_done());
    },
    |handle, _| watch(&mut receive(handle), Arc::new(Bomb).into()),
    |handle, turn_until_idle| {
        let mut receive = receive(handle);
        watch(&mut receive, Arc::new(Bomb).into());
        assert!(panics(|| watch(&mut receive, Waker::noop().clone())));
        assert!(panics(|| watch(&mut receive, panics_on_clone())));
        turn_until_idle();
    },
    |handle, _| watch(&mut handle.room(), Arc::new(Bomb).into()),
    |handle, _| drop(handle.call(|_| Bomb)),
    |handle, turn_until_idle| {
        let call = handle.call(|_| Bomb).unwrap();
        turn_until_idle();
        assert!(panics(|| drop(call)));
    },
    |handle, turn_until_idle| {
        let until = handle.until(holding(Bomb, Some(7))).unwrap();
        turn_until_idle();
        assert_eq!(ended(until).unwrap(), 7);
    },
    |handle, _| drop(handle.until(holding(Bomb, None))),
    |handle, turn_until_idle| {
        let freed = handle.call(|it| it.world().duplicate().map(|it| (it.id(), it.free())));
        turn_until_idle();
        let (freed, bomb) = (handle.on(ended(freed.unwrap()).unwrap().unwrap().0), Bomb);
        let unrun = freed.start((), move |comm, ()| (drop(bomb), comm.ibarrier()).1).unwrap();
        turn_until_idle();
        assert_eq!(ended(unrun).unwrap_err().error.kind(), ErrorKind::Invalid);
    },
    |handle, _| {
        assert!(panics(|| drop(handle.irecv(Bomb, 0, vec![0u8]))));
        assert!(panics(|| drop(handle.close_by(Bomb))));
    },
];

fn holding(bomb: Bomb, value: Option<u8>) -> impl FnMut(&Endpoint) -> Option<u8> {
    move |_| {
        let _held = &bomb;
        value
    }
}

#[test]
fn a_panic_in_a_waker_a_destructor_or_a_conversion_harms_no_operation() {
    for case in HARMLESS {
        let (handle, mut pump) = alone(&Settings::default().max_requests(3));
        let send = handle.isend(0, 0, pattern(LARGE, 0)).unwrap();
        case(&handle, &mut || turn_until_idle(&mut pump));
        turn_until_idle(&mut pump);
        let receive = receive(&handle);
        turn_until_idle(&mut pump);
        assert!(ended(receive).unwrap().0 == pattern(LARGE, 0) && ended(send).is_ok());
        let _all_room = [(); 3].map(|()| handle.irecv(0, 1, vec![0u8]).unwrap());
        let close = handle.close();
        turn_until_idle(&mut pump);
        ended(close).unwrap();
    }
}

const FATAL: [fn(&Handle); 4] = [
    |handle| drop(handle.call(|_| -> () { panic!("on purpose") })),
    |handle| std::mem::forget(handle.until(|_| -> Option<()> { panic!("on purpose") })),
    |handle| drop(handle.start((), |_, ()| panic!("on purpose"))),
    |handle| {
        drop(handle.start(vec![0u8; LARGE], |comm, into| {
            let _receive = comm.irecv(1, 1, into)?;
            panic!("on purpose")
        }));
    },
];

#[test]
fn a_panic_in_a_closure_ends_every_operation_even_if_their_wakers_and_destructors_panic_too() {
    on_each_transport(|settings| {
        for (case, is_run) in FATAL.into_iter().flat_map(|case| [(case, false), (case, true)]) {
            let [endpoint, peer] = job(&settings);
            let (handle, mut pump) = endpoint.share();
            let mut send = handle.isend(1, 0, pattern(LARGE, 0)).unwrap();
            let mut receive = handle.irecv(1, 1, vec![7u8; LARGE]).unwrap();
            let mut until = handle.until(holding(Bomb, None)).unwrap();
            while peer.world().try_probe(0, 0).unwrap().is_none() {
                _ = pump.turn();
            }
            let _sends = [(); 2].map(|()| peer.world().isend(0, 1, pattern(LARGE, 1)).unwrap());
            case(&handle);
            let late = handle.until(holding(Bomb, None)).unwrap();
            watch(&mut send, Arc::new(PanicsOnWake).into());
            watch(&mut receive, Arc::new(Bomb).into());
            watch(&mut until, Arc::new(PanicsOnWake).into());
            if is_run {
                assert!(panics(|| drop(pump.run())));
            } else {
                assert!(panics(|| _ = pump.turn()));
                assert_eq!(pump.turn(), Turn::Closed);
            }

            let mut sent = ended(send).unwrap_err().buffer;
            let mut received = ended(receive).map_or_else(|failed| failed.buffer, |(it, _)| it);
            assert!(late.is_done() && ended(until).is_err());
            assert_eq!(ended(handle.close()).unwrap_err().kind(), ErrorKind::Local);
            sent.fill(0xff);
            received.fill(0xff);
            assert_eq!(peer.world().recv_vec::<u8>(0, 0).unwrap_err().rank(), Some(0));
            assert!(received.iter().all(|&byte| byte == 0xff));
        }
    });
}

#[test]
fn a_thread_that_panics_with_the_last_handle_fails_the_rank() {
    on_each_transport(|settings| {
        let [endpoint, peer] = job(&settings);
        let (handle, pump) = endpoint.share();
        let (thread, greeting) = (pump.spawn().unwrap(), handle.issend(1, 0, vec![1u8]).unwrap());
        peer.world().recv_vec::<u8>(0, 0).unwrap();
        greeting.wait().unwrap();
        assert!(panics(move || {
            let _last = handle;
            panic!("on purpose")
        }));
        assert_eq!(thread.join().unwrap().unwrap_err().kind(), ErrorKind::Local);
        assert_eq!(peer.wait_failure(Deadline::NEVER).unwrap().rank, 0);
    });
}
