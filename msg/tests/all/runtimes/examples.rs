//! The examples run as their documentation says.

use crate::support::processes::Ranks;

#[path = "../../../examples/epoll.rs"]
mod epoll;
#[path = "../../../examples/tokio_reactor.rs"]
mod tokio_reactor;
#[path = "../../../examples/tokio_select.rs"]
mod tokio_select;

#[test]
fn each_example_runs_on_three_ranks() {
    let examples: [(fn(), &str); 3] = [
        (|| epoll::main().unwrap(), "300 hops in 100 laps"),
        (|| tokio_reactor::main().unwrap(), "rank 0 heard from rank 2"),
        (|| tokio_select::main().unwrap(), "rank 2 reports 4"),
    ];
    for (main, words) in examples {
        if let Some(output) = Ranks::new(3).try_run(main) {
            assert!(output.as_ref().is_ok_and(|output| output.contains(words)), "{output:?}");
        }
    }
}
