//! The snippets and commands of `docs/c-api.md` and `docs/mpi.md`.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::prefix::{Prefix, ROOT, installer, output};

fn blocks(page: &str, language: &str) -> Vec<String> {
    let page = fs::read_to_string(format!("{ROOT}/../docs/{page}")).unwrap();
    let opening = format!("```{language}\n");
    page.split(&opening).skip(1).map(|rest| rest.split_once("```").unwrap().0.into()).collect()
}

#[test]
fn the_c_snippets_work() {
    let (prefix, folder) = (Prefix::shared(), tempfile::tempdir().unwrap());
    let snippets = [blocks("c-api.md", "c"), blocks("mpi.md", "c")].concat();
    let frame = fs::read_to_string(format!("{ROOT}/tests/c/manual.c")).unwrap();
    assert_eq!(snippets.len(), frame.matches("#include \"snippet").count());
    for (index, snippet) in snippets.iter().enumerate() {
        fs::write(folder.path().join(format!("snippet{index}.c")), snippet).unwrap();
    }
    let program = folder.path().join("manual");
    output(prefix.linker("tests/c/manual.c", &program).arg("-I").arg(folder.path()));
    assert_eq!(output(&mut prefix.job("-n 2", program)), "ok\nok\n");
}

#[test]
#[ignore = "needs pkg-config and python3"]
fn the_commands_work() {
    // This folder stands in for the checkout and for the home folder.
    let folder = tempfile::tempdir().unwrap();
    symlink(ROOT, folder.path().join("ffi")).unwrap();
    symlink(format!("{ROOT}/tests/c/mpi_sum.c"), folder.path().join("program.c")).unwrap();
    // Cargo needs the real home, and the profile of these tests spares a build.
    let script = r#"
        real=("$@") home=$HOME HOME=$PWD
        scripts/install() { HOME=$home "${real[@]}" "$@"; }
    "#;
    let script = [vec![script.into()], blocks("c-api.md", "sh"), blocks("mpi.md", "sh")].concat();
    let (installer, mut bash) = (installer(), Command::new("timeout"));
    bash.args(["900", "bash", "-ec", &script.join("\n"), "bash"]).current_dir(&folder);
    bash.arg(installer.get_program()).args(installer.get_args()).env("TAUTLINE_CROWDED", "yes");
    for (name, value) in installer.get_envs() {
        bash.env(name, value.unwrap_or_default());
    }
    let said = output(&mut bash);
    assert_eq!(said.matches(" heard from ").count(), 9, "{said}");
    assert!(said.ends_with("\n6\n"), "{said}");
}
