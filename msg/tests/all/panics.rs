//! A panic in the caller's code leaves no freed buffer within a peer's reach.
