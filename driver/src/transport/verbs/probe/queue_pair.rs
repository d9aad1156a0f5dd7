//! A queue pair that carries one packet. It shares no queue with a link, so it can be used on
//! another thread and destroyed at any time.

use std::ptr;
use std::time::Duration;

use super::message::Fault;
use super::threads::Cancellation;
use crate::transport::verbs::address::PortAddress;
use crate::transport::verbs::credit_limit::CreditLimit;
use crate::transport::verbs::path::Path;
use crate::transport::verbs::port::Port;
use crate::transport::verbs::post::{self, Local};
use crate::transport::verbs::qp_info::QpInfo;
use crate::transport::verbs::raw_qp::RawQp;
use crate::transport::verbs::registration::Pinned;
use crate::transport::verbs::sys::{self, Owned};
use crate::types::{Error, Result, WorkStatus};

/// The largest MTU.
const BUFFER_BYTES: usize = 4096;
const FIRST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

/// The fields are dropped in this order, and the buffer keeps the device open.
pub(super) struct ProbeQp {
    pair: RawQp,
    pub info: QpInfo,
    completions: Owned<sys::ibv_cq>,
    buffer: Pinned,
}

impl ProbeQp {
    pub fn new(port: &Port, address: PortAddress) -> Result<Self> {
        let (device, source) = (&port.device, port.find(&address)?);
        let buffer = Pinned::new(device, BUFFER_BYTES)?;
        // SAFETY: the context is open, and outlives the queue.
        let completions = unsafe {
            let raw = sys::ibv_create_cq(device.context(), 2, ptr::null_mut(), ptr::null_mut(), 0);
            Owned::new(raw, sys::ibv_destroy_cq)
        };
        let completions = completions
            .map_err(|why| device.refusal("create a completion queue", BUFFER_BYTES, why))?;
        // SAFETY: the queue is on this device, and outlives the queue pair.
        let pair = unsafe { RawQp::for_probe(port, source.partition_index, completions.as_ptr()) }?;
        let info = QpInfo { address, ..QpInfo::new(port, pair.number, CreditLimit::LEAST) };
        Ok(Self { pair, info, completions, buffer })
    }

    /// Gets ready for the packet. This blocks.
    pub fn receive(
        &self,
        path: &Path,
        patience: Duration,
        cancellation: &Cancellation,
    ) -> Result<(), Fault> {
        let (addr, lkey) = (self.buffer.memory.as_ptr() as u64, self.buffer.registration.local_key);
        let mut memory = sys::ibv_sge { addr, length: BUFFER_BYTES as u32, lkey };
        let mut request =
            sys::ibv_recv_wr { wr_id: 0, next: ptr::null_mut(), sg_list: &mut memory, num_sge: 1 };
        // SAFETY: the buffer outlives the queue pair, and nothing else uses it.
        let code =
            unsafe { sys::ibv_post_recv(self.pair.as_ptr(), &mut request, &mut ptr::null_mut()) };
        sys::checked(code).map_err(|why| Error::os("post a receive", why))?;
        self.connect(path, cancellation.within(patience))
    }

    /// Sends the packet, and waits until the peer's card acknowledges it. This blocks.
    ///
    /// The packet is as large as the MTU, because a switch may drop only the large ones.
    pub fn send(
        &self,
        path: &Path,
        patience: Duration,
        cancellation: &Cancellation,
    ) -> Result<(), Fault> {
        self.connect(path, cancellation.within(patience))?;
        let (Pinned { memory, registration }, len) = (&self.buffer, path.mtu_bytes());
        let packet = Local { start: memory.as_ptr(), len, key: Some(registration.local_key) };
        // SAFETY: the buffer outlives the queue pair, and is no smaller than an MTU.
        unsafe { post::post_send(&self.pair, 0, 0, packet, true) }
            .map_err(|why| Error::os("post a send", why))?;
        let unanswered = Fault::Silent(format!("a packet of {len} bytes gets no answer"));
        let (may_wait, mut pause) = (cancellation.within(patience), FIRST_PAUSE);
        loop {
            // Asked before the poll, so that a thread which ran late still finds the completion.
            let is_in_time = may_wait();
            match self.poll()? {
                Some(Ok(())) => return Ok(()),
                Some(Err(WorkStatus::RetriesExceeded)) => return Err(unanswered),
                Some(Err(status)) => return Err(Fault::Refused(status.to_string())),
                None if is_in_time => std::thread::sleep(pause),
                None => return Err(unanswered),
            }
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    fn connect(&self, path: &Path, may_wait: impl Fn() -> bool) -> Result<(), Fault> {
        path.connect(&self.pair, may_wait).map_err(|why| match why.raw_os_error() {
            Some(libc::ETIMEDOUT | libc::ENETUNREACH | libc::EHOSTUNREACH) => {
                Fault::Silent(format!("the kernel finds no path: {why}"))
            }
            _ => Error::os("connect a queue pair", why).into(),
        })
    }

    fn poll(&self) -> Result<Option<Result<(), WorkStatus>>, Fault> {
        let mut completion = sys::ibv_wc::default();
        // SAFETY: the queue lives.
        match unsafe { sys::ibv_poll_cq(self.completions.as_ptr(), 1, &mut completion) } {
            0 => Ok(None),
            1 => Ok(Some(WorkStatus::check(completion.status))),
            _ => Err(Fault::Refused("polling a completion queue failed".into())),
        }
    }
}
