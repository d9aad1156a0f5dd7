//! Message passing for distributed runtimes.
