//! Rendezvous: the protocol of every send that waits for its receive.
//!
//! The sender posts a request to send (RTS). Once a receive has matched that, the data travels in
//! one of three ways:
//!
//! | Mode | For | The receiver answers with |
//! |---|---|---|
//! | Inline | a small synchronous send, whose data is in the RTS | FIN |
//! | Read | a large message, if the driver plans a read | a remote read, then FIN |
//! | Stream | every other message | a clear to send (CTS), and the sender then sends `Data` |
//!
//! Either side can end it early: the sender with `Withdraw` or `Abort`, the receiver with `Refused`.

mod receive;
mod send;

pub(super) use receive::*;
pub(super) use send::RendezvousSender;
