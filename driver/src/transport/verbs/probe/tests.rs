//! Searches and responders on fake cards, under a virtual clock.

use std::time::{Duration, Instant};

use super::fake_cards::FakeCards;
use super::message::{Fault, MAX_PATIENCE, SLOTS};
use super::paths::{FACT_LIFETIME, MAX_TURNS, Paths};
use super::responder::Responder;
use super::search::{Choice, Search, SearchStep};
use crate::transport::verbs::address::PortAddress;
use crate::transport::verbs::pairing::Pair;
use crate::transport::verbs::tests::pairs::{infiniband, ranked, roce_v2};

const TIMEOUT: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(50);

/// One connection: the connector's half, and the acceptor's.
struct Dial {
    search: Search,
    own: FakeCards,
    responder: Responder,
    peer: FakeCards,
    requests: Vec<Vec<u8>>,
    /// For how many more polls the acceptor keeps polling.
    polls_left: usize,
    result: Option<Result<Choice, String>>,
}

/// The connecting endpoint.
struct Endpoint {
    addresses: Vec<PortAddress>,
    /// Whether a pair carries packets. On the others, the acceptor does not find its neighbour.
    carries: fn(Pair) -> bool,
    paths: Paths,
    now: Instant,
    ticks: u32,
}

impl Endpoint {
    fn new(addresses: Vec<PortAddress>, carries: fn(Pair) -> bool) -> Self {
        Self { addresses, carries, paths: Paths::default(), now: Instant::now(), ticks: 0 }
    }

    fn dial(&self, peer: &[PortAddress]) -> Dial {
        let own = FakeCards::new(&self.addresses);
        Dial {
            search: Search::new(own.inventory.clone(), TIMEOUT),
            own,
            responder: Responder::default(),
            peer: FakeCards::new(peer),
            requests: Vec::new(),
            polls_left: usize::MAX,
            result: None,
        }
    }

    fn poll(&mut self, dial: &mut Dial, lookups_time_out: bool) {
        dial.own.finish(|_| Some(Ok(())));
        dial.peer.finish(|Pair { own: peer, peer: own }| {
            match (self.carries)(Pair { own, peer }) {
                true => Some(Ok(())),
                false => lookups_time_out.then(|| Err(Fault::Silent("no path".into()))),
            }
        });
        if dial.polls_left > 0 {
            dial.polls_left -= 1;
            for request in dial.requests.drain(..) {
                dial.responder.handle(&request, &mut dial.peer).unwrap().unwrap();
            }
            for answer in dial.responder.answers(&mut dial.peer) {
                dial.search.handle(&answer, self.now, &mut self.paths, &mut dial.own).unwrap();
            }
        }
        while dial.result.is_none() {
            match dial.search.poll(self.now, &mut self.paths, &mut dial.own) {
                SearchStep::Send(request) => dial.requests.push(request),
                SearchStep::Wait => return,
                SearchStep::Done(result) => dial.result = Some(result),
            }
        }
        // A search is dropped when it ends, and its turns with it.
        dial.search = Search::new(Default::default(), TIMEOUT);
    }

    /// Polls for at most `time`, and returns how long the dials took.
    fn run(&mut self, dials: &mut [Dial], time: Duration) -> Duration {
        let began = self.now;
        while self.now - began < time && dials.iter().any(|dial| dial.result.is_none()) {
            (self.now, self.ticks) = (self.now + TICK, self.ticks + 1);
            // A little longer than the patience, as the request takes a few ticks.
            let lookups_time_out =
                self.ticks.is_multiple_of(MAX_PATIENCE.div_duration_f32(TICK) as u32 + 4);
            let open = dials.iter_mut().filter(|dial| dial.result.is_none());
            open.for_each(|dial| self.poll(dial, lookups_time_out));
        }
        self.now - began
    }

    fn search(&mut self, peer: &[PortAddress]) -> (Dial, Duration) {
        let mut dials = [self.dial(peer)];
        self.ticks = 0;
        let took = self.run(&mut dials, 100 * TIMEOUT);
        let [dial] = dials;
        (dial, took)
    }
}

