//! A process runs out of descriptors or address space. Every call on both sides works or gives an
//! error, without a deadline to end it. Everything works again after the shortage.

use std::fs::File;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tautline::{Address, Comm, Endpoint, Error, ErrorKind, Reach, Result};
use tautline::{Secret, Settings, Transport};

use crate::processes::{Ranks, rank};

const MIB: usize = 1 << 20;
/// More than a heap has in reserve.
const HUGE_BYTES: usize = 128 * MIB;

/// How much of a resource is left.
#[derive(Clone, Copy, Debug)]
enum Left {
    Descriptors(usize),
    /// Mappings fail first, because the heap can still grow into the space that it has reserved.
    AddressBytes(usize),
}

/// A lowered resource limit, which lasts until it is dropped.
struct Shortage {
    resource: Resource,
    before: Rlimit,
    _open_files: Vec<File>,
}

impl Left {
    fn impose(self) -> Shortage {
        let (resource, limit) = match self {
            Self::Descriptors(_) => (Resource::Nofile, 128),
            Self::AddressBytes(left) => {
                let sizes = std::fs::read_to_string("/proc/self/statm").unwrap();
                let pages: usize = sizes.split(' ').next().unwrap().parse().unwrap();
                (Resource::As, pages * rustix::param::page_size() + left)
            }
        };
        let (before, mut open_files) = (getrlimit(resource), Vec::new());
        setrlimit(resource, Rlimit { current: Some(limit as u64), ..before }).unwrap();
        if let Self::Descriptors(left) = self {
            open_files.extend(std::iter::from_fn(|| File::open("/dev/null").ok()));
            open_files.truncate(open_files.len() - left);
        }
        Shortage { resource, before, _open_files: open_files }
    }

    fn impose_on(self, limited_rank: u32) -> Option<Shortage> {
        (rank() == limited_rank).then(|| self.impose())
    }

    fn is_named_by(self, error: &Error) -> bool {
        let words: &[&str] = match self {
            Self::Descriptors(_) => &["Too many open files", "descriptors"],
            Self::AddressBytes(_) => {
                &["Cannot allocate memory", "does not fit into memory", "out of memory"]
            }
        };
        words.iter().any(|words| error.to_string().contains(words))
    }

    /// Checks that an error names the shortage, or a peer that the shortage made fail.
    #[track_caller]
    fn check<T>(self, outcome: &Result<T>) {
        let Err(error) = outcome else { return };
        let blames_peer = error.kind() == ErrorKind::RankFailed;
        assert!(self.is_named_by(error) || blames_peer, "with {self:?}: {error:?}");
    }
}

impl Drop for Shortage {
    fn drop(&mut self) {
        setrlimit(self.resource, self.before).unwrap();
    }
}

/// From nothing to enough for an endpoint and a link.
fn few_descriptors() -> Vec<Left> {
    (0..=20).map(Left::Descriptors).collect()
}

fn little_address_space() -> Vec<Left> {
    [0, 64, 256, 512, 1024, 2304, 3072, 5120, 16_384]
        .map(|kib| Left::AddressBytes(kib << 10))
        .into()
}

/// The timeout is short, because a connector retries until then if the acceptor has no descriptor.
fn ranks(size: u32) -> Ranks {
    Ranks::new(size).env("TAUTLINE_CONNECT_TIMEOUT", "200ms")
}

fn alone() -> Result<Endpoint> {
    Endpoint::alone(&Settings::from_env()?, &Secret::new("exhaustion"), Reach::Host)
}

/// Sends a message each way that is too long to go eagerly.
fn exchange(pair: &Comm<'_>) -> Result<()> {
    let (other, mut heard) = (1 - pair.rank(), vec![0; 300_000]);
    pair.sendrecv((other, 0, &vec![7u8; heard.len()]), (other, 0, &mut heard))?;
    assert!(heard == vec![7u8; heard.len()]);
    Ok(())
}

