//! Guards for epochs. A typed window reaches another rank only through a guard.

use std::marker::PhantomData;

use bytemuck::{Pod, bytes_of_mut, cast_slice, cast_slice_mut};
use tautline_core::Result;

use super::raw::RawWindow;
use crate::api::request::{Failed, Request};
use crate::buffer::{Buffer, BufferMut, Seal};
use crate::services::collective::{Number, Op};

/// Converts an offset to bytes. An overflow saturates, and so lies outside every window.
#[inline]
pub(super) fn bytes_of<T>(elements: usize) -> usize {
    elements.saturating_mul(size_of::<T>())
}

/// How an [`Epoch`] was opened. This trait is sealed.
pub trait Opening {
    #[doc(hidden)]
    fn close(&self, _: Seal, window: RawWindow<'_>) -> Result<()>;
}

/// An epoch by [`Window::fence`](super::Window::fence).
#[derive(Debug)]
pub struct Fenced(pub(super) ());

/// An epoch by [`Window::start`](super::Window::start).
#[derive(Debug)]
pub struct Started(pub(super) ());

/// An epoch by [`Window::lock`](super::Window::lock) or [`lock_all`](super::Window::lock_all).
#[derive(Debug)]
pub struct Locked(pub(super) Option<usize>);

impl Opening for Fenced {
    fn close(&self, _: Seal, window: RawWindow<'_>) -> Result<()> {
        window.last_fence()
    }
}

impl Opening for Started {
    fn close(&self, _: Seal, window: RawWindow<'_>) -> Result<()> {
        window.complete()
    }
}

impl Opening for Locked {
    fn close(&self, _: Seal, window: RawWindow<'_>) -> Result<()> {
        self.0.map_or_else(|| window.unlock_all(), |target| window.unlock(target))
    }
}

/// Ends an epoch whose guard is dropped. A panic breaks the window instead, because the rank must
/// neither wait nor seem to have finished.
fn close_on_drop(window: RawWindow<'_>, close: impl FnOnce() -> Result<()>) {
    if std::thread::panicking() || close().is_err() {
        window.abandon();
    }
}

/// A period in which this rank may access other ranks' memory. Offsets count elements.
///
/// Puts and gets are not ordered with anything before the epoch's end or a flush.
///
/// Dropping the guard closes the epoch. That may block, and the window's next call reports any
/// error. During a panic, dropping the guard breaks the window instead. A leaked guard leaves the
/// epoch open, so the window breaks when it is freed or dropped.
#[derive(Debug)]
#[must_use = "dropping the guard closes the epoch"]
pub struct Epoch<'w, T, K: Opening> {
    window: RawWindow<'w>,
    opening: K,
    element: PhantomData<fn(T) -> T>,
}

impl<'w, T: Pod, K: Opening> Epoch<'w, T, K> {
    pub(super) fn new(window: RawWindow<'w>, opening: K) -> Self {
        Self { window, opening, element: PhantomData }
    }

    /// Writes to a target, and returns once `data` may be reused.
    #[inline]
    pub fn put(&self, to: usize, offset: usize, data: &[T]) -> Result<()> {
        self.window.put(to, bytes_of::<T>(offset), data)
    }

    /// Reads from a target, and returns once `into` is filled.
    pub fn get(&self, from: usize, offset: usize, into: &mut [T]) -> Result<()> {
        self.window.get(from, bytes_of::<T>(offset), into)
    }

    /// Starts an [`Epoch::put`]. The request has ended by the next flush or the epoch's end.
    pub fn iput<B: Buffer<Item = T>>(
        &self,
        to: usize,
        offset: usize,
        data: B,
    ) -> Result<Request<'w, B>, Failed<B>> {
        self.window.iput(to, bytes_of::<T>(offset), data)
    }

    /// Starts an [`Epoch::get`]. The request has ended by the next flush or the epoch's end.
    pub fn iget<B: BufferMut<Item = T>>(
        &self,
        from: usize,
        offset: usize,
        into: B,
    ) -> Result<Request<'w, B>, Failed<B>> {
        self.window.iget(from, bytes_of::<T>(offset), into)
    }

    /// Ends the epoch, after which its buffers are free. The data of a lock epoch is then at each
    /// target. The data of a fence or a start is there when the target's own closing call returns.
    pub fn close(self) -> Result<()> {
        let outcome = self.opening.close(Seal, self.window);
        std::mem::forget(self);
        outcome
    }
}

