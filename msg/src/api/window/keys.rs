//! One-sided access without any collective: exported regions and their keys.

use std::fmt;
use std::ops::Range;

use bytemuck::Pod;
use tautline_core::{Issued, RequestId, Result};
use tautline_driver::{self as driver, Access, Region, Span};

use crate::api::comm::Comm;
use crate::api::endpoint::Endpoint;
use crate::api::engine::{Engine, block_on};
use crate::api::request::{Failed, Request};
use crate::buffer::{Buffer, BufferMut, Held, Seal, borrow, borrow_mut};
use crate::services::window::{CopyOp, Destination, check_range};

/// Gives any rank access to an [`Export`], until the export is revoked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(driver::Key);

impl Key {
    /// How many bytes the key covers.
    pub fn len(&self) -> usize {
        self.0.len() as usize
    }

    /// Whether the key covers no bytes.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The key as an opaque blob of at most 128 bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.to_bytes().as_ref().to_vec()
    }

    /// Reads what [`Key::to_bytes`] wrote.
    pub fn from_bytes(blob: &[u8]) -> Result<Self> {
        Ok(Self(driver::Key::from_bytes(blob)?))
    }
}

/// A region that other ranks can reach. Its owner reads and writes it only by copy.
///
/// Dropping an export revokes the key in the background, and then frees the region. Leaking an
/// export leaks both.
pub struct Export<'e> {
    endpoint: &'e Endpoint,
    key: Key,
    memory: Span,
    /// The service's number for the export. `None` once revoking has begun.
    number: Option<usize>,
}

impl Endpoint {
    /// Opens a region to every rank that is given its [`Export::key`].
    ///
    /// ```
    /// # let endpoint = tautline::init()?;
    /// # let world = endpoint.world();
    /// let export = endpoint.export(endpoint.allocate(64)?, tautline::Access::ReadWrite)?;
    /// let key = tautline::Key::from_bytes(&export.key().to_bytes())?;
    /// world.put((0, &key), &[0..2, 8..11], b"hello", None)?;
    /// assert_eq!(&export.revoke()[8..11], b"llo");
    /// # Ok::<(), tautline::Error>(())
    /// ```
    pub fn export(&self, region: Region, access: Access) -> Result<Export<'_>, Failed<Region>> {
        let (mut engine, memory) = (self.engine(), region.into_span());
        let (cx, services) = engine.parts();
        match services.windows.export(cx, &memory, access) {
            Ok((key, number)) => {
                Ok(Export { endpoint: self, key: Key(key), memory, number: Some(number) })
            }
            Err(error) => Err(Failed {
                error: error.during("export"),
                buffer: memory.into_region().expect("a refused export keeps no span"),
            }),
        }
    }
}

impl Export<'_> {
    /// The key that other ranks need, together with this rank's number.
    pub fn key(&self) -> Key {
        self.key
    }

    /// Copies from a byte offset. A concurrent put may be seen in part.
    pub fn read<T: Pod>(&self, offset: usize, into: &mut [T]) -> Result<()> {
        borrow_mut(into, |into| self.copy(offset, CopyOp::Get(into)))
            .map_err(|it| it.during("read"))
    }

    /// Copies to a byte offset.
    pub fn write<T: Pod>(&self, offset: usize, data: &[T]) -> Result<()> {
        borrow(data, |data| self.copy(offset, CopyOp::Put(data))).map_err(|it| it.during("write"))
    }

    /// Takes the region back. From now on the key gives [`Denied`](crate::ErrorKind::Denied),
    /// never stale bytes. An RDMA card refuses by ending the link, so there the two ranks see
    /// each other fail instead.
    ///
    /// A rank on this host that is stopped in the middle of a put delays this.
    pub fn revoke(mut self) -> Region {
        self.begin_revoking();
        self.endpoint
            .engine()
            .wait_until(None, |it| !it.parts().1.windows.is_exported(&self.key.0));
        let memory = self.memory.clone();
        drop(self);
        memory.into_region().expect("a revoked key leaves no span behind")
    }

    fn copy(&self, offset: usize, copy: CopyOp) -> Result<()> {
        check_range(offset, copy.len(), self.memory.len())
            .map(|()| copy.apply(&self.memory, offset))
    }

    fn begin_revoking(&mut self) {
        let Some(number) = self.number.take() else { return };
        let mut engine = self.endpoint.engine();
        let (cx, services) = engine.parts();
        services.windows.revoke_export(cx, number);
        engine.after_call();
    }
}

