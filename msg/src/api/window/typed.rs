//! Windows that own their memory.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;
use tautline_core::Result;

use super::create;
use super::epoch::{Epoch, Exposure, Fenced, Locked, Started, bytes_of};
use super::raw::RawWindow;
use crate::api::comm::Comm;
use crate::api::endpoint::Endpoint;
use crate::api::request::Failed;
use crate::api::values::Deadline;
use crate::buffer::{BufferMut, Held, Seal};
use crate::services::window::setup::MemorySource;
use crate::services::window::{Domain, Lock, WindowId};

/// An array of `T` on each rank of a communicator, which the other ranks access within epochs.
/// Offsets count elements. Other ranks may write the array at any time, so even its owner reads and
/// writes it only by copy.
///
/// A window outlives its communicator. It breaks if the communicator is revoked or loses a member.
///
/// Dropping a window waits for nobody. Its memory still serves other ranks' locks and accesses until
/// all have freed or dropped the window. A fence, `start`, `wait` or `free` that needs this rank
/// gives [`Abandoned`](crate::ErrorKind::Abandoned). Leaking a window leaks its memory.
///
/// ```
/// # let endpoint = tautline::init()?;
/// # let world = endpoint.world();
/// let window = world.create_window(vec![0u64; 4])?;
/// let epoch = window.fence()?;
/// epoch.put((world.rank() + 1) % world.size(), 2, &[7])?;
/// epoch.close()?;
/// assert_eq!(window.free()?, [0, 0, 7, 0]);
/// # Ok::<(), tautline::Error>(())
/// ```
pub struct Window<'e, T, B: Held = ()> {
    endpoint: &'e Endpoint,
    /// `None` until creation has begun.
    id: Option<WindowId>,
    /// Taken only as the window is consumed.
    buffer: Option<B>,
    deadline: Deadline,
    element: PhantomData<fn(T) -> T>,
}

impl<'e> Comm<'e> {
    /// Makes a window over a buffer of each rank, which [`Window::free`] hands back. Every rank
    /// must call it. Lengths may differ, and be zero. A deadline from [`Comm::within`] limits this
    /// call as it does any collective, and the window does not inherit it.
    ///
    /// [`Foreign`](crate::Foreign) memory must stay valid until the window has been freed or the
    /// endpoint closed. Between epochs, its owner may read and write it in place.
    pub fn create_window<B: BufferMut + 'static>(
        &self,
        mut buffer: B,
    ) -> Result<Window<'e, B::Item, B>, Failed<B>> {
        let memory = MemorySource::Caller(buffer.dst(Seal));
        Window::new(self, buffer, memory)
    }

    /// Makes a window of `len` zeroed elements on this rank. Every rank must call it, each with a
    /// length of its own. Ranks of one host reach such a window with plain loads and stores.
    pub fn allocate_window<T: Pod>(&self, len: usize) -> Result<Window<'e, T>> {
        Ok(Window::new(self, (), MemorySource::Allocate(len.checked_mul(size_of::<T>())))?)
    }
}

impl<'e, T: Pod, B: Held> Window<'e, T, B> {
    fn new(comm: &Comm<'e>, buffer: B, memory: MemorySource) -> Result<Self, Failed<B>> {
        let (endpoint, buffer, deadline) = (comm.endpoint(), Some(buffer), Deadline::NEVER);
        // The window takes the buffer first, so that a panic cannot free it while peers reach it.
        let mut window = Self { endpoint, id: None, buffer, deadline, element: PhantomData };
        match create::create(comm, memory, &mut window.id) {
            Ok(()) => Ok(window),
            Err(error) => {
                Err(Failed { error: error.during("create window"), buffer: window.take() })
            }
        }
    }

