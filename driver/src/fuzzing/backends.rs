//! Fuzzes two real back ends in one thread, by damaging the terms or the shared memory between
//! them.

use std::collections::VecDeque;

use super::input::{Input, Result, damaged, word};
use crate::os::mapping::Mapping;
use crate::os::poller::Poller;
use crate::queue::completion_queue::{CompletionQueue, Entry};
use crate::queue::queue_pair::{
    Ending, Frame, KIND_MESSAGE, Neighbour, Nowhere, QueuePairId, Terms,
};
use crate::transport::{self, AnyBackend};
use crate::types::{Cause, Config, Failure, Lane, Peer, Posted, Transport};

const RING_BYTES: usize = 16 << 10;
const LINE_BYTES: usize = 64;
const LINK: QueuePairId = 0;
/// A neighbour without a pid, so that no address from the fuzzer is ever read or written.
const NEIGHBOUR: Option<&Neighbour> = Some(&Neighbour { pid: None, pidfd: None });

struct Side {
    backend: AnyBackend,
    cq: CompletionQueue,
    _poller: Poller,
}

fn peer() -> Peer {
    super::two_peers()[0]
}

impl Side {
    fn new(transport: Transport) -> Self {
        let mut config = Config { transport: Some(transport), ..Config::default() };
        (config.shm.ring_bytes, config.tcp.io_uring) = (RING_BYTES, false);
        let poller = Poller::new().unwrap();
        let backend = transport::open(&config, &poller).unwrap().backends.remove(0);
        Self { backend, cq: CompletionQueue::new(), _poller: poller }
    }

    fn send(&mut self, kind: u8, payload: &[u8]) -> bool {
        let (parts, len) = (&[payload], payload.len());
        let frame = Frame { kind, lane: Lane::Data, header: [0; 3], parts, len, token: None };
        self.backend.send(LINK, &frame, &mut self.cq) == Posted::Done
    }

    fn receive(&mut self) -> Option<Vec<u8>> {
        let arrival = self.backend.receive(&Nowhere, &mut self.cq)?;
        assert!(arrival.len <= RING_BYTES / 8, "a record is above the link's limit");
        // SAFETY: nothing was placed, and the payload lasts until the back end's next call.
        Some(unsafe { std::slice::from_raw_parts(arrival.payload, arrival.len) }.to_vec())
    }

    /// Ends the link, and checks that it goes idle. Returns whether the back end had reported the
    /// link as broken.
    fn end(&mut self, how: Ending) -> bool {
        let failure = Failure::new(Cause::Evicted, "it is over");
        self.backend.end(LINK, peer(), how, &failure, &mut self.cq);
        let goes_idle = (0..=RING_BYTES / LINE_BYTES + 2)
            .any(|_| self.receive().is_none() && self.backend.arm(&mut self.cq));
        assert!(goes_idle && !self.backend.lingers(), "a link outlives its end");
        let ends = self.cq.iter().filter(|report| matches!(report, Entry::Ended(_)));
        assert_eq!(ends.count(), 1, "{:?}", self.cq);
        self.cq.iter().any(|report| matches!(report, Entry::Broken(..)))
    }
}

fn tamper(input: &mut Input<'_>, Terms { bytes, mut fds }: Terms) -> Result<Terms> {
    if !fds.is_empty() && input.ratio(1, 4)? {
        let fd = fds.swap_remove(input.choose_index(fds.len())?);
        fds.extend(input.arbitrary::<bool>()?.then_some(fd));
    }
    Ok(Terms { bytes: damaged(input, bytes)?, fds })
}

/// Terms with wrong bytes or descriptors are refused, or make a link that can be used and ended.
pub fn terms(input: &mut Input<'_>) -> Result<bool> {
    let transport = *input.choose(&[Transport::Shm, Transport::Shm, Transport::Tcp])?;
    let mut sides = [Side::new(transport), Side::new(transport)];
    let [connector, acceptor] = &mut sides;
    let offer = tamper(input, connector.backend.offer(peer(), NEIGHBOUR).unwrap().1)?;
    let answer = acceptor.backend.accept(peer(), NEIGHBOUR, offer).ok();
    let answer = answer.map(|(_, terms)| tamper(input, terms)).transpose()?;
    if answer.is_none_or(|terms| connector.backend.confirm(LINK, terms).is_err()) {
        connector.backend.abandon(LINK);
        assert_eq!(
            connector.backend.offer(peer(), NEIGHBOUR).unwrap().0,
            LINK,
            "a link has leaked"
        );
        return Ok(false);
    }
    for side in &mut sides {
        assert!(side.receive().is_none_or(|payload| payload == b"hello"));
        side.send(KIND_MESSAGE, b"hello");
        assert!(!side.end(Ending::Drain));
    }
    Ok(true)
}

/// Messages arrive intact until the link's memory is scribbled on. After that, no record is out of
/// bounds, and the link can still be ended.
pub fn ring(input: &mut Input<'_>) -> Result<bool> {
    let mut sides = [Side::new(Transport::Shm), Side::new(Transport::Shm)];
    let (_, offer) = sides[0].backend.offer(peer(), NEIGHBOUR).unwrap();
    let segment = Mapping::of(offer.fds.last().unwrap()).unwrap();
    let (_, answer) = sides[1].backend.accept(peer(), NEIGHBOUR, offer).unwrap();
    sides[0].backend.confirm(LINK, answer).unwrap();

    let mut due = [const { VecDeque::new() }; 2];
    let mut is_honest = true;
    for step in 0..input.int_in_range(0..=60u8)? {
        let side = input.choose_index(2)?;
        match input.int_in_range(0..=15)? {
            0..=6 => {
                let len = word(input, &[0, 32, 33, 2048])? as usize % (RING_BYTES / 8 + 1);
                let payload = vec![step; len];
                if sides[side].send(KIND_MESSAGE, &payload) {
                    due[1 - side].push_back(payload);
                }
            }
            7..=12 => {
                let arrived = sides[side].receive();
                assert!(!is_honest || arrived == due[side].pop_front(), "a message is damaged");
            }
            13 => {
                is_honest = false;
                let kind = word(input, &[16])? as u8;
                let payload = damaged(input, [0; 40])?;
                sides[side].send(kind, &payload[..payload.len().min(100)]);
            }
            _ => {
                is_honest = false;
                corrupt(input, &segment)?;
            }
        }
    }
    let how = *input.choose(&[Ending::Drain, Ending::Cut, Ending::Departed])?;
    let is_broken = sides.each_mut().map(|side| side.end(how)).contains(&true);
    assert!(!(is_broken && is_honest), "an honest peer is accused");
    Ok(!is_broken)
}

/// Overwrites a byte near the start of a cache line, where flags and counters live. Prefers lines
/// that are in use, which are mostly not zero.
fn corrupt(input: &mut Input<'_>, segment: &Mapping) -> Result<()> {
    // SAFETY: this is the whole mapping, whose other users are in this thread and not running.
    let memory = unsafe { std::slice::from_raw_parts_mut(segment.as_ptr(), segment.len()) };
    let (lines, _) = memory.as_chunks_mut::<LINE_BYTES>();
    let from = input.choose_index(lines.len())?;
    let used = (from..lines.len()).find(|&line| lines[line][7] | lines[line][0] != 0);
    let line = used.filter(|_| input.ratio(3, 4).unwrap_or(true)).unwrap_or(from);
    lines[line][input.choose_index(16)?] = input.arbitrary()?;
    Ok(())
}
