//! Credits hold a fast sender back, without delaying other peers.

use tautline_driver::{CONTROL_PAYLOAD_BYTES, Lane};

use super::setup::{Setup, fill, join};
use crate::support::{deliver, poll_all};

pub fn a_refused_post_takes_nothing_and_credit_follows(setup: &Setup) {
    let mut pair = setup.pair();
    let max = pair.link().max_payload_bytes;
    for len in [max, 1000] {
        fill(&mut pair.a, pair.to_b, Lane::Data, len);
        pair.a.log.credited.clear();
        while !pair.a.log.credited.contains(&pair.to_b) {
            pair.poll_all();
        }
        pair.send(Lane::Data, max);
        pair.settle();
    }
}

pub fn the_control_reserve_outlasts_data_credit(setup: &Setup) {
    let mut pair = setup.pair();
    let max = pair.link().max_payload_bytes;
    // The second round shows that the reserve comes back.
    for _ in 0..2 {
        fill(&mut pair.a, pair.to_b, Lane::Data, max);
        assert!(pair.a.try_send(pair.to_b, Lane::Control, CONTROL_PAYLOAD_BYTES), "no reserve");
        fill(&mut pair.a, pair.to_b, Lane::Control, CONTROL_PAYLOAD_BYTES);
        pair.settle();
        pair.send(Lane::Data, max);
    }
}

pub fn a_slow_peer_starves_no_other(setup: &Setup) {
    let (mut pair, mut quick) = (setup.pair(), setup.node());
    let max = pair.link().max_payload_bytes;
    fill(&mut pair.a, pair.to_b, Lane::Data, max);
    fill(&mut pair.a, pair.to_b, Lane::Control, CONTROL_PAYLOAD_BYTES);
    join(&mut pair.a, &mut quick);
    for len in [max, 8, 8, 8].repeat(75) {
        deliver(&mut pair.a, &mut quick, len);
        deliver(&mut quick, &mut pair.a, len);
    }
    pair.settle();
}

pub fn a_flooding_peer_starves_no_other(setup: &Setup) {
    let (mut pair, mut quiet) = (setup.pair(), setup.node());
    let (to_b, to_quiet) = join(&mut quiet, &mut pair.b);
    // The receiver takes one event per round, and the flooding peer always has a message waiting.
    for round in 0.. {
        assert!(round < 200_000, "the modest peer is never heard");
        for _ in 0..2 {
            pair.a.try_send(pair.to_b, Lane::Data, 512);
        }
        if round >= 100 && quiet.sent(to_b) == 1 {
            quiet.try_send(to_b, Lane::Data, 8);
        }
        poll_all([&mut pair.a, &mut quiet, &mut pair.b]);
        if pair.b.check(to_quiet) == 2 {
            break;
        }
    }
    pair.settle();
}

pub fn many_senders_fill_one_receiver(setup: &Setup) {
    let mut hub = setup.node();
    let mut senders = [(); 5].map(|()| {
        let mut sender = setup.node();
        let (to_hub, from) = join(&mut sender, &mut hub);
        (sender, to_hub, from)
    });
    for (sender, to_hub, _) in &mut senders {
        let max = sender.endpoint.link(*to_hub).unwrap().max_payload_bytes;
        fill(sender, *to_hub, Lane::Data, max);
        fill(sender, *to_hub, Lane::Control, CONTROL_PAYLOAD_BYTES);
    }
    for (sender, to_hub, from) in &mut senders {
        while hub.check(*from) < sender.sent(*to_hub) || !sender.log.in_flight.is_empty() {
            poll_all([&mut hub, sender]);
        }
        sender.flush();
    }
    assert!(hub.log.failed.is_empty(), "{:?}", hub.log.failed);
}