fn opening(steps: Vec<Left>) {
    ranks(1).on_each_transport(|| {
        let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
        let before = descriptors();
        let opened = steps.iter().map(|left| {
            let outcome = (left.impose(), alone().map(drop)).1;
            assert!(outcome.as_ref().err().is_none_or(|it| left.is_named_by(it)), "{outcome:?}");
            assert_eq!(descriptors(), before, "with {left:?}");
            outcome.is_ok()
        });
        let opened = Vec::from_iter(opened);
        assert!(opened.is_sorted() && opened.ends_with(&[true]), "{opened:?}");
        // TCP maps nothing until it has a link.
        let is_tcp = std::env::var("TAUTLINE_TRANSPORT").unwrap() == "tcp";
        assert!(!opened[0] || is_tcp && matches!(steps[0], Left::AddressBytes(_)));
    });
}

fn joining(steps: Vec<Left>) {
    for (left, is_enough) in steps.iter().zip((0..steps.len()).map(|at| at + 1 == steps.len())) {
        ranks(2).on_each_transport(|| {
            let _shortage = left.impose_on(1);
            let outcome = tautline::init().and_then(|endpoint| exchange(&endpoint.world()));
            left.check(&outcome);
            assert!(outcome.is_ok() || !is_enough, "{outcome:?}");
        });
    }
}

/// Rank 0 connects to rank 1, and they talk. Both go on serving until both have finished, so that
/// neither is released by the other's exit.
fn connect_and_exchange(control: &Comm<'_>, endpoint: &Endpoint, acceptor: &Address) -> Result<()> {
    let talk = |pair: Comm<'_>| exchange(&pair).and(pair.free());
    let mut outcome = Ok(());
    if rank() == 0 {
        outcome = endpoint.connect(acceptor, tautline::Deadline::NEVER).and_then(talk);
    }
    // The acceptor may never hear of the attempt, so the connector tells it when to stop.
    for turn in [0, 1] {
        let finished = control.ibroadcast(turn, vec![0u8]).unwrap();
        while !finished.is_done() {
            if let Some(accepted) = endpoint.try_accept().transpose() {
                outcome = accepted.and_then(talk);
            }
            endpoint.wait_for_progress(Duration::from_millis(1));
            control.endpoint().progress();
        }
        finished.wait().unwrap();
    }
    outcome
}

fn linking(steps: Vec<Left>, limited_rank: u32) {
    ranks(2).on_each_transport(|| {
        // This endpoint links up before the shortage, so it keeps working.
        let control = Endpoint::join(&Settings::from_env().unwrap().transport(Transport::Shm));
        let control = control.unwrap();
        let (control, mut linked) = (control.world(), Vec::new());
        for left in &steps {
            let endpoint = alone().unwrap();
            let shortage = left.impose_on(limited_rank);
            let theirs = control.isend(1 - control.rank(), 0, endpoint.address().to_bytes());
            let (blob, _) = control.recv_vec(1 - control.rank(), 0).unwrap();
            theirs.unwrap().wait().unwrap();
            let other = Address::from_bytes(&blob).unwrap();
            let outcome = connect_and_exchange(&control, &endpoint, &other);
            left.check(&outcome);
            linked.push(outcome.is_ok());
            drop(shortage);
            control.barrier().unwrap();
            connect_and_exchange(&control, &endpoint, &other)
                .unwrap_or_else(|why| panic!("after {left:?}: {why}"));
        }
        assert!(linked.ends_with(&[true]) && (rank() == 1 || !linked[0]), "{linked:?}");
    });
}

#[test]
fn descriptors_run_out_at_opening() {
    opening(few_descriptors());
}

#[test]
fn descriptors_run_out_at_joining() {
    joining(few_descriptors());
}

#[test]
fn descriptors_run_out_at_connecting() {
    linking(few_descriptors(), 0);
}

#[test]
fn descriptors_run_out_at_accepting() {
    linking(few_descriptors(), 1);
}

#[test]
fn address_space_runs_out_at_opening() {
    opening(little_address_space());
}

#[test]
fn address_space_runs_out_at_joining() {
    joining(little_address_space());
}

