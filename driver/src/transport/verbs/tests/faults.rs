//! Real bad statuses, made-up device events, and peers that misbehave.

use std::time::{Duration, Instant};

use super::rig::{End, memory, pair, peer};
use crate::memory::Access;
use crate::queue::queue_pair::{Action, Backend, KIND_MESSAGE};
use crate::transport::verbs::events::DeviceEvent;
use crate::transport::verbs::frame::{HEADER_BYTES, Immediate, KIND_UPDATE, MAX_FRAME_BYTES};
use crate::transport::verbs::post::Verb;
use crate::transport::verbs::teardown::{LAST_RECEIVE_TIMEOUT, Step, Teardown};
use crate::types::{Cause, ErrorKind, Failure, Lane, Posted, VerbsConfig, WorkStatus};

/// Posts a frame of zeros with this immediate data and length, whatever the credits say.
fn forge(end: &mut End, (immediate, len): (u32, usize)) {
    let queue = &mut end.verbs.qp_set.member(0).qp.queue;
    let local = queue.claim(len);
    // SAFETY: the claim has this length and is for this request.
    unsafe {
        local.start.write_bytes(0, len);
        queue.stage(Verb::Send(immediate), local, false);
    }
    queue.ring_doorbell().unwrap();
}

fn frame(kind: u8, returned: u32) -> (u32, usize) {
    (Immediate { kind, returned }.to_bits(), HEADER_BYTES)
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_silent_peer_exceeds_the_retries_of_an_unsignalled_send_and_all_work_says_so() {
    let config = VerbsConfig { timeout: Duration::from_millis(50), ..VerbsConfig::default() };
    let (mut a, mut b) = pair(&config);
    let key = b.expose(&memory(1 << 16, 0), Access::ReadWrite, None);
    drop(b);
    assert_eq!(a.send(0, Lane::Data, b"unsignalled", None), Posted::Done);
    a.start(0, Action::Read(memory(1 << 16, 0)), key);
    a.start(0, Action::Write(memory(8, 0)), key);
    assert!(!a.verbs.drained(0, &mut a.cq));
    let failure = a.collapse(0);
    assert!(failure.detail().contains("TAUTLINE_TRANSPORT=tcp"), "{failure}");
    let statuses = a.failures.iter().chain([&failure]).map(Failure::status).collect::<Vec<_>>();
    assert_eq!(statuses, [Some(WorkStatus::RetriesExceeded); 3]);
    assert_eq!((failure.cause(), a.verbs.lingers()), (Cause::Unreachable, false));
}

#[test]
#[ignore = "needs an RDMA device"]
fn malformed_frames_break_the_protocol_and_nothing_after_them_is_handed_up() {
    let cases = [
        ((0, 5), "no header"),
        (frame(200, 0), "unknown kind"),
        (frame(KIND_MESSAGE, 1), "had not been spent"),
        (frame(KIND_UPDATE, 0), "less than a batch"),
    ];
    for (forged, words) in cases {
        let (mut a, mut b) = pair(&VerbsConfig::default());
        forge(&mut a, forged);
        assert_eq!(a.send(0, Lane::Data, b"good", None), Posted::Done);
        a.poll_until(|a| a.verbs.drained(0, &mut a.cq));
        let failure = b.collapse(0);
        assert!(failure.detail().contains(words), "{failure}");
        assert_eq!((failure.cause(), b.received), (Cause::Protocol, 0));
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_peer_that_overspends_is_found_out() {
    let (mut a, mut b) = pair(&VerbsConfig::default());
    // While `b` is closing it returns no credit, so the count is exact.
    assert!(b.verbs.drained(0, &mut b.cq));
    (0..73).for_each(|_| forge(&mut a, frame(KIND_MESSAGE, 0)));
    let failure = b.collapse(0);
    assert!(failure.cause() == Cause::Protocol && failure.detail().contains("no credit"));
    assert_eq!(b.received, 72);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_frame_larger_than_a_slot_ends_the_link_at_both_ends() {
    let config = VerbsConfig { timeout: Duration::from_millis(50), ..VerbsConfig::default() };
    let (mut a, mut b) = pair(&config);
    forge(&mut a, (0, MAX_FRAME_BYTES + 1));
    assert!(a.collapse(0).status().is_some());
    let failure = b.collapse(0);
    assert_eq!(failure.cause(), Cause::Protocol, "{failure}");
    assert_eq!(b.received, 0);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_failed_device_accuses_nobody_and_takes_no_more_links() {
    let (mut a, _b) = pair(&VerbsConfig::default());
    a.verbs.on_event(DeviceEvent::Fatal("the device failed"), &mut a.cq);
    assert_eq!(a.collapse(0).cause(), Cause::LocalFault);
    let refusal = a.verbs.offer(peer(), None).err().unwrap();
    assert!(matches!(refusal.kind(), ErrorKind::Unavailable { .. }), "{refusal}");
}

#[test]
fn the_drain_marker_goes_once_after_the_last_receive_or_a_wait_for_it() {
    let (now, failure) = (Instant::now(), Failure::new(Cause::Crashed, "killed"));
    for reported in [true, false] {
        let mut teardown = Teardown::default();
        teardown.took_last_receive = reported;
        assert_eq!(teardown.step(now), Step::Wait);
        assert!(teardown.end(&failure, now) && !teardown.end(&failure, now));
        let steps = [0, 1, 2, 1000].map(|waits| teardown.step(now + LAST_RECEIVE_TIMEOUT * waits));
        let (first, second) = if reported {
            (Step::PostDrainMarker, Step::Wait)
        } else {
            (Step::Wait, Step::PostDrainMarker)
        };
        assert_eq!(steps, [first, second, Step::Wait, Step::GiveUp]);
    }
}
