//! Joining through PMIx, as under Open MPI's `mpirun` and `srun --mpi=pmix`.

use std::ffi::{CStr, OsStr};
use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use tautline_driver::Secret;
use tautline_driver::internal::pmix::{Client, WHOLE_JOB};

use super::{JoinError, Joining, Session, abort, check_place};
use crate::settings::Settings;

const SECRET: &CStr = c"tautline.secret";
const ADDRESS: &CStr = c"tautline.address";

/// Finalises on drop, within the timeout.
struct Connection {
    client: Option<Client>,
    timeout: Duration,
}

pub(super) fn join(settings: &Settings) -> Result<Joining, JoinError> {
    let timeout = settings.join_timeout;
    let library = settings.pmix_library.clone().unwrap_or_else(|| "libpmix.so.2".into());
    let client = within(timeout, "the launcher's PMIx server does not answer", move || {
        connect(library.as_os_str())
    })?;
    let aborter = client.aborter();
    let mut connection = Connection { client: Some(client), timeout };
    let (rank, size, one_host, secret) = connection.with(|client| {
        let number = |key| {
            let bytes = client.get(WHOLE_JOB, key)?.try_into();
            bytes.map(u32::from_ne_bytes).map_err(|_| io::Error::other("a size is not a number"))
        };
        let (rank, size) = (client.rank(), number(c"pmix.job.size")?);
        let one_host = number(c"pmix.local.size").is_ok_and(|here| here == size);
        // Peers could be given the values of the first time.
        if client.get(rank, ADDRESS).is_ok() {
            return Err(io::Error::other("this rank has joined before, and can only once"));
        }
        if rank == 0 {
            client.put(SECRET, &super::random::<32>()?)?;
        }
        client.fence()?;
        Ok((rank, size, one_host, Secret::new(client.get(0, SECRET)?)))
    })?;
    check_place(rank, size)?;
    Ok(Joining {
        rank,
        size,
        incarnation: 0,
        secret,
        one_host,
        launcher: "PMIx",
        exchange: Box::new(move |mine| {
            let mine = mine.to_bytes();
            let blobs: Vec<_> = connection.with(move |client| {
                client.put(ADDRESS, &mine)?;
                client.fence()?;
                (0..size).map(|rank| client.get(rank, ADDRESS)).collect()
            })?;
            abort::register(move |status| {
                let ask = move || aborter(status).map_err(JoinError::os("end the job"));
                within(abort::TIMEOUT, "PMIx_Abort has not returned", ask).map_err(io::Error::other)
            });
            let table = (0..).zip(&blobs).map(|(rank, blob)| super::published(rank, blob));
            Ok((table.collect::<Result<_, _>>()?, Some(Session::new(connection))))
        }),
    })
}

fn connect(library: &OsStr) -> Result<Client, JoinError> {
    Client::connect(library).map_err(|why| match why.kind() {
        io::ErrorKind::NotFound => JoinError::Environment(format!(
            "the launcher speaks PMIx, but its client library cannot be loaded: {why}; install \
             it, or set TAUTLINE_PMIX_LIBRARY to the launcher's own libpmix.so"
        )),
        _ => JoinError::os("connect to the launcher's PMIx server")(why),
    })
}

impl Connection {
    fn with<T: Send + 'static>(
        &mut self,
        calls: impl FnOnce(&Client) -> io::Result<T> + Send + 'static,
    ) -> Result<T, JoinError> {
        let client = self.client.take().expect("joining stops at the first error");
        let work = move || {
            let result = calls(&client).map_err(JoinError::os("exchange addresses"))?;
            Ok((client, result))
        };
        let (client, result) =
            within(self.timeout, "not every rank has reached the PMIx fence", work)?;
        self.client = Some(client);
        Ok(result)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let Some(client) = self.client.take() else { return };
        let finalize = move || {
            drop(client);
            Ok(())
        };
        if let Err(error) = within(self.timeout, "PMIx_Finalize has not returned", finalize) {
            crate::log!(warn, %error, "the launcher may take this rank's exit for a crash");
        }
    }
}

/// Servers need not honour PMIx's own timeouts, so calls run on a thread that can be left behind.
fn within<T: Send + 'static>(
    timeout: Duration,
    otherwise: &str,
    work: impl FnOnce() -> Result<T, JoinError> + Send + 'static,
) -> Result<T, JoinError> {
    let (done, result) = mpsc::channel();
    let thread = std::thread::Builder::new().name("tautline-pmix".into());
    thread.spawn(move || drop(done.send(work()))).map_err(JoinError::os("start a thread"))?;
    result.recv_timeout(timeout).map_err(|why| match why {
        RecvTimeoutError::Timeout => JoinError::TimedOut(otherwise.into()),
        RecvTimeoutError::Disconnected => JoinError::Launcher("a PMIx call panicked".into()),
    })?
}
