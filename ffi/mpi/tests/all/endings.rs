//! Starting, finalising and aborting, and the compiler wrappers.

use std::process::Command;

use crate::program::{Prefix, Survives, output, source};

#[test]
fn a_c99_program_begins_and_ends_under_a_profiler() {
    let prefix = Prefix::new();
    let mut mpicc = prefix.wrapper("mpicc");
    mpicc.args(["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]);
    let (outcome, said) = prefix.build_with(mpicc, "endings").run(2, "well", Survives::Nothing);
    assert_eq!((outcome.status(), said.as_str()), (0, ""));
}

#[test]
#[ignore = "needs a C++ compiler"]
fn a_cxx_program_begins_and_ends_under_a_profiler() {
    let prefix = Prefix::new();
    let mut mpicxx = prefix.wrapper("mpicxx");
    mpicxx.args(["-std=c++17", "-pedantic", "-Wall", "-Wextra", "-Werror", "-x", "c++"]);
    let (outcome, said) = prefix.build_with(mpicxx, "endings").run(2, "well", Survives::Nothing);
    assert_eq!((outcome.status(), said.as_str()), (0, ""));
}

#[test]
fn an_abort_or_a_fatal_error_ends_even_a_job_that_keeps_going() {
    let program = Prefix::new().build("endings");
    let manual = include_str!("../../../../docs/mpi.md").split_once("```text\n").unwrap().1;
    for (how, status, words) in [
        ("7", 7, "bufferedtautline: rank 1: MPI_Abort was called with code 7\n"),
        ("0", 0, "code 0"),
        ("256", 1, "code 256"),
        ("fatal", 6, manual.split_once("```").unwrap().0),
        ("early", 16, "MPI_Comm_rank: MPI_Init has not been called"),
    ] {
        let (outcome, said) = program.run(2, how, Survives::All);
        assert!(outcome.status() == status && said.contains(words), "{how}: {outcome:?}: {said}");
    }
}

#[test]
fn the_status_is_that_of_an_abort_and_not_of_the_errors_that_it_causes() {
    let program = Prefix::new().build("endings");
    for _ in 0..30 {
        let (outcome, said) = program.run(4, "waiting", Survives::All);
        assert_eq!(outcome.status(), 42, "{said}");
    }
}

#[test]
fn a_survivors_lines_are_in_the_file_when_the_job_has_been_ended() {
    let (outcome, said) = Prefix::new().build("endings").run(2, "output", Survives::Nothing);
    assert!(outcome.status() == 137 && said.contains("step 1\n"), "{outcome:?}: {said}");
}

#[test]
fn a_ranks_child_is_a_job_of_one_whose_abort_ends_no_other() {
    let (outcome, said) = Prefix::new().build("endings").run(2, "parent", Survives::Nothing);
    let holds = said.contains("a job of 1\n") && said.contains("went on\n");
    assert!(outcome.status() == 0 && holds, "{outcome:?}: {said}");
}

#[test]
fn the_wrapper_shows_a_command_that_works() {
    let prefix = Prefix::new();
    let show = |arguments: &[&str]| output(prefix.wrapper("mpicc").arg("-show").args(arguments));
    assert!(show(&[]).ends_with("-lmpi_abi\n") && !show(&["-c", "a.c"]).contains("-lmpi_abi"));
    let program = prefix.join("it's");
    output(
        Command::new("sh")
            .args(["-c", &show(&[&source("endings"), "-o", program.to_str().unwrap()])]),
    );
    output(Command::new(program).arg("well"));
}
