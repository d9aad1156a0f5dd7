//! Loom models of the shipped lock-free code.
