//! Frames that no correct peer sends.

use tautline_core::{Service, Violation};

use crate::services::window::{Change, Kind, Record};
use crate::{Datatype, Endpoint, Op, sim};

fn receive(endpoint: &Endpoint, kind: Kind, id: u64, payload: &[u8]) -> Result<(), Violation> {
    let mut engine = endpoint.engine();
    let (cx, services) = engine.parts();
    let me = cx.peers().me();
    services.windows.on_frame(cx, me, kind.header(0, id, 1), payload).map(drop)
}

fn payload(record: Record, operand: &[u8]) -> Vec<u8> {
    [bytemuck::bytes_of(&record), operand].concat()
}

#[test]
fn malformed_frames_are_violations_and_stale_ones_are_dropped() {
    let mut settings = sim::Settings::default();
    settings.card = false;
    let network = sim::Network::new(0, settings);
    let endpoint = sim::job(&network, 1, &Default::default()).unwrap().remove(0);
    let create = || endpoint.world().create_window(vec![0u8; 2001]).unwrap();
    let window = create();
    let id = window.raw().id().wire;

    let put = |offset| Change::Replace.record(offset, 2, false);
    for records in [
        vec![0; 3],
        payload(put(0), &[1]),
        payload(put(2000), &[1; 2]),
        payload(put(usize::MAX), &[1; 2]),
        payload(Record { change: [9, 0, 0], ..put(0) }, &[1; 2]),
        payload(Record { change: [4, 0, 0], ..put(0) }, &[1; 2]),
        payload(Change::Keep.record(0, 2000, true), &[]),
        payload(Change::Combine(Op::Sum, Datatype::U32).record(0, 2, false), &[1; 2]),
        payload(Change::Combine(Op::BitOr, Datatype::F32).record(0, 4, false), &[1; 4]),
    ] {
        assert!(receive(&endpoint, Kind::Records, id, &records).is_err(), "{records:?}");
    }
    use Kind::{Complete, Fence, Fetched, Flushed, Granted, Left, Unlock};
    for kind in [Complete, Fence, Flushed, Granted, Left, Unlock] {
        assert!(receive(&endpoint, kind, id, &[]).is_err(), "{kind:?}");
    }
    assert!(receive(&endpoint, Fetched, id, &[1]).is_err());

    let late = payload(put(0), &[1; 2]);
    receive(&endpoint, Kind::Records, id, &late).unwrap();
    assert_eq!(window.free().unwrap().iter().sum::<u8>(), 2);
    let successor = create();
    receive(&endpoint, Kind::Records, id, &late).unwrap();
    assert!(successor.free().unwrap() == [0; 2001]);
}
