//! A queue pair that carries one packet. It shares no queue with a link, so it can be used on
//! another thread and destroyed at any time.

use std::io;
use std::mem::zeroed;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Duration;

use super::message::Fault;
use super::threads::Cancellation;
use crate::transport::verbs::address::PortAddress;
use crate::transport::verbs::credit_limit::CreditLimit;
use crate::transport::verbs::device::Device;
use crate::transport::verbs::path::{self, Path};
use crate::transport::verbs::port::Port;
use crate::transport::verbs::qp_info::QpInfo;
use crate::transport::verbs::registration::Pinned;
use crate::transport::verbs::sys::{self, ibv_qp_attr_mask as Mask};
use crate::types::{Error, Result, WorkStatus};

/// The largest MTU.
const BUFFER_BYTES: usize = 4096;
const FIRST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

struct RawCq {
    raw: NonNull<sys::ibv_cq>,
    _device: Arc<Device>,
}

pub(super) struct ProbeQp {
    raw: NonNull<sys::ibv_qp>,
    pub info: QpInfo,
    completions: RawCq,
    buffer: Pinned,
}

// SAFETY: libibverbs ties neither the queue pair nor its completion queue to a thread.
unsafe impl Send for ProbeQp {}

impl ProbeQp {
    pub fn new(port: &Port, address: PortAddress) -> Result<Self> {
        let device = &port.device;
        let buffer = Pinned::new(device, BUFFER_BYTES)?;
        let refusal = |action| move |why| device.refusal(action, BUFFER_BYTES, why);
        // SAFETY: the context is open.
        let raw =
            unsafe { sys::ibv_create_cq(device.context(), 2, ptr::null_mut(), ptr::null_mut(), 0) };
        let raw = sys::created(raw).map_err(refusal("create a completion queue"))?;
        let completions = RawCq { raw, _device: device.clone() };
        // SAFETY: the attributes are integers and pointers, and the queue outlives the queue pair.
        let (raw, number) = unsafe {
            let mut init: sys::ibv_qp_init_attr = zeroed();
            (init.send_cq, init.recv_cq) = (raw.as_ptr(), raw.as_ptr());
            init.qp_type = sys::ibv_qp_type::IBV_QPT_RC;
            (init.cap.max_send_wr, init.cap.max_send_sge) = (1, 1);
            (init.cap.max_recv_wr, init.cap.max_recv_sge) = (1, 1);
            let raw = sys::created(sys::ibv_create_qp(device.domain(), &mut init))
                .map_err(refusal("create a queue pair"))?;
            (raw, raw.as_ref().qp_num)
        };
        let info = QpInfo { address, ..QpInfo::new(port, number, CreditLimit::LEAST) };
        let probe = Self { raw, info, completions, buffer };
        let partition_index = port.find(&address)?.partition_index;
        let mask = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS;
        // SAFETY: it has just been made.
        unsafe {
            path::enter(raw.as_ptr(), sys::ibv_qp_state::IBV_QPS_INIT, mask.0, |to| {
                (to.port_num, to.pkey_index) = (port.number, partition_index);
            })
        }
        .map_err(|why| Error::os(format!("put a queue pair on {port}"), why))?;
        Ok(probe)
    }

    /// Gets ready for the packet. This blocks.
    pub fn receive(
        &self,
        path: &Path,
        patience: Duration,
        cancellation: &Cancellation,
    ) -> Result<(), Fault> {
        let mut memory = self.memory(BUFFER_BYTES as u32);
        let mut request =
            sys::ibv_recv_wr { wr_id: 0, next: ptr::null_mut(), sg_list: &mut memory, num_sge: 1 };
        // SAFETY: the buffer outlives the queue pair, and nothing else uses it.
        let code =
            unsafe { sys::ibv_post_recv(self.raw.as_ptr(), &mut request, &mut ptr::null_mut()) };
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
        let mut memory = self.memory(path.mtu_bytes());
        // SAFETY: a work request is integers and pointers. The buffer outlives the queue pair, and
        // is no smaller than an MTU.
        let code = unsafe {
            let mut request: sys::ibv_send_wr = zeroed();
            (request.sg_list, request.num_sge) = (&mut memory, 1);
            request.opcode = sys::ibv_wr_opcode::IBV_WR_SEND;
            request.send_flags = sys::ibv_send_flags::IBV_SEND_SIGNALED.0;
            sys::ibv_post_send(self.raw.as_ptr(), &mut request, &mut ptr::null_mut())
        };
        sys::checked(code).map_err(|why| Error::os("post a send", why))?;
        let unanswered =
            Fault::Silent(format!("a packet of {} bytes gets no answer", path.mtu_bytes()));
        let (may_wait, mut pause) = (cancellation.within(patience), FIRST_PAUSE);
        loop {
            // Asked before the poll, so that a thread which ran late still finds the completion.
            let is_in_time = may_wait();
            match self.poll().map_err(|why| Fault::Refused(why.to_string()))? {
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
        // SAFETY: the queue pair lives, and the path was made from its `info`.
        unsafe { path.connect(self.raw.as_ptr(), may_wait) }.map_err(|why| {
            match why.raw_os_error() {
                Some(libc::ETIMEDOUT | libc::ENETUNREACH | libc::EHOSTUNREACH) => {
                    Fault::Silent(format!("the kernel finds no path: {why}"))
                }
                _ => Error::os("connect a queue pair", why).into(),
            }
        })
    }

    fn poll(&self) -> io::Result<Option<Result<(), WorkStatus>>> {
        // SAFETY: a work completion is plain integers, and the queue lives.
        unsafe {
            let mut completion: sys::ibv_wc = zeroed();
            match sys::ibv_poll_cq(self.completions.raw.as_ptr(), 1, &mut completion) {
                0 => Ok(None),
                1 => Ok(Some(WorkStatus::check(completion.status))),
                _ => Err(io::Error::other("polling a completion queue failed")),
            }
        }
    }

    fn memory(&self, length: u32) -> sys::ibv_sge {
        let Pinned { registration, memory } = &self.buffer;
        sys::ibv_sge { addr: memory.as_ptr() as u64, length, lkey: registration.local_key }
    }
}

impl Drop for ProbeQp {
    fn drop(&mut self) {
        // SAFETY: `self` owns it, and its events are acknowledged as they are read.
        sys::destroyed("queue pair", unsafe { sys::ibv_destroy_qp(self.raw.as_ptr()) });
    }
}

impl Drop for RawCq {
    fn drop(&mut self) {
        // SAFETY: `self` owns it, and its queue pair has gone.
        sys::destroyed("completion queue", unsafe { sys::ibv_destroy_cq(self.raw.as_ptr()) });
    }
}