#[test]
fn address_space_runs_out_at_connecting() {
    linking(little_address_space(), 0);
}

#[test]
fn address_space_runs_out_at_accepting() {
    linking(little_address_space(), 1);
}

/// Runs on two ranks whose link has already allocated all its memory.
fn linked(body: impl Fn(&Comm<'_>)) {
    ranks(2).on_each_transport(|| {
        let endpoint = tautline::init().unwrap();
        exchange(&endpoint.world()).unwrap();
        body(&endpoint.world());
    });
}

/// Makes a window with these lengths, and shows that each rank reaches the other's.
fn use_window(world: &Comm<'_>, lens: [usize; 2]) -> Result<()> {
    let (window, mut own) = (world.allocate_window::<u8>(lens[world.rank()])?, [0]);
    let epoch = window.fence()?;
    epoch.put(1 - world.rank(), 0, &[7])?;
    epoch.close()?;
    window.read(0, &mut own)?;
    assert_eq!(own, [7]);
    Ok(window.free()?)
}

/// Checks that rank 1's error names the shortage, and that rank 0's error names rank 1.
#[track_caller]
fn assert_is_refused(left: Left, outcome: Result<()>) {
    let error = outcome.unwrap_err();
    let is_told = (error.kind(), error.rank()) == (ErrorKind::Abandoned, Some(1));
    assert!(if rank() == 1 { left.is_named_by(&error) } else { is_told }, "{error:?}");
}

#[test]
fn address_space_runs_out_for_a_region_or_a_window() {
    linked(|world| {
        let left = Left::AddressBytes(8 * MIB);
        let shortage = left.impose_on(1);
        if rank() == 1 {
            assert_is_refused(left, world.endpoint().allocate(HUGE_BYTES).map(drop));
        }
        assert_is_refused(left, use_window(world, [1, HUGE_BYTES]));
        // A rank that cannot map its neighbour's part reaches it by key.
        use_window(world, [HUGE_BYTES, 1]).unwrap();
        drop(shortage);
        use_window(world, [1, HUGE_BYTES]).unwrap();
    });
}

#[test]
fn descriptors_run_out_for_a_window() {
    linked(|world| {
        let is_shared = std::env::var("TAUTLINE_TRANSPORT").unwrap() == "shm";
        for left in 0..3 {
            let _shortage = Left::Descriptors(left).impose_on(1);
            match use_window(world, [1, 1]) {
                outcome if is_shared && left == 0 => {
                    assert_is_refused(Left::Descriptors(left), outcome);
                }
                outcome => outcome.unwrap(),
            }
        }
    });
}

#[test]
fn address_space_runs_out_for_a_message_which_is_kept() {
    linked(|world| {
        if rank() == 0 {
            return world.send(1, 0, &vec![0u8; HUGE_BYTES]).unwrap();
        }
        let shortage = Left::AddressBytes(8 * MIB).impose();
        assert_eq!(world.recv_vec::<u8>(0, 0).unwrap_err().kind(), ErrorKind::OutOfMemory);
        drop(shortage);
        assert_eq!(world.recv_vec::<u8>(0, 0).unwrap().0.len(), HUGE_BYTES);
    });
}

/// Rank 0 sends more than rank 1 has room for, and rank 1 receives the last message first.
#[test]
fn address_space_for_the_eager_budget_holds_any_flood() {
    linked(|world| {
        let (message, count) = (std::sync::Arc::<[u8]>::from([7; 16 << 10]), HUGE_BYTES >> 14);
        let _shortage = Left::AddressBytes(8 * MIB).impose_on(1);
        world.barrier().unwrap();
        if rank() == 0 {
            let send = |tag| world.isend(1, tag as u64, message.clone()).unwrap();
            let sends = Vec::from_iter((0..count).map(send));
            return sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
        }
        let mut into = message.to_vec();
        (0..count).rev().for_each(|tag| _ = world.recv(0, tag as u64, &mut into).unwrap());
    });
}
