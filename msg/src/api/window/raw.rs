//! The plain calls on a window, whose epochs are checked at run time.

use std::fmt;
use std::sync::atomic::{Ordering, fence as memory_fence};

use bytemuck::Pod;
use tautline_core::{Error, Result};

use super::call::Call;
use super::{absent, access, atomics, fence, free, locks, pscw};
use crate::api::communicator::Group;
use crate::api::endpoint::Endpoint;
use crate::api::engine::Borrowed;
use crate::api::request::{Failed, Request};
use crate::api::values::Deadline;
use crate::buffer::{Buffer, BufferMut, Held, Seal, borrow, borrow_mut};
use crate::services::collective::{Datatype, Op};
use crate::services::window::{
    AfterFence, Change, Compound, CopyOp, Domain, Element, Lock, Shape, Update, WindowId,
    WindowState, check_range,
};

/// A view of a window for callers whose epochs do not nest like guards, such as other languages.
/// It is cheap and can be copied. Offsets are in bytes.
///
/// A call in the wrong epoch gives [`Invalid`](crate::ErrorKind::Invalid) and changes nothing.
/// Any other error breaks the window on every rank: only [`RawWindow::free`] and local calls work
/// afterwards. By the time a call reports that, no access of this rank still uses its buffer.
#[derive(Clone, Copy)]
pub struct RawWindow<'e> {
    endpoint: &'e Endpoint,
    id: WindowId,
    deadline: Deadline,
}

impl Endpoint {
    /// The window that [`RawWindow::id`] named on this endpoint. Calls fail if it has been freed.
    #[doc(hidden)]
    #[inline]
    pub fn window(&self, id: WindowId) -> RawWindow<'_> {
        RawWindow { endpoint: self, id, deadline: Deadline::NEVER }
    }

    /// Sets the types that [`Element::Compound`] names. Each member of a window that is updated
    /// with them must have set the same ones before the window is made.
    #[doc(hidden)]
    pub fn define_compounds(&self, compounds: &'static [Compound]) {
        assert!(compounds.iter().all(|compound| (1..=256).contains(&compound.bytes)));
        self.engine().parts().1.windows.set_compounds(compounds);
    }
}

impl<'e> RawWindow<'e> {
    /// A name for the window that can be stored beside the endpoint.
    pub fn id(&self) -> WindowId {
        self.id
    }

    /// A view whose calls give up at a deadline: see [`Window::set_deadline`](super::Window::set_deadline).
    #[must_use = "this returns a new view"]
    #[inline]
    pub fn within(&self, deadline: impl Into<Deadline>) -> Self {
        Self { deadline: deadline.into(), ..*self }
    }

    /// The window's ranks, which are those of the communicator that it was made from.
    pub fn group(&self) -> Result<Group> {
        let comm = self.local(|window| Ok(window.comm()))?;
        let engine = self.endpoint.engine();
        Ok(Group::new(&engine, engine.cx().comms()[comm].members().clone()))
    }

    /// What makes the window's updates and locks atomic.
    pub fn domain(&self) -> Result<Domain> {
        self.local(|window| Ok(window.domain()))
    }

    /// How many bytes a rank has in the window.
    pub fn bytes_at(&self, rank: usize) -> Result<usize> {
        self.local(|window| window.check_rank(rank).map(|()| window.bytes_at(rank)))
    }

    /// Where a rank's memory is in this process, if it is mapped. This rank's own memory always is.
    /// Other ranks may change the memory at any time, until the window is freed.
    pub fn address_of(&self, rank: usize) -> Result<Option<*mut u8>> {
        self.local(|window| {
            window.check_rank(rank)?;
            Ok(window.mapped(rank).map(|memory| memory.as_ptr()))
        })
    }

    /// Copies from this rank's own memory, in any epoch or none.
    pub fn read<T: Pod>(&self, offset: usize, into: &mut [T]) -> Result<()> {
        borrow_mut(into, |into| self.copy_own(offset, CopyOp::Get(into)))
            .map_err(|it| it.during("read"))
    }

    /// Copies to this rank's own memory, in any epoch or none.
    pub fn write<T: Pod>(&self, offset: usize, data: &[T]) -> Result<()> {
        borrow(data, |data| self.copy_own(offset, CopyOp::Put(data)))
            .map_err(|it| it.during("write"))
    }

    /// Serves other ranks' requests, and orders this rank's loads and stores with theirs.
    pub fn sync(&self) -> Result<()> {
        self.call("sync", |call| {
            call.poll();
            publish();
            call.window().check_unbroken()
        })
    }

    /// Writes to a target, and returns once `data` may be reused. The data arrives by the epoch's end.
    #[inline]
    pub fn put<T: Pod>(&self, to: usize, offset: usize, data: &[T]) -> Result<()> {
        borrow(data, |data| self.copy(to, offset, CopyOp::Put(data)))
    }

