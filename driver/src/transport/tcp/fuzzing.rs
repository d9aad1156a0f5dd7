//! However a damaged stream is cut into reads, it gives what reading it whole would.

use super::buffer::Pool;
use super::frame::{Head, KIND_GOODBYE, MAX_PAYLOAD_BYTES};
use super::inbox::Inbox;
use crate::fuzzing::input::{Input, Result, damaged, word};

/// The frames of a stream, and whether it then broke the protocol.
type Parsed = (Vec<(Head, Vec<u8>)>, bool);

pub fn stream(input: &mut Input<'_>) -> Result<bool> {
    let (mut stream, period) = (Vec::new(), Vec::from_iter(0..251));
    for _ in 0..input.int_in_range(0..=5)? {
        let len = word(input, &[0, 1, 40, 5000, 16 << 10, MAX_PAYLOAD_BYTES as u64])? as usize;
        let kind = word(input, &[0, 1, 2, 3, KIND_GOODBYE.into()])? as u8;
        stream.extend(damaged(input, Head { kind, header: [1, 2, 3], len }.encode())?);
        let len = len.min(MAX_PAYLOAD_BYTES);
        stream.extend(&period.repeat(len.div_ceil(period.len()))[..len]);
    }
    // One long read in each cycle keeps a long stream quick.
    let [first, second, third] = input.arbitrary::<[u8; 3]>()?.map(|len| usize::from(len) + 1);
    let reads = [first, second, third, input.int_in_range(2000..=400_000)?];
    let parsed = in_pieces(&stream, &reads);
    assert!(parsed == whole(&stream), "reads of {reads:?} bytes change the frames");
    Ok(!parsed.1)
}

fn whole(mut stream: &[u8]) -> Parsed {
    let mut frames = Vec::new();
    while let Some((bytes, rest)) = stream.split_first_chunk() {
        let Ok(head) = Head::decode(bytes) else { return (frames, true) };
        assert!(head.encode() == *bytes && head.len <= MAX_PAYLOAD_BYTES);
        let Some((payload, rest)) = rest.split_at_checked(head.len) else { break };
        frames.push((head, payload.to_vec()));
        stream = rest;
    }
    (frames, false)
}

/// Frames of an odd kind have a place, which ends where its memory does.
fn in_pieces(mut stream: &[u8], reads: &[usize]) -> Parsed {
    let (mut inbox, mut pool, mut frames) = (Inbox::default(), Pool::new(1), Vec::new());
    let mut memory = vec![0u8; MAX_PAYLOAD_BYTES];
    let end = memory.as_mut_ptr_range().end;
    let place = |head: &Head| (head.kind % 2 == 1).then(|| end.wrapping_sub(head.len));
    for &most in reads.iter().cycle() {
        let room = inbox.room(&mut pool, place).unwrap();
        let len = most.min(stream.len()).min(room.placed.len() + room.spare.len());
        if len == 0 {
            assert!(stream.is_empty(), "an empty read would look like the end of the stream");
            break;
        }
        let (placed, spare) = stream[..len].split_at(len.min(room.placed.len()));
        for (into, bytes) in [(room.placed, placed), (room.spare, spare)] {
            // SAFETY: the room is in `memory` or in the inbox's buffer, and is long enough.
            unsafe { into.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        }
        inbox.filled(room, len);
        stream = &stream[len..];
        // SAFETY: each place has room for its head's payload.
        while let Some(frame) = unsafe { inbox.parse(place) }.transpose() {
            let Ok((head, payload)) = frame else { return (frames, true) };
            let from = if payload.is_null() { place(&head).unwrap().cast_const() } else { payload };
            // SAFETY: the payload is there, in the buffer or in its place.
            frames.push((head, unsafe { std::slice::from_raw_parts(from, head.len) }.to_vec()));
        }
        inbox.release(&mut pool);
    }
    (frames, false)
}
