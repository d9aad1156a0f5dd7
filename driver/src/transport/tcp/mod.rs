//! The TCP back end: frames on one stream for each queue pair. `docs/tcp.md` is its user's guide.
//!
//! `reader` and `writer` decide what to do with the queue pairs in `table`. The `engine` watches
//! the sockets and moves batches of bytes, with or without io_uring.

use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use self::buffer::Pool;
use self::close_timer::{CloseTimer, TIMER_KEY};
use self::engine::Engine;
use self::queue_pair::{Input, Output};
use self::reader::Reader;
use self::table::Table;
use self::writer::Writer;
use crate::memory::Span;
use crate::os::interfaces;
use crate::os::poller::{Readiness, Watcher};
use crate::queue::completion_queue::{CompletionQueue, Entry};
use crate::queue::queue_pair::{
    Arrival, Backend, Ending, Frame, Neighbour, Placement, Plan, QueuePairId, Terms,
};
use crate::types::{Config, Error, Failure, Finding, LinkInfo, Peer, Posted, Result, Transport};

mod buffer;
mod close_timer;
mod engine;
mod frame;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod gathering;
mod inbox;
mod outbox;
mod queue_pair;
mod reader;
mod socket;
mod table;
#[cfg(test)]
mod tests;
mod uring;
mod writer;

const MAX_RECEIVE_BUFFERS: u32 = 32_768;
/// Spare buffers that are kept besides those for receiving.
const SEND_SPARES: usize = 8;
/// How often a burst polls for its first frame. Each poll may take a system call.
const BURST_SPINS: u32 = 16;

pub(crate) fn open(config: &Config, watcher: Watcher) -> Result<Box<dyn Backend>> {
    let buffers = config.tcp.receive_buffers;
    if !buffers.is_power_of_two() || buffers > MAX_RECEIVE_BUFFERS {
        return Err(Error::invalid(format!(
            "tcp.receive_buffers is {buffers}, but takes a power of two up to {MAX_RECEIVE_BUFFERS}"
        )));
    }
    let socket_buffer_bytes = config.tcp.socket_buffer_bytes;
    if let Some(bytes) = socket_buffer_bytes.filter(|&bytes| !(1..=1 << 30).contains(&bytes)) {
        return Err(Error::invalid(format!(
            "tcp.socket_buffer_bytes is {bytes}, but takes 1 byte to 1 GiB"
        )));
    }
    let engine = Engine::new(config.tcp.io_uring);
    Ok(Box::new(Tcp {
        table: Table::new(engine, Pool::new(buffers as usize + SEND_SPARES)),
        reader: Reader::new(buffers as usize),
        writer: Writer::new(),
        close_timer: None,
        watcher,
        socket_buffer_bytes,
        host_timeout: config.host_timeout,
    }))
}

pub(crate) fn survey(config: &Config) -> Vec<Finding> {
    let tcp = Transport::Tcp;
    let socket = |domain| socket2::Socket::new(domain, socket2::Type::STREAM, None);
    let sockets = match socket(socket2::Domain::IPV4).or_else(|_| socket(socket2::Domain::IPV6)) {
        Ok(_) => Finding::works(tcp, "sockets", "TCP streams can be made"),
        Err(why) => Finding::fails(tcp, "sockets", why.to_string(), "allow IPv4 or IPv6 sockets"),
    };
    let without = |(why, advice): (String, &str)| {
        Finding::fails(tcp, "io_uring", why, format!("plain sockets serve instead; or {advice}"))
    };
    let ring = match config.tcp.io_uring.then(uring::Ring::probe) {
        Some(Ok(())) => Finding::works(tcp, "io_uring", "watches idle links and batches transfers"),
        Some(Err(error)) => without(engine::refusal(error)),
        None => without((engine::SWITCHED_OFF.into(), "switch it on")),
    };
    vec![sockets, interfaces::survey_loopback(), interfaces::survey_interfaces(config), ring]
}

struct Tcp {
    table: Table,
    reader: Reader,
    writer: Writer,
    /// Made for the first queue pair that comes up.
    close_timer: Option<CloseTimer>,
    watcher: Watcher,
    socket_buffer_bytes: Option<usize>,
    host_timeout: Duration,
}

impl Tcp {
    /// Gets the timer and the engine from the kernel, once a link is sure to use TCP.
    fn start_up(&mut self) -> Result<()> {
        if self.close_timer.is_none() {
            self.close_timer = Some(CloseTimer::new(&self.watcher, self.host_timeout)?);
        }
        self.table.engine.open(&self.watcher)
    }

    #[cold]
    fn start_close_timer(&mut self, id: QueuePairId) {
        if let Some(close_timer) = &mut self.close_timer {
            close_timer.watch(id, self.table.qps[id].serial);
        }
    }
}

impl Backend for Tcp {
    fn transport(&self) -> Transport {
        Transport::Tcp
    }

    fn offer(&mut self, peer: Peer, _: Option<&Neighbour>) -> Result<(QueuePairId, Terms)> {
        Ok((self.table.insert(peer), Terms::default()))
    }

    fn accept(
        &mut self,
        peer: Peer,
        near: Option<&Neighbour>,
        _: Terms,
    ) -> Result<(QueuePairId, Terms)> {
        self.start_up()?;
        self.offer(peer, near)
    }

    fn confirm(&mut self, _: QueuePairId, _: Terms) -> Result<()> {
        self.start_up()
    }

