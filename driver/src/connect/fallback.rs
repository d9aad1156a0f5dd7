//! Tells the user that a link is slower than its two ends should allow.

use std::io::{ErrorKind, Write};
use std::sync::{Mutex, PoisonError};

use rustix::process::{Pid, getppid, getuid};
use socket2::{Domain, SockAddr, Socket, Type};

use super::local::Local;
use crate::link::host::LinkTable;
use crate::queue::completion_queue::Entry;
use crate::types::{Peer, Transport};

/// Puts the reasons, if there are any, into a notice and into the information of a link that has
/// just come up. Both ends call this with the connector's words.
pub(super) fn report(peer: Peer, reasons: &str, local: &Local, table: &mut LinkTable) {
    let info = table.peers.get_mut(peer).and_then(|link| link.info.as_mut());
    let Some(info) = info.filter(|_| !reasons.is_empty()) else { return };
    let transport = info.transport;
    let what = format!("has fallen back to {transport} ({}): {reasons}", info.path);
    table.cq.push_back(Entry::Notice(format!("the link to {peer} {what}")));
    info.fallback = Some(match &info.fallback {
        Some(own) => format!("{reasons}; {own}"),
        None => reasons.into(),
    });
    if local.config.print_fallback && is_first_on_host(transport) {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let line = format!(
            "tautline: on host {host}, a link {what} (said once for each host; \
             TAUTLINE_PRINT_FALLBACK=no hides it)\n"
        );
        // One write keeps the lines of different ranks apart. There is nowhere to report a failure.
        let _ = std::io::stderr().write_all(line.as_bytes());
    }
}

/// Whether neither this process nor a living sibling has reported a fall to this transport.
///
/// The ranks of one host are children of one launcher. The first of them holds an abstract socket
/// name until it exits. Nothing can connect to the socket.
fn is_first_on_host(transport: Transport) -> bool {
    static REPORTED: Mutex<Vec<(Transport, Option<Socket>)>> = Mutex::new(Vec::new());
    let mut reported = REPORTED.lock().unwrap_or_else(PoisonError::into_inner);
    if reported.iter().any(|(earlier, _)| *earlier == transport) {
        return false;
    }
    let (user, parent) = (getuid().as_raw(), Pid::as_raw(getppid()));
    let claim = Socket::new(Domain::UNIX, Type::STREAM, None).and_then(|socket| {
        let name = SockAddr::unix(format!("\0tautline-fallback-{user}-{parent}-{transport}"))?;
        socket.bind(&name).map(|()| socket)
    });
    let is_taken = claim.as_ref().is_err_and(|why| why.kind() == ErrorKind::AddrInUse);
    reported.push((transport, claim.ok()));
    !is_taken
}
