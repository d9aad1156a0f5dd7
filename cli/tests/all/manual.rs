//! Runs the manual's commands as printed, and checks that the manual names every option and field.

use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::ranks::{AS_A_RANK, assert_rings, with_ranks};
use crate::support::{Finished, Running, TAUTLINE, finish, free_address, json_report, tautline};

const CLUSTERS: &str = include_str!("../../../docs/clusters.md");
const COMMAND: &str = include_str!("../../../docs/command.md");

fn blocks<const N: usize>(page: &'static str, language: &str) -> [&'static str; N] {
    let fenced = page.split("```").skip(1).step_by(2);
    let found: Vec<_> = fenced.filter_map(|block| block.strip_prefix(language)).collect();
    found.try_into().expect("every block of the page has a test")
}

/// The launcher's options in the manual's command line that contains `word`.
pub fn launcher_options(word: &str) -> Vec<&'static str> {
    let [launchers, _] = blocks(CLUSTERS, "sh");
    let line = launchers.lines().find(|line| line.contains(word)).unwrap();
    line.split_whitespace().skip(1).take_while(|&word| word != "./program").collect()
}

/// Runs `script` in a folder in which `./program` is the ring example.
fn shell(script: &str) -> Finished {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    // Let the shell write the script. If this process had the file open while another test forked,
    // running it would fail with `ETXTBSY`.
    let setup = format!(
        "echo '#!/bin/sh\nexec \"$RANK_BINARY\" {}' >program; chmod +x program",
        AS_A_RANK.join(" ")
    );
    let mut command = Command::new("bash");
    command.arg("-ec").arg(format!("{setup}\nPATH=$0:$PATH\n{script}\nwait"));
    command.arg(Path::new(TAUTLINE).parent().unwrap()).current_dir(&folder).stdin(Stdio::null());
    finish(command.env("RANK_BINARY", std::env::current_exe().unwrap()))
}

#[test]
fn the_launches_that_need_no_other_software() {
    let [launchers, coordinator] = blocks(CLUSTERS, "sh");
    let line = |start| launchers.lines().find(|line| line.starts_with(start)).unwrap();
    assert_rings(&shell(line("tautline")), 1, 4);
    assert_rings(&shell(line("./program")), 1, 1);
    assert_rings(&shell(&coordinator.replace("node0:7400", &free_address(3))), 1, 2);
}

#[test]
fn the_variables_of_the_kubernetes_manifest_form_a_job() {
    let [manifest] = blocks(CLUSTERS, "yaml");
    let manifest = manifest.replace("solver-0.solver:7400", &free_address(4));
    let variables = manifest.split("name: TAUTLINE_").skip(1).map(|entry| {
        let name = entry.split([',', '\n']).next().unwrap();
        (format!("TAUTLINE_{name}"), entry.split('"').nth(1).unwrap_or("from the cluster's store"))
    });
    assert!(manifest.contains("completions: 4"));
    let pods = ["3", "2", "1", "0"].map(|index| {
        let mut command = Command::new("env");
        command.envs(variables.clone()).env("JOB_COMPLETION_INDEX", index);
        Running::start(with_ranks(&mut command))
    });
    for (pod, rings) in pods.into_iter().zip([0, 0, 0, 1]) {
        assert_rings(&pod.finish(), rings, 4);
    }
}

#[test]
fn the_commands_run() {
    let [run, info, bench] = blocks(COMMAND, "sh");
    assert_rings(&shell(run), 1, 4);
    assert!(shell(info).assert(0, "").lines.contains(&"shm: usable".into()));
    assert!(shell(bench).assert(0, "").lines.iter().any(|line| line.contains("\"tcp\"")));
}

#[test]
#[ignore = "needs an RDMA device, perftest, and the UCX of scripts/install-peers"]
fn the_recipe_for_two_hosts_runs_on_verbs() {
    let [_, setup, commands] = blocks(include_str!("../../../docs/verbs.md"), "sh");
    let setup = setup.replace("mlx5_0", "rxe0").replace("node0:7400", &free_address(5));
    let setup =
        setup.replace("=...", "=known-to-the-two-hosts-alone").replace("node0", "127.0.0.1");
    let (setup, ranks) = setup.split_at(setup.find("export TAUTLINE_RANK").unwrap());
    let [first, second] = [0, 1].map(|rank| ranks.lines().nth(rank).unwrap());
    let ucx = crate::support::peer("openmpi/bin");
    for line in commands.trim().lines() {
        // Later options override the counts, which are for a real card.
        let (fewer, port, result) = match line {
            // Without -F it fails when it cannot calibrate its clock, as on an emulated CPU.
            _ if line.contains("ib_send") => ("-n 16 -F", Some(18515), "#iterations"),
            _ if line.contains("ucx") => ("-n 4 -w 1", Some(13337), "Final:"),
            _ => ("", None, "rxe0"),
        };
        let line = line.replace("mlx5_0", "rxe0").replace("-c 2", "-c $TAUTLINE_RANK");
        let line = format!("{} {fewer}", line.replace("8,1m --time 2s", "8 --time 10ms"));
        // The clients of perftest and UCX connect only once, so wait until the server listens.
        let listening =
            port.map(|port| format!("until ss -Hltn | grep -q :{port}; do jobs %1; done"));
        let listening = listening.unwrap_or_default();
        let finished = shell(&format!(
            "PATH=$PATH:{ucx:?}{setup}{first}\n{line} &\n{listening}\n{second}\n{line}\nwait $!"
        ));
        assert_eq!(finished.code, Some(0), "{line}: {finished:#?}");
        assert!(finished.lines.iter().any(|it| it.contains(result)), "{line}: {finished:#?}");
    }
}

#[test]
fn every_option_is_described() {
    for subcommand in ["run", "info", "bench"] {
        let help = finish(tautline(subcommand).arg("--help")).lines.join(" ");
        let options: Vec<_> = help.split(' ').filter(|word| word.starts_with("--")).collect();
        assert!(options.len() > 1, "{help}");
        for option in options.into_iter().filter(|&option| option != "--help") {
            assert!(COMMAND.contains(&format!("`{option}")), "{option}");
        }
    }
}

#[test]
fn every_field_is_described() {
    fn check(value: &Value) {
        value.as_array().into_iter().flatten().for_each(check);
        for (field, value) in value.as_object().into_iter().flatten() {
            assert!(COMMAND.contains(&format!("`{field}`")), "{field}");
            check(value);
        }
    }
    for words in ["info --json", "bench --json --sizes 8 --time 1ms"] {
        check(&json_report(&mut tautline(words)));
    }
}
