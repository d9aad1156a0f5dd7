//! Sending and receiving.

use crate::communicator::view;
use crate::handler::Owner;
use crate::memory::{Items, Memory, Use};
use crate::pointer::Span;
use crate::prelude::*;
use crate::registration::PersistentBuffer;
use crate::request::{self, COMPLETE, Completion, Operation, Persistent, REQUESTS, State};
use crate::transfer::{Destination, Mode, Pattern};

/// The three forms of a send in one mode: blocking, non-blocking and persistent.
macro_rules! sends {
    ($($mode:ident: $send:ident, $isend:ident, $init:ident;)+) => {$(
        #[inline]
        pub fn $send(
            buf: ConstBuf,
            count: c_int,
            datatype: MPI_Datatype,
            dest: c_int,
            tag: c_int,
            comm: MPI_Comm,
        ) -> Result {
            let comm = view(comm)?;
            let data = Memory::new(buf, count, datatype, Use::Read)?;
            Destination::new(&comm, dest, tag)?.send(&comm, &data, Mode::$mode)
        }

        #[inline]
        pub fn $isend(
            buf: ConstBuf,
            count: c_int,
            datatype: MPI_Datatype,
            dest: c_int,
            tag: c_int,
            comm: MPI_Comm,
            request: Out<MPI_Request>,
        ) -> Result {
            request.check()?;
            let (view, slot) = (view(comm)?, request::slot()?);
            let data = Memory::new(buf, count, datatype, Use::Read)?;
            request.set(match Destination::new(&view, dest, tag)?.start(&view, data, Mode::$mode)? {
                None => COMPLETE,
                Some(state) => slot.open(Owner::of(comm)?, state),
            })
        }

        pub fn $init(
            buf: ConstBuf,
            count: c_int,
            datatype: MPI_Datatype,
            dest: c_int,
            tag: c_int,
            comm: MPI_Comm,
            request: Out<MPI_Request>,
        ) -> Result {
            let view = view(comm)?;
            let to = Destination::new(&view, dest, tag)?;
            let items = Items::new(buf, count, datatype)?;
            persist(comm, request, items.dense(), move || {
                let state = to.start(&view, Memory::of(items.clone(), Use::Read)?, Mode::$mode)?;
                Ok(state.unwrap_or(State::Completed(Completion::success(MPI_Status::EMPTY))))
            })
        }
    )+};
}

sends! {
    Standard: MPI_Send, MPI_Isend, MPI_Send_init;
    Standard: MPI_Rsend, MPI_Irsend, MPI_Rsend_init;
    Synchronous: MPI_Ssend, MPI_Issend, MPI_Ssend_init;
}

#[inline]
pub fn MPI_Recv(
    buf: Buf,
    count: c_int,
    datatype: MPI_Datatype,
    source: c_int,
    tag: c_int,
    comm: MPI_Comm,
    status: Out<MPI_Status>,
) -> Result {
    let comm = view(comm)?;
    let into = Memory::new(buf, count, datatype, Use::Write)?;
    let completion = Pattern::new(&comm, source, tag)?.receive(&comm, into);
    request::unpack_detached();
    completion.report(status)
}

#[inline]
pub fn MPI_Irecv(
    buf: Buf,
    count: c_int,
    datatype: MPI_Datatype,
    source: c_int,
    tag: c_int,
    comm: MPI_Comm,
    request: Out<MPI_Request>,
) -> Result {
    request.check()?;
    let (view, owner, slot) = (view(comm)?, Owner::of(comm)?, request::slot()?);
    let into = Memory::new(buf, count, datatype, Use::Write)?;
    request.set(slot.open(owner, Pattern::new(&view, source, tag)?.start(&view, into)?))
}

pub fn MPI_Recv_init(
    buf: Buf,
    count: c_int,
    datatype: MPI_Datatype,
    source: c_int,
    tag: c_int,
    comm: MPI_Comm,
    request: Out<MPI_Request>,
) -> Result {
    let view = view(comm)?;
    let (from, items) = (Pattern::new(&view, source, tag)?, Items::new(buf, count, datatype)?);
    persist(comm, request, items.dense(), move || {
        from.start(&view, Memory::of(items.clone(), Use::Write)?)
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
    sendbuf: ConstBuf,
    sendcount: c_int,
    sendtype: MPI_Datatype,
    dest: c_int,
    sendtag: c_int,
    recvbuf: Buf,
    recvcount: c_int,
    recvtype: MPI_Datatype,
    source: c_int,
    recvtag: c_int,
    comm: MPI_Comm,
    status: Out<MPI_Status>,
) -> Result {
    let data = Memory::new(sendbuf, sendcount, sendtype, Use::Read)?;
    let into = Memory::new(recvbuf, recvcount, recvtype, Use::Write)?;
    exchange((data, dest, sendtag), (into, source, recvtag), comm, status)
}

pub fn MPI_Sendrecv_replace(
    buf: Buf,
    count: c_int,
    datatype: MPI_Datatype,
    dest: c_int,
    sendtag: c_int,
    source: c_int,
    recvtag: c_int,
    comm: MPI_Comm,
    status: Out<MPI_Status>,
) -> Result {
    let data = Memory::staged(vec![Items::new(buf, count, datatype)?], Use::Read)?;
    let into = Memory::new(buf, count, datatype, Use::Write)?;
    exchange((data, dest, sendtag), (into, source, recvtag), comm, status)
}

fn exchange(
    (data, dest, sendtag): (Memory, c_int, c_int),
    (into, source, recvtag): (Memory, c_int, c_int),
    comm: MPI_Comm,
    status: Out<MPI_Status>,
) -> Result {
    let comm = view(comm)?;
    let destination = Destination::new(&comm, dest, sendtag)?;
    let completion =
        destination.exchange(&comm, &data, Pattern::new(&comm, source, recvtag)?, into)?;
    request::unpack_detached();
    completion.report(status)
}
