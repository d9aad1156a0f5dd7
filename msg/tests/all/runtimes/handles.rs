//! Handles that are waited for by blocking, or whose pump the test turns by hand.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tautline::sim::{self, Fault, When};
use tautline::{Any, Endpoint, ErrorKind, Handle, Op, Operation, Settings, Turn};

use super::{LARGE, alone, ended, job, on_each_transport, spawned, turn_until_idle};
use crate::support::everywhere::{pattern, simulated};

#[test]
fn each_threads_sends_keep_their_order_through_a_full_ring() {
    const EACH: u64 = 3000;
    on_each_transport(|settings| {
        let [sender, receiver] = job(&settings);
        let (handle, pump) = sender.share();
        std::thread::scope(|threads| {
            let (full, is_full) = std::sync::mpsc::channel();
            for tag in 0..3 {
                let (handle, full) = (handle.clone(), full.clone());
                threads.spawn(move || {
                    for number in 0..EACH {
                        while let Err(refused) = handle.isend(1, tag, vec![number]) {
                            assert_eq!(refused.error.kind(), ErrorKind::Retry);
                            let _ = full.send(());
                            handle.room().wait();
                        }
                    }
                });
            }
            is_full.recv().unwrap();
            pump.spawn().unwrap();
            let mut next = [0; 3];
            for _ in 0..3 * EACH {
                let (number, status) = receiver.world().recv_vec::<u64>(0, Any).unwrap();
                assert_eq!(number, [next[status.tag as usize]]);
                next[status.tag as usize] += 1;
            }
        });
        handle.close().wait().unwrap();
    });
}

#[test]
fn past_the_request_limit_there_is_room_only_once_something_has_ended() {
    let (handle, mut pump) = alone(&Settings::default().max_requests(2));
    let [first, _second] = [0u64, 1].map(|tag| handle.irecv(0, tag, vec![0u8]).unwrap());
    let refused = handle.isend(0, 0, vec![5u8]).unwrap_err();
    assert_eq!((refused.error.kind(), refused.buffer), (ErrorKind::Retry, vec![5]));
    let room = handle.room();
    turn_until_idle(&mut pump);
    assert!(!room.is_done());
    drop(first);
    turn_until_idle(&mut pump);
    assert!(room.is_done() && handle.isend(0, 0, vec![5u8]).is_ok());
}

#[test]
fn a_dropped_receive_takes_nothing_whether_or_not_it_had_started() {
    for started in [false, true] {
        let (handle, mut pump) = alone(&Settings::default());
        if !started {
            drop(handle.isend(0, 0, vec![1u8]));
        }
        let dropped = handle.irecv(0, 0, vec![0u8]).unwrap();
        if started {
            turn_until_idle(&mut pump);
        }
        drop(dropped);
        drop(handle.isend(0, 0, vec![1u8]));
        let receives = [(); 2].map(|()| handle.irecv(0, 0, vec![0u8]).unwrap());
        turn_until_idle(&mut pump);
        assert_eq!(receives.map(|receive| receive.is_done()), [true, !started]);
    }
}

#[test]
fn a_dropped_send_goes_on_and_its_buffer_is_freed_at_its_end() {
    let (handle, mut pump) = alone(&Settings::default());
    let data = Arc::<[u8]>::from(pattern(LARGE, 0));
    drop(handle.isend(0, 0, data.clone()));
    turn_until_idle(&mut pump);
    assert_eq!(Arc::strong_count(&data), 2);
    let receive = handle.irecv(0, 0, vec![0u8; LARGE]).unwrap();
    turn_until_idle(&mut pump);
    assert!(ended(receive).unwrap().0 == *data && Arc::strong_count(&data) == 1);
}

#[test]
fn cancelling_hands_the_buffer_back_before_or_after_the_start() {
    for started in [false, true] {
        let (handle, mut pump) = alone(&Settings::default());
        let operations =
            [handle.issend(0, 0, vec![1u8]).unwrap(), handle.irecv(0, 1, vec![1u8]).unwrap()];
        let watch = handle.until(|_| None::<()>).unwrap();
        if started {
            turn_until_idle(&mut pump);
        }
        operations.iter().for_each(Operation::start_cancel);
        watch.start_cancel();
        turn_until_idle(&mut pump);
        for failed in operations.map(|operation| ended(operation).unwrap_err()) {
            assert_eq!((failed.error.kind(), failed.buffer), (ErrorKind::Cancelled, vec![1]));
        }
        assert_eq!(ended(watch).unwrap_err().kind(), ErrorKind::Cancelled);
    }
}

#[test]
fn a_waker_may_use_the_handle_and_is_called_once() {
    struct Resubmit(Handle, AtomicUsize);

    impl Wake for Resubmit {
        fn wake(self: Arc<Self>) {
            // Relaxed: all of this is on one thread.
            self.1.fetch_add(1, Ordering::Relaxed);
            drop((self.0.isend(0, 1, vec![2u8]), self.0.room()));
        }
    }

    let (handle, mut pump) = alone(&Settings::default());
    let task = Arc::new(Resubmit(handle.clone(), AtomicUsize::new(0)));
    let [mut first, second] = [0u64, 1].map(|tag| handle.irecv(0, tag, vec![0u8]).unwrap());
    let waker = Waker::from(task.clone());
    assert!(Pin::new(&mut first).poll(&mut Context::from_waker(&waker)).is_pending());
    turn_until_idle(&mut pump);
    drop(handle.isend(0, 0, vec![1u8]));
    turn_until_idle(&mut pump);
    assert_eq!((ended(second).unwrap().0, task.1.load(Ordering::Relaxed)), (vec![2], 1));
}