    /// Reads from a target, and returns once `into` is filled.
    pub fn get<T: Pod>(&self, from: usize, offset: usize, into: &mut [T]) -> Result<()> {
        borrow_mut(into, |into| self.copy(from, offset, CopyOp::Get(into)))
    }

    /// Starts a [`RawWindow::put`]. The request has ended by the next flush or the epoch's end.
    /// Those calls also report its error, so the request may be dropped. This call blocks if the
    /// caller runs far ahead of its target.
    #[inline]
    pub fn iput<B: Buffer>(
        &self,
        to: usize,
        offset: usize,
        data: B,
    ) -> Result<Request<'e, B>, Failed<B>> {
        self.start_copy("put", (to, offset), data, |data| CopyOp::Put(data.src(Seal)))
    }

    /// Starts a [`RawWindow::get`], as [`RawWindow::iput`] does a put.
    pub fn iget<B: BufferMut>(
        &self,
        from: usize,
        offset: usize,
        into: B,
    ) -> Result<Request<'e, B>, Failed<B>> {
        self.start_copy("get", (from, offset), into, |into| CopyOp::Get(into.dst(Seal)))
    }

    /// Combines `operand` into a target's elements, each atomically and in the order of this
    /// rank's calls. Returns once `operand` may be reused.
    pub fn accumulate(
        &self,
        to: usize,
        offset: usize,
        operand: &[u8],
        (element, op): (impl Into<Element>, Op),
    ) -> Result<()> {
        self.update("accumulate", (to, offset), operand, None, (element.into(), op))
    }

    /// As [`RawWindow::accumulate`], but returns once `earlier` has the values that were there.
    /// [`Op::NoOp`] ignores `operand`.
    pub fn get_accumulate(
        &self,
        to: usize,
        offset: usize,
        operand: &[u8],
        earlier: &mut [u8],
        (element, op): (impl Into<Element>, Op),
    ) -> Result<()> {
        self.update("get-accumulate", (to, offset), operand, Some(earlier), (element.into(), op))
    }

    /// Atomically stores `new` in one element if it has the bits of `expected`, and returns once
    /// `earlier` has the value that was there.
    pub fn compare_and_swap(
        &self,
        to: usize,
        offset: usize,
        (expected, new): (&[u8], &[u8]),
        earlier: &mut [u8],
        datatype: Datatype,
    ) -> Result<()> {
        self.call("compare-and-swap", |call| {
            let (len, mut operand) = (datatype.size(), [0; 16]);
            if [expected.len(), new.len(), earlier.len()] != [len; 3] {
                return Err(Error::invalid(format!("each value must be one {datatype:?}")));
            }
            operand[..len].copy_from_slice(expected);
            operand[len..2 * len].copy_from_slice(new);
            let how = (Change::Swap, Shape::of(datatype));
            let update = Update::new(how, offset, &operand[..2 * len], Some(earlier));
            atomics::update(call, to, update?)
        })
    }

    /// Ends the present fence epoch, if there is one, and opens the next. Every rank must call it.
    /// On return, all accesses to this rank's memory are complete, and so are its own gets.
    ///
    /// If no access follows, an epoch of another kind may.
    #[inline]
    pub fn fence(&self) -> Result<()> {
        self.call("fence", |call| fence::run(call, AfterFence::Epoch))
    }

    /// As [`RawWindow::fence`], but opens no epoch.
    pub fn last_fence(&self) -> Result<()> {
        self.call("fence", |call| fence::run(call, AfterFence::Nothing))
    }

    /// Exposes this rank's memory to one epoch of each of these ranks.
    pub fn post(&self, origins: &[usize]) -> Result<()> {
        self.call("post", |call| pscw::post(call, origins))
    }

    /// Opens an epoch on these ranks, and waits until each has posted to this one.
    pub fn start(&self, targets: &[usize]) -> Result<()> {
        self.call("start", |call| pscw::start(call, targets))
    }

    /// Ends the epoch that [`RawWindow::start`] opened. On return, its buffers are free.
    pub fn complete(&self) -> Result<()> {
        self.call("complete", pscw::complete)
    }

    /// Ends the exposure, once each origin has completed and all of its data is here.
    pub fn wait(&self) -> Result<()> {
        self.call("wait", pscw::wait)
    }

    /// Ends the exposure if [`RawWindow::wait`] would do so at once, and says whether it did.
    pub fn test(&self) -> Result<bool> {
        self.call("test", pscw::test)
    }

    /// Opens an epoch on one rank, once its lock is held. Locks are granted in request order.
    pub fn lock(&self, target: usize, lock: Lock) -> Result<()> {
        self.call("lock", |call| locks::lock(call, target, lock))
    }

    /// Ends the epoch on one rank, once all of its accesses are complete there.
    pub fn unlock(&self, target: usize) -> Result<()> {
        self.call("unlock", |call| locks::unlock(call, target).map(|()| publish()))
    }

    /// Locks every rank.
    pub fn lock_all(&self, lock: Lock) -> Result<()> {
        self.call("lock-all", |call| locks::lock_all(call, lock))
    }

    /// Ends the epoch that [`RawWindow::lock_all`] opened, once all of its accesses are complete.
    pub fn unlock_all(&self) -> Result<()> {
        self.call("unlock-all", |call| locks::unlock_all(call).map(|()| publish()))
    }

    /// Waits until the accesses so far to a locked rank, or with `None` to all, are complete there.
    pub fn flush(&self, target: Option<usize>) -> Result<()> {
        self.call("flush", |call| {
            call.window().check_locked(target)?;
            match target {
                Some(rank) => access::flush(call, rank)?,
                None => access::flush_all(call)?,
            }
            publish();
            Ok(())
        })
    }

    /// As [`RawWindow::flush`], but waits only until their buffers are free.
    pub fn flush_local(&self, target: Option<usize>) -> Result<()> {
        self.call("flush", |call| {
            call.window().check_locked(target)?;
            match target {
                Some(rank) => call.await_ops_at(rank),
                None => call.await_all_ops(),
            }
        })
    }

    /// Refuses a window that [`RawWindow::free`] would break, because an epoch is still open.
    pub fn check_free(&self) -> Result<()> {
        self.local(|window| if window.is_broken() { Ok(()) } else { window.check_may_fence() })
            .map_err(|error| error.during("free"))
    }

    /// Frees the window, which every rank must do. Even after an error, the window is gone and
    /// nothing touches its memory any more. See [`Window::free`](super::Window::free).
    pub fn free(self) -> Result<()> {
        free::free(&mut self.endpoint.engine(), self.id, self.deadline)
            .map_err(|error| error.during("free"))
    }

    /// See [`Window::absent_ranks`](super::Window::absent_ranks).
    pub fn absent_ranks(&self, deadline: impl Into<Deadline>) -> Result<Vec<usize>> {
        let deadline = deadline.into();
        absent::absent_ranks(Call::new(&mut self.endpoint.engine(), self.id)?, deadline)
    }

    /// Breaks the window, for a rank that cannot end its epoch.
    pub(super) fn abandon(&self) {
        let _ = self.call("abandon", |call| {
            call.window().abandon();
            call.window().check_unbroken()
        });
    }

    #[inline]
    fn call<R>(
        &self,
        operation: &'static str,
        body: impl FnOnce(&mut Call<'_, '_>) -> Result<R>,
    ) -> Result<R> {
        let mut engine = self.endpoint.engine();
        let outcome =
            Call::new(&mut engine, self.id).and_then(|call| call.within(self.deadline).run(body));
        engine.after_call();
        outcome.map_err(|error| error.during(operation))
    }

    fn update(
        &self,
        operation: &'static str,
        (rank, offset): (usize, usize),
        operand: &[u8],
        earlier: Option<&mut [u8]>,
        (element, op): (Element, Op),
    ) -> Result<()> {
        self.call(operation, |call| {
            let how = Change::of(op, element, call.engine.parts().1.windows.compounds())?;
            atomics::update(call, rank, Update::new(how, offset, operand, earlier)?)
        })
    }

    fn local<R>(&self, body: impl FnOnce(&WindowState) -> Result<R>) -> Result<R> {
        body(Call::new(&mut self.endpoint.engine(), self.id)?.window())
    }

    fn copy_own(&self, offset: usize, copy: CopyOp) -> Result<()> {
        self.local(|window| {
            check_range(offset, copy.len(), window.bytes_at(window.rank()))?;
            copy.apply(
                window.mapped(window.rank()).expect("a window has its own memory mapped"),
                offset,
            );
            Ok(())
        })
    }

    #[inline]
    fn copy(&self, rank: usize, offset: usize, copy: CopyOp) -> Result<()> {
        self.call(copy.name(), |call| {
            access::start(call, rank, offset, copy)
                .and_then(|begun| access::finish(call, rank, begun))
        })
    }

    #[inline]
    fn start_copy<B: Held>(
        &self,
        operation: &'static str,
        (rank, offset): (usize, usize),
        buffer: B,
        copy: impl FnOnce(&mut B) -> CopyOp,
    ) -> Result<Request<'e, B>, Failed<B>> {
        let begin = |engine: &mut Borrowed<'e>, buffer: &mut B| {
            engine.admit()?;
            let call = Call::new(engine, self.id)?.within(self.deadline);
            call.run(|call| access::start(call, rank, offset, copy(buffer)))
        };
        Request::start_with(self.endpoint, operation, buffer, begin, |engine, _| {
            engine.after_call()
        })
    }
}

/// Orders plain copies into mapped memory with whatever the caller does next.
fn publish() {
    // SeqCst: pairs with this fence, or an atomic update, of the rank that reads.
    memory_fence(Ordering::SeqCst);
}

impl fmt::Debug for RawWindow<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RawWindow").field(&self.id).finish()
    }
}
