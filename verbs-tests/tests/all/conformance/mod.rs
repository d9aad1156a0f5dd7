//! The driver's conformance suite, on cards with every optional feature and with none.

#[path = "../../../../driver/tests/all/conformance/bursts.rs"]
mod bursts;
#[macro_use]
#[path = "../../../../driver/tests/all/conformance/cases.rs"]
mod cases;
#[path = "../../../../driver/tests/all/conformance/credits.rs"]
mod credits;
#[path = "../../../../driver/tests/all/conformance/faults.rs"]
mod faults;
#[path = "../../../../driver/tests/all/conformance/links.rs"]
mod links;
#[path = "../../../../driver/tests/all/conformance/memory.rs"]
mod memory;
#[path = "../../../../driver/tests/all/conformance/messages.rs"]
mod messages;
#[allow(dead_code, reason = "only the driver simulates")]
#[path = "../../../../driver/tests/all/conformance/setup.rs"]
mod setup;
#[path = "../../../../driver/tests/all/conformance/waiting.rs"]
mod waiting;

use std::sync::Mutex;

use setup::{Hosts, Setup};
use tautline_driver::{Address, Config, Endpoint, Secret, Transport};
use tautline_verbs_tests::{Card, Fabric, Model};

/// Gives each endpoint a host with one card.
struct Cards {
    fabric: Fabric,
    model: Model,
    by_endpoint: Mutex<Vec<(Address, Card)>>,
}

impl Hosts for Cards {
    fn open(&self, config: &Config, secret: &Secret) -> Endpoint {
        let card = self.fabric.enter_new_host(self.model);
        let endpoint = Endpoint::open(config, secret).unwrap();
        self.by_endpoint.lock().unwrap().push((endpoint.address().clone(), card));
        endpoint
    }

    fn kill(&self, endpoint: &Endpoint) {
        let cards = self.by_endpoint.lock().unwrap();
        let (_, card) = cards.iter().find(|(address, _)| address == endpoint.address()).unwrap();
        card.lose_keys();
        self.fabric.settle();
        card.lose_queue_pairs();
        crate::rig::close_sockets(endpoint);
    }
}

fn setup(model: Model, adjust: fn(&mut Config, u32)) -> Setup {
    let mut setup = Setup::real(Transport::Verbs, adjust);
    let (fabric, by_endpoint) = Default::default();
    setup.hosts = Some(Box::new(Cards { fabric, model, by_endpoint }));
    setup
}

mod full {
    use super::*;

    real_cases!([] setup(Model::full(), |_, _| {}));
}

mod basic {
    use super::*;

    real_cases!([] setup(Model::basic(), |config, _| config.verbs.queue_depth = 16));
}
