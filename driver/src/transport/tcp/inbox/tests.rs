use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::transport::tcp::frame::{KIND_QUICK_ACK, MAX_PAYLOAD_BYTES};

type Frames = Vec<(Head, Vec<u8>)>;

/// Frames of this kind have a place.
const PLACED: u8 = 2;
const UNTOUCHED: u8 = 0xEE;

fn frames() -> impl Strategy<Value = Frames> {
    let len = prop_oneof![
        8 => 0..100usize,
        2 => MIN_PLACED_BYTES - 2..MIN_PLACED_BYTES + 2,
        1 => 0..=MAX_PAYLOAD_BYTES,
        1 => Just(MAX_PAYLOAD_BYTES),
    ];
    let frame = (0..4u8, any::<[u64; 3]>(), len).prop_map(|(kind, header, len)| {
        let mut period = [0; 251];
        fastrand::Rng::with_seed(header[0]).fill(&mut period);
        let mut payload = period.repeat(len.div_ceil(period.len()));
        payload.truncate(len);
        (Head { kind, header, len }, payload)
    });
    vec(frame, 0..12)
}

fn chunk_sizes() -> impl Strategy<Value = Vec<usize>> {
    // One large size per cycle keeps long streams quick.
    (vec(prop_oneof![1..70usize, 1..5000usize], 0..8), 2000..400_000usize)
        .prop_map(|(sizes, large)| [sizes, vec![large]].concat())
}

fn encode(frames: &[(Head, Vec<u8>)]) -> Vec<u8> {
    let pieces = frames.iter().flat_map(|(head, payload)| [head.encode().into(), payload.clone()]);
    pieces.collect::<Vec<Vec<u8>>>().concat()
}

/// Feeds `stream` to an inbox, and returns what came out. Places are withdrawn from the read
/// numbered `revoked_at` on.
fn run(mut stream: &[u8], sizes: &[usize], revoked_at: usize) -> (Frames, Option<&'static str>) {
    let (mut inbox, mut pool, mut out) = (Inbox::default(), Pool::new(1), Vec::new());
    let mut memory = vec![UNTOUCHED; MAX_PAYLOAD_BYTES + 1];
    for (read, &size) in sizes.iter().cycle().enumerate() {
        if stream.is_empty() {
            break;
        }
        let start = memory.as_mut_ptr();
        let place = |head: &Head| (head.kind == PLACED && read < revoked_at).then_some(start);
        let room = inbox.room(&mut pool, place).unwrap();
        assert!(!room.spare.is_empty(), "an empty read would look like the end of the stream");
        let len = size.min(stream.len()).min(room.placed.len() + room.spare.len());
        let mut chunk = stream.split_off(..len).unwrap();
        for part in [room.placed, room.spare] {
            let bytes = chunk.split_off(..part.len().min(chunk.len())).unwrap();
            // SAFETY: the part is in `memory` or in the inbox's buffer, and is long enough.
            unsafe { part.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        }
        inbox.filled(room, len);
        loop {
            // SAFETY: `memory` takes any payload.
            match unsafe { inbox.parse(place) } {
                Err(why) => return (out, Some(why)),
                Ok(None) => break,
                Ok(Some((head, payload))) => {
                    let from = if payload.is_null() { start.cast_const() } else { payload };
                    // SAFETY: both a payload and `memory` are at least this long.
                    out.push((head, unsafe { std::slice::from_raw_parts(from, head.len) }.into()));
                    // SAFETY: `memory` is longer than any payload.
                    unsafe {
                        assert_eq!(*start.add(head.len), UNTOUCHED, "a place was overrun");
                        start.write_bytes(UNTOUCHED, head.len);
                    }
                }
            }
        }
        inbox.release(&mut pool);
    }
    (out, None)
}

#[test]
fn the_last_kind_is_a_frame_and_the_next_is_refused() {
    let of_kind = |kind| vec![(Head { kind, header: [0; 3], len: 1 }, vec![7])];
    let read = |kind| run(&encode(&of_kind(kind)), &[100], usize::MAX);
    assert_eq!(read(KIND_QUICK_ACK), (of_kind(KIND_QUICK_ACK), None));
    assert_eq!(
        read(KIND_QUICK_ACK + 1),
        (vec![], Some("it sent a frame of an unknown kind or shape"))
    );
}

proptest! {
    #![proptest_config(crate::fuzzing::seeds::cases(256))]

    #[test]
    fn any_chunking_gives_the_same_frames(frames in frames(), sizes in chunk_sizes()) {
        prop_assert!(run(&encode(&frames), &sizes, usize::MAX) == (frames, None));
    }

    #[test]
    fn a_truncated_stream_gives_its_whole_frames(
        frames in frames(), sizes in chunk_sizes(), cut in any::<prop::sample::Index>(),
    ) {
        let stream = encode(&frames);
        let cut = cut.index(stream.len() + 1);
        let whole = (0..=frames.len()).rfind(|&n| encode(&frames[..n]).len() <= cut).unwrap();
        prop_assert!(run(&stream[..cut], &sizes, usize::MAX) == (frames[..whole].into(), None));
    }

    #[test]
    fn a_withdrawn_place_gets_no_more_and_harms_no_other_frame(
        frames in frames(), sizes in chunk_sizes(), revoked_at in 0..20usize,
    ) {
        let (out, error) = run(&encode(&frames), &sizes, revoked_at);
        prop_assert_eq!((out.len(), error), (frames.len(), None));
        for ((head, got), (sent_head, sent)) in out.iter().zip(&frames) {
            prop_assert_eq!(head, sent_head);
            if got != sent {
                let good = got.iter().zip(sent).take_while(|(got, sent)| got == sent).count();
                prop_assert!(head.kind == PLACED && got[good..].iter().all(|&b| b == UNTOUCHED));
            }
        }
    }
}

#[test]
fn a_head_has_these_bytes() {
    let head = Head { kind: 3, header: [1, 0x0302, u64::MAX], len: 0x0001_0203 };
    let bytes = "544c4603 03020100 0100000000000000 0203000000000000 ffffffffffffffff";
    assert_eq!(hex::encode(head.encode()), bytes.replace(' ', ""));
}
