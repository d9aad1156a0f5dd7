//! A collective or agreement that the pump refuses still uses up its turn.

use tautline::{Comm, Endpoint, ErrorKind, Handle, Op, Operation, Outcome, Request, sim};

use super::turn_until;
use crate::support::everywhere::simulated;

const LIMIT: u32 = 8;

/// Rank 0 goes through a handle, and has `first` refused. Rank 1 makes valid calls.
fn refuse_first<B: Send + 'static>(
    first: impl Fn(&Handle) -> Operation<Outcome<B>>,
    why: ErrorKind,
    second: impl Fn(&Handle) -> Operation<Outcome<(Vec<u64>, Vec<u64>)>>,
    other: impl Fn(Comm<'_>),
) {
    for seed in 0..4 {
        let (network, settings) = simulated(seed);
        let ranks = sim::job(&network, 2, &settings.max_requests(LIMIT)).unwrap();
        let run = network.run_each(ranks, |rank, endpoint: Endpoint| {
            if rank == 1 {
                other(endpoint.world());
                return endpoint.world().send::<u8>(0, 0, &[]).unwrap();
            }
            let (handle, mut pump) = endpoint.share();
            let (refused, _next) = (first(&handle), second(&handle));
            let failed = turn_until(&mut pump, Some(&network), refused).err().unwrap();
            assert_eq!(failed.error.kind(), why);
            let done = handle.irecv(1, 0, vec![0u8]).unwrap();
            turn_until(&mut pump, Some(&network), done).unwrap();
        });
        run.unwrap();
    }
}

fn fill_request_table(comm: Comm<'_>) -> Vec<Request<'_, Vec<u8>>> {
    Vec::from_iter(std::iter::from_fn(|| comm.irecv(1, 9, vec![0u8]).ok()))
}

fn allreduce(
    handle: &Handle,
    input: Vec<u64>,
    is_at_limit: bool,
) -> Operation<Outcome<(Vec<u64>, Vec<u64>)>> {
    let started = handle.start((input, vec![0]), move |comm, (input, sum)| {
        let _open = is_at_limit.then(|| fill_request_table(comm));
        comm.iallreduce(input, sum, Op::Sum)
    });
    started.unwrap()
}

fn sum(comm: Comm<'_>) -> tautline::Result<u64> {
    let mut sum = [0];
    comm.allreduce(&[1u64], &mut sum, Op::Sum).map(|()| sum[0])
}

#[test]
fn no_collective_takes_the_place_of_one_that_the_pump_has_refused() {
    for (len, why) in [(2, ErrorKind::Invalid), (1, ErrorKind::Retry)] {
        refuse_first(
            |handle| allreduce(handle, vec![1; len], why == ErrorKind::Retry),
            why,
            |handle| allreduce(handle, vec![100], false),
            |comm| assert_eq!(sum(comm).unwrap_err().kind(), ErrorKind::Abandoned),
        );
    }
}

#[test]
fn no_agreement_takes_the_place_of_one_that_the_pump_has_refused() {
    for (len, why) in [(2, ErrorKind::Invalid), (1, ErrorKind::Retry)] {
        let agree = |handle: &Handle, flag: Vec<u64>, is_at_limit: bool| {
            let started = handle.start(flag, move |comm, flag| {
                let _open = is_at_limit.then(|| fill_request_table(comm));
                comm.iagree(flag)
            });
            started.unwrap()
        };
        refuse_first(
            |handle| agree(handle, vec![1; len], why == ErrorKind::Retry),
            why,
            |handle| {
                drop(agree(handle, vec![6], false));
                allreduce(handle, vec![100], false)
            },
            |comm| {
                let mut flag = 3;
                assert_eq!(comm.agree(&mut 3).unwrap_err().kind(), ErrorKind::Abandoned);
                comm.agree(&mut flag).unwrap();
                assert_eq!((flag, sum(comm).unwrap()), (2, 101));
            },
        );
    }
}

#[test]
fn a_refused_receive_leaves_the_collectives_alone() {
    refuse_first(
        |handle| {
            // This call sees its refusal at once, so it uses up no turn.
            drop(handle.call(|it| drop(it.world().iallreduce(vec![1, 1], vec![0u64], Op::Sum))));
            let started = handle.start(vec![0u8], |comm, into| {
                let _open = fill_request_table(comm);
                comm.irecv(1, 0, into)
            });
            started.unwrap()
        },
        ErrorKind::Retry,
        |handle| allreduce(handle, vec![100], false),
        |comm| assert_eq!(sum(comm).unwrap(), 101),
    );
}
