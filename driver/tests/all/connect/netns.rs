//! Hosts made of network namespaces. These have no names, so they vanish with their last user.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::process::Command;
use std::time::Duration;

use rustix::thread::{UnshareFlags, move_into_link_name_space, unshare_unsafe};
use tautline_driver::{Config, Failure, Lane, Peer, Reach};

use crate::support::{Node, poll_all};

const OWN: &str = "/proc/thread-self/ns/net";

pub struct Netns(File);

/// When dropped, moves the thread back to its previous namespace.
pub struct NetnsGuard(File);

impl Drop for NetnsGuard {
    fn drop(&mut self) {
        move_into_link_name_space(self.0.as_fd(), None).unwrap();
    }
}

impl Netns {
    pub fn new() -> Self {
        let _back = NetnsGuard(File::open(OWN).unwrap());
        // SAFETY: this leaves the table of descriptors shared.
        unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.unwrap();
        let netns = Self(File::open(OWN).unwrap());
        netns.run("ip link set lo up");
        netns
    }

    pub fn enter(&self) -> NetnsGuard {
        let back = NetnsGuard(File::open(OWN).unwrap());
        move_into_link_name_space(self.0.as_fd(), None).unwrap();
        back
    }

    /// Runs a command whose words are separated by spaces.
    pub fn run(&self, command: &str) {
        let (_guard, mut words) = (self.enter(), command.split(' '));
        let status = Command::new(words.next().unwrap()).args(words).status().unwrap();
        assert!(status.success(), "{command}");
    }

    /// Adds a veth pair with this name at both ends, and gives each end its address, if it has one.
    pub fn add_veth(&self, other: &Self, name: &str, addresses: [&str; 2]) {
        let far = format!("/proc/{}/fd/{}", std::process::id(), other.0.as_raw_fd());
        self.run(&format!("ip link add name {name} type veth peer name {name} netns {far}"));
        for (netns, address) in [self, other].into_iter().zip(addresses) {
            if !address.is_empty() {
                let at_once = if address.contains(':') { " nodad" } else { "" };
                netns.run(&format!("ip address add {address} dev {name}{at_once}"));
            }
            netns.run(&format!("ip link set {name} up"));
        }
    }

    /// Silently drops all incoming packets that match.
    pub fn drop_input(&self, matching: &str) {
        self.run("nft add table inet cut");
        self.run("nft add chain inet cut in { type filter hook input priority 0 ; }");
        self.run(&format!("nft add rule inet cut in {matching} drop"));
    }

    pub fn node(&self, adjust: impl FnOnce(&mut Config)) -> NetnsNode<'_> {
        let _guard = self.enter();
        let node = super::node(|config| {
            config.reach = Reach::Network;
            adjust(config);
        });
        NetnsNode { netns: self, node }
    }
}

/// Makes two hosts, joined by an interface `wire0` with these addresses.
pub fn two_hosts(addresses: [&str; 2]) -> (Netns, Netns) {
    let (here, there) = (Netns::new(), Netns::new());
    here.add_veth(&there, "wire0", addresses);
    (here, there)
}

/// A node that makes its sockets in its own namespace.
pub struct NetnsNode<'a> {
    netns: &'a Netns,
    pub node: Node,
}

impl NetnsNode<'_> {
    pub fn inside<T>(&mut self, act: impl FnOnce(&mut Node) -> T) -> T {
        let _guard = self.netns.enter();
        act(&mut self.node)
    }

    pub fn dial(&mut self, other: &Self) -> Peer {
        self.inside(|node| super::dial(node, other.node.endpoint.address()))
    }

    /// Delivers one message, and returns this node's handle for the other.
    pub fn reach(&mut self, other: &mut Self) -> Peer {
        let (peer, sender) = (self.dial(other), other.node.peer(&self.node));
        let goal = self.node.sent(peer) + 1;
        while other.node.check(sender) < goal {
            self.inside(|node| node.sent(peer) < goal && node.try_send(peer, Lane::Data, 100));
            self.poll_with(other);
        }
        peer
    }

    pub fn fail_to_reach(&mut self, other: &mut Self) -> Failure {
        let peer = self.dial(other);
        while !self.node.log.failed.contains_key(&peer) {
            self.poll_with(other);
        }
        self.node.failure(peer)
    }

    fn poll_with(&mut self, other: &mut Self) {
        other.inside(|node| node.wait_for(Duration::from_millis(1)));
        self.inside(|node| poll_all([node]));
    }
}
