//! The promises of the manual that no other file tests.

use std::time::Duration;

use tautline::sim::{self, Fault, When};
use tautline::{Cause, ErrorKind, WorkStatus};

use crate::support::everywhere::{pattern, simulated};
use crate::support::processes::{Ranks, crash};

#[test]
fn a_bad_completion_reaches_every_request_with_its_rank_operation_and_status() {
    for &status in WorkStatus::ALL {
        let (network, settings) = simulated(status.code().into());
        let run = network.run_each(sim::job(&network, 2, &settings).unwrap(), |rank, endpoint| {
            let world = endpoint.world();
            if rank == 1 {
                return network.sleep(Duration::from_secs(1));
            }
            let open = [
                ("send", world.issend(1, 0, pattern(8, 0))),
                ("send", world.isend(1, 0, pattern(100_000, 0))),
                ("receive", world.irecv(1, 0, vec![0])),
            ];
            network.inject(When::After(Duration::from_millis(1)), Fault::Status(0, 1, status));
            let is_own = status.cause() == Cause::LocalFault;
            let kind = if is_own { ErrorKind::Local } else { ErrorKind::RankFailed };
            for (operation, request) in open {
                let error = request.unwrap().wait().unwrap_err().error;
                assert_eq!((error.kind(), error.rank()), (kind, Some(1)), "{error}");
                assert_eq!(
                    (error.work_status(), error.cause()),
                    (Some(status), Some(status.cause()))
                );
                let words = error.to_string();
                assert!(
                    words.starts_with(operation) && words.contains(&status.to_string()),
                    "{words}"
                );
            }
        });
        run.unwrap();
    }
}

#[test]
fn a_death_prints_nothing_and_no_signal_is_taken_over() {
    let signals = || {
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        let is_wanted =
            |line: &&str| ["SigBlk", "SigIgn", "SigCgt"].iter().any(|it| line.starts_with(it));
        Vec::from_iter(status.lines().filter(is_wanted).map(String::from))
    };
    for transport in ["shm", "tcp"] {
        let output =
            Ranks::new(2).env("TAUTLINE_TRANSPORT", transport).expect_death(1).try_run(|| {
                let (before, endpoint) = (signals(), tautline::init().unwrap());
                let world = endpoint.world();
                world.barrier().unwrap();
                if world.rank() == 1 {
                    crash();
                }
                let error = world.send(1, 0, &pattern(1 << 20, 0)).unwrap_err();
                assert_eq!((error.kind(), before.len()), (ErrorKind::RankFailed, 3));
                assert_eq!(signals(), before);
                // Nobody hears of this send's failure, not even from closing.
                drop(world.isend(1, 0, vec![0u8]));
            });
        output.into_iter().for_each(|output| assert_eq!(output.unwrap(), ""));
    }
}
