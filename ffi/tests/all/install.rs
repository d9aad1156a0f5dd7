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
fn the_archive_offers_what_the_shared_library_does_and_no_more() {
    let names = |option: &str, library: &str| {
        let mut nm = Command::new("nm");
        nm.args([option, "--defined-only", "--just-symbols"]).arg(Prefix::shared().join(library));
        sorted_lines(&mut nm)
    };
    let (archive, api) =
        (names("--extern-only", "lib/libtautline.a"), names("--dynamic", "lib/libtautline.so"));
    assert_eq!(archive.iter().find(|name| !name.starts_with("tautline_")), None);
    assert_eq!(archive, api);
}

#[test]
fn the_archive_links_beside_another_rust_library() {
    let (prefix, folder) = (Prefix::shared(), tempfile::tempdir().unwrap());
    let [source, other, program] =
        ["other.rs", "libother.a", "beside"].map(|name| folder.path().join(name));
    let code = r#"
        #[unsafe(no_mangle)]
        extern "C" fn other_unwinds() -> bool {
            std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(()))).is_err()
        }"#;
    fs::write(&source, code).unwrap();
    // Optimised as a whole, it has a runtime of its own, as one from another compiler would.
    let mut rustc = Command::new("rustc");
    output(rustc.args(["--crate-type=staticlib", "-Clto"]).arg(source).arg("-o").arg(&other));
    let ours = prefix.join("lib/libtautline.a");
    for archives in [[&ours, &other], [&other, &ours]] {
        let mut cc = prefix.compiler("tests/c/beside.c", &program);
        cc.arg("-I").arg(prefix.join("include")).args(archives).args(["-ldl", "-lm"]);
        output(
            cc.args(cfg!(feature = "verbs").then_some(["-libverbs", "-lrdmacm"]).iter().flatten()),
        );
        assert_eq!(output(&mut prefix.job("-n 2", &program)), "ok\nok\n");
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
