//! Builds the stand-in against the system's `verbs.h`, and links this crate's tests to it.
//!
//! Its name is `libibverbs.so.1`, so the loader hands it to Tautline in place of the real one.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=standin");
    println!("cargo::rerun-if-changed=tests/rules.c");
    println!("cargo::rustc-check-cfg=cfg(standin)");
    if env::var_os("CARGO_FEATURE_VERBS").is_some() {
        return;
    }
    let has_header = compiler().args(["-E", "standin/objects.h"]).output();
    if !has_header.is_ok_and(|output| output.status.success()) {
        println!("cargo::rerun-if-changed=/usr/include/infiniband/verbs.h");
        println!("cargo::warning=the verbs tests are left out: install libibverbs-dev");
        return;
    }
    let folder = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    let library = folder.join("libibverbs.so.1");
    let files = fs::read_dir("standin").unwrap().map(|entry| entry.unwrap().path());
    let sources = files.filter(|path| path.extension().is_some_and(|ending| ending == "c"));
    let flags = ["-shared", "-fPIC", "-pthread", "-Wl,-soname,libibverbs.so.1,-Bsymbolic"];
    run(compiler().args(flags).args(sources), &library);

    let rpath = format!("-Wl,-rpath,{}", folder.display());
    run(compiler().arg("tests/rules.c").arg(&library).arg(&rpath), &folder.join("rules"));

    // No search path for the linker: Cargo would give it to every test of the workspace.
    println!("cargo::rustc-link-arg={}", library.display());
    println!("cargo::rustc-link-arg={rpath}");
    println!("cargo::rustc-cfg=standin");
}

fn compiler() -> Command {
    let mut command = cc::Build::new().opt_level(0).debug(true).get_compiler().to_command();
    command.args(["-std=gnu11", "-D_GNU_SOURCE"]);
    command
}

fn run(command: &mut Command, output: &Path) {
    assert!(command.arg("-o").arg(output).status().unwrap().success(), "{command:?} failed");
}
