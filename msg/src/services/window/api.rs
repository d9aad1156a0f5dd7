//! Windows that own their memory.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;

use super::atomics::Domain;
use super::creation::{self, Contribution};
use super::epoch::{Epoch, Exposure, Fenced, Locked, Started, bytes_of};
use super::locks::Lock;
use super::raw::RawWindow;
use super::table::WindowId;
use super::teardown;
use crate::buffer::{BufferMut, Held, Seal};
use crate::error::{Failed, Result};
use crate::{Comm, Deadline, Endpoint};

/// An array of `T` on each rank of a communicator, which the others reach within epochs. Offsets
/// count elements. As others may write it, even its owner reads and writes it only by copy.
///
/// It outlives its communicator, and breaks if that is revoked or loses a member.
///
/// Dropping it waits for nobody: its memory goes on serving other ranks' locks and accesses until
/// all have let go of the window, while a fence, `start`, `wait` or `free` that needs this rank
/// gives [`Abandoned`](crate::ErrorKind::Abandoned). Leaking it leaks its memory.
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
    /// `None` until its creation has begun.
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
        let memory = Contribution::Callers(buffer.dst(Seal));
        Window::new(self, buffer, memory)
    }

    /// Makes a window of `len` zeroed elements on this rank. Every rank must call it, each with a
    /// length of its own. Ranks of one host reach such a window with plain loads and stores.
    pub fn allocate_window<T: Pod>(&self, len: usize) -> Result<Window<'e, T>> {
        Ok(Window::new(self, (), Contribution::Allocated(len.checked_mul(size_of::<T>())))?)
    }
}

impl<'e, T: Pod, B: Held> Window<'e, T, B> {
    fn new(comm: &Comm<'e>, buffer: B, memory: Contribution) -> Result<Self, Failed<B>> {
        let (endpoint, buffer, deadline) = (comm.endpoint, Some(buffer), Deadline::NEVER);
        // It is made first, so that not even a panic frees the buffer while a peer can reach it.
        let mut window = Self { endpoint, id: None, buffer, deadline, element: PhantomData };
        match creation::create(comm, memory, &mut window.id) {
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

    /// Has its calls and those of its epochs give up with [`TimedOut`](crate::ErrorKind::TimedOut)
    /// at a deadline; a duration counts from each call. That breaks the window, and the other ranks
    /// get [`Abandoned`](crate::ErrorKind::Abandoned).
    ///
    /// Puts and gets that are under way end with it, though a card finishes those that it has begun.
    pub fn set_deadline(&mut self, deadline: impl Into<Deadline>) {
        self.deadline = deadline.into();
    }

    /// What makes its updates and locks atomic.
    pub fn domain(&self) -> Result<Domain> {
        self.raw().domain()
    }

    /// How many whole elements a rank has in it.
    pub fn len_at(&self, rank: usize) -> Result<usize> {
        Ok(self.raw().bytes_at(rank)?.checked_div(size_of::<T>()).unwrap_or(0))
    }

    /// Copies from this rank's own memory. What a put is writing meanwhile may be partly there.
    pub fn read(&self, offset: usize, into: &mut [T]) -> Result<()> {
        self.raw().read(bytes_of::<T>(offset), into)
    }

    /// Copies to this rank's own memory.
    pub fn write(&self, offset: usize, data: &[T]) -> Result<()> {
        self.raw().write(bytes_of::<T>(offset), data)
    }

    /// Serves other ranks' accesses, and orders this rank's reads and writes of its own memory with
    /// theirs. Call it between the looks of a loop that waits for a value. Never blocks.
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

    /// Opens an epoch on one rank, which takes no part in it, once its lock is held.
    pub fn lock(&self, target: usize, lock: Lock) -> Result<Epoch<'_, T, Locked>> {
        self.raw().lock(target, lock).map(|()| Epoch::new(self.raw(), Locked(Some(target))))
    }

    /// As [`Window::lock`], for every rank.
    pub fn lock_all(&self, lock: Lock) -> Result<Epoch<'_, T, Locked>> {
        self.raw().lock_all(lock).map(|()| Epoch::new(self.raw(), Locked(None)))
    }

    /// Frees the window, which every rank must do, and hands the buffer back, after an error too.
    /// This never waits for the dead, and gives up at the window's deadline.
    ///
    /// A card ends a link on which a revoked key is used. So where one serves the caller's buffer,
    /// a broken window is freed only once each live rank on such a link has made some call.
    pub fn free(mut self) -> Result<B, Failed<B>> {
        match self.raw().free() {
            Ok(()) => Ok(self.take()),
            Err(error) => Err(Failed { error, buffer: self.take() }),
        }
    }

    fn take(&mut self) -> B {
        self.buffer.take().expect("a window has its buffer until it is consumed")
    }
}

impl<T, B: Held> Drop for Window<'_, T, B> {
    fn drop(&mut self) {
        if let (Some(id), Some(buffer)) = (self.id, self.buffer.take()) {
            teardown::release(&mut self.endpoint.engine(), id, buffer.into_retained(Seal));
        }
    }
}

impl<T, B: Held> fmt::Debug for Window<'_, T, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window").finish_non_exhaustive()
    }
}
