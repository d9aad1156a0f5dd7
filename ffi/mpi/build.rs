//! Makes the Rust constants and the exported functions from the headers, so that they cannot
//! disagree: a call that is declared but not written, or has other arguments, does not compile.

use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

/// The calls that first try their function in `fast_path`.
const FAST_PATH: &[&str] = &[
    "MPI_Send",
    "MPI_Isend",
    "MPI_Issend",
    "MPI_Recv",
    "MPI_Irecv",
    "MPI_Wait",
    "MPI_Test",
    "MPI_Allreduce",
];

/// The structs of `arguments`, with the name and type of each field. A call gets each run of
/// parameters that has these types as one such struct.
const GROUPS: &[(&str, &[(&str, &str)])] = &[
    ("Data", &[("buf", "Buf"), ("count", "c_int"), ("datatype", "MPI_Datatype")]),
    ("Spread", &[("buf", "Buf"), ("counts", "In<c_int>"), ("displacements", "In<c_int>")]),
    ("Envelope", &[("rank", "c_int"), ("tag", "c_int"), ("comm", "MPI_Comm")]),
    (
        "Place",
        &[
            ("rank", "c_int"),
            ("disp", "MPI_Aint"),
            ("count", "c_int"),
            ("datatype", "MPI_Datatype"),
        ],
    ),
];

fn main() {
    println!("cargo::rerun-if-changed=include");
    println!("cargo::rerun-if-changed=src/reduction/long_double.c");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libmpi_abi.so.1");
    cc::Build::new().file("src/reduction/long_double.c").compile("long_double");
    println!("cargo::rerun-if-changed=src/exception.c");
    // `tautline_catch` sets its own personality routine, so it needs an unwind table without
    // another.
    let flags = ["-fasynchronous-unwind-tables", "-fno-exceptions", "-fno-lto"];
    cc::Build::new().file("src/exception.c").flags(flags).compile("exception");

    let headers = ["include/mpi.h", "include/mpi-ext.h"]
        .map(|path| fs::read_to_string(path).expect("the headers come with the crate"))
        .concat();
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    let constants: String = headers.lines().filter_map(constant).collect();
    let exports: String = headers.split("\nTAUTLINE_MPI(").skip(1).map(export).collect();
    fs::write(out.join("constants.rs"), constants).expect("OUT_DIR is writable");
    fs::write(out.join("exports.rs"), exports).expect("OUT_DIR is writable");
}

/// Reads `#define NAME 1`, `#define NAME (-1)` or `#define NAME ((Type)1)`.
fn constant(line: &str) -> Option<String> {
    let (name, value) = line.strip_prefix("#define ")?.split_once(' ')?;
    let value = value.trim().trim_matches(['(', ')']);
    let (kind, number) = value.split_once(')').unwrap_or(("int", value));
    if !name.starts_with("MPI") || number.starts_with("MPI") {
        return None;
    }
    let (kind, value) = match kind {
        "int" | "MPI_Offset" => (rust_type(kind), number.to_owned()),
        _ if kind.ends_with('*') => ("usize".to_owned(), number.to_owned()),
        _ => (kind.to_owned(), format!("{kind}({number})")),
    };
    Some(format!("#[doc = \"`{line}`\"]\npub const {name}: {kind} = {value};\n"))
}

