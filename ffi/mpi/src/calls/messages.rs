//! Sending and receiving.

use tautline::raw::SendMode;

use crate::communicator::view;
use crate::handler::Owner;
use crate::memory::{Items, Memory, Use};
use crate::pointer::Span;
use crate::prelude::*;
use crate::registration::PersistentBuffer;
use crate::request::{self, COMPLETE, Completion, Operation, Persistent, REQUESTS, State};
use crate::transfer::{Destination, Pattern};

/// The three forms of a send in one mode: blocking, non-blocking and persistent.
macro_rules! sends {
    ($($mode:expr => $send:ident, $isend:ident, $init:ident;)+) => {$(
        #[inline]
        pub fn $send(data: Data, to: Envelope) -> Result {
            let (view, data) = (view(to.comm)?, Memory::new(data, Use::Read)?);
            Destination::new(&view, to)?.send(&view, &data, $mode)
        }

        #[inline]
        pub fn $isend(data: Data, to: Envelope, request: Out<MPI_Request>) -> Result {
            request.check()?;
            let (view, slot) = (view(to.comm)?, request::slot()?);
            let data = Memory::new(data, Use::Read)?;
            request.set(match Destination::new(&view, to)?.start(&view, data, $mode)? {
                None => COMPLETE,
                Some(state) => slot.open(Owner::of(to.comm)?, state),
            })
        }

        pub fn $init(data: Data, to: Envelope, request: Out<MPI_Request>) -> Result {
            let view = view(to.comm)?;
            let (destination, items) = (Destination::new(&view, to)?, Items::new(data)?);
            persist(to.comm, request, items.dense(), move || {
                let state = destination.start(&view, Memory::of(items.clone(), Use::Read)?, $mode)?;
                Ok(state.unwrap_or(State::Completed(Completion::success(MPI_Status::EMPTY))))
            })
        }
    )+};
}

sends! {
    SendMode::Standard => MPI_Send, MPI_Isend, MPI_Send_init;
    // A ready send runs as a standard one, as the standard allows.
    SendMode::Standard => MPI_Rsend, MPI_Irsend, MPI_Rsend_init;
    SendMode::Synchronous => MPI_Ssend, MPI_Issend, MPI_Ssend_init;
}

#[inline]
pub fn MPI_Recv(data: Data, from: Envelope, status: Out<MPI_Status>) -> Result {
    let (view, into) = (view(from.comm)?, Memory::new(data, Use::Write)?);
    let completion = Pattern::new(&view, from)?.receive(&view, into);
    request::unpack_detached();
    completion.report(status)
}

#[inline]
pub fn MPI_Irecv(data: Data, from: Envelope, request: Out<MPI_Request>) -> Result {
    request.check()?;
    let (view, owner, slot) = (view(from.comm)?, Owner::of(from.comm)?, request::slot()?);
    let into = Memory::new(data, Use::Write)?;
    request.set(slot.open(owner, Pattern::new(&view, from)?.start(&view, into)?))
}

pub fn MPI_Recv_init(data: Data, from: Envelope, request: Out<MPI_Request>) -> Result {
    let view = view(from.comm)?;
    let (pattern, items) = (Pattern::new(&view, from)?, Items::new(data)?);
    persist(from.comm, request, items.dense(), move || {
        pattern.start(&view, Memory::of(items.clone(), Use::Write)?)
    })
}

/// Makes a persistent request, which runs `start` at each `MPI_Start`.
fn persist(
    comm: MPI_Comm,
    request: Out<MPI_Request>,
    buffer: Option<Span>,
    start: impl Fn() -> Result<State> + 'static,
) -> Result {
    let owner = Owner::of(comm)?;
    let persistent = Persistent { start: Box::new(start), buffer: PersistentBuffer::new(buffer) };
    let operation =
        Operation { state: State::Inactive, owner, persistent: Some(Rc::new(persistent)) };
    request.set_with(|| Ok(request::slot()?.fill(operation)))
}

pub fn MPI_Start(request: Out<MPI_Request>) -> Result {
    let request = request.get()?;
    ensure!(request != COMPLETE, MPI_ERR_REQUEST, "the request is not persistent");
    let (persistent, owner) = match &*REQUESTS.borrow_mut().get_mut(request)? {
        Operation { state: State::Inactive, persistent: Some(persistent), owner } => {
            (persistent.clone(), owner.clone())
        }
        Operation { owner, .. } => {
            let why = "the request is active, or is not persistent";
            return Err(owner.attach(Error::new(MPI_ERR_REQUEST, why)));
        }
    };
    persistent.buffer.activate();
    let state = (persistent.start)().map_err(|error| {
        persistent.buffer.deactivate();
        owner.attach(error)
    })?;
    REQUESTS.borrow_mut().get_mut(request)?.state = state;
    Ok(())
}

pub fn MPI_Startall(count: c_int, requests: Out<MPI_Request>) -> Result {
    (0..natural(count, MPI_ERR_COUNT)?).try_for_each(|index| MPI_Start(requests.at(index)))
}

pub fn MPI_Sendrecv(
    send: Data,
    dest: c_int,
    sendtag: c_int,
    recv: Data,
    from: Envelope,
    status: Out<MPI_Status>,
) -> Result {
    exchange(Memory::new(send, Use::Read)?, dest, sendtag, recv, from, status)
}

pub fn MPI_Sendrecv_replace(
    data: Data,
    dest: c_int,
    sendtag: c_int,
    from: Envelope,
    status: Out<MPI_Status>,
) -> Result {
    exchange(Memory::staged(vec![Items::new(data)?], Use::Read)?, dest, sendtag, data, from, status)
}

fn exchange(
    data: Memory,
    dest: c_int,
    sendtag: c_int,
    recv: Data,
    from: Envelope,
    status: Out<MPI_Status>,
) -> Result {
    let (into, view) = (Memory::new(recv, Use::Write)?, view(from.comm)?);
    let to = Destination::new(&view, Envelope { rank: dest, tag: sendtag, ..from })?;
    let completion = to.exchange(&view, &data, Pattern::new(&view, from)?, into)?;
    request::unpack_detached();
    completion.report(status)
}
