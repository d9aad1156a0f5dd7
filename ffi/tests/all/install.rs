//! What `scripts/install` leaves, used as the manual says.

use std::fs;
use std::process::Command;

use crate::prefix::{Prefix, ROOT, installer, output};

const RING: [&str; 3] = ["rank 0 heard from 2", "rank 1 heard from 0", "rank 2 heard from 1"];

fn sorted_lines(command: &mut Command) -> Vec<String> {
    let mut lines: Vec<_> = output(command).lines().map(str::to_owned).collect();
    lines.sort();
    lines
}

fn pkg_config(options: &[&str]) -> Vec<String> {
    let mut command = Command::new("pkg-config");
    command.env("PKG_CONFIG_PATH", Prefix::shared().join("lib/pkgconfig"));
    shlex::split(&output(command.args(options).arg("tautline"))).unwrap()
}

#[test]
#[ignore = "needs pkg-config"]
fn a_program_builds_through_pkg_config_shared_and_static() {
    let (prefix, folder) = (Prefix::shared(), tempfile::tempdir().unwrap());
    assert_eq!(pkg_config(&["--modversion"]), [env!("CARGO_PKG_VERSION")]);
    let mut archive = pkg_config(&["--cflags", "--libs", "--static"]);
    *archive.iter_mut().find(|flag| *flag == "-ltautline").unwrap() = "-l:libtautline.a".into();
    for (flags, shared) in [(pkg_config(&["--cflags", "--libs"]), true), (archive, false)] {
        let program = folder.path().join(format!("ring-{shared}"));
        output(prefix.compiler("examples/ring.c", &program).args(flags));
        let needs = output(Command::new("readelf").arg("-d").arg(&program));
        assert_eq!(needs.contains("[libtautline.so.0]"), shared, "{needs}");
        assert_eq!(sorted_lines(&mut prefix.job("-n 3", program)), RING);
    }
}

#[test]
#[ignore = "needs a C++ compiler"]
fn an_mpi_program_builds_through_the_wrappers() {
    let (prefix, folder) = (Prefix::shared(), tempfile::tempdir().unwrap());
    for wrapper in ["mpicc", "mpicxx", "mpic++"] {
        let program = folder.path().join(wrapper);
        let mut compiler = Command::new(prefix.join("bin").join(wrapper));
        output(compiler.arg(format!("{ROOT}/tests/c/mpi_sum.c")).arg("-o").arg(&program));
        assert_eq!(output(prefix.job("-n 3", program).env_remove("LD_LIBRARY_PATH")), "3\n");
    }
}

#[test]
fn a_staged_installation_names_only_its_final_place() {
    let (stage, place) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let prefix = place.path().join("final");
    output(installer().env("DESTDIR", stage.path()).arg(&prefix));
    assert!(!prefix.exists());
    let staged = stage.path().join(prefix.strip_prefix("/").unwrap());
    for file in ["bin/mpicc", "lib/pkgconfig/tautline.pc"] {
        let text = fs::read_to_string(staged.join(file)).unwrap();
        assert!(text.contains(prefix.to_str().unwrap()), "{text}");
        assert!(!text.contains(stage.path().to_str().unwrap()), "{text}");
    }
    for file in ["lib/libtautline.so", "lib/libmpi_abi.so", "include/mpi-ext.h"] {
        assert!(staged.join(file).exists(), "{file}");
    }
}

#[test]
fn the_installer_refuses_bad_arguments_before_it_builds() {
    let folder = tempfile::tempdir().unwrap();
    for arguments in
        [&[][..], &["--fast", "a"], &["a", "b"], &["a", "--features"], &["a${b}"], &["a,b"]]
    {
        let mut command = installer();
        let refusal = command.current_dir(&folder).args(arguments).output().unwrap();
        assert_eq!(refusal.status.code(), Some(2), "{arguments:?}: {refusal:?}");
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
#[ignore = "needs python3"]
fn python_embeds_it_through_ctypes() {
    let mut job = Prefix::shared().job("-n 3", "python3");
    assert_eq!(sorted_lines(job.arg(format!("{ROOT}/examples/ring.py"))), RING);
}
