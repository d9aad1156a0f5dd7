//! The headers and the library, against each other and against MPICH's standard ABI.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::program::{Prefix, ROOT, library, output};

const HEADER: &str = include_str!("../../include/mpi.h");
const EXTENSIONS: &str = include_str!("../../include/mpi-ext.h");

fn functions(header: &str) -> impl Iterator<Item = &str> {
    header.split("\nTAUTLINE_MPI(").skip(1).map(|rest| rest.split(',').nth(1).unwrap().trim())
}

fn mpich() -> PathBuf {
    let usual = || std::env::home_dir().unwrap().join(".cache/mpi-peers");
    std::env::var_os("MPI_PEERS").map_or_else(usual, PathBuf::from).join("mpich")
}

#[test]
fn exactly_the_declared_functions_are_exported() {
    let declared = functions(HEADER).chain(functions(EXTENSIONS));
    let declared: BTreeSet<_> =
        declared.flat_map(|name| [name.into(), format!("P{name}")]).collect();
    let symbols = output(Command::new("nm").args(["-D", "--defined-only"]).arg(library()));
    let exported = symbols.lines().filter_map(|line| line.split(' ').next_back());
    let exported: BTreeSet<String> = exported.map(Into::into).collect();
    assert_eq!(declared.symmetric_difference(&exported).collect::<Vec<_>>(), [""; 0]);
    assert!(output(Command::new("readelf").arg("-d").arg(library())).contains("[libmpi_abi.so.1]"));
}

#[test]
#[ignore = "needs MPICH: scripts/install-peers"]
fn values_and_layouts_are_those_of_mpich() {
    let names =
        HEADER.lines().filter_map(|line| line.strip_prefix("#define MPI")?.split(' ').next());
    let mut facts: Vec<_> =
        names.flat_map(|name| [format!("MPI{name}"), format!("sizeof(MPI{name})")]).collect();
    for name in ["MPI_Status", "MPI_Aint", "MPI_Offset", "MPI_Count", "MPI_Comm"] {
        facts.extend([format!("sizeof({name})"), format!("_Alignof({name})")]);
    }
    facts.extend(
        ["SOURCE", "TAG", "ERROR"].map(|field| format!("offsetof(MPI_Status, MPI_{field})")),
    );
    let lines = facts.iter().map(|fact| format!("printf(\"{fact} %ld\\n\", (long)({fact}));\n"));
    let text = format!(
        "#include <stddef.h>\n#include <stdio.h>\nint main(void) {{ {} }}",
        String::from_iter(lines)
    );

    let prefix = Prefix::new();
    let (source, program) = (prefix.join("facts.c"), prefix.join("facts"));
    fs::write(&source, text).unwrap();
    let [ours, theirs] =
        [PathBuf::from(ROOT).join("include/mpi.h"), mpich().join("include/mpi_abi.h")].map(
            |header| {
                output(
                    Command::new("cc")
                        .arg("-include")
                        .arg(header)
                        .arg(&source)
                        .arg("-o")
                        .arg(&program),
                );
                output(&mut Command::new(&program))
            },
        );
    assert_eq!(ours.lines().count(), facts.len());
    ours.lines().zip(theirs.lines()).for_each(|(ours, theirs)| assert_eq!(ours, theirs));
}

#[test]
#[ignore = "needs MPICH: scripts/install-peers"]
fn types_and_prototypes_are_those_of_mpich() {
    // C lets a type or a function be declared again, but only as the same.
    let (_, rest) = HEADER.split_once("} MPI_Status;").unwrap();
    let lines = rest.lines().filter(|line| !line.starts_with("#define MPI") && *line != "#endif");
    let lines = lines.take_while(|&line| line != "#ifdef __cplusplus");
    let prefix = Prefix::new();
    fs::write(prefix.join("again.c"), lines.collect::<Vec<_>>().join("\n")).unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-std=c11", "-fsyntax-only", "-include"]).arg(mpich().join("include/mpi_abi.h"));
    output(cc.arg(prefix.join("again.c")));
}

#[test]
#[ignore = "needs MPICH: scripts/install-peers"]
fn programs_built_with_mpich_run_unchanged() {
    for suite in ["collectives", "datatypes", "messages", "objects", "windows"] {
        let mut mpicc = Command::new(mpich().join("bin/mpicc_abi"));
        // The frame names two calls that MPICH lacks, and that these suites do not make.
        mpicc.env("MPICH_CC", "cc").args(["-DMPIX_Comm_agree(...)=1", "-DMPIX_Comm_shrink(...)=1"]);
        let program = Prefix::new().build_with(mpicc, suite);
        let libraries = output(program.command("ldd").arg(&program.path));
        assert!(
            libraries.contains(program.path.with_file_name("libmpi_abi.so.1").to_str().unwrap()),
            "{libraries}"
        );
        program.check(|_| true);
    }
}
