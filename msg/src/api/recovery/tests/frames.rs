//! Frames that no correct rank sends.

use std::time::Duration;

use tautline_core::{ControlFrame, WORLD};
use tautline_driver::Cause;

use super::{ARRIVAL, FATES, RELAYED, REVOKE, frame};
use crate::api::endpoint::Endpoint;
use crate::services::recovery::frames::Kind;
use crate::sim::{self, Network};

const CRASHED: u32 = 5;

/// Reports one fate for `count` ranks from `first`.
fn fates(first: u32, count: u32, incarnation: u32, fate: u32) -> ControlFrame {
    frame(FATES, 0, 0, bytemuck::cast_slice(&[first, count, incarnation, fate]))
}

/// Rank 1 of three sends `frames` to rank 0. Returns the failures that rank 2 then hears of.
fn failures_after(frames: &[ControlFrame]) -> Vec<(usize, Cause)> {
    let network = Network::new(0, Default::default());
    let ranks = sim::job(&network, 3, &Default::default()).unwrap();
    let run = network.run_each(ranks, |rank, endpoint: Endpoint| {
        if rank == 1 {
            let mut engine = endpoint.engine();
            let cx = engine.parts().0;
            let first = cx.comms()[endpoint.world_id()].members()[0];
            frames.iter().for_each(|frame| cx.queue(first, frame.clone()));
        }
        let events = std::iter::from_fn(|| endpoint.wait_failure(Duration::from_secs(1)));
        Vec::from_iter(events.map(|event| (event.rank, event.cause)))
    });
    run.unwrap().remove(2).unwrap()
}

#[test]
fn a_damaged_frame_expels_its_sender() {
    let fragment = |number| {
        ControlFrame::with_payload(Kind::Vote.header(WORLD, number).with_detail(1), &[0; 256])
    };
    let cases = [
        vec![fates(3, 1, 0, CRASHED)],
        vec![fates(2, u32::MAX, 0, CRASHED)],
        vec![fates(2, 1, 0, 200)],
        vec![frame(FATES, 0, 0, &[0; 15])],
        vec![frame(ARRIVAL, 2, 0, &[0; 60])],
        vec![frame(Kind::Vote as u8, WORLD, 0, &[0xff; 32])],
        vec![fragment(0); 9],
        (0..9).map(fragment).collect(),
    ];
    for (number, frames) in cases.iter().enumerate() {
        assert!(matches!(failures_after(frames)[..], [(1, _)]), "case {number}");
    }
}

#[test]
fn stale_and_future_frames_change_nothing() {
    let frames = [
        fates(2, 1, 7, CRASHED),
        frame(REVOKE, 1 << 40, 1, &[]),
        frame(RELAYED, WORLD, 0, &[]),
        frame(Kind::Done as u8, WORLD, 5, &[]),
        frame(Kind::Held as u8, 1 << 40, 0, &[0; 32]),
        frame(Kind::Invitation as u8, 0, 3, &[0; 32]),
    ];
    assert_eq!(failures_after(&frames), []);
}