    fn abandon(&mut self, id: QueuePairId) {
        self.reader.remove(&mut self.table, id);
    }

    fn attach(&mut self, id: QueuePairId, stream: TcpStream, cq: &mut CompletionQueue) {
        let unattached = |qp: &&mut queue_pair::QueuePair| qp.output == Output::Unattached;
        let Some(qp) = self.table.qps.get_mut(id).filter(unattached) else { return };
        let prepared = socket::prepare(&stream, self.socket_buffer_bytes);
        (qp.stream, qp.output) = (Some(stream), Output::Open);
        if std::mem::take(&mut qp.awaits_credit) {
            cq.push_back(Entry::Credit(qp.peer));
        }
        let prepared = prepared.map_err(|why| Error::os("set a TCP stream up", why));
        match prepared.and_then(|()| self.start_up()) {
            Ok(()) => self.table.watch(id),
            Err(error) => self.table.local_fault(id, &error),
        }
    }

    fn info(&self, _: QueuePairId) -> LinkInfo {
        let fallback = self.table.engine.fallback.clone();
        LinkInfo {
            transport: Transport::Tcp,
            max_payload_bytes: frame::MAX_PAYLOAD_BYTES,
            one_sided: false,
            atomics: false,
            shares_memory: false,
            denial_ends_link: false,
            greeting: 0,
            path: if fallback.is_some() { "plain sockets" } else { "io_uring" }.into(),
            fallback,
        }
    }

    fn send(&mut self, id: QueuePairId, frame: &Frame<'_>, cq: &mut CompletionQueue) -> Posted {
        self.writer.send(&mut self.table, id, frame, cq)
    }

    #[inline]
    fn progress(
        &mut self,
        placement: &dyn Placement,
        cq: &mut CompletionQueue,
    ) -> Option<QueuePairId> {
        if self.table.qps.is_empty() {
            return None;
        }
        let reported = cq.len();
        self.writer.flush(&mut self.table, cq);
        if cq.len() > reported {
            // Skip the reads of this poll and of the one after the completions, so that a blocking
            // sender pays only for its write.
            self.reader.skip_reads = 2;
        }
        let ready = self.reader.progress(&mut self.table, placement, cq);
        while let Some(id) = self.table.unexplained.pop() {
            self.start_close_timer(id);
        }
        ready
    }

    #[inline]
    fn peek(&self, _: QueuePairId) -> Option<Arrival> {
        self.reader.front
    }

    #[inline]
    fn consume(&mut self, _: QueuePairId, _: usize) {
        self.reader.front = None;
    }

    fn release(&mut self, _: QueuePairId, cq: &mut CompletionQueue) {
        // The kernel's window is the credit, and it came back when the socket was read.
        self.reader.advance(&mut self.table, cq);
    }

    fn burst_spins(&self) -> u32 {
        BURST_SPINS
    }

    fn plan(&mut self, _: QueuePairId, _: &Span, is_blocking: bool) -> Plan {
        // Both ways need the sender's polls. A stream takes one message less.
        if is_blocking { Plan::Stream } else { Plan::Read }
    }

    fn is_costly_to_poll(&self) -> bool {
        self.reader.has_hot_links()
    }

    fn is_unused(&self) -> bool {
        self.table.qps.is_empty()
    }

    fn on_pause(&mut self) {
        self.reader.skip_reads = 0;
    }

    fn has_more(&self) -> bool {
        self.reader.has_more(&self.table)
    }

    fn end(
        &mut self,
        id: QueuePairId,
        peer: Peer,
        how: Ending,
        failure: &Failure,
        cq: &mut CompletionQueue,
    ) {
        let Some(qp) = self.table.qps.get_mut(id).filter(|qp| qp.peer == peer) else {
            return;
        };
        qp.outbox.fail(peer, failure, cq);
        (qp.output, qp.ending) = (Output::Over, true);
        if how == Ending::Cut || qp.input == Input::Over || qp.stream.is_none() {
            cq.push_back(Entry::Ended(peer));
            self.reader.remove(&mut self.table, id);
        } else if how == Ending::Drain {
            qp.shut_down(Shutdown::Both);
            self.table.fault(id, failure.clone());
        } else {
            // The peer may likewise be waiting for the end of this stream.
            qp.shut_down(Shutdown::Write);
            self.start_close_timer(id);
        }
    }

    fn drained(&mut self, id: QueuePairId, cq: &mut CompletionQueue) -> bool {
        match self.table.qps[id].output {
            Output::Unattached => return true,
            Output::Open => {
                self.writer.say_goodbye(&mut self.table, id, cq);
                self.start_close_timer(id);
            }
            _ => {}
        }
        self.table.qps[id].has_parted()
    }

    fn arm(&mut self, cq: &mut CompletionQueue) -> bool {
        if self.table.qps.is_empty() {
            return true;
        }
        self.writer.flush(&mut self.table, cq);
        self.writer.end_runs(&mut self.table, 0);
        self.reader.arm(&mut self.table)
    }

    fn ready(&mut self, key: u32, _: Readiness, cq: &mut CompletionQueue) {
        match &mut self.close_timer {
            Some(close_timer) if key == TIMER_KEY => close_timer.tick(&mut self.table, cq),
            _ => {
                self.reader.skip_reads = 0;
                self.table.collect();
            }
        }
    }
}
