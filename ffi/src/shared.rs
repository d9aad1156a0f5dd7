//! The thread-safe handle.

use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::thread::JoinHandle;
use std::time::Duration;

use tautline::{CommId, Endpoint, Handle};
use tautline_ffi_common::lock;

use crate::boundary::call_back;
use crate::error::{Error, Result, tautline_error};
use crate::manual_pump::ManualPump;
use crate::objects::{Comms, Objects};
use crate::operation::{Kind, SharedOperation};
use crate::pointer::{self, Out, Ptr};
use crate::result::{TAUTLINE_OK, TAUTLINE_PENDING, tautline_result};
use crate::state::tautline_endpoint;
use crate::table::Table;
use crate::types::{tautline_comm, tautline_operation, tautline_status};

/// An endpoint that has been shared. Thread rule: any number of threads may use it at once, until
/// it is freed.
pub struct tautline_shared {
    handle: Handle,
    operations: Mutex<Table<Arc<SharedOperation>>>,
    /// Either `manual_pump` or `thread` drives the endpoint, until it has closed.
    manual_pump: Option<ManualPump>,
    thread: Mutex<Option<JoinHandle<tautline::Result<()>>>>,
    objects: Arc<SharedObjects>,
}

static_assertions::assert_impl_all!(tautline_shared: Sync);

/// The objects that came with the endpoint, and those that callbacks have made since.
pub struct SharedObjects {
    /// `None` while a callback has them.
    objects: Mutex<Option<Objects>>,
    /// A copy of the communicators, so that submitting never waits for a callback.
    comms: Mutex<Comms>,
}

impl SharedObjects {
    /// Lends the endpoint to a callback. Returns `None` if the callback asks to be called again.
    pub fn run_callback(
        &self,
        endpoint: &Endpoint,
        callback: impl FnOnce(Ptr<tautline_endpoint>, Out<tautline_error>) -> tautline_result,
    ) -> Option<Result> {
        let objects = lock(&self.objects).take().expect("callbacks run one at a time");
        let mut error = Error::invalid("the callback has failed").describe();
        let (objects, result) = tautline_endpoint::lend(endpoint, objects, |lent| {
            call_back(|| pointer::lend(lent, &mut error, callback))
        });
        *lock(&self.comms) = objects.comms.clone();
        *lock(&self.objects) = Some(objects);
        match result {
            TAUTLINE_PENDING => None,
            TAUTLINE_OK => Some(Ok(())),
            _ => Some(Err(Error::Callback(Box::new(tautline_error { result, ..error })))),
        }
    }
}

impl tautline_shared {
    pub fn new(endpoint: Endpoint, objects: Objects, is_manual: bool) -> Result<Self> {
        let (handle, pump) = endpoint.share();
        let (manual_pump, thread) = match is_manual {
            true => (Some(ManualPump::new(pump)?), None),
            false => (None, Some(pump.spawn()?)),
        };
        let comms = Mutex::new(objects.comms.clone());
        Ok(Self {
            handle,
            operations: Mutex::new(Table::new("operation")),
            manual_pump,
            thread: Mutex::new(thread),
            objects: Arc::new(SharedObjects { comms, objects: Mutex::new(Some(objects)) }),
        })
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    pub fn objects(&self) -> Arc<SharedObjects> {
        self.objects.clone()
    }

    pub fn manual_pump(&self) -> Result<&ManualPump> {
        let pump = self.manual_pump.as_ref();
        pump.ok_or_else(|| Error::invalid("a progress thread drives this handle"))
    }

    pub fn comm_id(&self, comm: tautline_comm) -> Result<CommId> {
        Ok(lock(&self.objects.comms).get(comm)?.0)
    }

    /// Starts an operation on a communicator, and returns the operation's handle.
    pub fn submit(
        &self,
        comm: tautline_comm,
        start: impl FnOnce(Handle) -> Result<Kind>,
    ) -> Result<tautline_operation> {
        let id = self.comm_id(comm)?;
        // The handle is made first, because that must not fail once the operation has started.
        let entry = Arc::<SharedOperation>::default();
        let operation = lock(&self.operations).insert(|| Ok(entry.clone()))?;
        let kind = start(self.handle.on(id));
        entry.set(kind.inspect_err(|_| _ = lock(&self.operations).remove(operation))?);
        Ok(operation)
    }

    pub fn wait(
        &self,
        operation: tautline_operation,
        timeout: Option<Duration>,
    ) -> Result<tautline_status> {
        let entry = lock(&self.operations).get(operation)?.clone();
        let Poll::Ready(outcome) = entry.wait(timeout) else {
            return Err(Error::pending("the operation is still open"));
        };
        // Another thread that waited may have removed it already.
        _ = lock(&self.operations).remove(operation);
        outcome
    }

    pub fn cancel(&self, operation: tautline_operation) -> Result {
        let entry = lock(&self.operations).get(operation)?.clone();
        entry.cancel();
        Ok(())
    }

    pub fn close(&self) -> tautline::Result<()> {
        self.finish_close(self.handle.close())
    }

    /// Drives the endpoint, or waits for its thread, until `closing` has ended.
    pub fn finish_close(
        &self,
        closing: tautline::Operation<tautline::Result<()>>,
    ) -> tautline::Result<()> {
        self.manual_pump.iter().for_each(ManualPump::close);
        if let Some(thread) = lock(&self.thread).take() {
            // The thread returns the same result as `closing`.
            _ = thread.join();
        }
        closing.wait()
    }
}

impl Drop for tautline_shared {
    fn drop(&mut self) {
        _ = self.close();
    }
}