/// Reads `result, name, (parameters));` and defines the function under both of its names.
fn export(declaration: &str) -> String {
    let (declaration, _) = declaration.split_once("));").expect("a declaration ends with `));`");
    let (head, parameters) = declaration.split_once('(').expect("a declaration has parameters");
    let [result, name, _] = head.split(',').map(str::trim).collect::<Vec<_>>()[..] else {
        panic!("`{head}` is not a result and a name");
    };
    let parameters: Vec<_> = parameters.split(',').filter_map(parameter).collect();
    let list = |show: fn(&(&str, String)) -> String| {
        parameters.iter().map(show).collect::<Vec<_>>().join(", ")
    };
    let formal = list(|(name, kind)| format!("{name}: {kind}"));
    let actual = list(|(name, _)| name.to_string());
    let grouped = grouped(&parameters);

    // Errors go to the handler of the first communicator or window among the arguments.
    let subject = parameters.iter().find_map(|(name, kind)| match kind.as_str() {
        "MPI_Comm" => Some(format!("Subject::Comm({name})")),
        "MPI_Win" => Some(format!("Subject::Win({name})")),
        _ => None,
    });
    let subject = subject.unwrap_or_else(|| "Subject::Nothing".to_owned());
    let mut body = format!("calls::{name}({grouped})");
    if result == "int" {
        // These calls can also tell the program that a freed receive has its message.
        if ["_Win_", "_Comm_", "_Cart_", "robe"].iter().any(|family| name.contains(family)) {
            body = format!("{body}.inspect(|()| crate::request::unpack_detached())");
        }
        body = format!("boundary::call(\"{name}\", {subject}, move || {body})");
    }

    let signature = format!("({formal}) -> {}", rust_type(result));
    // `boundary` throws a callback's exception again, so the call must be able to unwind.
    let abi = if result == "int" { "C-unwind" } else { "C" };
    let define = |name: &str, body: &str| {
        format!("#[inline(never)]\nextern \"{abi}\" fn {name}{signature} {{ {body} }}\n")
    };
    let mut code = String::new();
    if FAST_PATH.contains(&name) {
        // Cold, so that the fast path keeps its state in registers.
        code = format!("#[cold]\n{}", define(&format!("general_{name}"), &body));
        let (fast, general) = (format!("fast_path::{name}"), format!("general_{name}"));
        let calls = format!("move || {fast}({grouped}), move || {general}({actual})");
        body = format!("boundary::fast_first(\"{name}\", move || {subject}, {calls})");
    }
    code += &define(&format!("run_{name}"), &body);
    for prefix in ["", "P"] {
        let head =
            format!("#[unsafe(no_mangle)]\nunsafe extern \"{abi}\" fn {prefix}{name}{signature}");
        writeln!(code, "{head} {{ run_{name}({actual}) }}").expect("a string grows");
    }
    code
}

/// The arguments for a call, with [`GROUPS`] in place of their parameters.
fn grouped(mut parameters: &[(&str, String)]) -> String {
    let mut arguments = Vec::new();
    while let Some((first, _)) = parameters.first() {
        let group = GROUPS.iter().find(|(_, fields)| {
            let kinds = parameters.iter().take(fields.len()).map(|(_, kind)| kind.as_str());
            kinds.eq(fields.iter().map(|(_, kind)| *kind))
        });
        arguments.push(group.map_or(first.to_string(), |(group, fields)| {
            let pairs = fields.iter().zip(parameters);
            let pairs: Vec<_> =
                pairs.map(|((field, _), (name, _))| format!("{field}: {name}")).collect();
            format!("{group} {{ {} }}", pairs.join(", "))
        }));
        parameters = &parameters[group.map_or(1, |(_, fields)| fields.len())..];
    }
    arguments.join(", ")
}

/// The name and Rust type of a parameter. `void` and `...` have none.
fn parameter(text: &str) -> Option<(&str, String)> {
    let text = text.trim();
    let (kind, name) = text.split_at(text.rfind([' ', '*'])? + 1);
    Some(match name.split_once('[') {
        Some((name, _)) => (name, "Out<[c_int; 3]>".to_owned()),
        None => (name, rust_type(kind.trim())),
    })
}

fn rust_type(kind: &str) -> String {
    match (kind, kind.strip_suffix('*').map(str::trim)) {
        ("int", _) => "c_int".to_owned(),
        ("char", _) => "u8".to_owned(),
        ("double", _) => "f64".to_owned(),
        (_, Some("void" | "const void")) => "Buf".to_owned(),
        (_, Some(target)) if target.ends_with("_function") => format!("Callback<{target}>"),
        (_, Some(target)) => match target.strip_prefix("const ") {
            Some(target) => format!("In<{}>", rust_type(target)),
            None => format!("Out<{}>", rust_type(target)),
        },
        (_, None) => kind.to_owned(),
    }
}
