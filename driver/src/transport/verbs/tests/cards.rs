//! Which card an endpoint prefers, on the made-up sysfs of a host with two sockets and eight cards.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::pairs::{infiniband, roce_v2};
use crate::transport::verbs::address::PortAddress;
use crate::transport::verbs::locality::{Claim, Topology};
use crate::transport::verbs::ranking::{self, Ranked};

#[derive(Clone)]
struct Card {
    number: usize,
    folder: PathBuf,
    address: PortAddress,
}

impl Ranked for Card {
    fn location(&self) -> (&Path, u8) {
        (&self.folder, 1)
    }

    fn best_address(&self) -> PortAddress {
        self.address
    }

    fn is_emulated(&self) -> bool {
        self.address.rate_gbps == 0
    }
}

struct Host {
    sysfs: TempDir,
    cards: Vec<Card>,
    claims: Vec<Option<Claim>>,
}

impl Host {
    /// `nodes` has each NUMA node's CPUs and distances, and `cards` each card's node.
    fn new(nodes: &[(&str, &str)], cards: [i32; 8]) -> Self {
        let sysfs = tempfile::tempdir().unwrap();
        let write = |file: String, text: &str| {
            let file = sysfs.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, format!("{text}\n")).unwrap();
        };
        write("node/online".into(), &format!("0-{}", nodes.len() - 1));
        for (node, (cpus, distances)) in nodes.iter().enumerate() {
            write(format!("node/node{node}/cpulist"), cpus);
            write(format!("node/node{node}/distance"), distances);
        }
        let card = |(number, node): (usize, i32)| {
            write(format!("mlx5_{number}/device/numa_node"), &node.to_string());
            let folder = sysfs.path().join(format!("mlx5_{number}"));
            Card { number, folder, address: infiniband("fe80::1") }
        };
        Self { cards: cards.into_iter().enumerate().map(card).collect(), sysfs, claims: Vec::new() }
    }

    fn with_two_sockets() -> Self {
        Self::new(&[("0-15,32-47", "10 21"), ("16-31,48-63", "21 10")], [0, 0, 0, 0, 1, 1, 1, 1])
    }

    /// Starts a rank on these CPUs, and returns its cards, best first.
    fn start(&mut self, cpus: Range<usize>) -> Vec<usize> {
        let topology = Topology::read(&self.sysfs.path().join("node"), |cpu| cpus.contains(&cpu));
        let mut cards = self.cards.clone();
        let equals = ranking::sort(&mut cards, &topology);
        self.claims.push(ranking::spread(&mut cards[..equals]));
        cards.iter().map(|card| card.number).collect()
    }

    /// Starts a rank on each of these CPUs, and returns each one's first card.
    fn start_each<const N: usize>(&mut self, cpus: [usize; N]) -> [usize; N] {
        cpus.map(|cpu| self.start(cpu..cpu + 1)[0])
    }
}

#[test]
fn ranks_take_the_cards_of_their_own_socket_in_turn() {
    let mut host = Host::with_two_sockets();
    assert_eq!(host.start_each([0, 16, 1, 17, 32, 48, 33, 49, 2]), [0, 4, 1, 5, 2, 6, 3, 7, 0]);
    assert_eq!(host.start(63..64), [4, 5, 6, 7, 0, 1, 2, 3]);
}

#[test]
fn ranks_that_may_run_anywhere_spread_over_all_cards() {
    let mut host = Host::with_two_sockets();
    assert_eq!([(); 9].map(|()| host.start(0..64)[0]), [0, 1, 2, 3, 4, 5, 6, 7, 0]);
}

#[test]
fn the_card_of_a_rank_that_has_ended_is_taken_next() {
    let mut host = Host::with_two_sockets();
    host.start_each([0, 1, 2, 3]);
    host.claims.remove(2);
    assert_eq!(host.start_each([4, 5]), [2, 0]);
}

#[test]
fn a_node_without_a_card_takes_those_of_its_own_socket() {
    let nodes = [
        ("0-15", "10 12 32 32"),
        ("16-31", "12 10 32 32"),
        ("32-47", "32 32 10 12"),
        ("48-63", "32 32 12 10"),
    ];
    assert_eq!(Host::new(&nodes, [3, 3, 3, 3, 1, 1, 1, 1]).start_each([0, 32, 16]), [4, 0, 5]);
}

#[test]
fn cards_on_no_known_node_are_all_equal() {
    let mut host = Host::new(&[("0-63", "10")], [-1; 8]);
    assert_eq!(host.start_each([0, 1, 2]), [0, 1, 2]);
}

#[test]
fn speed_beats_nearness_and_a_usable_address_beats_speed() {
    let mut host = Host::with_two_sockets();
    let addresses = [("fe80::1", 800), ("198.18.1.1", 0), ("198.18.2.1", 25), ("198.18.3.1", 25)];
    for (card, (ip, rate)) in host.cards.iter_mut().zip(addresses) {
        card.address = roce_v2(ip, rate);
    }
    assert_eq!(host.start(0..1), [4, 5, 6, 7, 2, 3, 1, 0]);
}

#[test]
fn a_named_interface_beats_other_roce_ports_but_not_infiniband() {
    let mut host = Host::with_two_sockets();
    host.cards.truncate(3);
    host.cards[0].address = roce_v2("198.18.0.1", 400);
    host.cards[1].address = PortAddress { is_named: true, ..roce_v2("198.18.1.1", 25) };
    assert_eq!(host.start(0..1), [2, 1, 0]);
}
