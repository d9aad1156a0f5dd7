//! One-sided access without any collective: exported regions and their keys.

use std::fmt;
use std::ops::Range;

use bytemuck::Pod;
use tautline_driver::{self as driver, Access, Region, Span};

use super::access::check_range;
use super::carrier::{Client, Copying};
use super::transfers::{self, Destination};
use crate::api::block_on;
use crate::buffer::{Buffer, BufferMut, Dst, Held, Seal, Src};
use crate::courier::Begun;
use crate::engine::Engine;
use crate::error::{Failed, Result, out_of_memory};
use crate::{Comm, Endpoint, Request};

/// Lets any rank that is given it reach an [`Export`], until that is revoked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(driver::Key);

impl Key {
    /// How many bytes it covers.
    pub fn len(&self) -> usize {
        self.0.len() as usize
    }

    /// Whether it covers none.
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
/// Dropping it revokes the key in the background and frees the region. Leaking it leaks both.
pub struct Export<'e> {
    endpoint: &'e Endpoint,
    key: Key,
    memory: Span,
    /// Its place in the endpoint's list, until its revocation has begun.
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
        let room = engine.protocols.windows.exports.make_room().map_err(out_of_memory);
        match room.and_then(|()| Ok(engine.courier.driver.export(memory.clone(), access)?)) {
            Ok(key) => {
                let number = engine.protocols.windows.exports.insert(key, memory.clone());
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
    /// What other ranks need, besides this rank's number.
    pub fn key(&self) -> Key {
        self.key
    }

    /// Copies from a byte offset. What a put is writing meanwhile may be partly there.
    pub fn read<T: Pod>(&self, offset: usize, into: &mut [T]) -> Result<()> {
        self.copy(offset, Copying::Get(Dst::of(into))).map_err(|error| error.during("read"))
    }

    /// Copies to a byte offset.
    pub fn write<T: Pod>(&self, offset: usize, data: &[T]) -> Result<()> {
        self.copy(offset, Copying::Put(Src::of(data))).map_err(|error| error.during("write"))
    }

    /// Takes the region back. From now on the key gives [`Denied`](crate::ErrorKind::Denied),
    /// never stale bytes. An RDMA card refuses by ending the link, so there the key's user sees
    /// this rank fail instead, and this rank sees it fail.
    ///
    /// A rank on this host that is stopped in the middle of a put delays this.
    pub fn revoke(mut self) -> Region {
        self.begin_revoking();
        let is_over =
            |engine: &mut Engine| engine.protocols.windows.exports.find(&self.key.0).is_none();
        self.endpoint.engine().wait_until(None, is_over);
        let memory = self.memory.clone();
        drop(self);
        memory.into_region().expect("a revoked key leaves no span behind")
    }

    fn copy(&self, offset: usize, copy: Copying) -> Result<()> {
        check_range(offset, copy.len(), self.memory.len())
            .map(|()| copy.apply(&self.memory, offset))
    }

    fn begin_revoking(&mut self) {
        let Some(number) = self.number.take() else { return };
        let mut engine = self.endpoint.engine();
        let Engine { core, courier, protocols, .. } = &mut *engine;
        protocols.windows.carrier.revoke(core, courier, &self.key.0, Client::Export(number));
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

/// Access by key. A deadline from [`Comm::within`], a cancel or a revoke ends it without the owner's
/// help, and [`Error::delivery`](crate::Error::delivery) then says whether a put may have written
/// anything. What an RDMA card has begun runs to its end.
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
        self.copy_by_key(to, ranges, Copying::Put(Src::of(data)), notify)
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
        self.copy_by_key(from, ranges, Copying::Get(Dst::of(into)), notify)
    }

    /// Starts a [`Comm::put`].
    pub fn iput<B: Buffer>(
        &self,
        to: (usize, &Key),
        ranges: &[Range<usize>],
        data: B,
        notify: Option<u64>,
    ) -> Result<Request<'e, B>, Failed<B>> {
        self.start_by_key("put", (to, ranges, notify), data, |data| Copying::Put(data.src(Seal)))
    }

    /// Starts a [`Comm::get`].
    pub fn iget<B: BufferMut>(
        &self,
        from: (usize, &Key),
        ranges: &[Range<usize>],
        into: B,
        notify: Option<u64>,
    ) -> Result<Request<'e, B>, Failed<B>> {
        self.start_by_key("get", (from, ranges, notify), into, |into| Copying::Get(into.dst(Seal)))
    }

    fn destination(&self, (rank, key): (usize, &Key), notify: Option<u64>) -> Result<Destination> {
        Ok(Destination { comm: self.id, rank: self.member(rank)?, key: key.0, notify })
    }

    fn copy_by_key(
        &self,
        to: (usize, &Key),
        ranges: &[Range<usize>],
        copy: Copying,
        notify: Option<u64>,
    ) -> Result<()> {
        let mut engine = self.endpoint.engine();
        let deadline = self.deadline.resolve(&engine);
        let request = self
            .destination(to, notify)
            .and_then(|to| transfers::start(&mut engine, to, ranges, copy))
            .map_err(|error| error.during(copy.name()))?;
        block_on(&mut engine, request, deadline).map(drop)
    }

    fn start_by_key<B: Held>(
        &self,
        operation: &'static str,
        (to, ranges, notify): ((usize, &Key), &[Range<usize>], Option<u64>),
        buffer: B,
        copy: impl FnOnce(&mut B) -> Copying,
    ) -> Result<Request<'e, B>, Failed<B>> {
        Request::start(self.endpoint, operation, buffer, |engine, buffer| {
            let to = self.destination(to, notify)?;
            transfers::start(engine, to, ranges, copy(buffer)).map(Begun::Open)
        })
    }
}
