//! Reads and writes served by the target's own polling, for links that cannot reach its memory.
//!
//! Work on a link is answered in the order in which it was asked, so no frame needs to name it.
//! Cancelled work therefore keeps its place until the target has answered, but not its memory.
//!
//! | Frame | Header | Payload |
//! |---|---|---|
//! | `READ` | key, offset, length | |
//! | `READ_DATA` | position in the read | bytes |
//! | `WRITE` | key, offset, bytes left with these | bytes |
//! | `ANSWER` | 1 if allowed, else 0 | |

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::link::host::LinkTable;
use crate::link::peer::State;
use crate::memory::{Access, Exports, KeyId, Span};
use crate::queue::completion_queue::{CompletionQueue, Entry};
use crate::queue::queue_pair::{Action, Arrival, Frame, Work};
use crate::types::{Error, ErrorKind, Failure, Header, Lane, Peer, Posted, Token};

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
#[cfg(test)]
mod tests;

const READ: u8 = 1;
const READ_DATA: u8 = 2;
const WRITE: u8 = 3;
const ANSWER: u8 = 4;

/// The most unanswered work on a link. This bounds what the target has to remember.
const DEPTH: usize = 32;
/// The most frames that one poll sends on a link, so that a long transfer does not delay the
/// caller.
const FRAMES_PER_POLL: usize = 8;

#[derive(Default)]
pub(crate) struct Software {
    channels: FxHashMap<Peer, Channel>,
    /// Peers whose channels have frames to send, and have not been refused credit.
    busy: Vec<Peer>,
    /// A buffer for [`Span::steady`], which holds at most one frame's payload.
    staging: Vec<u8>,
}

#[derive(Default)]
struct Channel {
    /// Our work, oldest first, with how many bytes have moved. `None` once it has been cancelled.
    asked: VecDeque<Option<(Work, usize)>>,
    /// How many entries of `asked` have been sent in full.
    sent: usize,
    refused_a_post: bool,
    owed: VecDeque<Reply>,
    /// Whether the write that is coming in has been refused.
    write_denied: bool,
}

enum Reply {
    Read { key: KeyId, offset: u64, len: u64, done: u64 },
    Answer { allowed: bool },
}

/// Sends one frame on a channel's link. `false` means that there was no credit.
type Emit<'a> = &'a mut dyn FnMut(u8, Header, &[u8]) -> bool;

impl Software {
    pub fn start(&mut self, peer: Peer, work: Work) -> Posted {
        let channel = self.channels.entry(peer).or_default();
        if channel.asked.len() == DEPTH {
            channel.refused_a_post = true;
            return Posted::NoCredit;
        }
        channel.asked.push_back(Some((work, 0)));
        self.mark_ready(peer);
        Posted::InFlight
    }

    /// Completes the work with this token at once, if there is any.
    pub fn cancel(&mut self, peer: Peer, token: Token, cq: &mut CompletionQueue) {
        let Some(channel) = self.channels.get_mut(&peer) else { return };
        let is_it = |(work, _): &mut (Work, usize)| work.token == token;
        let mut asked = channel.asked.iter_mut().enumerate();
        let found = asked.find_map(|(index, entry)| Some((index, entry.take_if(is_it)?)));
        let Some((index, (work, done))) = found else { return };
        let error = Error::on(peer, work.action.operation(), ErrorKind::Cancelled);
        cq.push_back(Entry::Finished(token, Err(error)));
        if index >= channel.sent && done == 0 {
            // The target has seen nothing of this work, so it will not answer.
            channel.asked.remove(index);
            channel.make_room(peer, cq);
        }
        self.mark_ready(peer);
    }

    #[inline]
    pub fn is_busy(&self) -> bool {
        !self.busy.is_empty()
    }

    /// Notes that a peer's channel may have frames to send, and the credit for them.
    pub fn mark_ready(&mut self, peer: Peer) {
        if self.channels.contains_key(&peer) && !self.busy.contains(&peer) {
            self.busy.push(peer);
        }
    }

