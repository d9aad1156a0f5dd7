//! The choice of ports on real Soft-RoCE, with the two cables of `RXE_VM_RAILS=2 scripts/rxe-vm`.
//!
//! Cable `N` runs from device `rxeNa` on `wireNa` to `rxeNb` on `wireNb`. The tests change the cables,
//! so they take turns.

use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tautline_driver::{Config, Endpoint, LinkInfo, Reach, Secret, Transport};

use crate::support::{Node, confine, deliver, poll_all};

/// The use of the cables. Dropping it restores them.
struct Cables {
    _turn: MutexGuard<'static, ()>,
}

impl Cables {
    fn take() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let cables = Self { _turn: TURN.lock().unwrap_or_else(PoisonError::into_inner) };
        // Without shared memory, two endpoints of one host choose between verbs and TCP.
        confine::refuse(&[libc::SYS_memfd_create]);
        cables
    }

    /// Applies netem's `effect` to both directions of a cable, and forgets its neighbours.
    fn disturb(&self, cable: u8, effect: &str) {
        run(&format!(
            "for end in wire{cable}a wire{cable}b; do
                 tc qdisc replace dev $end root netem {effect}; ip neigh flush dev $end
             done"
        ));
    }
}

impl Drop for Cables {
    fn drop(&mut self) {
        run("for end in wire0a wire0b wire1a wire1b; do
                 tc qdisc del dev $end root || true; ip link del $end.5 || true
                 ip neigh flush dev $end nud all
             done 2>/dev/null");
    }
}

fn run(script: &str) {
    assert!(Command::new("sh").args(["-ec", script]).status().unwrap().success(), "{script}");
}

fn open(device: Option<&str>, adjust: impl FnOnce(&mut Config)) -> Node {
    let mut config = Config::default();
    (config.reach, config.interfaces) = (Reach::Network, vec!["127.0.0.1".into()]);
    (config.verbs.device, config.close_timeout) =
        (device.map(Into::into), Duration::from_millis(100));
    adjust(&mut config);
    Node::new(Endpoint::open(&config, &Secret::new("cables")).unwrap())
}

fn link(a: &mut Node, b: &mut Node) -> [LinkInfo; 2] {
    deliver(a, b, 100);
    let (to_b, to_a) = (a.peer(b), b.peer(a));
    [a.endpoint.link(to_b), b.endpoint.link(to_a)].map(|link| link.unwrap().clone())
}

#[test]
#[ignore = "needs two Soft-RoCE cables"]
fn a_slow_neighbour_lookup_stays_on_verbs_and_holds_up_no_other_link() {
    let cables = Cables::take();
    let [mut a, mut b, mut c] = ["rxe0a", "rxe0b", "rxe0a"].map(|it| open(Some(it), |_| {}));
    cables.disturb(0, "delay 600ms");
    let to_b = a.peer(&b);
    a.endpoint.connect(to_b).unwrap();
    let (began, mut longest) = (a.endpoint.now(), Duration::ZERO);
    while a.endpoint.now() - began < Duration::from_millis(500) {
        let before = a.endpoint.now();
        poll_all([&mut a, &mut b]);
        longest = longest.max(a.endpoint.now() - before);
    }
    assert!(longest < Duration::from_secs(1), "a poll waited for the lookup");
    assert_eq!(link(&mut a, &mut c)[0].transport, Transport::Verbs);
    assert!(link(&mut a, &mut b).iter().all(|link| link.transport == Transport::Verbs));
}

#[test]
#[ignore = "needs two Soft-RoCE cables"]
fn ports_on_different_cables_fall_to_tcp_and_say_so() {
    let _cables = Cables::take();
    let [mut a, mut b] = ["rxe0a", "rxe1b"]
        .map(|it| open(Some(it), |config| config.connect_timeout = Duration::from_millis(1500)));
    for (link, node) in link(&mut a, &mut b).iter().zip([&a, &b]) {
        let words = "from 198.18.0.1 to 198.18.1.2";
        assert_eq!(link.transport, Transport::Tcp);
        assert!(link.fallback.as_ref().unwrap().contains(words), "{link:?}");
        assert!(node.log.notices.iter().any(|notice| notice.contains(words)));
    }
}

#[test]
#[ignore = "needs two Soft-RoCE cables"]
fn each_link_takes_the_cable_that_leads_to_its_peer() {
    let _cables = Cables::take();
    let mut a = open(None, |_| {});
    for cable in [1, 0] {
        let mut b = open(Some(&format!("rxe{cable}b")), |_| {});
        let [here, _] = link(&mut a, &mut b);
        assert!(here.path.starts_with(&format!("rxe{cable}a")), "{here:?}");
    }
}

#[test]
#[ignore = "needs two Soft-RoCE cables"]
fn a_cable_that_loses_every_packet_gives_way_to_the_next_pair() {
    let cables = Cables::take();
    cables.disturb(1, "loss 100%");
    // With both neighbours known, only the packet itself can show the cut.
    run("ip neigh replace 198.18.1.2 dev wire1a lladdr $(cat /sys/class/net/wire1b/address)
         ip neigh replace 198.18.1.1 dev wire1b lladdr $(cat /sys/class/net/wire1a/address)");
    let (mut a, mut b) = (open(None, |_| {}), open(Some("rxe1b"), |_| {}));
    let [here, _] = link(&mut a, &mut b);
    assert!(here.path.starts_with("rxe1b"), "{here:?}");
}

#[test]
#[ignore = "needs two Soft-RoCE cables"]
fn an_interface_steers_the_link_to_its_vlan() {
    let _cables = Cables::take();
    run("for end in a:1 b:2; do
             wire=wire0${end%:*}
             ip link add link $wire name $wire.5 type vlan id 5
             ip addr add 198.18.5.${end#*:}/24 dev $wire.5
             ip link set $wire.5 up
         done
         # The kernel adds the GIDs in the background.
         for end in a:0501 b:0502; do
             until grep -qs c612:${end#*:} /sys/class/infiniband/rxe0${end%:*}/ports/1/gids/?; do :; done
         done");
    let mut a = open(Some("rxe0a"), |config| config.interfaces = vec!["wire0a.5".into()]);
    for link in link(&mut a, &mut open(Some("rxe0b"), |_| {})) {
        assert!(link.path.contains("(198.18.5."), "{link:?}");
    }
}
