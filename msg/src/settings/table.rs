//! Every `TAUTLINE_*` setting. The list in `docs/settings.md` is made from this file.

use tautline_driver::{Secret, Transport, VerbsConfig};
use tautline_launch::{Launcher, parse_flag, parse_host_and_port};

use super::error::SettingsError;
use super::values::{
    choice, list, number, or_auto, partition_key, size, time, time_or_never, timeout,
};
use super::{MAX_EAGER_BUDGET_BYTES, Settings};

pub struct Variable {
    pub name: &'static str,
    pub takes: &'static str,
    store: fn(&mut Settings, &str) -> Option<()>,
}

impl Variable {
    pub fn apply(&self, settings: &mut Settings, value: &str) -> Result<(), SettingsError> {
        (self.store)(settings, value.trim()).ok_or_else(|| SettingsError::BadValue {
            name: self.name,
            value: value.into(),
            takes: self.takes,
        })
    }
}

macro_rules! variables {
    ($(
        $(#[doc = $meaning:literal])+
        $name:ident ($takes:expr, default $default:literal) $($field:ident).+ = $parse:expr;
    )+) => {
        pub const VARIABLES: &[Variable] = &[$(Variable {
            name: concat!("TAUTLINE_", stringify!($name)),
            takes: $takes,
            store: |settings, text| {
                let parse: fn(&str) -> Option<_> = $parse;
                settings.$($field).+ = parse(text)?;
                Some(())
            },
        }),+];

        /// The default and the meaning of each variable, in the same order.
        #[cfg(test)]
        pub const MANUAL: &[(&str, &str)] = &[$(($default, concat!($($meaning),+))),+];
    };
}

const FLAG: &str = "yes or no";
const TIMEOUT: &str = "a time above 0, such as 500ms, 30s or 2min";

const TRANSPORTS: &[(&str, Transport)] =
    &[("shm", Transport::Shm), ("tcp", Transport::Tcp), ("verbs", Transport::Verbs)];
const LAUNCHERS: &[(&str, Launcher)] = &[
    ("run", Launcher::Run),
    ("pmi", Launcher::Pmi),
    ("pmix", Launcher::Pmix),
    ("coordinator", Launcher::Coordinator),
    ("none", Launcher::Alone),
];

variables! {
    /// The one transport to use. `auto` picks for each peer: shm, else verbs, else TCP.
    TRANSPORT ("auto, shm, tcp or verbs", default "auto")
        driver.transport = |text| or_auto(text, |text| choice(text, TRANSPORTS));
    /// What other hosts are told to connect to, best first. On RoCE, these addresses are tried first.
    INTERFACES ("auto, or interface names, addresses or subnets with commas between", default "auto")
        driver.interfaces = |text| Some(or_auto(text, |text| Some(list(text)))?.unwrap_or_default());
    /// Whether a link that falls back to a slower transport or port prints a line to stderr, once
    /// for each host. `auto` prints in MPI programs and in `tautline bench`.
    PRINT_FALLBACK ("auto, yes or no", default "auto")
        print_fallback = |text| or_auto(text, parse_flag);

    /// The largest message that is sent before its receive is posted. `auto`, and any size above
    /// it, is the most that each transport takes in one piece.
    EAGER_LIMIT ("auto or a size such as 8k", default "auto")
        eager_limit_bytes = |text| or_auto(text, |text| size(text, ..));
    /// How much unmatched data one sender may leave at a receiver. `auto` suits the job's size: see
    /// [limits](limits.md).
    EAGER_BUDGET ("auto or a size up to 1 GiB", default "auto")
        eager_budget_bytes = |text| or_auto(text, |text| size(text, ..=MAX_EAGER_BUDGET_BYTES));
    /// How many requests may be open at once.
    MAX_REQUESTS ("a number from 1 to 4294967295", default "4194304")
        max_requests = |text| size(text, 1..);
    /// How long a wait polls before it sleeps.
    SPIN ("a time such as 0, 50us or 1ms", default "200us")
        driver.spin = time;
    /// Whether ranks share CPUs, so that one that waits gives way at once. `tautline run` sets it.
    CROWDED ("auto, yes or no", default "auto")
        crowded = |text| or_auto(text, parse_flag);

    /// How long joining waits for the launcher or the other ranks.
    JOIN_TIMEOUT (TIMEOUT, default "5min")
        join.timeout = timeout;
    /// How long a peer's host may take to answer at any of its addresses, RDMA ones too.
    CONNECT_TIMEOUT (TIMEOUT, default "10s")
        driver.connect_timeout = timeout;
    /// How long an incoming connection may take to prove the secret.
    HANDSHAKE_TIMEOUT (TIMEOUT, default "10s")
        driver.handshake_timeout = timeout;
    /// How long a peer's host may stay silent before the peer counts as unreachable. Less than 2s
    /// acts as 2s.
    HOST_TIMEOUT (TIMEOUT, default "5s")
        driver.host_timeout = timeout;
    /// When closing, unless given a deadline, gives up on what a live peer has not taken yet. With
    /// `never`, it waits as long as that takes.
    CLOSE_TIMEOUT ("never, or a time such as 500ms, 30s or 2min", default "never")
        driver.close_timeout = time_or_never;

    /// How to join the job. `none` makes a job of one, whatever started the process.
    LAUNCHER ("auto, run, pmi, pmix, coordinator or none", default "auto")
        join.launcher = |text| or_auto(text, |text| choice(text, LAUNCHERS));
    /// Where rank 0 listens for the others, in a job with no launcher.
    COORDINATOR ("host:port or [IPv6 address]:port", default "")
        join.coordinator = |text| parse_host_and_port(text).map(Some);
    /// This process's rank, for the coordinator. `tautline run` sets it.
    RANK ("a number from 0", default "")
        join.rank = |text| number(text, ..).map(Some);
    /// The number of ranks, for the coordinator. `tautline run` sets it.
    SIZE ("a number from 1", default "")
        join.size = |text| number(text, 1..).map(Some);
    /// What ranks prove to each other that they know, where no launcher hands a secret out.
    SECRET ("text that is hard to guess", default "")
        join.secret = |text| (!text.is_empty()).then(|| Some(Secret::new(text)));
    /// The PMIx client library. `auto` is `libpmix.so.2` on the loader's path.
    PMIX_LIBRARY ("auto or a path", default "auto")
        join.pmix_library = |text| or_auto(text, |text| (!text.is_empty()).then(|| text.into()));

    /// The size of the shared-memory ring for each direction of a link. Past a rank's 16th link, at most 256 KiB.
    SHM_RING_SIZE ("a power of two from 16 KiB to 64 MiB", default "512 KiB")
        driver.shm.ring_bytes =
            |text| size(text, 16 << 10..=64 << 20).filter(|bytes: &usize| bytes.is_power_of_two());
    /// Whether to copy straight between processes where the kernel allows it.
    SHM_SINGLE_COPY (FLAG, default "yes")
        driver.shm.single_copy = parse_flag;

    /// The TCP port at which peers make their links, RDMA ones too. Only one rank of a host can
    /// have a given one.
    TCP_PORT ("auto or a port number", default "auto")
        driver.port = |text| Some(or_auto(text, |text| number(text, ..))?.unwrap_or(0));
    /// Whether to use io_uring where the kernel allows it.
    TCP_IO_URING (FLAG, default "yes")
        driver.tcp.io_uring = parse_flag;
    /// The size of each socket's kernel buffers. With `auto`, the kernel tunes them.
    TCP_SOCKET_BUFFER ("auto or a size from 1 byte to 1 GiB", default "auto")
        driver.tcp.socket_buffer_bytes = |text| or_auto(text, |text| size(text, 1..=1 << 30));

    /// The RDMA device.
    VERBS_DEVICE ("auto or a name such as mlx5_0", default "auto")
        driver.verbs.device = |text| or_auto(text, |text| (!text.is_empty()).then(|| text.into()));
    /// The device's port.
    VERBS_PORT ("auto or a number from 1 to 255", default "auto")
        driver.verbs.port = |text| or_auto(text, |text| number(text, 1..));
    /// The index into the port's GID table.
    VERBS_GID_INDEX ("auto or a number from 0 to 255", default "auto")
        driver.verbs.gid_index = |text| or_auto(text, |text| number(text, ..));
    /// The InfiniBand partition. `auto` takes the first that both ends share, full memberships first.
    VERBS_PARTITION_KEY ("auto or a key such as 0x8001", default "auto")
        driver.verbs.partition_key = |text| or_auto(text, partition_key);
    /// The traffic class of the global route header: DSCP times four on RoCE v2. There `auto`, or
    /// 255, is the port's own from sysfs, or else 106. Elsewhere it is 0.
    VERBS_TRAFFIC_CLASS ("auto or a number from 0 to 255", default "auto")
        driver.verbs.traffic_class =
            |text| Some(or_auto(text, |text| number(text, ..))?.unwrap_or(VerbsConfig::AUTO_TRAFFIC_CLASS));
    /// The service level.
    VERBS_SERVICE_LEVEL ("a number from 0 to 15", default "0")
        driver.verbs.service_level = |text| number(text, ..=15);
    /// The path MTU in bytes.
    VERBS_MTU ("auto, 256, 512, 1024, 2048 or 4096", default "auto")
        driver.verbs.mtu = |text| {
            or_auto(text, |text| size(text, 256..=4096).filter(|mtu: &u32| mtu.is_power_of_two()))
        };
    /// How long the card waits for an acknowledgement, rounded up to what it can express.
    VERBS_TIMEOUT ("a time above 0 and up to 146min", default "500ms")
        driver.verbs.timeout = |text| timeout(text).filter(|time| time.as_secs() <= 8796);
    /// How often the card tries again after that timeout.
    VERBS_RETRIES ("a number from 0 to 6", default "6")
        driver.verbs.retries = |text| number(text, ..=6);
    /// How many work requests each send queue holds.
    VERBS_QUEUE_DEPTH ("a number from 4, within the device's limit", default "256")
        driver.verbs.queue_depth = |text| size(text, 4..);
    /// Whether the card may reorder its writes to memory. Windows always keep their order.
    VERBS_RELAXED_ORDERING (FLAG, default "yes")
        driver.verbs.relaxed_ordering = parse_flag;
}
