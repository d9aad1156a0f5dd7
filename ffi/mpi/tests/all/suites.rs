//! The scenario programs, on each transport.

use std::path::Path;

use crate::program::{Prefix, Program, ROOT, Survives, output};

/// Those of `scenarios.c` that bound a time, or take much time or memory.
const HEAVY: [&str; 7] = [
    "unmatched_send_waits_in_place",
    "completed_means_on_the_wire",
    "flood_is_held_back",
    "broadcast_root_is_held_back",
    "last_message_first",
    "old_communicators_stay_gone",
    "waiting_is_free",
];

/// An emulated guest is slow to compile, so `scripts/test-verbs` brings the programs in a folder.
fn program(name: &str, transport: &'static str) -> Program {
    let program = match std::env::var_os("MPI_TEST_PROGRAMS") {
        Some(folder) => Prefix::new().adopt(Path::new(&folder).join(name)),
        None => Prefix::new().build(name),
    };
    program.env("TAUTLINE_TRANSPORT", transport)
}

macro_rules! suites {
    ($($suite:ident)+) => {$(
        mod $suite {
            fn check(transport: &'static str) {
                super::program(stringify!($suite), transport).check(|name| !super::HEAVY.contains(&name));
            }

            #[test]
            fn on_shm() {
                check("shm");
            }

            #[test]
            fn on_tcp() {
                check("tcp");
            }

            #[test]
            #[ignore = "needs an RDMA device"]
            fn also_on_verbs() {
                check("verbs");
            }
        }
    )+};
}

suites!(accumulates collectives datatypes errors messages mismatches objects scenarios windows);

#[test]
#[ignore = "takes long, needs 1 GiB, and bounds times"]
fn heavy_scenarios() {
    for transport in ["shm", "tcp"] {
        program("scenarios", transport).check(|name| HEAVY.contains(&name));
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn memory_is_registered_once_or_never_on_verbs() {
    program("registrations", "verbs").check(|_| true);
}

#[test]
fn a_full_heap_is_an_error() {
    program("memory", "shm").check(|_| true);
}

#[test]
fn the_limit_on_open_requests_makes_a_call_wait() {
    let program = program("messages", "shm").env("TAUTLINE_MAX_REQUESTS", "16");
    program.check(|name| name == "many_requests_at_once");
}

#[test]
fn an_exception_from_a_callback_reaches_the_caller() {
    let (prefix, source) = (Prefix::new(), format!("{ROOT}/tests/c/exceptions.cpp"));
    let path = prefix.join("exceptions");
    output(prefix.wrapper("mpicxx").args(["-std=c++17", &source, "-o"]).arg(&path));
    let (_, said) = prefix.adopt(path).run(2, "", Survives::Nothing);
    assert_eq!(said, "ok\n");
}