#[test]
fn closing_ends_everything_and_gives_every_caller_the_result() {
    for drop_the_pump in [false, true] {
        let (handle, mut pump) = alone(&Settings::default());
        let receive = handle.irecv(0, 0, vec![7u8]).unwrap();
        let watch = handle.until(|_| None::<()>).unwrap();
        drop(handle.isend(9, 0, vec![0u8]));
        let early = (!drop_the_pump).then(|| handle.close());
        if !drop_the_pump {
            assert_eq!(pump.turn(), Turn::Closed);
        }
        drop(pump);
        let failed = ended(receive).unwrap_err();
        assert_eq!((failed.error.kind(), failed.buffer), (ErrorKind::Cancelled, vec![7]));
        assert_eq!(ended(watch).unwrap_err().kind(), ErrorKind::Closed);
        assert_eq!(handle.isend(0, 0, vec![0u8]).unwrap_err().error.kind(), ErrorKind::Closed);
        assert!(handle.room().is_done());
        for close in early.into_iter().chain([handle.close()]) {
            assert!(ended(close).unwrap_err().to_string().contains("there is no rank 9"));
        }
    }
}

#[test]
fn a_failed_send_that_is_dropped_unread_is_reported_on_closing() {
    for read in [false, true] {
        let (handle, mut pump) = alone(&Settings::default());
        let send = handle.isend(9, 0, vec![0u8]).unwrap();
        turn_until_idle(&mut pump);
        assert!(read.then(|| ended(send)).is_none_or(|outcome| outcome.is_err()));
        drop(handle);
        assert_eq!(pump.run().is_ok(), read);
    }
}

#[test]
fn at_the_close_timeout_a_send_to_a_silent_peer_ends_with_its_buffer() {
    on_each_transport(|settings| {
        let settings = settings.driver(|config| config.close_timeout = Duration::from_millis(200));
        let [sender, silent] = job(&settings);
        let handle = spawned(sender);
        let send = handle.isend(1, 0, pattern(LARGE, 0)).unwrap();
        silent.world().probe(0, 0).unwrap();
        assert_eq!(handle.close().wait().unwrap_err().kind(), ErrorKind::TimedOut);
        assert!(ended(send).unwrap_err().buffer == pattern(LARGE, 0));
    });
}

#[test]
fn a_panic_on_the_pump_ends_all_operations_and_fails_the_rank() {
    on_each_transport(|settings| {
        let [handle, peer] = job(&settings).map(spawned);
        let receives = [&handle, &peer].map(|each| each.irecv(1 - each.world_rank(), 0, vec![7u8]));
        let mut culprit = handle.call(|_| panic!("on purpose")).unwrap();
        for receive in receives {
            assert_eq!(receive.unwrap().wait().unwrap_err().buffer, [7]);
        }
        assert_eq!(handle.close().wait().unwrap_err().kind(), ErrorKind::Local);
        let wait = std::panic::AssertUnwindSafe(|| culprit.wait_timeout(Duration::ZERO));
        assert!(std::panic::catch_unwind::<_, Option<tautline::Result<()>>>(wait).is_err());
    });
}

#[test]
fn collectives_other_communicators_and_failures_are_reachable() {
    for seed in 0..8 {
        let (network, settings) = simulated(seed);
        let network = &network;
        let run = network.run(|scope| {
            for (handle, pump) in
                sim::job(network, 3, &settings).unwrap().into_iter().map(Endpoint::share)
            {
                scope.spawn(move |_| pump.run());
                scope.spawn(move |_| use_everything(network, &handle));
            }
        });
        run.unwrap();
    }
}

fn use_everything(network: &sim::Network, world: &Handle) {
    fn wait<T>(network: &sim::Network, operation: Operation<T>) -> T {
        while !operation.is_done() {
            network.sleep(Duration::from_millis(1));
        }
        ended(operation)
    }
    let copy = world.call(|endpoint| endpoint.world().duplicate().unwrap().id()).unwrap();
    let copy = world.on(wait(network, copy).unwrap());
    let buffers = (vec![world.world_rank() as u32], vec![0u32]);
    let sum = copy.start(buffers, |comm, (mine, sum)| comm.iallreduce(mine, sum, Op::Sum));
    assert_eq!(wait(network, sum.unwrap()).unwrap().0.1, [3]);
    if world.world_rank() == 2 {
        network.sleep(Duration::from_secs(1));
        return network.inject(When::Now, Fault::Kill(2));
    }
    let wildcard = world.irecv(Any, 0, vec![0u8]).unwrap();
    let event = wait(network, world.until(Endpoint::poll_failure).unwrap()).unwrap();
    assert_eq!(event.rank, 2);
    assert_eq!(wait(network, wildcard).unwrap_err().error.rank(), Some(2));
}

#[test]
fn an_idle_progress_thread_uses_no_cpu() {
    on_each_transport(|settings| {
        let cpu = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
        let [handle, peer] = job(&settings).map(spawned);
        let greeting = peer.irecv(0, 0, vec![0u8]).unwrap();
        handle.issend(1, 0, vec![1u8]).unwrap().wait().unwrap();
        let _open = (greeting, handle.until(Endpoint::poll_failure), peer.irecv(0, 0, vec![0u8]));
        let (mut receive, before) = (handle.irecv(1, 0, vec![0u8]).unwrap(), cpu());
        assert!(receive.wait_timeout(Duration::from_secs(1)).is_none());
        assert!(cpu() - before < Duration::from_millis(50), "it took {:?}", cpu() - before);
    });
}
