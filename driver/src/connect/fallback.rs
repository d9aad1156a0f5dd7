//! Tells the user that a link is slower than its two ends should allow.

use crate::link::host::LinkTable;
use crate::queue::completion_queue::Entry;
use crate::types::Peer;

/// Puts the reasons, if there are any, into a notice and into the information of a link that has
/// just come up. Both ends call this with the connector's words.
pub(super) fn report(peer: Peer, reasons: &str, table: &mut LinkTable) {
    let info = table.peers.get_mut(peer).and_then(|link| link.info.as_mut());
    let Some(info) = info.filter(|_| !reasons.is_empty()) else { return };
    let notice = format!("the link to {peer} has fallen back to {}: {reasons}", info.transport);
    table.cq.push_back(Entry::Notice(notice));
    info.fallback = Some(match &info.fallback {
        Some(own) => format!("{reasons}; {own}"),
        None => reasons.into(),
    });
}