/// Updates are atomic for each element, and those of one origin take effect in its order.
impl<T: Number, K: Opening> Epoch<'_, T, K> {
    /// Combines `operand` into a target's elements.
    pub fn accumulate(&self, to: usize, offset: usize, operand: &[T], op: Op) -> Result<()> {
        self.window.accumulate(to, bytes_of::<T>(offset), cast_slice(operand), (T::DATATYPE, op))
    }

    /// As [`Epoch::accumulate`], and fills `earlier` with the values that were there.
    pub fn get_accumulate(
        &self,
        to: usize,
        offset: usize,
        operand: &[T],
        earlier: &mut [T],
        op: Op,
    ) -> Result<()> {
        let (operand, earlier) = (cast_slice(operand), cast_slice_mut(earlier));
        self.window.get_accumulate(to, bytes_of::<T>(offset), operand, earlier, (T::DATATYPE, op))
    }

    /// Combines `operand` into one element, and returns the value that was there.
    pub fn fetch_and_op(&self, to: usize, offset: usize, operand: T, op: Op) -> Result<T> {
        let mut earlier = [T::zeroed()];
        self.get_accumulate(to, offset, &[operand], &mut earlier, op).map(|()| earlier[0])
    }

    /// Stores `new` if the element has the bits of `expected`, and returns the value that was there.
    pub fn compare_and_swap(&self, to: usize, offset: usize, expected: T, new: T) -> Result<T> {
        let values = (bytemuck::bytes_of(&expected), bytemuck::bytes_of(&new));
        let (offset, mut earlier) = (bytes_of::<T>(offset), T::zeroed());
        self.window.compare_and_swap(
            to,
            offset,
            values,
            bytes_of_mut(&mut earlier),
            T::DATATYPE,
        )?;
        Ok(earlier)
    }
}

impl<T> Epoch<'_, T, Fenced> {
    /// Ends the epoch and opens the next, with a single fence.
    #[inline]
    pub fn fence(&self) -> Result<()> {
        self.window.fence()
    }
}

impl<T> Epoch<'_, T, Locked> {
    /// Waits until all accesses so far are complete at their targets.
    pub fn flush(&self) -> Result<()> {
        self.window.flush(self.opening.0)
    }

    /// As [`Epoch::flush`], for one target.
    pub fn flush_to(&self, target: usize) -> Result<()> {
        self.window.flush(Some(target))
    }

    /// Waits until the buffers of all accesses so far are free.
    pub fn flush_local(&self) -> Result<()> {
        self.window.flush_local(self.opening.0)
    }
}

impl<T, K: Opening> Drop for Epoch<'_, T, K> {
    fn drop(&mut self) {
        close_on_drop(self.window, || self.opening.close(Seal, self.window));
    }
}

/// A period in which the ranks named in [`Window::post`](super::Window::post) may access this
/// rank's memory. Dropping the guard waits for them, as dropping an [`Epoch`] does.
#[derive(Debug)]
#[must_use = "dropping the guard waits for the origins"]
pub struct Exposure<'w> {
    /// `None` once the exposure has ended.
    window: Option<RawWindow<'w>>,
}

impl<'w> Exposure<'w> {
    pub(super) fn new(window: RawWindow<'w>) -> Self {
        Self { window: Some(window) }
    }

    /// Waits until each origin has closed its epoch and all of its data is here.
    pub fn wait(mut self) -> Result<()> {
        self.window.take().map_or(Ok(()), |window| window.wait())
    }

    /// Whether the exposure is over, as after [`Exposure::wait`]. Never blocks.
    pub fn test(&mut self) -> Result<bool> {
        if self.window.map_or(Ok(true), |window| window.test())? {
            self.window = None;
        }
        Ok(self.window.is_none())
    }
}

impl Drop for Exposure<'_> {
    fn drop(&mut self) {
        if let Some(window) = self.window {
            close_on_drop(window, || window.wait());
        }
    }
}
