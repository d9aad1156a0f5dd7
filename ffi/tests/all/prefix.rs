//! Installing Tautline, and building and running programs with what has been installed.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");
/// An emulated guest is slow to compile, so `scripts/test-verbs` names an installation in this
/// variable, and puts the programs in its `bin`.
pub const PREBUILT: &str = "C_TEST_PREFIX";

/// What a command prints. It must succeed.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let output =
        command.stdin(Stdio::null()).output().unwrap_or_else(|why| panic!("{command:?}: {why}"));
    let [out, errors] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success(), "{command:?}: {}\n{out}{errors}", output.status);
    out
}

/// `scripts/install`, with the profile and features of these tests, so that it has little to build.
pub fn installer() -> Command {
    let mut command = Command::new(format!("{ROOT}/../scripts/install"));
    command.env("CARGO_TARGET_DIR", Path::new(SCRATCH).parent().unwrap()).env_remove("DESTDIR");
    command.args(["--profile", if cfg!(debug_assertions) { "dev" } else { "release" }]);
    if cfg!(feature = "verbs") {
        command.args(["--features", "verbs"]);
    }
    command
}

pub struct Prefix(PathBuf);

impl Prefix {
    /// One installation for all tests. Its path has characters that break a script that fails to
    /// quote it.
    pub fn shared() -> &'static Self {
        static PREFIX: OnceLock<Prefix> = OnceLock::new();
        PREFIX.get_or_init(|| {
            if let Some(path) = std::env::var_os(PREBUILT) {
                return Self(path.into());
            }
            let path = Path::new(SCRATCH).join("it's a prefix & #1");
            if path.exists() {
                std::fs::remove_dir_all(&path).unwrap();
            }
            output(installer().arg(&path));
            Self(path)
        })
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// A strict C compiler that is about to turn `source` into `program`.
    pub fn compiler(&self, source: &str, program: &Path) -> Command {
        let mut cc = Command::new("cc");
        cc.args(["-std=c99", "-g", "-Wall", "-Wextra", "-pedantic", "-Werror", "-pthread"]);
        cc.arg(format!("{ROOT}/{source}")).arg("-o").arg(program);
        cc
    }

    /// As [`Prefix::compiler`], with the header and the shared library.
    pub fn linker(&self, source: &str, program: &Path) -> Command {
        let mut cc = self.compiler(source, program);
        cc.arg("-I").arg(self.join("include")).arg("-L").arg(self.join("lib")).arg("-ltautline");
        cc
    }

    /// Runs a job under a watchdog. `options` are those of `tautline run`.
    pub fn job(&self, options: &str, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("timeout");
        command.arg("300").arg(self.join("bin/tautline")).args(["run", "--no-bind"]);
        command.args(options.split(' ')).arg(program);
        // Tests run side by side, so a rank that spins holds others up.
        command.env("TAUTLINE_CROWDED", "yes").env("LD_LIBRARY_PATH", self.join("lib"));
        command
    }
}
