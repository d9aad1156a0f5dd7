//! Memory that stays the caller's, and that a card registers on first use.

use std::fmt;
use std::sync::Arc;

/// A back end's record of lazily registered memory. It is inactive at first.
pub(crate) trait LazyRecord: Send + Sync {
    /// The back end may start to use the record only while it is active.
    fn set_active(&self, active: bool);
}

/// Lets cards keep some memory registered, until it is dropped. It may outlive its endpoint. See
/// [`Endpoint::register_lazily`](crate::Endpoint::register_lazily).
pub struct LazyRegistration(Vec<Arc<dyn LazyRecord>>);

impl LazyRegistration {
    pub(crate) fn new(records: Vec<Arc<dyn LazyRecord>>) -> Option<Self> {
        (!records.is_empty()).then_some(Self(records))
    }

    /// Lets work on the memory use the registration.
    ///
    /// # Safety
    /// The memory has not been freed or mapped anew since the first call, and will not be until
    /// [`LazyRegistration::deactivate`] or the drop.
    pub unsafe fn activate(&self) {
        self.0.iter().for_each(|record| record.set_active(true));
    }

    /// Keeps the registration, but lets no new work use it. If the memory is then freed, other
    /// memory at its address is not mistaken for it.
    pub fn deactivate(&self) {
        self.0.iter().for_each(|record| record.set_active(false));
    }
}

impl fmt::Debug for LazyRegistration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LazyRegistration").finish_non_exhaustive()
    }
}
