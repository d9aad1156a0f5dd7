//! The incremental parser: bytes in any pieces go in, frames come out. It does no I/O.

use std::ptr;

use super::buffer::{Buffer, CAPACITY_BYTES, Pool};
use super::frame::{HEAD_BYTES, Head, MAX_FRAME_BYTES};
use crate::types::Result;

/// A smaller payload is cheaper to copy than to give a read of its own.
const MIN_PLACED_BYTES: usize = 16 << 10;
const MIN_AHEAD_BYTES: usize = 256;
const MAX_AHEAD_BYTES: usize = CAPACITY_BYTES - MAX_FRAME_BYTES;

pub(super) struct Inbox {
    buffer: Option<Buffer>,
    /// The frame that is going straight to its place, and how much of its payload has come.
    placing: Option<(Head, usize)>,
    /// How far a read may go past the present frame. This shrinks after a placed frame: the next
    /// frame is likely to have a place too, and bytes that are read ahead must be copied there.
    ahead_bytes: usize,
}

/// Where the next bytes of the stream go: first to `placed`, which may be empty, then to `spare`. A
/// room is valid until the next call on the inbox, or the end of the present `progress`.
#[derive(Clone, Copy)]
pub(super) struct Room {
    pub placed: *mut [u8],
    pub spare: *mut [u8],
}

impl Room {
    pub fn buffered(spare: *mut [u8]) -> Self {
        Self { placed: &mut [], spare }
    }
}

impl Default for Inbox {
    fn default() -> Self {
        Self { buffer: None, placing: None, ahead_bytes: MAX_AHEAD_BYTES }
    }
}

impl Inbox {
    #[inline]
    pub fn has_bytes(&self) -> bool {
        self.buffer.as_ref().is_some_and(|buffer| buffer.len() > 0)
    }

    /// Takes the next whole frame. Its payload is null if it was placed, and is otherwise valid
    /// until the next call. An error says how the peer broke the protocol.
    ///
    /// # Safety
    /// What `place` returns has room for the head's payload.
    #[inline(always)]
    pub unsafe fn parse(
        &mut self,
        place: impl Fn(&Head) -> Option<*mut u8>,
    ) -> Result<Option<(Head, *const u8)>, &'static str> {
        let Some(buffer) = &mut self.buffer else { return Ok(None) };
        if self.placing.is_none() {
            let Some((head, rest)) = buffer.bytes().split_first_chunk() else { return Ok(None) };
            let head = Head::decode(head)?;
            if rest.len() >= head.len {
                let payload = rest.as_ptr();
                buffer.consume(HEAD_BYTES + head.len);
                return Ok(Some((head, payload)));
            }
            if head.len < MIN_PLACED_BYTES || place(&head).is_none() {
                return Ok(None);
            }
            buffer.consume(HEAD_BYTES);
            (self.placing, self.ahead_bytes) = (Some((head, 0)), MIN_AHEAD_BYTES);
        }
        // SAFETY: the caller's promise.
        Ok(unsafe { self.fill_place(place) }.map(|head| (head, ptr::null())))
    }

    /// Copies buffered bytes to the place of the present frame. Returns its head once it is whole.
    ///
    /// # Safety
    /// As for [`Inbox::parse`].
    #[inline(never)]
    unsafe fn fill_place(&mut self, place: impl Fn(&Head) -> Option<*mut u8>) -> Option<Head> {
        let (buffer, (head, done)) = self.buffer.as_mut().zip(self.placing.as_mut())?;
        let len = buffer.len().min(head.len - *done);
        if len > 0
            && let Some(place) = place(head)
        {
            // SAFETY: `done + len` is within the payload, and no place lies in a stream buffer.
            unsafe { place.add(*done).copy_from_nonoverlapping(buffer.bytes().as_ptr(), len) };
        }
        buffer.consume(len);
        *done += len;
        self.placing.take_if(|(head, done)| *done == head.len).map(|(head, _)| head)
    }

    /// Where to read to, once [`Inbox::parse`] has run out of frames.
    #[inline(always)]
    pub fn room(
        &mut self,
        pool: &mut Pool,
        place: impl Fn(&Head) -> Option<*mut u8>,
    ) -> Result<Room> {
        let buffer = pool.fill(&mut self.buffer)?;
        let mut placed: *mut [u8] = &mut [];
        let missing = match &self.placing {
            Some((head, done)) => match place(head) {
                Some(start) => {
                    placed =
                        ptr::slice_from_raw_parts_mut(start.wrapping_add(*done), head.len - done);
                    0
                }
                None => head.len - done,
            },
            None => match buffer.bytes().first_chunk().map(Head::decode) {
                Some(Ok(head)) => HEAD_BYTES + head.len - buffer.len(),
                _ => 0,
            },
        };
        Ok(Room { placed, spare: buffer.room(missing + self.ahead_bytes) })
    }

    /// Notes that `len` bytes were read to `room`. `true` if they filled it, so more may wait.
    #[inline]
    pub fn filled(&mut self, room: Room, len: usize) -> bool {
        let placed = len.min(room.placed.len());
        if let Some((_, done)) = &mut self.placing {
            *done += placed;
        }
        if let Some(buffer) = &mut self.buffer {
            buffer.commit(len - placed);
        }
        let full = len - placed == room.spare.len();
        if full && placed == 0 {
            self.ahead_bytes = MAX_AHEAD_BYTES.min(self.ahead_bytes * 16);
        }
        full
    }

    /// Gives the buffer back, unless part of a frame is in it.
    #[inline]
    pub fn release(&mut self, pool: &mut Pool) {
        pool.reclaim(&mut self.buffer);
    }
}

#[cfg(test)]
mod tests;