    pub fn send_ready(&mut self, table: &mut LinkTable, exports: &Exports) {
        self.busy.retain(|&peer| {
            let (Some(channel), Some(entry)) =
                (self.channels.get_mut(&peer), table.peers.get(peer))
            else {
                return false;
            };
            let State::Up(route) = entry.state else { return false };
            let backend = &mut table.backends[usize::from(route.backend)];
            let mut emit = |kind, header, bytes: &[u8]| {
                let lane = if bytes.is_empty() { Lane::Control } else { Lane::Data };
                let frame =
                    Frame { kind, lane, header, parts: &[bytes], len: bytes.len(), token: None };
                backend.send(route.qp, &frame, &mut table.cq) != Posted::NoCredit
            };
            let limit = entry.max_payload_bytes as usize;
            (0..FRAMES_PER_POLL).all(|_| {
                channel.reply(peer, exports, limit, &mut self.staging, &mut emit)
                    | channel.ask(limit, &mut self.staging, &mut emit)
            })
        });
    }

    /// Where the payload of a frame belongs, if the frame has a place and is allowed to write
    /// there.
    pub fn place(
        &self,
        exports: &Exports,
        peer: Peer,
        kind: u8,
        header: &Header,
        len: usize,
    ) -> Option<*mut u8> {
        let (memory, offset) = self.target(exports, peer, kind, header, len)?;
        Some(memory.as_ptr().wrapping_add(offset))
    }

    /// Writable memory with room for the frame's payload, and the offset of that room.
    fn target<'a>(
        &'a self,
        exports: &'a Exports,
        peer: Peer,
        kind: u8,
        header: &Header,
        len: usize,
    ) -> Option<(&'a Span, usize)> {
        match (kind, *header) {
            (WRITE, [key, offset, left]) if len as u64 <= left => {
                let memory = exports.resolve(peer, KeyId(key), offset, left, Access::ReadWrite)?;
                Some((memory, offset as usize))
            }
            (READ_DATA, [position, ..]) => {
                let channel = self.channels.get(&peer).filter(|channel| channel.sent > 0)?;
                let (work, done) = channel.asked.front()?.as_ref()?;
                let Action::Read(into) = &work.action else { return None };
                let fits = position == *done as u64 && len <= into.len() - done;
                fits.then_some((into, *done))
            }
            _ => None,
        }
    }

    /// Handles an incoming frame. An error says how the peer broke the protocol.
    pub fn handle(
        &mut self,
        arrival: &Arrival,
        exports: &Exports,
        cq: &mut CompletionQueue,
    ) -> Result<(), &'static str> {
        let &Arrival { peer, kind, header, payload, len } = arrival;
        let target = self.target(exports, peer, kind, &header, len);
        if let Some((memory, offset)) = target.filter(|_| !payload.is_null()) {
            // SAFETY: the back end keeps the payload in its receive slot until its next call.
            memory.copy_from(offset, unsafe { std::slice::from_raw_parts(payload, len) });
        }
        let placed = target.is_some();
        let channel = self.channels.entry(peer).or_default();
        match (kind, header) {
            (READ, [key, offset, len]) => {
                channel.owe(Reply::Read { key: KeyId(key), offset, len, done: 0 })?;
            }
            (WRITE, [.., left]) if len as u64 <= left => {
                channel.write_denied |= !placed;
                if len as u64 == left {
                    let allowed = !std::mem::take(&mut channel.write_denied);
                    channel.owe(Reply::Answer { allowed })?;
                }
            }
            (READ_DATA, _) => match channel.asked.front_mut() {
                Some(Some((_, done))) if placed => *done += len,
                Some(None) if channel.sent > 0 => {}
                _ => return Err("it sent data that no read asked for"),
            },
            (ANSWER, [allowed, ..]) => channel.answered(peer, allowed == 1, cq)?,
            _ => return Err("it sent a frame of an unknown kind or shape"),
        }
        if !channel.owed.is_empty() {
            self.mark_ready(peer);
        }
        Ok(())
    }

    pub fn fail(&mut self, peer: Peer, failure: &Failure, cq: &mut CompletionQueue) {
        let asked = self.channels.remove(&peer).unwrap_or_default().asked;
        for (work, _) in asked.into_iter().flatten() {
            cq.push_back(Entry::lost(peer, work.action.operation(), work.token, failure));
        }
    }

    /// Whether the peer is still owed a reply.
    pub fn owes(&self, peer: Peer) -> bool {
        self.channels.get(&peer).is_some_and(|channel| !channel.owed.is_empty())
    }
}

