//! Frames and coincidences that no well-behaved job produces on demand.

use std::sync::Arc;
use std::time::Duration;

use tautline_core::{ErrorKind, FrameHeader, Members, Result, Series, Service, Violation};

use crate::api::endpoint::Endpoint;
use crate::api::values::Deadline;
use crate::services::connect::MAX_INVITATIONS;
use crate::services::connect::frames::{ACCEPTOR, CONNECTOR, Kind};
use crate::sim::{self, Network};

fn alone(network: &Network) -> Endpoint {
    sim::job(network, 1, &Default::default()).unwrap().remove(0)
}

fn proposal(count: u64, series: u64, rank: u32) -> u64 {
    count << 24 | Series::numbered(series).suffix(rank)
}

/// Hands the endpoint a frame as if from itself.
fn inject(endpoint: &Endpoint, kind: u8, subject: u64, argument: u64) -> Result<(), Violation> {
    let mut engine = endpoint.engine();
    let (cx, services) = engine.parts();
    let (me, header) = (cx.peers().me(), FrameHeader::new(kind, subject, argument));
    services.connections.on_frame(cx, me, header, &[]).map(drop)
}

#[test]
fn bad_frames_break_the_protocol_and_stale_ones_do_nothing() {
    let endpoint = alone(&Network::new(0, Default::default()));
    let good = proposal(1, 5, CONNECTOR);
    for bad in [0, 1 << 24 | 1, proposal(1, 5, ACCEPTOR), proposal(!0, 5, CONNECTOR)] {
        assert!(inject(&endpoint, Kind::Invite as u8, bad, 0).is_err(), "{bad:#x}");
    }
    for bad in [0, good, proposal(1, 6, ACCEPTOR), proposal(!0, 5, ACCEPTOR)] {
        assert!(inject(&endpoint, Kind::Welcome as u8, good, bad).is_err(), "{bad:#x}");
    }
    assert!(inject(&endpoint, 159, good, 0).is_err());
    for stale in [Kind::Welcome, Kind::Refuse, Kind::Leave] {
        inject(&endpoint, stale as u8, good, proposal(1, 5, ACCEPTOR)).unwrap();
    }
    assert_eq!(endpoint.engine().cx().comms().ids().len(), 1);
    assert!(endpoint.try_accept().unwrap().is_none());
}

#[test]
fn a_repeated_invitation_counts_once_and_one_too_many_is_refused() {
    let network = Network::new(0, Default::default());
    let server = alone(&network);
    for series in [0].into_iter().chain(0..MAX_INVITATIONS as u64) {
        inject(&server, Kind::Invite as u8, proposal(1, series, CONNECTOR), 0).unwrap();
    }
    let address = server.address();
    let run = network.run_each([server, alone(&network)], |index, endpoint| {
        if index == 0 {
            endpoint.world().within(Duration::from_secs(1)).probe(0, 0).unwrap_err();
            assert_eq!(endpoint.engine().services().connections.waiting(), MAX_INVITATIONS);
        } else {
            let error = endpoint.connect(&address, Deadline::NEVER).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Retry);
        }
    });
    run.unwrap();
}

#[test]
fn connectors_that_pick_the_same_series_get_different_ids() {
    for seed in 0..16 {
        let network = Network::new(seed, Default::default());
        let endpoints = [(); 4].map(|()| alone(&network));
        let address = endpoints[0].address();
        let run = network.run_each(endpoints, |index, endpoint| {
            if index == 0 {
                let pairs = [(); 3].map(|()| endpoint.accept(Deadline::NEVER).unwrap());
                let series = pairs.map(|pair| Series::of(pair.id().context()));
                assert!(series[0] != series[1] && series[1] != series[2] && series[0] != series[2]);
            } else {
                endpoint.engine().parts().1.connections.continue_series_after(7);
                let pair = endpoint.connect(&address, Deadline::NEVER).unwrap();
                pair.probe(0, 0).unwrap_err();
            }
        });
        run.unwrap();
    }
}

fn with_one_id_left(network: &Network) -> Endpoint {
    let endpoint = alone(network);
    let last = (1 << 40) - (1 << 36) - 1;
    let mut engine = endpoint.engine();
    let cx = engine.parts().0;
    let members = Arc::new(Members::new([cx.peers().me()]));
    cx.add_comm((last - 1) << 24, members);
    drop(engine);
    endpoint
}

#[test]
fn past_the_last_context_id_a_creation_is_refused() {
    let endpoint = with_one_id_left(&Network::new(0, Default::default()));
    let last = endpoint.world().duplicate().unwrap();
    assert_eq!(endpoint.world().duplicate().unwrap_err().kind(), ErrorKind::Limit);
    last.barrier().unwrap();
}

#[test]
fn a_client_cannot_use_up_the_context_ids_of_its_server() {
    let network = Network::new(0, Default::default());
    let endpoints = [alone(&network), with_one_id_left(&network), alone(&network)];
    let address = endpoints[0].address();
    let run = network.run_each(endpoints, |index, endpoint| {
        network.sleep(Duration::from_secs(index as u64));
        let pair = match index {
            0 => {
                let greedy = endpoint.accept(Deadline::NEVER).unwrap();
                greedy.barrier().unwrap();
                // The client cannot choose an id from outside the pair's series either.
                endpoint
                    .engine()
                    .cx()
                    .comms()
                    .check_choice(proposal(1, 5, ACCEPTOR), 1 << 63)
                    .unwrap_err();
                None
            }
            1 => return endpoint.connect(&address, Deadline::NEVER).unwrap().barrier().unwrap(),
            _ => Some(endpoint.connect(&address, Deadline::NEVER).unwrap()),
        };
        let pair = pair.unwrap_or_else(|| endpoint.accept(Deadline::NEVER).unwrap());
        pair.duplicate().unwrap().barrier().unwrap();
        endpoint.world().duplicate().unwrap();
    });
    run.unwrap();
}
