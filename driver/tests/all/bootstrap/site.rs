//! Hosts made of network namespaces. They have no names, and go when their last user does.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::process::Command;
use std::time::Duration;

use rustix::thread::{UnshareFlags, move_into_link_name_space, unshare_unsafe};
use tautline_driver::{Config, Failure, Lane, Peer, Reach};

use crate::support::{Node, turn};

const OWN: &str = "/proc/thread-self/ns/net";

pub struct Site(File);

/// Takes the thread back to where it was.
pub struct Visit(File);

impl Drop for Visit {
    fn drop(&mut self) {
        move_into_link_name_space(self.0.as_fd(), None).unwrap();
    }
}

impl Site {
    pub fn new() -> Self {
        let _back = Visit(File::open(OWN).unwrap());
        // SAFETY: this leaves the table of descriptors shared.
        unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.unwrap();
        let site = Self(File::open(OWN).unwrap());
        site.run("ip link set lo up");
        site
    }

    pub fn visit(&self) -> Visit {
        let back = Visit(File::open(OWN).unwrap());
        move_into_link_name_space(self.0.as_fd(), None).unwrap();
        back
    }

    /// Runs a command whose words are separated by spaces.
    pub fn run(&self, command: &str) {
        let (_visit, mut words) = (self.visit(), command.split(' '));
        let status = Command::new(words.next().unwrap()).args(words).status().unwrap();
        assert!(status.success(), "{command}");
    }

    /// Lays a cable with this name at both ends, and gives each end its address, if it has one.
    pub fn cable(&self, other: &Self, name: &str, addresses: [&str; 2]) {
        let far = format!("/proc/{}/fd/{}", std::process::id(), other.0.as_raw_fd());
        self.run(&format!("ip link add name {name} type veth peer name {name} netns {far}"));
        for (site, address) in [self, other].into_iter().zip(addresses) {
            if !address.is_empty() {
                let at_once = if address.contains(':') { " nodad" } else { "" };
                site.run(&format!("ip address add {address} dev {name}{at_once}"));
            }
            site.run(&format!("ip link set {name} up"));
        }
    }

    /// Drops, without a word, all that comes in and matches.
    pub fn drop_input(&self, matching: &str) {
        self.run("nft add table inet cut");
        self.run("nft add chain inet cut in { type filter hook input priority 0 ; }");
        self.run(&format!("nft add rule inet cut in {matching} drop"));
    }

    pub fn resident(&self, adjust: impl FnOnce(&mut Config)) -> Resident<'_> {
        let _visit = self.visit();
        let node = super::node(|config| {
            config.reach = Reach::Network;
            adjust(config);
        });
        Resident { site: self, node }
    }
}

/// A node that makes its sockets at its site.
pub struct Resident<'a> {
    site: &'a Site,
    pub node: Node,
}

impl Resident<'_> {
    pub fn at_home<T>(&mut self, act: impl FnOnce(&mut Node) -> T) -> T {
        let _visit = self.site.visit();
        act(&mut self.node)
    }

    pub fn dial(&mut self, other: &Self) -> Peer {
        self.at_home(|node| super::dial(node, other.node.endpoint.address()))
    }

    /// Sees one message through, and returns this side's name for the other.
    pub fn reach(&mut self, other: &mut Self) -> Peer {
        let (peer, sender) = (self.dial(other), other.node.peer(&self.node));
        let goal = self.node.sent(peer) + 1;
        while other.node.check(sender) < goal {
            self.at_home(|node| node.sent(peer) < goal && node.offer(peer, Lane::Data, 100));
            self.turn_with(other);
        }
        peer
    }

    pub fn fail_to_reach(&mut self, other: &mut Self) -> Failure {
        let peer = self.dial(other);
        while !self.node.log.failed.contains_key(&peer) {
            self.turn_with(other);
        }
        self.node.failure(peer)
    }

    fn turn_with(&mut self, other: &mut Self) {
        other.at_home(|node| node.wait_for(Duration::from_millis(1)));
        self.at_home(|node| turn([node]));
    }
}