impl Dial {
    #[track_caller]
    fn chosen(&self) -> String {
        self.result.as_ref().expect("it has ended").as_ref().unwrap().pair.to_string()
    }
}

fn lids(lids: impl IntoIterator<Item = u16>) -> Vec<PortAddress> {
    ranked(lids.into_iter().map(|lid| PortAddress { lid, ..infiniband("fe80::1") }))
}

/// A host with one RoCE subnet for each rail, in the order in which a rank prefers them.
fn rails(host: u8, rails: [u8; 2]) -> Vec<PortAddress> {
    ranked(rails.map(|rail| roce_v2(&format!("198.18.{rail}.{host}"), 400)))
}

#[test]
fn an_acceptor_that_does_not_poll_neither_widens_the_search_nor_changes_its_result() {
    for polls_left in 2..4 {
        let mut endpoint = Endpoint::new(lids(10..14), |_| true);
        let mut dials = [Dial { polls_left, ..endpoint.dial(&lids(20..24)) }];
        endpoint.run(&mut dials, 3 * TIMEOUT);
        assert!(dials[0].result.is_none());
        dials[0].polls_left = usize::MAX;
        endpoint.run(&mut dials, TIMEOUT);
        assert_eq!((dials[0].own.opened, &*dials[0].chosen()), (1, "from LID 10 to LID 20"));
    }
}

#[test]
fn a_better_pair_is_not_given_up_while_its_acceptor_does_not_poll() {
    let with_slow_port =
        |lids: Vec<PortAddress>| [lids[0], PortAddress { rate_gbps: 25, ..lids[1] }];
    let mut endpoint = Endpoint::new(lids([10]), |_| true);
    // Another rank of the peer's host has only the slow port, which is now known to work.
    endpoint.search(&with_slow_port(lids([20, 21]))[1..]);
    let mut dials = [Dial { polls_left: 3, ..endpoint.dial(&with_slow_port(lids([20, 21]))) }];
    endpoint.run(&mut dials, 3 * TIMEOUT);
    dials[0].polls_left = usize::MAX;
    endpoint.run(&mut dials, TIMEOUT);
    assert_eq!(dials[0].chosen(), "from LID 10 to LID 20");
}

#[test]
fn a_thousand_dials_take_turns() {
    let mut endpoint = Endpoint::new(lids([1]), |_| true);
    let mut dials = Vec::from_iter((2..1002).map(|lid| endpoint.dial(&lids([lid]))));
    while dials.iter().any(|dial| dial.result.is_none()) {
        endpoint.run(&mut dials, TICK);
        let in_flight = dials.iter().filter(|dial| dial.result.is_none() && dial.own.opened > 0);
        assert!(in_flight.count() <= MAX_TURNS);
    }
    assert!(dials.iter().all(|dial| dial.own.opened == 1 && dial.chosen().contains("LID")));
}

#[test]
fn acceptors_that_have_stopped_polling_do_not_keep_their_turns() {
    let mut endpoint = Endpoint::new(lids([1]), |_| true);
    let stopped = |lid| Dial { polls_left: 2, ..endpoint.dial(&lids([lid])) };
    let mut dials = Vec::from_iter((2..).take(MAX_TURNS).map(stopped));
    dials.extend([2, 999].map(|lid| endpoint.dial(&lids([lid]))));
    endpoint.run(&mut dials, TIMEOUT / 2);
    assert!(dials[MAX_TURNS..].iter().all(|dial| dial.chosen().contains("LID")));
}

#[test]
fn the_ranks_of_one_host_share_their_trials_whichever_port_they_prefer() {
    let mut endpoint = Endpoint::new(lids([10]), |pair| pair.peer.lid == 21);
    let mut dials = [[20, 21], [21, 20]]
        .repeat(8)
        .into_iter()
        .map(|it| endpoint.dial(&lids(it)))
        .collect::<Vec<_>>();
    endpoint.run(&mut dials, TIMEOUT);
    assert!(dials.iter().all(|dial| dial.chosen() == "from LID 10 to LID 21"));
    assert_eq!(dials.iter().map(|dial| dial.own.opened).sum::<usize>(), 2);
    assert_eq!(endpoint.search(&lids([20, 21])).0.own.opened, 0);
    endpoint.now += FACT_LIFETIME;
    assert_eq!(endpoint.search(&lids([20, 21])).0.own.opened, 2);
}

