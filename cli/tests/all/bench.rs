//! `tautline bench` runs, checks its bytes, and says what it measured.

use serde_json::Value;

use crate::support::{TAUTLINE, finish, json_report, tautline};

const QUICK: &str = "--verify --time 5ms --sizes 0,8,1K,200kib";

fn check(report: &Value, transport: &str, ranks: u64) {
    assert_eq!(report["schema_version"], 1);
    assert_eq!((&report["ranks"], &report["verified"]), (&ranks.into(), &true.into()));
    assert_eq!(report["path"]["transport"], transport);
    let rows = report["messages"].as_array().unwrap();
    let sizes: Vec<_> = rows.iter().map(|row| row["size_bytes"].as_u64().unwrap()).collect();
    assert_eq!(sizes, [0, 8, 1024, 204_800]);
    let operations = report["operations"].as_array().unwrap();
    for name in ["barrier", "allreduce", "put_fence", "fetch_add"] {
        let row = operations.iter().find(|row| row["name"] == name).unwrap();
        assert!(0.0 < row["time_ns"].as_f64().unwrap());
    }
    for row in rows {
        let figure = |name: &str| row[name].as_f64().unwrap();
        assert!(0.0 < figure("latency_median_ns"));
        assert!(figure("latency_median_ns") <= figure("latency_p99_ns"));
        assert!(0.0 < figure("messages_per_second") && 0.0 < figure("latency_line_ns"));
    }
}

#[test]
fn alone_it_starts_two_ranks_on_the_transport_asked_for() {
    for transport in ["shm", "tcp"] {
        let words = format!("bench --json --transport {transport} {QUICK}");
        check(&json_report(&mut tautline(&words)), transport, 2);
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn it_runs_on_verbs() {
    check(
        &json_report(&mut tautline(&format!("bench --json --transport verbs {QUICK}"))),
        "verbs",
        2,
    );
}

#[test]
fn under_a_launcher_it_is_one_of_the_ranks() {
    let words = format!("bench --json {QUICK}");
    check(&json_report(tautline("run -n 3").arg(TAUTLINE).args(words.split(' '))), "shm", 3);
}

#[test]
fn it_runs_when_no_message_is_eager() {
    let mut command = tautline(&format!("bench --json {QUICK}"));
    let report = json_report(command.env("TAUTLINE_EAGER_LIMIT", "0"));
    check(&report, "shm", 2);
    assert_eq!(report["path"]["eager_limit_bytes"], 0);
}

#[test]
fn its_own_ranks_ignore_the_launcher_that_it_was_told_to_use() {
    // Do not use `none` here. If this broke, `none` would start processes without end.
    let alone = [("LAUNCHER", "coordinator"), ("RANK", "0"), ("SIZE", "1")];
    let mut command = tautline(&format!("bench --json {QUICK}"));
    command.envs(alone.map(|(name, value)| (format!("TAUTLINE_{name}"), value)));
    check(&json_report(&mut command), "shm", 2);
}

#[test]
fn the_table_names_the_path_and_its_fallback() {
    let mut command = tautline("bench --time 5ms --sizes 8 --messages-only");
    let finished = finish(command.env("TAUTLINE_SHM_SINGLE_COPY", "off"));
    let has = |start: &str| finished.lines.iter().any(|line| line.trim().starts_with(start));
    assert!(has("path: shm") && has("fallback: double copy") && has("8 B"), "{finished:#?}");
    assert_eq!((finished.code, finished.errors.as_str()), (Some(0), ""));
}

#[test]
fn wrong_options_are_refused_by_name() {
    finish(&mut tautline("bench --sizes 8,big")).assert(2, "written like 8, 4k or 1MiB");
    finish(&mut tautline("bench --sizes 17GiB")).assert(2, "at most 16 GiB");
    finish(&mut tautline("bench --time 18446744073709551615s1000ms")).assert(2, "at most a year");
    finish(&mut tautline("bench --transport pigeon")).assert(2, "pigeon");
}