impl Channel {
    fn owe(&mut self, reply: Reply) -> Result<(), &'static str> {
        if self.owed.len() == DEPTH {
            return Err("it has too many reads and writes open");
        }
        self.owed.push_back(reply);
        Ok(())
    }

    fn answered(
        &mut self,
        peer: Peer,
        allowed: bool,
        cq: &mut CompletionQueue,
    ) -> Result<(), &'static str> {
        let whole = |(work, done): &(Work, usize)| !allowed || *done == work.action.len();
        if self.sent == 0 || !self.asked[0].as_ref().is_none_or(whole) {
            return Err("it answered a read or write that was not finished");
        }
        self.sent -= 1;
        if let Some((work, _)) = self.asked.pop_front().flatten() {
            let denied = || Error::on(peer, work.action.operation(), ErrorKind::Denied);
            cq.push_back(Entry::Finished(work.token, allowed.then_some(0).ok_or_else(denied)));
        }
        self.make_room(peer, cq);
        Ok(())
    }

    /// Reports credit to a caller that was refused because `asked` was full.
    fn make_room(&mut self, peer: Peer, cq: &mut CompletionQueue) {
        if std::mem::take(&mut self.refused_a_post) {
            cq.push_back(Entry::Credit(peer));
        }
    }

    /// Sends the next frame of our own work, if there is one and credit for it.
    fn ask(&mut self, limit: usize, staging: &mut Vec<u8>, emit: Emit<'_>) -> bool {
        let Some(next) = self.asked.get_mut(self.sent) else { return false };
        let Some((work, done)) = next else {
            // A write that was cancelled midway ends with an empty frame, which the target answers.
            let sent = emit(WRITE, [0; 3], &[]);
            self.sent += usize::from(sent);
            return sent;
        };
        let left = work.action.len() - *done;
        let header = [work.key.id.0, work.offset + *done as u64, left as u64];
        if let Action::Write(from) = &work.action {
            let len = left.min(limit);
            if !emit(WRITE, header, from.steady(*done, len, staging)) {
                return false;
            }
            *done += len;
            self.sent += usize::from(len == left);
        } else if emit(READ, header, &[]) {
            self.sent += 1;
        } else {
            return false;
        }
        true
    }

    /// Sends the next frame that the peer is owed, if there is one and credit for it.
    fn reply(
        &mut self,
        peer: Peer,
        exports: &Exports,
        limit: usize,
        staging: &mut Vec<u8>,
        emit: Emit<'_>,
    ) -> bool {
        let allowed = match self.owed.front_mut() {
            None => return false,
            Some(Reply::Answer { allowed }) => *allowed,
            Some(Reply::Read { len, done, .. }) if len == done => true,
            // The key is looked up for every frame, since it may be revoked between any two.
            Some(Reply::Read { key, offset, len, done }) => {
                match exports.resolve(peer, *key, *offset, *len, Access::Read) {
                    None => false,
                    Some(memory) => {
                        let len = limit.min((*len - *done) as usize);
                        let bytes = memory.steady((*offset + *done) as usize, len, staging);
                        let sent = emit(READ_DATA, [*done, 0, 0], bytes);
                        *done += if sent { len as u64 } else { 0 };
                        return sent;
                    }
                }
            }
        };
        emit(ANSWER, [allowed.into(), 0, 0], &[]) && self.owed.pop_front().is_some()
    }
}
