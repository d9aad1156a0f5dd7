//! Checks that imports point one way in every library and binary of the workspace.
//!
//! 1. In a crate's root file, and in `services/mod.rs`, the `mod` lines give the order of the layers.
//!    A module may name only the modules above it. Put a comment between two `mod` lines, or rustfmt
//!    sorts them.
//! 2. At any depth, sibling folders form no cycle, not even by way of a file beside them.
//!
//! Every path counts, in macros too, and a re-exported name counts as the module that defines it.
//! Comments do not count, nor does code that is built only for tests or fuzzing.
//!
//! Run it with `cargo test -p tautline-import-tests`.
#![cfg(test)]

// Reads a crate's modules, and the paths in them.
mod parse;
// Finds the modules that a path names.
mod resolve;
// The two rules.
mod rules;

use std::path::Path;
use std::process::Command;

use serde_json::Value;

#[test]
fn imports_point_one_way() {
    let arguments = ["metadata", "--no-deps", "--offline", "--format-version=1"];
    let output = Command::new(env!("CARGO")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let workspace = Path::new(metadata["workspace_root"].as_str().unwrap());
    let read = |file: &Path| std::fs::read_to_string(workspace.join(file)).ok();

    let packages = metadata["packages"].as_array().unwrap();
    let targets = packages.iter().flat_map(|package| package["targets"].as_array().unwrap());
    let is_shipped = |kind: &str| kind == "bin" || kind.ends_with("lib");
    let roots: Vec<_> = targets
        .filter(|target| is_shipped(target["kind"][0].as_str().unwrap()))
        .map(|target| Path::new(target["src_path"].as_str().unwrap()))
        .map(|root| root.strip_prefix(workspace).unwrap())
        .collect();
    assert!(roots.contains(&Path::new("driver/src/lib.rs")), "{roots:?}");

    let check = |root: &&Path| rules::violations(&parse::read_crate(root, &read));
    let violations: Vec<_> = roots.iter().flat_map(check).collect();
    assert!(violations.is_empty(), "\n{}\n", violations.join("\n"));
}

fn violations_in(files: &[(&str, &str)]) -> Vec<String> {
    let read = |path: &Path| Some(files.iter().find(|it| Path::new(it.0) == path)?.1.to_owned());
    rules::violations(&parse::read_crate(Path::new("lib.rs"), &read))
}

#[test]
fn an_upward_import_is_found_however_it_is_written() {
    let root = "mod low; mod high; pub use high::{Thing as Renamed, inner::*};";
    let high = "pub struct Thing; pub mod inner { pub struct Deep; }
                #[macro_export] macro_rules! shout { () => {} }";
    let check = |low| violations_in(&[("lib.rs", root), ("low.rs", low), ("high.rs", high)]);
    assert_eq!(
        check("use crate::high::Thing;"),
        ["low.rs: `crate::high::Thing` is in `high`, which comes after `low` in lib.rs"]
    );
    for low in [
        "use super::{high::{self}};",
        "fn f(_: crate::Renamed) {}",
        "use crate::Deep;",
        "use crate::*; fn f(_: Renamed) {}",
        "use crate as root; type T = root::high::Thing;",
        "mod inline { fn f() { vec![self::super::super::high::Thing]; } }",
        "macro_rules! m { () => { $crate::high::Thing } }",
        "fn f() { crate::shout!() }",
        "#[cfg(not(test))] use crate::high;",
        "#[cfg(any(test, feature = \"verbs\"))] use crate::high;",
        "#[cfg(test)] fn f() {} use crate::high;",
        "struct S { #[cfg(test)] a: u8, b: crate::Deep }",
    ] {
        assert_eq!(check(low).len(), 1, "{low}");
    }
    for low in [
        "/// See [`crate::high`].\n fn f(high: u8) { other::high::f(); }",
        "#[cfg(test)] mod tests;",
        "#![cfg(test)] use crate::high;",
        "#[cfg(any(test, fuzzing))] pub(crate) fn f<A, B>() { crate::high::Thing; }",
        "use crate::*; struct Renamed; fn f(_: Renamed) {}",
    ] {
        assert_eq!(check(low), [""; 0], "{low}");
    }
}

#[test]
fn services_are_ordered_too() {
    let services = "mod first { use super::second; } mod second {}";
    assert_eq!(
        violations_in(&[("lib.rs", "mod services;"), ("services/mod.rs", services)]).len(),
        1
    );
}

#[test]
fn a_cycle_of_sibling_folders_is_found() {
    let check = |between| {
        violations_in(&[
            ("lib.rs", "mod top;"),
            ("top/mod.rs", "mod a; mod b; mod between;"),
            ("top/a/mod.rs", "use super::b::B;"),
            ("top/b.rs", "mod leaf; pub struct B;"),
            ("top/b/leaf.rs", "use crate::top::between::f;"),
            ("top/between.rs", between),
        ])
    };
    assert_eq!(check("pub fn f(_: super::b::B) {}"), [""; 0]);
    assert_eq!(
        check("pub fn f() { super::a::g() }"),
        ["the folders `a` and `b` form a cycle:
    top/a/mod.rs: `super::b::B` is in `b`
    top/b/leaf.rs: `crate::top::between::f` is in `between`
    top/between.rs: `super::a::g` is in `a`"]
    );
}