#[test]
fn a_busy_end_or_a_passing_lack_of_memory_only_delays_the_best_pair() {
    let faults = || [vec![Fault::Busy; 50], vec![Fault::Refused("no memory".into())]].concat();
    let mut endpoint = Endpoint::new(lids([10]), |_| true);
    let mut dials = [endpoint.dial(&lids([20, 21]))];
    (dials[0].own.faults, dials[0].peer.faults) = (faults(), faults());
    endpoint.run(&mut dials, 10 * TIMEOUT);
    assert_eq!(dials[0].chosen(), "from LID 10 to LID 20");
}

#[test]
fn one_peers_lack_of_memory_is_not_held_against_its_host() {
    let mut endpoint = Endpoint::new(lids([10]), |_| true);
    let mut dials = [endpoint.dial(&lids([20]))];
    dials[0].peer.faults = vec![Fault::Refused("no memory".into()); 100];
    endpoint.run(&mut dials, TIMEOUT);
    assert!(matches!(&dials[0].result, Some(Err(why)) if why.ends_with("LID 20, no memory")));
    assert_eq!(endpoint.search(&lids([20])).0.chosen(), "from LID 10 to LID 20");
}

#[test]
fn the_last_of_64_pairs_is_reached_within_the_timeout() {
    let mut endpoint =
        Endpoint::new(lids(10..18), |pair| (pair.own.lid, pair.peer.lid) == (17, 27));
    let (dial, took) = endpoint.search(&lids(20..28));
    assert_eq!(dial.chosen(), "from LID 17 to LID 27");
    // The trials of better pairs that are under way may end first.
    assert!(took < TIMEOUT + MAX_PATIENCE, "{took:?}");
}

#[test]
fn the_nearest_own_port_wins_even_if_another_answers_first() {
    // Eight isolated rails, which the two ends prefer in different orders.
    let mut endpoint = Endpoint::new(lids(10..18), |pair| pair.own.lid + pair.peer.lid == 37);
    let (dial, took) = endpoint.search(&lids(20..28));
    assert_eq!(dial.chosen(), "from LID 10 to LID 27");
    assert!(took < 3 * MAX_PATIENCE, "{took:?}");
}

#[test]
fn a_search_among_silent_pairs_ends_with_the_timeout_and_is_not_repeated() {
    for count in [1, 2, 32] {
        let mut endpoint = Endpoint::new(lids(0..count), |_| false);
        let (dial, took) = endpoint.search(&lids(100..100 + count));
        assert!(matches!(dial.result, Some(Err(_))));
        assert!((TIMEOUT..TIMEOUT + 3 * MAX_PATIENCE).contains(&took), "{count}: {took:?}");
        if usize::from(count) < SLOTS {
            assert_eq!(endpoint.search(&lids(100..100 + count)).0.own.opened, 0);
        }
    }
}

#[test]
fn routed_rails_join_the_ports_that_hold_exports() {
    let mut endpoint = Endpoint::new(rails(1, [0, 1]), |_| true);
    assert_eq!(endpoint.search(&rails(2, [1, 0])).0.chosen(), "from 198.18.0.1 to 198.18.1.2");
}

#[test]
fn isolated_rails_delay_only_the_first_link() {
    let mut endpoint =
        Endpoint::new(rails(1, [0, 1]), |pair| pair.own.subnet() == pair.peer.subnet());
    assert_eq!(endpoint.search(&rails(2, [1, 0])).0.chosen(), "from 198.18.0.1 to 198.18.0.2");
    endpoint.now += FACT_LIFETIME;
    let (dial, took) = endpoint.search(&rails(3, [1, 0]));
    assert_eq!((dial.own.opened, &*dial.chosen()), (1, "from 198.18.0.1 to 198.18.0.3"));
    assert!(took < MAX_PATIENCE / 4, "{took:?}");
}
