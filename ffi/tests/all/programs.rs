//! The programs in `tests/c`, each as a job of real processes.

use std::process::Command;

use crate::prefix::{PREBUILT, Prefix, ROOT, output};

/// Every rank that reaches its end prints "ok".
fn run(name: &str, options: &str, finishers: usize, transports: &[&str], checker: &[&str]) {
    let (prefix, folder) = (Prefix::shared(), tempfile::tempdir().unwrap());
    let program = if std::env::var_os(PREBUILT).is_some() {
        prefix.join("bin").join(name)
    } else {
        let program = folder.path().join(name);
        output(prefix.linker(&format!("tests/c/{name}.c"), &program).args(checker));
        program
    };
    for transport in transports {
        let ended =
            prefix.job(options, &program).env("TAUTLINE_TRANSPORT", transport).output().unwrap();
        let errors = String::from_utf8_lossy(&ended.stderr);
        assert_eq!(ended.stdout, b"ok\n".repeat(finishers), "{name} on {transport}: {errors}");
        assert!(!errors.contains("Sanitizer"), "{name} on {transport}: {errors}");
        // A rank that is not replaced fails the job.
        assert_eq!(
            ended.status.success(),
            !options.contains("--keep-going"),
            "{name} on {transport}: {errors}"
        );
    }
}

macro_rules! programs {
    ($($name:ident: $options:literal, $finishers:literal;)+) => {$(
        mod $name {
            #[test]
            fn passes() {
                super::run(stringify!($name), $options, $finishers, &["shm", "tcp"], &[]);
            }

            #[test]
            #[ignore = "needs an RDMA device"]
            fn passes_on_verbs() {
                super::run(stringify!($name), $options, $finishers, &["verbs"], &[]);
            }

            #[test]
            #[ignore = "needs the C compiler's AddressSanitizer"]
            fn neither_leaks_nor_misuses_memory() {
                super::run(stringify!($name), $options, $finishers, &["shm", "tcp"], &["-fsanitize=address"]);
            }
        }
    )+};
}

/// The sanitizer's own allocator needs address space, so this runs without it.
#[test]
fn a_full_heap_is_an_error() {
    run("memory", "-n 1", 1, &["shm"], &[]);
}

#[test]
#[ignore = "needs a C++ compiler"]
fn an_exception_from_a_callback_ends_the_process_before_any_buffer_is_freed() {
    let (prefix, folder) = (Prefix::shared(), tempfile::tempdir().unwrap());
    let (source, program) =
        (format!("{ROOT}/tests/c/throwing.cpp"), folder.path().join("throwing"));
    let mut cxx = Command::new("c++");
    cxx.args([&source, "-o"]).arg(&program).arg("-I").arg(prefix.join("include"));
    output(cxx.arg("-L").arg(prefix.join("lib")).arg("-ltautline"));
    for callback in ["combine", "shared"] {
        let ended = prefix.job("-n 2", &program).arg(callback).output().unwrap();
        let errors = String::from_utf8_lossy(&ended.stderr);
        assert!(errors.contains("an exception has left a callback"), "{callback}: {errors}");
        assert!(!ended.status.success() && ended.stdout.is_empty(), "{callback}: {errors}");
    }
}

programs! {
    messages: "-n 3", 3;
    collectives: "-n 3", 3;
    one_sided: "-n 3", 3;
    closing: "-n 3", 3;
    joining: "-n 3", 3;
    threads: "-n 3", 3;
    misuse: "-n 1", 1;
    limits: "-n 1", 1;
    recovery: "-n 4 --keep-going", 2;
    absent: "-n 3", 3;
    replacement: "-n 3 --respawn 1", 3;
}
