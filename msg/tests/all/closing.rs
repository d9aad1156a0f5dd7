//! Closing loses no completed send, and frees what nothing can reach.
