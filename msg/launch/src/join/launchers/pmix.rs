//! Joining through PMIx, as under Open MPI's `mpirun` and `srun --mpi=pmix`.

use std::ffi::{CStr, OsStr};
use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use tautline_driver::{Secret, log};

use crate::config::JoinConfig;
use crate::error::{JoinError, Result};
use crate::exchange::wire::random;
use crate::join::abort;
use crate::join::session::{Joining, Session, check_rank_and_size, parse_published};
use crate::sys::pmix::{Client, WHOLE_JOB};

const SECRET_KEY: &CStr = c"tautline.secret";
const ADDRESS_KEY: &CStr = c"tautline.address";

/// A PMIx client whose calls, including the finalise on drop, each have a timeout.
struct Connection {
    client: Option<Client>,
    timeout: Duration,
}

pub fn join(config: &JoinConfig) -> Result<Joining> {
    let timeout = config.timeout;
    let library = config.pmix_library.clone().unwrap_or_else(|| "libpmix.so.2".into());
    let work = move || connect(library.as_os_str());
    let client = run_with_timeout(timeout, "the launcher's PMIx server does not answer", work)??;
    let abort_fn = client.abort_fn();
    let mut connection = Connection { client: Some(client), timeout };
    let (rank, size, one_host, secret) = connection.with(|client| {
        let number = |key| {
            let bytes = client.get(WHOLE_JOB, key)?.try_into();
            bytes.map(u32::from_ne_bytes).map_err(|_| io::Error::other("a size is not a number"))
        };
        let (rank, size) = (client.rank(), number(c"pmix.job.size")?);
        let one_host = number(c"pmix.local.size").is_ok_and(|here| here == size);
        // Refuse a second join, because peers could read the address from the first.
        if client.get(rank, ADDRESS_KEY).is_ok() {
            return Err(io::Error::other("this rank has joined before, and can only once"));
        }
        if rank == 0 {
            client.put(SECRET_KEY, &random::<32>()?)?;
        }
        client.fence()?;
        Ok((rank, size, one_host, Secret::new(client.get(0, SECRET_KEY)?)))
    })?;
    check_rank_and_size(rank, size)?;
    Ok(Joining {
        rank,
        size,
        incarnation: 0,
        secret,
        one_host,
        exchange: Box::new(move |mine| {
            let mine = mine.to_bytes();
            let blobs: Vec<_> = connection.with(move |client| {
                client.put(ADDRESS_KEY, &mine)?;
                client.fence()?;
                (0..size).map(|rank| client.get(rank, ADDRESS_KEY)).collect()
            })?;
            abort::register(move |status| {
                let ask = move || abort_fn(status).map_err(JoinError::os("end the job"));
                let asked = run_with_timeout(abort::TIMEOUT, "PMIx_Abort has not returned", ask);
                asked.and_then(|result| result).map_err(io::Error::other)
            });
            let table = (0..).zip(&blobs).map(|(rank, blob)| parse_published(rank, blob));
            Ok((table.collect::<Result<_>>()?, Some(Session::Connection(Box::new(connection)))))
        }),
    })
}

fn connect(library: &OsStr) -> Result<Client> {
    Client::connect(library).map_err(|why| match why.kind() {
        io::ErrorKind::NotFound => JoinError(format!(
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
    ) -> Result<T> {
        let client = self.client.take().expect("joining stops at the first error");
        let work = move || calls(&client).map(|result| (client, result));
        let done =
            run_with_timeout(self.timeout, "not every rank has reached the PMIx fence", work)?;
        let (client, result) = done.map_err(JoinError::os("exchange addresses"))?;
        self.client = Some(client);
        Ok(result)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let Some(client) = self.client.take() else { return };
        let work = move || drop(client);
        if let Err(error) = run_with_timeout(self.timeout, "PMIx_Finalize has not returned", work) {
            log!(warn, %error, "the launcher may take this rank's exit for a crash");
        }
    }
}

/// Runs `work` on a thread, which is abandoned after `timeout`. PMIx has timeouts of its own, but
/// servers need not honour them.
fn run_with_timeout<T: Send + 'static>(
    timeout: Duration,
    timeout_message: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let (done, result) = mpsc::channel();
    let thread = std::thread::Builder::new().name("tautline-pmix".into());
    thread.spawn(move || drop(done.send(work()))).map_err(JoinError::os("start a thread"))?;
    result.recv_timeout(timeout).map_err(|why| match why {
        RecvTimeoutError::Timeout => JoinError::timed_out(timeout_message),
        RecvTimeoutError::Disconnected => JoinError("a PMIx call panicked".into()),
    })
}
