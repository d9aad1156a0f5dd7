//! Opening an endpoint and joining a job.

use tautline_core::{Error, ErrorKind, Limits, Progress, Result, admit};
use tautline_driver::{self as driver, Address, Config, Reach, Secret};
use tautline_launch::{JoinError, MAX_SIZE, Session, online_cpus};

use super::Endpoint;
use super::engine::Engine;
use crate::services::Services;
use crate::services::failures::Failures;
use crate::settings::Settings;

/// Joins the job that this process was started in, with settings from the `TAUTLINE_*` variables.
/// Without a launcher, that is a job of one. It returns once a few other ranks watch this one, so
/// that its death would be noticed.
pub fn init() -> Result<Endpoint> {
    Endpoint::join(&Settings::from_env()?)
}

impl Endpoint {
    /// As [`init`], with settings of the caller's.
    pub fn join(settings: &Settings) -> Result<Self> {
        let joining = tautline_launch::detect(&settings.join).map_err(join_error)?;
        let rank = joining.rank as usize;
        let unjoined = Unjoined::with_driver(settings, joining.size as usize, |config| {
            config.reach = if joining.one_host { Reach::Host } else { Reach::Network };
            config.incarnation = joining.incarnation;
            driver::Endpoint::open(config, &joining.secret)
        })?;
        let (addresses, session) = joining.exchange(unjoined.address()).map_err(join_error)?;
        let endpoint = unjoined.assemble(rank, &addresses, session)?;
        // First incarnations are all in this call. A replacement's watchers may be computing.
        if endpoint.incarnation() == 0 {
            endpoint.await_watchers(settings);
        }
        Ok(endpoint)
    }

    /// Waits for the links to the ranks that watch this one. A rank that is stopped is not dead, so
    /// running out of time here is no error.
    pub(crate) fn await_watchers(&self, settings: &Settings) {
        let deadline = self.resolve(settings.join.timeout);
        self.engine().wait_until(deadline, |engine| engine.is_watched());
    }
}

/// An endpoint that listens but belongs to no job yet, for programs that exchange addresses by
/// their own means.
///
/// ```
/// use tautline::{Reach, Secret, Settings, Unjoined};
///
/// let (settings, secret) = (Settings::default(), Secret::new("known to all ranks"));
/// let open = || Unjoined::open(&settings, &secret, Reach::Host);
/// let ranks = [open()?, open()?];
/// let addresses = ranks.each_ref().map(|rank| rank.address().clone());
/// let threads = ranks.map(|rank| {
///     let addresses = addresses.clone();
///     std::thread::spawn(move || {
///         let endpoint = rank.join(&addresses)?;
///         let (world, mut theirs) = (endpoint.world(), [0]);
///         let other = 1 - world.rank();
///         world.sendrecv((other, 0, &[world.rank()]), (other, 0, &mut theirs))?;
///         assert_eq!(theirs, [other]);
///         endpoint.close()
///     })
/// });
/// threads.into_iter().try_for_each(|thread| thread.join().unwrap())?;
/// # Ok::<(), tautline::Error>(())
/// ```
pub struct Unjoined {
    driver: driver::Endpoint,
    limits: Limits,
    settings: Settings,
}

/// Keeps the unmatched data of a job's worth of senders to about 256 MiB.
fn default_budget_bytes(job_size: usize) -> usize {
    ((256 << 20) / job_size.max(1)).clamp(256 << 10, 4 << 20)
}

/// Checks the heap for joining, which takes a few copies of each rank's address and its entries.
fn check_heap(job_size: usize) -> Result<()> {
    admit(job_size * 1024)
}

pub(crate) fn check_size(size: usize) -> Result<()> {
    if size <= MAX_SIZE as usize {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Limit, format!("a job has at most {MAX_SIZE} ranks, not {size}")))
}

/// The settings of the incarnation after the one at an address.
pub(crate) fn succeeding(settings: &Settings, predecessor: &Address) -> Result<Settings> {
    let incarnation = predecessor.incarnation().checked_add(1).ok_or_else(|| {
        Error::new(ErrorKind::Limit, "the rank has had as many incarnations as it can have")
    })?;
    Ok(settings.clone().driver(|config| config.incarnation = incarnation))
}

impl Unjoined {
    /// Starts to listen for peers that know `secret`.
    pub fn open(settings: &Settings, secret: &Secret, reach: Reach) -> Result<Self> {
        Self::with_driver(settings, 1, |config| {
            config.reach = reach;
            driver::Endpoint::open(config, secret)
        })
    }

    /// As [`Unjoined::open`], for a process that replaces the one that was at `predecessor`, on any
    /// host. It then joins with the latest address of every rank, its own in that one's place.
    pub fn open_replacement(
        settings: &Settings,
        secret: &Secret,
        reach: Reach,
        predecessor: &Address,
    ) -> Result<Self> {
        Self::open(&succeeding(settings, predecessor)?, secret, reach)
    }

    pub(crate) fn with_driver(
        settings: &Settings,
        job_size: usize,
        open: impl FnOnce(&mut Config) -> driver::Result<driver::Endpoint>,
    ) -> Result<Self> {
        let budget_bytes = settings.eager_budget_bytes.unwrap_or(default_budget_bytes(job_size));
        let budget_bytes = u32::try_from(budget_bytes).map_err(|_| {
            Error::invalid(format!("an eager budget of {budget_bytes} bytes is too large"))
        })?;
        check_heap(job_size)?;
        let eager_limit_bytes = settings.eager_limit_bytes.unwrap_or(usize::MAX);
        let limits =
            Limits { budget_bytes, max_requests: settings.max_requests, eager_limit_bytes };
        let mut config = settings.driver.clone();
        config.greeting = limits.greeting();
        config.print_fallback |= settings.print_fallback == Some(true);
        Ok(Self { driver: open(&mut config)?, limits, settings: settings.clone() })
    }

    /// What the other ranks need to be told. It holds no secret.
    pub fn address(&self) -> &Address {
        self.driver.address()
    }

    /// Forms a job from every rank's address in rank order, this endpoint's own among them. It
    /// does not wait for the others: later calls link this rank to the few that watch it, and
    /// closing waits for that.
    pub fn join(self, addresses: &[Address]) -> Result<Endpoint> {
        check_size(addresses.len())?;
        check_heap(addresses.len())?;
        let rank = addresses.iter().position(|address| address == self.address());
        let rank =
            rank.ok_or_else(|| Error::invalid("the job's addresses lack this endpoint's own"))?;
        self.assemble(rank, &addresses.iter().cloned().map(Some).collect::<Vec<_>>(), None)
    }

    pub(crate) fn assemble(
        self,
        rank: usize,
        addresses: &[Option<Address>],
        mut session: Option<Session>,
    ) -> Result<Endpoint> {
        let Self { mut driver, limits, settings } = self;
        let host = driver.address().host();
        let neighbours =
            addresses.iter().flatten().filter(|address| address.host() == host).count();
        driver.set_crowded(settings.crowded.unwrap_or_else(|| neighbours > online_cpus()));
        let reporter = session.as_mut().and_then(Session::take_reporter);
        let services = Services { failures: Failures::new(reporter), ..Services::default() };
        let (progress, world) = Progress::join(driver, limits, (rank as u32, addresses), services)?;
        Ok(Endpoint::new(Engine::new(progress), world, settings.driver.close_timeout, session))
    }
}

impl std::fmt::Debug for Unjoined {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Unjoined").field(self.address()).finish()
    }
}

fn join_error(error: JoinError) -> Error {
    Error::new(ErrorKind::Join, error.to_string()).during("joining the job")
}
