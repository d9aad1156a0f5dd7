//! Tests of joining. Ranks are threads here, each with an environment of its own.

use std::time::Duration;

use tautline_driver::{Address, Secret};

use super::*;
use crate::config::parse_host_and_port;
use crate::error::JoinError;
use crate::exchange::wire::{AddressTable, Registration, ReplyBody, ReplyHeader, Request, random};

mod by_coordinator;
mod by_pmi;
mod versions;

type Variables<'a> = [(&'a str, &'a str)];

/// Detects the launcher as if the process had only these variables.
pub(crate) fn detect_with(variables: &Variables<'_>) -> Result<Joining, JoinError> {
    let environment: Environment = variables.iter().copied().collect();
    let text = |name| environment.text(name);
    let config = JoinConfig {
        timeout: humantime::parse_duration(text("TAUTLINE_JOIN_TIMEOUT").unwrap_or("60s")).unwrap(),
        secret: text("TAUTLINE_SECRET").map(Secret::new),
        launcher: (text("TAUTLINE_LAUNCHER") == Some("none")).then_some(Launcher::Alone),
        coordinator: text("TAUTLINE_COORDINATOR").and_then(parse_host_and_port),
        rank: environment.number(&["TAUTLINE_RANK"])?,
        size: environment.number(&["TAUTLINE_SIZE"])?,
        pmix_library: text("TAUTLINE_PMIX_LIBRARY").map(Into::into),
    };
    launchers::join(environment.launcher(&config)?, &config, &environment)
}

/// What `JoinConfig::coordinator` and `JoinConfig::secret` set in code.
pub(crate) fn coordinator_config(host: &str, port: u16, rank: u32, size: u32) -> JoinConfig {
    JoinConfig {
        secret: Some(Secret::new("ours")),
        launcher: Some(Launcher::Coordinator),
        coordinator: Some((host.into(), port)),
        rank: Some(rank),
        size: Some(size),
        ..JoinConfig::default()
    }
}

/// An address that is distinct for each number. Nothing listens at it.
pub(crate) fn address(number: u32) -> Address {
    let mut blob = [0; 40];
    blob[..4].copy_from_slice(b"TLA\x01");
    blob[16..20].copy_from_slice(&number.to_le_bytes());
    Address::from_bytes(&blob).unwrap()
}

fn full_table(size: u32) -> AddressTable {
    (0..size).map(|rank| Some(address(rank))).collect()
}

#[track_caller]
pub(crate) fn assert_says<T>(result: Result<T, JoinError>, words: &str) {
    let error = result.err().expect("an error").to_string();
    assert!(error.contains(words), "{error}");
}

#[test]
fn with_no_launcher_it_is_a_job_of_one() {
    for variables in [
        &[][..],
        &[("SLURM_NTASKS", "8"), ("SLURM_PROCID", "0")],
        &[("SLURM_STEP_NUM_TASKS", "1")],
        &[("MASTER_ADDR", "localhost"), ("WORLD_SIZE", "1"), ("RANK", "0")],
        &[("SLURM_STEP_NUM_TASKS", "4"), ("TAUTLINE_LAUNCHER", "none")],
    ] {
        let joining = detect_with(variables).unwrap();
        assert_eq!((joining.rank, joining.size, joining.one_host), (0, 1, true));
        assert_eq!(joining.exchange(&address(0)).unwrap().0, full_table(1));
    }
}

#[test]
fn one_of_several_ranks_never_runs_alone() {
    assert_says(detect_with(&[("SLURM_STEP_NUM_TASKS", "4")]), "srun --mpi=pmi2");
    for name in ["WORLD_SIZE", "PMI_SIZE", "TAUTLINE_SIZE", "TAUTLINE_RANK", "JOB_COMPLETION_INDEX"]
    {
        assert_says(detect_with(&[(name, "2")]), name);
    }
}

#[test]
fn an_unusable_environment_is_explained() {
    let at = ("TAUTLINE_COORDINATOR", "localhost:1");
    assert_says(detect_with(&[at, ("TAUTLINE_SIZE", "2")]), "TAUTLINE_RANK");
    assert_says(detect_with(&[at, ("RANK", "0")]), "TAUTLINE_SIZE");
    assert_says(detect_with(&[at, ("RANK", "0"), ("WORLD_SIZE", "2")]), "TAUTLINE_SECRET");
    assert_says(detect_with(&[at, ("RANK", "2"), ("WORLD_SIZE", "2")]), "has no rank 2");
    assert_says(detect_with(&[at, ("RANK", "0"), ("WORLD_SIZE", "4000000000")]), "at most");
    assert_says(detect_with(&[at, ("RANK", "first")]), "RANK is \"first\"");
    assert_says(detect_with(&[("TAUTLINE_JOB", "1:0:1:0:zz")]), "TAUTLINE_JOB");
    let no_port = coordinator_config("localhost", 0, 0, 2);
    assert_says(detect(&no_port), "a port other than 0");
    assert_says(detect_with(&[("PMI_FD", "-1")]), "PMI_FD");
    let no_library = [("PMIX_RANK", "0"), ("TAUTLINE_PMIX_LIBRARY", "/nowhere/libpmix.so")];
    assert_says(detect_with(&no_library), "TAUTLINE_PMIX_LIBRARY");
}

#[test]
fn the_innermost_launcher_wins() {
    let mut variables = vec![("MASTER_ADDR", "a"), ("WORLD_SIZE", "2")];
    for (name, launcher) in [
        ("RANK", Launcher::Coordinator),
        ("PMIX_RANK", Launcher::Pmix),
        ("PMI_FD", Launcher::Pmi),
        ("TORCHELASTIC_RUN_ID", Launcher::Coordinator),
        ("TAUTLINE_JOB", Launcher::Run),
    ] {
        variables.push((name, "1"));
        let environment: Environment = variables.iter().copied().collect();
        assert_eq!(environment.launcher(&JoinConfig::default()).unwrap(), launcher);
    }
}

#[test]
fn a_proof_fits_one_secret_one_conversation_and_one_text() {
    let (secret, other) = (Secret::new("ours"), Secret::new("theirs"));
    let registration = Registration { rank: 1, size: 2, incarnation: 3, address: address(1) };
    let request = Request::new(&registration, Duration::ZERO, [[1; 16], [2; 16]], &secret);
    assert_eq!(request.verify(&[1; 16], &secret), Some((registration.clone(), Duration::ZERO)));
    assert!(
        request.verify(&[1; 16], &other).is_none() && request.verify(&[9; 16], &secret).is_none()
    );
    for byte in 0..size_of::<Request>() {
        let mut changed = request;
        bytemuck::bytes_of_mut(&mut changed)[byte] ^= 1;
        assert!(changed.verify(&[1; 16], &secret).is_none());
    }

    let body = ReplyBody::table(&vec![None, Some(address(1))]);
    let reply = ReplyHeader::new(&body, &request, &secret);
    let table = reply.verify(&body.bytes, &request, &secret).unwrap().to_table(2).unwrap();
    assert_eq!(table, [None, Some(address(1))]);
    let later = Request::new(&registration, Duration::ZERO, [[1; 16], [3; 16]], &secret);
    assert!(reply.verify(&body.bytes, &later, &secret).is_none());
    assert!(reply.verify(&body.bytes, &request, &other).is_none());
    assert!(reply.verify(&[0, 0], &request, &secret).is_none());
}