impl Drop for Export<'_> {
    fn drop(&mut self) {
        self.begin_revoking();
    }
}

impl fmt::Debug for Export<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Export({} bytes)", self.memory.len())
    }
}

/// The owner's rank and key, the byte ranges, and the tag that notifies the owner.
type Remote<'a> = ((usize, &'a Key), &'a [Range<usize>], Option<u64>);

/// Access by key. A deadline from [`Comm::within`], a cancel or a revoke ends an access without the
/// owner's help. [`Error::delivery`](crate::Error::delivery) then says whether a put may have
/// written anything. An access that an RDMA card has begun runs to its end.
impl<'e> Comm<'e> {
    /// Writes `data` to byte ranges of a rank's export, one after the other, and returns once it is
    /// there. With `notify`, that rank then gets an empty message with this tag.
    pub fn put<T: Pod>(
        &self,
        to: (usize, &Key),
        ranges: &[Range<usize>],
        data: &[T],
        notify: Option<u64>,
    ) -> Result<()> {
        borrow(data, |data| self.copy_by_key((to, ranges, notify), CopyOp::Put(data)))
    }

    /// Fills `into` from byte ranges of a rank's export, one after the other. With `notify`, that
    /// rank then gets an empty message with this tag. After an error, `into` holds nothing of use.
    pub fn get<T: Pod>(
        &self,
        from: (usize, &Key),
        ranges: &[Range<usize>],
        into: &mut [T],
        notify: Option<u64>,
    ) -> Result<()> {
        borrow_mut(into, |into| self.copy_by_key((from, ranges, notify), CopyOp::Get(into)))
    }

    /// Starts a [`Comm::put`].
    pub fn iput<B: Buffer>(
        &self,
        to: (usize, &Key),
        ranges: &[Range<usize>],
        data: B,
        notify: Option<u64>,
    ) -> Result<Request<'e, B>, Failed<B>> {
        self.start_by_key("put", (to, ranges, notify), data, |data| CopyOp::Put(data.src(Seal)))
    }

    /// Starts a [`Comm::get`].
    pub fn iget<B: BufferMut>(
        &self,
        from: (usize, &Key),
        ranges: &[Range<usize>],
        into: B,
        notify: Option<u64>,
    ) -> Result<Request<'e, B>, Failed<B>> {
        self.start_by_key("get", (from, ranges, notify), into, |into| CopyOp::Get(into.dst(Seal)))
    }

    fn start_transfer(
        &self,
        engine: &mut Engine,
        ((rank, key), ranges, notify): Remote<'_>,
        copy: CopyOp,
    ) -> Result<RequestId> {
        let to = Destination { comm: self.id(), rank: self.member(rank)?, key: key.0, notify };
        let (cx, services) = engine.parts();
        services.windows.start_transfer(cx, (to, ranges), copy)
    }

    fn copy_by_key(&self, remote: Remote<'_>, copy: CopyOp) -> Result<()> {
        let mut engine = self.endpoint().engine();
        let deadline = self.deadline().resolve(&engine);
        let request = self
            .start_transfer(&mut engine, remote, copy)
            .map_err(|error| error.during(copy.name()))?;
        block_on(&mut engine, request, deadline).map(drop)
    }

    fn start_by_key<B: Held>(
        &self,
        operation: &'static str,
        remote: Remote<'_>,
        buffer: B,
        copy: impl FnOnce(&mut B) -> CopyOp,
    ) -> Result<Request<'e, B>, Failed<B>> {
        Request::start(self.endpoint(), operation, buffer, |engine, buffer| {
            self.start_transfer(engine, remote, copy(buffer)).map(Issued::Pending)
        })
    }
}
