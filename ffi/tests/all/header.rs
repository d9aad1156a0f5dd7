//! The generated header.

use std::fs;
use std::process::Command;

use crate::prefix::{ROOT, output};

/// The sources that have something to export, in the header's order.
const SOURCES: &str = "result error types arguments state shared calls/endpoints calls/messages \
    calls/requests calls/communicators calls/groups calls/collectives calls/regions calls/windows \
    calls/accesses calls/epochs calls/faults calls/observing calls/shared";

const VERSION: &str = concat!(
    "\n// The version of this header. `tautline_version` gives that of the library.",
    concat!("\n#define TAUTLINE_VERSION_MAJOR ", env!("CARGO_PKG_VERSION_MAJOR")),
    concat!("\n#define TAUTLINE_VERSION_MINOR ", env!("CARGO_PKG_VERSION_MINOR")),
    concat!("\n#define TAUTLINE_VERSION_PATCH ", env!("CARGO_PKG_VERSION_PATCH")),
);

/// Spells the checked pointer types as the plain pointers that they are.
fn with_plain_pointers(mut source: String) -> String {
    for (wrapper, pointer) in [("Ptr<", "*mut "), ("Out<", "*mut "), ("In<", "*const ")] {
        while let Some(start) = source.find(wrapper) {
            let end = start + source[start..].find('>').unwrap();
            source.remove(end);
            source.replace_range(start..start + wrapper.len(), pointer);
        }
    }
    source.replace("context: Context", "context: *mut c_void")
}

fn generate() -> String {
    let read = |name| fs::read_to_string(format!("{ROOT}/src/{name}.rs")).unwrap();
    let source: String = SOURCES.split_whitespace().map(read).collect();
    let source = source.replace("//!", "//").replace("usize::MAX", "SIZE_MAX");
    // cbindgen leaves out a constant unless it knows all that the value names.
    let source = format!("pub const SIZE_MAX: usize = 0;\n{source}");
    let file = tempfile::Builder::new().suffix(".rs").tempfile().unwrap();
    fs::write(&file, with_plain_pointers(source)).unwrap();
    let mut config = cbindgen::Config::from_file(format!("{ROOT}/cbindgen.toml")).unwrap();
    config.after_includes = Some(VERSION.into());
    let mut header = Vec::new();
    cbindgen::Builder::new()
        .with_config(config)
        .with_src(&file)
        .generate()
        .unwrap()
        .write(&mut header);
    String::from_utf8(header).unwrap().replace("#define SIZE_MAX 0\n\n", "")
}

#[test]
fn the_header_is_current() {
    let (path, current) = (format!("{ROOT}/include/tautline.h"), generate());
    if std::env::var_os("UPDATE_HEADER").is_some() {
        fs::write(&path, &current).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == current,
        "it is stale: run this with UPDATE_HEADER=1"
    );
}

#[test]
#[ignore = "needs a C++ compiler"]
fn the_header_is_strict_c99_and_cxx17() {
    for (compiler, language, standard) in [("cc", "c", "-std=c99"), ("c++", "c++", "-std=c++17")] {
        let mut command = Command::new(compiler);
        command.args(["-x", language, standard, "-fsyntax-only"]);
        // Size-tagged structs are copied as bytes, so they must have no padding.
        command.args(["-Wall", "-Wextra", "-Wpadded", "-pedantic", "-Werror"]);
        output(command.arg(format!("{ROOT}/include/tautline.h")));
    }
}

#[test]
fn the_library_exports_what_the_header_declares_and_a_test_calls_each() {
    let header = fs::read_to_string(format!("{ROOT}/include/tautline.h")).unwrap();
    let calls = header.split('(').filter_map(|before| before.rsplit([' ', '*']).next());
    let mut declared: Vec<_> =
        calls.filter(|name| name.starts_with("tautline_") && !name.ends_with(')')).collect();
    declared.sort_unstable();

    let library = crate::prefix::Prefix::shared().join("lib/libtautline.so");
    let symbols = output(Command::new("nm").args(["-D", "--defined-only"]).arg(&library));
    let mut exported: Vec<_> = symbols.lines().filter_map(|line| line.rsplit(' ').next()).collect();
    exported.sort_unstable();
    assert_eq!(exported, declared);
    assert!(output(Command::new("readelf").arg("-d").arg(library)).contains("[libtautline.so.0]"));

    let tests = fs::read_dir(format!("{ROOT}/tests/c")).unwrap();
    let tests: String =
        tests.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    declared.retain(|name| {
        let name = &name["tautline_".len()..];
        !tests.contains(&format!("{name}(")) && !tests.contains(&format!("{name},"))
    });
    assert_eq!(declared, [""; 0], "no test calls these");
}
