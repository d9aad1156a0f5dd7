//! Ranks are threads here, each with an environment of its own.

use std::time::Duration;

use proptest::prelude::*;

use super::wire::{Answer, Claim, Reply, Request, read_table};
use super::*;

mod by_coordinator;
mod by_pmi;
mod versions;

type Variables<'a> = [(&'a str, &'a str)];

pub(crate) fn detect_with(variables: &Variables<'_>) -> Result<Joining, JoinError> {
    let mut settings = Settings::default().join_timeout(Duration::from_secs(60));
    for (name, value) in variables {
        if name.starts_with("TAUTLINE_") && *name != ticket::VARIABLE {
            settings.set(name, value).unwrap();
        }
    }
    detect_in(&settings, &variables.iter().copied().collect())
}

/// An address at which nothing listens, and which tells ranks apart.
pub(crate) fn address(number: u32) -> Address {
    let mut blob = [0; 40];
    blob[..4].copy_from_slice(b"TLA\x01");
    blob[16..20].copy_from_slice(&number.to_le_bytes());
    Address::from_bytes(&blob).unwrap()
}

fn full_table(size: u32) -> Table {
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
    let no_port = Settings::default().coordinator("localhost", 0, 0, 2);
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
        assert_eq!(environment.launcher(&Settings::default()).unwrap(), launcher);
    }
}

#[test]
fn a_proof_fits_one_secret_one_conversation_and_one_text() {
    let (secret, other) = (Secret::new("ours"), Secret::new("theirs"));
    let claim = Claim { rank: 1, size: 2, incarnation: 3, address: address(1) };
    let request = Request::new(&claim, Duration::ZERO, [[1; 16], [2; 16]], &secret);
    assert_eq!(request.open(&[1; 16], &secret), Some((claim.clone(), Duration::ZERO)));
    assert!(request.open(&[1; 16], &other).is_none() && request.open(&[9; 16], &secret).is_none());
    for byte in 0..size_of::<Request>() {
        let mut changed = request;
        bytemuck::bytes_of_mut(&mut changed)[byte] ^= 1;
        assert!(changed.open(&[1; 16], &secret).is_none());
    }

    let answer = Answer::table(&vec![None, Some(address(1))]);
    let reply = Reply::new(&answer, &request, &secret);
    let table = reply.open(&answer.body, &request, &secret).unwrap().outcome(2).unwrap();
    assert_eq!(table, [None, Some(address(1))]);
    let later = Request::new(&claim, Duration::ZERO, [[1; 16], [3; 16]], &secret);
    assert!(reply.open(&answer.body, &later, &secret).is_none());
    assert!(reply.open(&answer.body, &request, &other).is_none());
    assert!(reply.open(&[0, 0], &request, &secret).is_none());
}

proptest! {
    #![proptest_config(crate::fuzzing::seeds::cases(256))]

    #[test]
    fn a_damaged_table_is_refused_or_has_the_right_size(
        damage in prop::collection::vec((0..123_usize, any::<u8>()), 0..4),
        len in prop_oneof![Just(123), 0..123_usize],
    ) {
        let mut body = Answer::table(&full_table(3)).body.to_vec();
        damage.into_iter().for_each(|(at, byte)| body[at] = byte);
        prop_assert!(read_table(&body[..len], 3).is_none_or(|table| table.len() == 3));
    }

    #[test]
    fn a_reply_of_garbage_is_neither_believed_nor_given_room(bytes in any::<[u8; 40]>()) {
        let reply: Reply = bytemuck::pod_read_unaligned(&bytes);
        prop_assert!(reply.body_len(4).is_none_or(|len| len <= 2048));
        prop_assert!(reply.open(&[], &bytemuck::Zeroable::zeroed(), &Secret::new("")).is_none());
    }

    #[test]
    fn a_ticket_of_garbage_is_refused(text in "[-0-9a-g:é ]{1,60}") {
        let variables = [("TAUTLINE_LAUNCHER", "run"), (ticket::VARIABLE, &text)];
        prop_assert!(detect_with(&variables).is_err());
    }

    #[test]
    fn garbage_from_a_pmi_server_is_an_error(
        lines in prop::collection::vec("(cmd=(my_kvsname|get_result) )?((rc|value|kvsname)=?.{0,4} ){0,3}", 0..5),
    ) {
        let script = format!("cmd=response_to_init rc=0\n{}", lines.join("\n"));
        prop_assert!(by_pmi::join_scripted(&script, true).0.is_err());
    }
}
