//! Finding the ranks that hold a collective, an agreement or an epoch up.
