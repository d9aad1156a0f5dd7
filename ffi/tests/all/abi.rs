//! `tests/abi.txt` lists what programs rely on. Lines may be added to it, and never changed.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use crate::prefix::{ROOT, output};

/// The type and the name in a declaration such as `const void *data` or `char text[16]`.
fn split(declaration: &str) -> (String, &str) {
    let (head, length) = declaration.split_at(declaration.find('[').unwrap_or(declaration.len()));
    match head.rfind([' ', '*']) {
        Some(end) => (format!("{}{length}", head[..=end].trim()), &head[end + 1..]),
        None => (head.to_owned(), ""),
    }
}

/// C that prints a struct's layout. A size-tagged one may grow, so its size is left out.
fn layout(name: &str, fields: &str) -> String {
    let mut code = String::new();
    for (kind, field) in fields.split(';').map(str::trim).filter(|one| !one.is_empty()).map(split) {
        code +=
            &format!(r#"printf("{name} at %4zu: {kind} {field}\n", offsetof({name}, {field}));"#);
    }
    if !fields.contains("struct_bytes") {
        code += &format!(r#"printf("{name} has %zu bytes\n", sizeof({name}));"#);
    }
    code
}

/// A function or a type, without the names of its parameters.
fn signature(declaration: &str) -> String {
    let Some((head, parameters)) = declaration.rsplit_once('(') else { return declaration.into() };
    let parameters = parameters.trim_end_matches(')').split(',');
    let kinds: Vec<_> = parameters.map(|parameter| split(parameter.trim()).0).collect();
    format!("{head}({})", kinds.join(", "))
}

/// Every constant, type, layout and function of the header, a line each.
fn facts() -> BTreeSet<String> {
    let header = fs::read_to_string(format!("{ROOT}/include/tautline.h")).unwrap();
    let lines = header.split_once("#define TAUTLINE_H").unwrap().1.lines().map(str::trim);
    let lines = lines.filter(|line| !line.starts_with("//") && !line.contains("extern \"C\""));
    let (directives, code): (Vec<_>, Vec<_>) = lines.partition(|line| line.starts_with('#'));
    let constants = directives.into_iter().filter(|line| line.starts_with("#define"));
    let mut facts: BTreeSet<_> =
        constants.filter(|line| !line.contains("_VERSION_")).map(str::to_owned).collect();

    let (mut code, mut printing) = (code.join(" "), String::new());
    while let Some((before, rest)) = code.split_once('{') {
        let (fields, after) = rest.split_once('}').unwrap();
        let (before, name) = before.rsplit_once("typedef struct").unwrap();
        printing += &layout(name.trim(), fields);
        code = format!("{before}{}", after.split_once(';').unwrap().1);
    }
    facts.extend(code.split(';').map(str::trim).filter(|one| !one.is_empty()).map(signature));

    let folder = tempfile::tempdir().unwrap();
    let (source, program) = (folder.path().join("layouts.c"), folder.path().join("layouts"));
    fs::write(&source, format!("{header}#include <stdio.h>\nint main(void) {{ {printing} }}"))
        .unwrap();
    output(Command::new("cc").arg(source).arg("-o").arg(&program));
    facts.extend(output(&mut Command::new(program)).lines().map(str::to_owned));
    facts
}

#[test]
fn the_header_keeps_every_promise_and_makes_none_unnoticed() {
    let promised = fs::read_to_string(format!("{ROOT}/tests/abi.txt")).unwrap();
    let (promised, facts) = (promised.lines().map(str::to_owned).collect(), facts());
    let beyond = |all: &BTreeSet<String>, some| Vec::from_iter(all.difference(some).cloned());
    let (broken, new) =
        (beyond(&promised, &facts).join("\n"), beyond(&facts, &promised).join("\n"));
    assert!(broken.is_empty(), "programs rely on these, which have changed or gone:\n{broken}");
    assert!(new.is_empty(), "add these to tests/abi.txt, if they are to last for ever:\n{new}");
}