    /// The same window, for calls that no guard checks.
    #[doc(hidden)]
    #[inline]
    pub fn raw(&self) -> RawWindow<'e> {
        let id = self.id.expect("a window that the caller holds has been created");
        self.endpoint.window(id).within(self.deadline)
    }

    /// Gives up the ownership, and leaks the buffer. End the window with [`RawWindow::free`].
    #[doc(hidden)]
    pub fn into_raw(mut self) -> RawWindow<'e> {
        std::mem::forget(self.take());
        self.raw()
    }

    /// Sets a deadline for the calls on this window and its epochs. A duration counts from each
    /// call. A call that passes the deadline gives [`TimedOut`](crate::ErrorKind::TimedOut) and
    /// breaks the window, so the other ranks get [`Abandoned`](crate::ErrorKind::Abandoned).
    ///
    /// Open puts and gets are then cancelled, but a card finishes those that it has begun.
    pub fn set_deadline(&mut self, deadline: impl Into<Deadline>) {
        self.deadline = deadline.into();
    }

    /// What makes the window's updates and locks atomic.
    pub fn domain(&self) -> Result<Domain> {
        self.raw().domain()
    }

    /// How many whole elements a rank has in the window.
    pub fn len_at(&self, rank: usize) -> Result<usize> {
        Ok(self.raw().bytes_at(rank)?.checked_div(size_of::<T>()).unwrap_or(0))
    }

    /// Copies from this rank's own memory. A concurrent put may be seen in part.
    pub fn read(&self, offset: usize, into: &mut [T]) -> Result<()> {
        self.raw().read(bytes_of::<T>(offset), into)
    }

    /// Copies to this rank's own memory.
    pub fn write(&self, offset: usize, data: &[T]) -> Result<()> {
        self.raw().write(bytes_of::<T>(offset), data)
    }

    /// Serves other ranks' accesses, and orders this rank's reads and writes of its own memory with
    /// theirs. Call it in a loop that waits for a value to change. Never blocks.
    pub fn sync(&self) -> Result<()> {
        self.raw().sync()
    }

    /// Opens an epoch in which every rank may reach every other. Every rank must call it.
    pub fn fence(&self) -> Result<Epoch<'_, T, Fenced>> {
        self.raw().fence().map(|()| Epoch::new(self.raw(), Fenced(())))
    }

    /// Exposes this rank's memory to one [`Window::start`] of each of these ranks.
    pub fn post(&self, origins: &[usize]) -> Result<Exposure<'_>> {
        self.raw().post(origins).map(|()| Exposure::new(self.raw()))
    }

    /// Opens an epoch on these ranks, once each has posted to this one. So post first.
    pub fn start(&self, targets: &[usize]) -> Result<Epoch<'_, T, Started>> {
        self.raw().start(targets).map(|()| Epoch::new(self.raw(), Started(())))
    }

    /// Waits for one rank's lock, and opens an epoch on that rank. The target takes no part.
    pub fn lock(&self, target: usize, lock: Lock) -> Result<Epoch<'_, T, Locked>> {
        self.raw().lock(target, lock).map(|()| Epoch::new(self.raw(), Locked(Some(target))))
    }

    /// As [`Window::lock`], for every rank.
    pub fn lock_all(&self, lock: Lock) -> Result<Epoch<'_, T, Locked>> {
        self.raw().lock_all(lock).map(|()| Epoch::new(self.raw(), Locked(None)))
    }

    /// Frees the window, and hands the buffer back even after an error. Every rank must call it.
    /// It never waits for a dead rank, and gives up at the window's deadline.
    ///
    /// A card ends a link on which a revoked key is used. So if a card serves the caller's buffer,
    /// a broken window is freed only once each live rank on such a link has made some call.
    pub fn free(mut self) -> Result<B, Failed<B>> {
        match self.raw().free() {
            Ok(()) => Ok(self.take()),
            Err(error) => Err(Failed { error, buffer: self.take() }),
        }
    }

    /// As [`Comm::absent_ranks`], for the call on this window that has failed, or else for the open
    /// exposure. If there is neither, it asks about the latest fence.
    ///
    /// | The call waited in | The list has |
    /// |---|---|
    /// | a fence | the ranks that have not entered it |
    /// | a start | the targets that have not posted |
    /// | an exposure | the origins that have not completed |
    /// | a flush or an unlock | the target, if it makes no call |
    /// | a lock | the ranks that hold that lock, or that make no call and so may hold it |
    pub fn absent_ranks(&self, deadline: impl Into<Deadline>) -> Result<Vec<usize>> {
        self.raw().absent_ranks(deadline)
    }

    fn take(&mut self) -> B {
        self.buffer.take().expect("a window has its buffer until it is consumed")
    }
}

impl<T, B: Held> Drop for Window<'_, T, B> {
    fn drop(&mut self) {
        if let (Some(id), Some(buffer)) = (self.id, self.buffer.take()) {
            let mut engine = self.endpoint.engine();
            let (cx, services) = engine.parts();
            services.windows.release_dropped(cx, id, buffer.into_retained(Seal));
            engine.after_call();
        }
    }
}

impl<T, B: Held> fmt::Debug for Window<'_, T, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window").finish_non_exhaustive()
    }
}
