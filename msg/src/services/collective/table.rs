//! A value for each communicator, found by the communicator's slot.

use tautline_core::CommId;

/// The values are boxed, so that growing the table never needs a large block.
#[derive(Default)]
pub(crate) struct CommTable<T>(Vec<Option<(CommId, Box<T>)>>);

impl<T: Default> CommTable<T> {
    #[inline(always)]
    pub fn get(&self, comm: CommId) -> Option<&T> {
        // A slot can be reused before the event of its communicator's destruction is delivered.
        let (owner, value) = self.0.get(comm.index())?.as_ref()?;
        (owner.context() == comm.context()).then_some(value)
    }

    /// The value of a communicator, made on first use. The communicator must still exist.
    #[inline(always)]
    pub fn entry(&mut self, comm: CommId) -> &mut T {
        if self.get(comm).is_none() {
            return self.insert(comm);
        }
        &mut self.0[comm.index()].as_mut().expect("`get` has found it").1
    }

    #[cold]
    fn insert(&mut self, comm: CommId) -> &mut T {
        self.0.resize_with(self.0.len().max(comm.index() + 1), || None);
        &mut self.0[comm.index()].insert((comm, Box::default())).1
    }

    pub fn remove(&mut self, comm: CommId) {
        if self.get(comm).is_some() {
            self.0[comm.index()] = None;
        }
    }
}
