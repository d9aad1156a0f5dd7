//! Handles under an async runtime.

use std::time::Duration;

use tautline::{ErrorKind, Handle, Pump, Turn};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime::Builder;
use tokio::task::{JoinSet, yield_now};

use super::{job, on_each_transport, spawned};
use crate::support::everywhere::pattern;

#[expect(deprecated, reason = "its successor is unsafe, for a hazard that an `OwnedFd` rules out")]
async fn drive(mut pump: Pump) {
    let descriptor =
        AsyncFd::with_interest(pump.descriptor().unwrap(), Interest::READABLE).unwrap();
    loop {
        match pump.turn() {
            Turn::Idle => descriptor.readable().await.unwrap().clear_ready(),
            Turn::Busy => yield_now().await,
            Turn::Closed => return,
        }
    }
}

fn message(number: usize) -> Vec<u8> {
    pattern(if number.is_multiple_of(50) { 300_001 } else { 16 }, number)
}

/// Every receive is raced, and half of them are cancelled when they lose.
async fn race_receives(sender: Handle, receiver: Handle) {
    const COUNT: usize = 500;
    let sending = tokio::spawn(async move {
        for number in 0..COUNT {
            sender.issend(1, 0, message(number)).unwrap().await.unwrap();
        }
    });
    let (mut number, mut interruptions, mut random) = (0, 0, crate::support::seeds::rng(0));
    while number < COUNT {
        let mut receive = receiver.irecv(0, 0, vec![0u8; message(number).len()]).unwrap();
        let outcome = loop {
            tokio::select! {
                biased;
                outcome = &mut receive => break outcome,
                () = yield_now() => interruptions += 1,
            }
            if random.u8(..8) == 0 {
                receive.start_cancel();
                break receive.await;
            }
            if random.bool() {
                tokio::time::sleep(Duration::ZERO).await;
            }
        };
        match outcome {
            Ok((data, _)) => {
                assert!(data == message(number), "message {number} was lost");
                number += 1;
            }
            Err(failed) => assert_eq!(failed.error.kind(), ErrorKind::Cancelled),
        }
    }
    sending.await.unwrap();
    assert!(interruptions > 0);
}

#[test]
fn select_and_cancel_lose_no_message_with_progress_threads() {
    on_each_transport(|settings| {
        let runtime = Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
        let [sender, receiver] = job(&settings).map(spawned);
        runtime.block_on(race_receives(sender, receiver));
    });
}

#[test]
fn select_and_cancel_lose_no_message_when_the_runtime_drives() {
    on_each_transport(|settings| {
        Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let [sender, receiver] = job(&settings).map(|endpoint| {
                let (handle, pump) = endpoint.share();
                tokio::spawn(drive(pump));
                handle
            });
            race_receives(sender, receiver).await;
        });
    });
}

#[test]
fn a_receive_future_that_loses_a_select_loses_no_message() {
    const COUNT: usize = 300;
    on_each_transport(|settings| {
        let [sender, receiver] = job(&settings).map(spawned);
        let sends = Vec::from_iter((0..COUNT).map(|it| sender.isend(1, 0, message(it)).unwrap()));
        Builder::new_current_thread().build().unwrap().block_on(async {
            let (mut number, mut yields, mut losses) = (0, 1, 0);
            while number < COUNT {
                let timer = async {
                    for _ in 0..yields {
                        yield_now().await;
                    }
                };
                tokio::select! {
                    biased;
                    () = timer => (yields, losses) = (2 * yields, losses + 1),
                    outcome = receiver.recv(0, 0, vec![0u8; message(0).len()]) => {
                        let (data, status) = outcome.unwrap();
                        assert!(data[..status.bytes] == message(number), "{number} was lost");
                        (number, yields) = (number + 1, 1);
                    }
                }
            }
            assert!(losses >= COUNT);
        });
        sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
    });
}

#[test]
fn more_tasks_than_the_limit_allows_wait_for_room() {
    on_each_transport(|settings| {
        let [sender, receiver] = job(&settings.max_requests(4)).map(spawned);
        Builder::new_current_thread().build().unwrap().block_on(async {
            let mut tasks = JoinSet::new();
            for number in 0..100u64 {
                let (sender, receiver) = (sender.clone(), receiver.clone());
                tasks.spawn(async move { sender.send(1, 0, vec![number]).await.map(|_| 0) });
                tasks.spawn(async move { receiver.recv(0, 0, vec![0]).await.map(|got| got.0[0]) });
            }
            let total: u64 = tasks.join_all().await.into_iter().map(Result::unwrap).sum();
            assert_eq!(total, (0..100).sum());
            sender.close().await.unwrap();
        });
    });
}
