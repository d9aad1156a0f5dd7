//! A fast sender is held back, and nobody else suffers for it.

use tautline_driver::{CONTROL_PAYLOAD_BYTES, Lane};

use super::bed::{Bed, deliver, fill, join};
use crate::support::turn;

pub fn a_refused_post_takes_nothing_and_credit_follows(bed: &Bed) {
    let mut pair = bed.pair();
    let max = pair.link().max_payload_bytes;
    for len in [max, 1000] {
        fill(&mut pair.a, pair.to_b, Lane::Data, len);
        pair.a.log.credited.clear();
        while !pair.a.log.credited.contains(&pair.to_b) {
            pair.turn();
        }
        pair.send(Lane::Data, max);
        pair.settle();
    }
}

pub fn the_control_reserve_outlasts_data_credit(bed: &Bed) {
    let mut pair = bed.pair();
    let max = pair.link().max_payload_bytes;
    // The second round shows that the reserve comes back.
    for _ in 0..2 {
        fill(&mut pair.a, pair.to_b, Lane::Data, max);
        assert!(pair.a.offer(pair.to_b, Lane::Control, CONTROL_PAYLOAD_BYTES), "no reserve");
        fill(&mut pair.a, pair.to_b, Lane::Control, CONTROL_PAYLOAD_BYTES);
        pair.settle();
        pair.send(Lane::Data, max);
    }
}

pub fn a_slow_peer_starves_no_other(bed: &Bed) {
    let (mut pair, mut quick) = (bed.pair(), bed.node());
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

pub fn a_flooding_peer_starves_no_other(bed: &Bed) {
    let (mut pair, mut modest) = (bed.pair(), bed.node());
    let (to_b, to_modest) = join(&mut modest, &mut pair.b);
    // The receiver takes one event per round, and the flood never lets it run dry.
    for round in 0.. {
        assert!(round < 200_000, "the modest peer is never heard");
        for _ in 0..2 {
            pair.a.offer(pair.to_b, Lane::Data, 512);
        }
        if round >= 100 && modest.sent(to_b) == 1 {
            modest.offer(to_b, Lane::Data, 8);
        }
        turn([&mut pair.a, &mut modest, &mut pair.b]);
        if pair.b.check(to_modest) == 2 {
            break;
        }
    }
    pair.settle();
}

pub fn many_senders_fill_one_receiver(bed: &Bed) {
    let mut hub = bed.node();
    let mut senders = [(); 5].map(|()| {
        let mut sender = bed.node();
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
            turn([&mut hub, sender]);
        }
        sender.flush();
    }
    assert!(hub.log.failed.is_empty(), "{:?}", hub.log.failed);
}
