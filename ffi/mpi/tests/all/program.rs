//! Building C programs with the compiler wrapper, and running them as jobs.

use std::fs::{self, File};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use tautline::launch::{Job, Outcome};
use tempfile::TempDir;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// A folder with the library and the wrappers, as they would be installed.
pub struct Prefix(TempDir);

/// The library that cargo has built for this test, which may have been copied elsewhere.
pub fn library() -> PathBuf {
    Path::new(env!("OUT_DIR")).ancestors().nth(3).unwrap().join("deps/libmpi_abi.so")
}

pub fn source(name: &str) -> String {
    format!("{ROOT}/tests/c/{name}.c")
}

/// What a command prints. It must succeed.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|why| panic!("{command:?}: {why}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

impl Prefix {
    pub fn new() -> Self {
        let prefix = Self(tempfile::Builder::new().prefix("with space").tempdir().unwrap());
        for name in ["libmpi_abi.so", "libmpi_abi.so.1"] {
            std::os::unix::fs::symlink(library(), prefix.join(name)).unwrap();
        }
        let wrapper = include_str!("../../mpicc.in")
            .replace("@INCLUDEDIR@", &format!("{ROOT}/include"))
            .replace("@LIBDIR@", prefix.0.path().to_str().unwrap());
        ["mpicc", "mpicxx"].iter().for_each(|name| fs::write(prefix.join(name), &wrapper).unwrap());
        prefix
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn wrapper(&self, name: &str) -> Command {
        // Through the shell, as a file that was just written may be too busy to execute.
        let mut command = Command::new("bash");
        command.arg(self.join(name));
        command
    }

    pub fn build(self, name: &str) -> Program {
        let mut mpicc = self.wrapper("mpicc");
        mpicc.args(["-Wall", "-Wextra"]);
        self.build_with(mpicc, name)
    }

    pub fn build_with(self, mut compiler: Command, name: &str) -> Program {
        output(compiler.args(["-pthread", &source(name), "-o"]).arg(self.join(name)));
        let path = self.join(name);
        self.adopt(path)
    }

    /// A program that has been built already.
    pub fn adopt(self, path: PathBuf) -> Program {
        Program { path, prefix: self, env: Vec::new() }
    }
}

pub struct Program {
    pub path: PathBuf,
    prefix: Prefix,
    env: Vec<(&'static str, &'static str)>,
}

impl Program {
    pub fn env(mut self, name: &'static str, value: &'static str) -> Self {
        self.env.push((name, value));
        self
    }

    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        // Tests run side by side, so a rank that spins holds others up.
        command.env("TAUTLINE_CROWDED", "yes").envs(self.env.iter().copied());
        command.env("LD_LIBRARY_PATH", self.prefix.0.path()).stdin(Stdio::null());
        command
    }

    /// An emulated card is far slower than the other transports, above all to start on.
    fn is_on_verbs(&self) -> bool {
        self.env.contains(&("TAUTLINE_TRANSPORT", "verbs"))
    }

    /// How the job ended, and all that it printed.
    pub fn run(&self, ranks: u32, arguments: &str, survives: Survives) -> (Outcome, String) {
        let mut job = Job::new(ranks);
        (job.bind, job.keep_going) = (false, true);
        job.timeout = Some(Duration::from_secs(if self.is_on_verbs() { 1800 } else { 600 }));
        let path = self.prefix.join("log");
        fs::write(&path, "").unwrap();
        let log = || File::options().append(true).open(&path).unwrap();
        let command = |_| {
            let mut command = self.command(&self.path);
            command.args(arguments.split(' ')).stdout(log()).stderr(log());
            command
        };
        let mut faults = String::new();
        let outcome = job.run(command, |exit| {
            let killed = std::os::unix::process::ExitStatusExt::signal(&exit.status) == Some(9);
            if exit.status.success()
                || survives == Survives::All
                || survives == Survives::Kills && killed
            {
                return ControlFlow::Continue(());
            }
            faults += &format!("FAIL: {exit}\n");
            ControlFlow::Break(())
        });
        (outcome.unwrap(), fs::read_to_string(path).unwrap() + &faults)
    }

    /// Runs those of a scenario program's scenarios that are `wanted`. On verbs, those that lose no
    /// rank share jobs, and those of a single rank, which use no link, are left out.
    #[track_caller]
    pub fn check(&self, wanted: impl Fn(&str) -> bool) {
        let list = output(&mut self.command(&self.path));
        let rows = list.lines().map(|row| row.split(' ').collect::<Vec<_>>());
        let mut jobs: Vec<(u32, Survives, String)> = Vec::new();
        for row in rows.filter(|row| wanted(row[0])) {
            let (name, ranks) = (row[0], row[1].parse().unwrap());
            let survives = if row[2] == "2" { Survives::Kills } else { Survives::Nothing };
            let shares = self.is_on_verbs() && survives == Survives::Nothing;
            match jobs.iter_mut().find(|job| shares && (job.0, job.1) == (ranks, survives)) {
                Some((.., names)) => *names += &format!(" {name}"),
                None if ranks == 1 && self.is_on_verbs() => {}
                None => jobs.push((ranks, survives, name.into())),
            }
        }
        assert!(!jobs.is_empty(), "no such scenario in {list}");
        for (ranks, survives, names) in jobs {
            let (outcome, said) = self.run(ranks, &names, survives);
            let passed = said.starts_with("ok") && said.lines().count() == 1;
            assert!(
                passed && !matches!(outcome, Outcome::TimedOut),
                "{names}: {outcome:?}\n{said}"
            );
        }
    }
}

/// Which exits the test lets a job carry on after.
#[derive(Clone, Copy, PartialEq)]
pub enum Survives {
    Nothing,
    Kills,
    All,
}
