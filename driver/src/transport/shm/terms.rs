//! What two neighbours tell each other to make a link, and what each keeps of the other.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use rustix::event::{EventfdFlags, eventfd};

use super::cross::CrossMemory;
use super::doorbell::BUCKETS;
use super::segment::{ControlArea, Segment};
use crate::queue::queue_pair::{Neighbour, QueuePairId, Terms};
use crate::ring::spsc::Shape;
use crate::ring::sync::{AtomicU64, Fencing};
use crate::types::{Config, Error, Result, ShmConfig};

/// The terms as bytes, in the host's byte order. They travel with the sender's control area and
/// eventfd. The connector also passes the link's segment.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Wire {
    cookie_address: u64,
    cookie: u64,
    ring_bytes: u32,
    /// The sender's number for its queue pair.
    qp: u32,
    asymmetric_fences: u8,
    /// Whether the sender lets the other side into its memory.
    admits: u8,
    reserved: [u8; 6],
}
crate::assert_layout!(Wire, 32, cookie_address: 0, cookie: 8, ring_bytes: 16, qp: 20, asymmetric_fences: 24, admits: 25);

pub(super) const MAX_RING_BYTES: usize = 64 << 20;

/// How many queue pairs get a ring of the configured size. A ring that is larger than a core's own
/// cache is faster, but a big host cannot afford one for every pair of ranks.
const LARGE_RINGS: QueuePairId = 16;
const LATER_RING_BYTES: usize = 256 << 10;

pub(super) fn shape_of(ring_bytes: usize) -> Result<Shape> {
    if !ring_bytes.is_power_of_two() || !(16 << 10..=MAX_RING_BYTES).contains(&ring_bytes) {
        let why =
            format!("a ring of {ring_bytes} bytes is not a power of two from 16 KiB to 64 MiB");
        return Err(Error::invalid(why));
    }
    Ok(Shape::of(ring_bytes))
}

/// What this endpoint shows to every neighbour.
pub(super) struct Local {
    pub control: ControlArea,
    control_file: OwnedFd,
    pub wake: OwnedFd,
    /// The word that neighbours read to try cross-process copies.
    cookie: (Box<AtomicU64>, u64),
    /// Found out for the first link, since asking the kernel can take milliseconds.
    fencing: Option<Fencing>,
    config: ShmConfig,
    pub crowded: bool,
}

/// What this endpoint keeps of a neighbour.
pub(super) struct Remote {
    pub segment: Segment,
    pub control: ControlArea,
    wake: OwnedFd,
    /// The neighbour's number for its queue pair.
    pub qp: u32,
    bucket: u32,
    pub fencing: Fencing,
    pub pidfd: Option<Arc<OwnedFd>>,
    /// Access to the neighbour's memory, or why there is none.
    pub cross: Result<CrossMemory, String>,
    /// Whether the neighbour may be waiting for this very CPU, so that its help saves little.
    pub crowded: bool,
}

impl Local {
    pub fn new(config: &Config) -> Result<Self> {
        let (crowded, config) = (config.crowded, config.shm.clone());
        shape_of(config.ring_bytes)?;
        let (control, control_file) = ControlArea::create()?;
        let wake = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|why| Error::os("create an eventfd", why))?;
        let cookie = fastrand::u64(..);
        let cookie = (Box::new(AtomicU64::new(cookie)), cookie);
        Ok(Self { control, control_file, wake, cookie, fencing: None, config, crowded })
    }

    pub fn create_segment(&self, qp: QueuePairId) -> Result<(Segment, OwnedFd)> {
        Segment::create(shape_of(self.ring_bytes(qp))?)
    }

    pub fn terms(
        &mut self,
        qp: QueuePairId,
        near: &Neighbour,
        segment: Option<OwnedFd>,
    ) -> Result<Terms> {
        let wire = Wire {
            cookie_address: self.cookie.0.as_ptr() as u64,
            cookie: self.cookie.1,
            ring_bytes: self.ring_bytes(qp) as u32,
            qp,
            asymmetric_fences: (self.fencing() == Fencing::Asymmetric).into(),
            // Without a pidfd, this process could not tell when a writer has died.
            admits: (self.config.single_copy && near.pidfd.is_some()).into(),
            reserved: [0; 6],
        };
        let copy = |fd: &OwnedFd| fd.try_clone().map_err(|why| Error::os("copy a descriptor", why));
        let fds =
            [copy(&self.control_file)?, copy(&self.wake)?].into_iter().chain(segment).collect();
        Ok(Terms { bytes: bytemuck::bytes_of(&wire).to_vec(), fds })
    }

    /// Accepts the other side's terms. The connector passes the segment that it made.
    pub fn connect(
        &mut self,
        near: &Neighbour,
        terms: Terms,
        segment: Option<Segment>,
    ) -> Result<Remote> {
        let malformed = || Error::invalid("the peer's shared-memory terms are damaged");
        let wire: Wire = bytemuck::try_pod_read_unaligned(&terms.bytes).map_err(|_| malformed())?;
        let mut fds = terms.fds.into_iter();
        let mut next_fd = || fds.next().ok_or_else(malformed);
        let (control, wake) = (ControlArea::open(&next_fd()?)?, next_fd()?);
        let segment = match segment {
            Some(segment) => segment,
            None => Segment::open(&next_fd()?, shape_of(wire.ring_bytes as usize)?)?,
        };
        let cross = match (self.config.single_copy, wire.admits != 0) {
            (false, _) => Err("single copy is switched off".into()),
            (_, false) => {
                Err("the peer has single copy switched off, or pidfd_open is refused".into())
            }
            _ => CrossMemory::probe(near, wire.cookie_address, wire.cookie),
        };
        Ok(Remote {
            segment,
            control,
            wake,
            qp: wire.qp,
            bucket: wire.qp % BUCKETS,
            fencing: if wire.asymmetric_fences != 0 { self.fencing() } else { Fencing::Symmetric },
            pidfd: near.pidfd.clone(),
            cross,
            crowded: self.crowded,
        })
    }

    /// Numbers are reused, so a high number means that many queue pairs exist.
    fn ring_bytes(&self, qp: QueuePairId) -> usize {
        let most = if qp < LARGE_RINGS { MAX_RING_BYTES } else { LATER_RING_BYTES };
        self.config.ring_bytes.min(most)
    }

    fn fencing(&mut self) -> Fencing {
        // Ranks that share CPUs sleep often, and each heavy fence would interrupt them all.
        let best = if self.crowded { || Fencing::Symmetric } else { Fencing::available };
        *self.fencing.get_or_insert_with(best)
    }
}

impl Remote {
    /// Makes sure that the neighbour sees what has just been published.
    #[inline(always)]
    pub fn notify(&self) {
        let poll_flag = &self.segment.theirs().poll_flag.0;
        if poll_flag.call(self.control.doorbell(), self.bucket, self.fencing) {
            self.wake();
        }
    }

    #[cold]
    fn wake(&self) {
        // This fails only if the counter is full, after 2^64 wakeups.
        let _ = rustix::io::write(&self.wake, &1u64.to_ne_bytes());
    }
}
