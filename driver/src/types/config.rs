//! An endpoint's settings, and the job's secret.

use std::fmt;
use std::time::Duration;

/// A way of moving bytes between two endpoints.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Transport {
    /// Shared memory, between processes of one host.
    Shm,
    /// RDMA verbs: InfiniBand or RoCE.
    Verbs,
    /// TCP, on io_uring where the kernel allows it.
    Tcp,
    /// The simulated network of [`crate::sim`].
    Sim,
}

impl Transport {
    /// The real transports, best first.
    pub(crate) const REAL: [Self; 3] = [Self::Shm, Self::Verbs, Self::Tcp];

    /// The name that settings and reports use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Shm => "shm",
            Self::Verbs => "verbs",
            Self::Tcp => "tcp",
            Self::Sim => "sim",
        }
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The secret that peers must prove they hold. It is never sent, printed or put in an address.
#[derive(Clone)]
pub struct Secret([u8; 32]);

impl Secret {
    /// Derives a secret from bytes that only the job's members know.
    pub fn new(material: impl AsRef<[u8]>) -> Self {
        Self(blake3::derive_key("tautline job secret, version 1", material.as_ref()))
    }

    /// Returns a proof that whoever wrote `message` holds this secret. A proof made for one
    /// `purpose` is worthless for any other. `==` compares two proofs in constant time.
    pub fn prove(&self, purpose: &str, message: &[u8]) -> blake3::Hash {
        blake3::keyed_hash(&blake3::derive_key(purpose, &self.0), message)
    }

    pub(crate) fn key(&self) -> &[u8; 32] {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// From where peers can reach an endpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reach {
    /// This host alone: nothing listens beyond loopback.
    #[default]
    Host,
    /// Other hosts too.
    Network,
}

/// An endpoint's settings. Start from [`Config::default`] and assign to fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The one transport to use, or `None` to pick the best for each peer. A link that has come up
    /// and then fails is not tried again on another.
    pub transport: Option<Transport>,
    /// From where peers can connect.
    pub reach: Reach,
    /// Interface names, addresses or subnets to publish, best first. Empty means all. They
    /// are published only with [`Reach::Network`], and always come first among RoCE addresses.
    pub interfaces: Vec<String>,
    /// The TCP port at which peers make their links, RDMA ones too, or 0 for any free one.
    pub port: u16,
    /// How many earlier processes held this endpoint's role. It travels in the address.
    pub incarnation: u32,
    /// A value for the layer above, which each peer sees in [`crate::LinkInfo::greeting`].
    pub greeting: u64,
    /// How long a wait polls before it sleeps.
    pub spin: Duration,
    /// Set this if the host has more busy processes than CPUs. A polling wait then yields its CPU
    /// at once, and links to neighbours rely less on both ends running at the same time.
    pub crowded: bool,
    /// How long a peer's host may take to answer at any of its addresses, RDMA ones too.
    pub connect_timeout: Duration,
    /// How long an incoming connection may take to prove the secret.
    pub handshake_timeout: Duration,
    /// How long a peer's host may stay silent before the peer counts as unreachable. Less
    /// than 2 s acts as 2 s.
    pub host_timeout: Duration,
    /// How long dropping the endpoint waits for a live peer to take what was sent to it. The
    /// default, [`Duration::MAX`], sets no limit, so no completed send is discarded.
    pub close_timeout: Duration,
    /// Whether to print a line to stderr if a link falls back to a slower transport or port. Of the
    /// processes that share a parent, only the first does so, and only once for each transport.
    pub print_fallback: bool,
    /// Shared memory.
    pub shm: ShmConfig,
    /// RDMA verbs.
    pub verbs: VerbsConfig,
    /// TCP.
    pub tcp: TcpConfig,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            transport: None,
            reach: Reach::Host,
            interfaces: Vec::new(),
            port: 0,
            incarnation: 0,
            greeting: 0,
            spin: Duration::from_micros(200),
            crowded: false,
            connect_timeout: Duration::from_secs(10),
            handshake_timeout: Duration::from_secs(10),
            host_timeout: Duration::from_secs(5),
            close_timeout: Duration::MAX,
            print_fallback: false,
            shm: ShmConfig::default(),
            verbs: VerbsConfig::default(),
            tcp: TcpConfig::default(),
        }
    }
}

/// Settings of the shared-memory transport.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ShmConfig {
    /// The size of each direction's ring: a power of two from 16 KiB to 64 MiB. Once an endpoint has
    /// 16 links, those that it makes get at most 256 KiB.
    pub ring_bytes: usize,
    /// Whether to copy straight between processes where the kernel allows it.
    pub single_copy: bool,
}

impl Default for ShmConfig {
    fn default() -> Self {
        Self { ring_bytes: 512 << 10, single_copy: true }
    }
}

/// Settings of the verbs transport. Whatever is `None` is chosen from the hardware.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct VerbsConfig {
    /// The device's name, such as `mlx5_0`.
    pub device: Option<String>,
    /// The device's port, counted from 1.
    pub port: Option<u8>,
    /// The index into the port's GID table.
    pub gid_index: Option<u8>,
    /// The InfiniBand partition key. Its top bit, which marks a full member, is ignored.
    pub partition_key: Option<u16>,
    /// The traffic class of the global route header (DSCP times four on RoCE v2), or
    /// [`VerbsConfig::AUTO_TRAFFIC_CLASS`].
    pub traffic_class: u8,
    /// The service level, 0 to 15.
    pub service_level: u8,
    /// The path MTU in bytes: 256, 512, 1024, 2048 or 4096.
    pub mtu: Option<u32>,
    /// How long the card waits for an acknowledgement, rounded up to what it can express.
    pub timeout: Duration,
    /// How often the card tries again after that timeout, 0 to 6.
    pub retries: u8,
    /// Work requests that each send queue holds: at least 4.
    pub queue_depth: u32,
    /// Whether the card may reorder its writes to memory, which is much faster on some hosts.
    /// Memory that is exported for writing always keeps their order.
    pub relaxed_ordering: bool,
}

impl VerbsConfig {
    /// The default traffic class. On RoCE v2 it stands for the port's own from sysfs, or else 106.
    /// On other networks it stands for 0.
    ///
    /// No sender needs 255 itself: 252 has the same DSCP, and the two low bits report congestion.
    pub const AUTO_TRAFFIC_CLASS: u8 = u8::MAX;
}

impl Default for VerbsConfig {
    fn default() -> Self {
        Self {
            device: None,
            port: None,
            gid_index: None,
            partition_key: None,
            traffic_class: Self::AUTO_TRAFFIC_CLASS,
            service_level: 0,
            mtu: None,
            timeout: Duration::from_millis(500),
            retries: 6,
            queue_depth: 256,
            relaxed_ordering: true,
        }
    }
}

/// Settings of the TCP transport.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TcpConfig {
    /// Whether to use io_uring where the kernel allows it.
    pub io_uring: bool,
    /// The size of each socket's kernel buffers, or `None` to let the kernel tune them.
    pub socket_buffer_bytes: Option<usize>,
    /// How many idle links are read in one batch. The tests make it small.
    #[doc(hidden)]
    pub receive_buffers: u32,
}

impl Default for TcpConfig {
    fn default() -> Self {
        Self { io_uring: true, socket_buffer_bytes: None, receive_buffers: 64 }
    }
}
