//! Jobs with settings of a test's choice, and messages that travel by each protocol.

use std::time::Duration;

use tautline::sim::{self, Network};
use tautline::{Comm, Endpoint, Gather, Region, Request, Settings};

use crate::support::everywhere::{has_cards, has_one_credit, pattern, simulated};
use crate::support::processes::Ranks;

/// The tag of [`Rank::sync`].
const SYNC_TAG: u64 = u64::MAX;

pub struct Job {
    size: usize,
    seeds: u64,
    cards: bool,
    one_credit: bool,
    tune: fn(Settings) -> Settings,
}

impl Job {
    pub fn new(size: usize) -> Self {
        Self { size, seeds: 24, cards: true, one_credit: true, tune: |settings| settings }
    }

    pub fn seeds(self, seeds: u64) -> Self {
        Self { seeds, ..self }
    }

    /// Leaves out the simulated networks that have RDMA cards.
    pub fn without_cards(self) -> Self {
        Self { cards: false, ..self }
    }

    /// Leaves out the simulated networks whose links have a single credit.
    pub fn with_spare_credits(self) -> Self {
        Self { one_credit: false, ..self }
    }

    pub fn tuned(self, tune: fn(Settings) -> Settings) -> Self {
        Self { tune, ..self }
    }

    pub fn everywhere(&self, body: impl Fn(&Rank<'_>)) {
        self.in_processes(&body);
        self.in_sim(&body);
    }

    pub fn in_processes(&self, body: impl Fn(&Rank<'_>)) {
        self.ranks().on_each_transport(|| self.join(&body));
    }

    pub fn on_verbs(&self, body: impl Fn(&Rank<'_>)) {
        self.ranks().env("TAUTLINE_TRANSPORT", "verbs").run(|| self.join(&body));
    }

    pub fn in_sim(&self, body: impl Fn(&Rank<'_>)) {
        let seeds = (0..self.seeds).filter(|&seed| self.cards || !has_cards(seed));
        for seed in seeds.filter(|&seed| self.one_credit || !has_one_credit(seed)) {
            let (network, settings) = simulated(seed);
            let ranks = sim::job(&network, self.size, &(self.tune)(settings)).unwrap();
            let run = network.run_each(ranks, |_, endpoint| {
                body(&Rank::new(&endpoint, Some(&network)));
                endpoint.close().unwrap();
            });
            run.unwrap();
        }
    }

    /// The timeout is long, because ranks that yield at every wait are slow on a loaded machine.
    fn ranks(&self) -> Ranks {
        Ranks::new(self.size as u32).watchdog(Duration::from_secs(900))
    }

    fn join(&self, body: impl Fn(&Rank<'_>)) {
        let endpoint = Endpoint::join(&(self.tune)(Settings::from_env().unwrap())).unwrap();
        body(&Rank::new(&endpoint, None));
        endpoint.close().unwrap();
    }
}

pub struct Rank<'e> {
    pub endpoint: &'e Endpoint,
    pub world: Comm<'e>,
    pub me: usize,
    pub network: Option<&'e Network>,
}

/// A protocol by which a message travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Eager,
    /// Small and synchronous: the data comes with the request to send (RTS).
    Inline,
    /// Large: the receiver reads the sender's buffer.
    Read,
    /// Large and gathered: the sender streams the data after a clear to send (CTS).
    Streamed,
}

impl Protocol {
    pub const ALL: [Self; 4] = [Self::Eager, Self::Inline, Self::Read, Self::Streamed];
    /// The protocols whose send waits for the match.
    pub const RENDEZVOUS: [Self; 3] = [Self::Inline, Self::Read, Self::Streamed];
}

/// The bytes of a buffer that [`Rank::start`] has sent.
pub fn joined(parts: &Gather<Region>) -> Vec<u8> {
    Vec::from_iter(parts.0.iter().map(|part| &part[..])).concat()
}

impl<'e> Rank<'e> {
    pub fn new(endpoint: &'e Endpoint, network: Option<&'e Network>) -> Self {
        Self { endpoint, world: endpoint.world(), me: endpoint.world().rank(), network }
    }

    /// A seed that all ranks of the job share.
    pub fn seed(&self) -> u64 {
        self.network.map_or(0, Network::seed)
    }

    /// Lets time pass without a call on the endpoint.
    pub fn pause(&self, time: Duration) {
        self.network.map_or_else(|| std::thread::sleep(time), |network| network.sleep(time));
    }

    /// Returns once all that the others sent to this rank before their own call has arrived.
    pub fn sync(&self) {
        let size = self.world.size();
        for step in 1..size {
            let (to, from) = ((self.me + step) % size, (self.me + size - step) % size);
            self.world.sendrecv::<u8, u8>((to, SYNC_TAG, &[]), (from, SYNC_TAG, &mut [])).unwrap();
        }
    }

    pub fn len(&self, protocol: Protocol) -> usize {
        match protocol {
            Protocol::Eager | Protocol::Inline => 100,
            Protocol::Read | Protocol::Streamed if self.network.is_some() => 9001,
            Protocol::Read | Protocol::Streamed => 300_001,
        }
    }

    /// What [`Rank::start`] sends.
    pub fn data(&self, protocol: Protocol, salt: usize) -> Vec<u8> {
        pattern(self.len(protocol), salt)
    }

    pub fn start(
        &self,
        protocol: Protocol,
        to: usize,
        tag: u64,
        salt: usize,
    ) -> Request<'e, Gather<Region>> {
        // A card reads only registered memory, and would stream a vector.
        let mut parts = vec![self.endpoint.allocate(self.len(protocol)).unwrap()];
        parts[0].copy_from_slice(&self.data(protocol, salt));
        if protocol == Protocol::Streamed {
            let tail = parts[0].split_off(77);
            parts.push(tail);
        }
        match protocol {
            Protocol::Inline => self.world.issend(to, tag, Gather(parts)).unwrap(),
            _ => self.world.isend(to, tag, Gather(parts)).unwrap(),
        }
    }

    /// Receives what [`Rank::start`] has sent.
    #[track_caller]
    pub fn expect(&self, protocol: Protocol, from: usize, tag: u64, salt: usize) {
        let (data, _) = self.world.recv_vec::<u8>(from, tag).unwrap();
        assert!(
            data == self.data(protocol, salt),
            "the {protocol:?} message with tag {tag} differs"
        );
    }
}
