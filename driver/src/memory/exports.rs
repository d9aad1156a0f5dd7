//! The memory that an endpoint has opened to its peers.

use slab::Slab;

use super::{Access, KeyId, Span};
use crate::heap::Table;
use crate::types::{Error, ErrorKind, Peer, Result, Token};

/// The most keys that an endpoint can have exported at once.
pub(crate) const MAX_EXPORTS: usize = 1 << 16;

/// The secret from which an endpoint's key ids are drawn. It never leaves the process.
pub(crate) type KeySeed = [u8; 32];

pub(crate) struct Export {
    pub id: KeyId,
    pub memory: Span,
    pub access: Access,
    /// The only peer and back end that may use it, if it serves one transfer.
    pub audience: Option<(Peer, u8)>,
    /// Once revoked: the caller's token, and how many back ends have yet to conceal it.
    pub revoking: Option<(Token, usize)>,
}

pub(crate) struct Exports {
    table: Slab<Export>,
    seed: KeySeed,
    /// How many ids have been drawn.
    count: u64,
    /// Set as the endpoint closes: software honours no key any more.
    pub is_shut: bool,
}

impl Exports {
    pub fn new(seed: KeySeed) -> Self {
        Self { table: Slab::new(), seed, count: 0, is_shut: false }
    }

    pub fn insert(
        &mut self,
        memory: Span,
        access: Access,
        audience: Option<(Peer, u8)>,
    ) -> Result<KeyId> {
        if self.table.len() == MAX_EXPORTS {
            let why = format!("{MAX_EXPORTS} keys are exported already; revoke some");
            return Err(ErrorKind::Limit(why).into());
        }
        let exhausted = |_| Error::os("keep another key", rustix::io::Errno::NOMEM);
        self.table.make_room(1).map_err(exhausted)?;
        let id = self.draw_id();
        self.table.insert(Export { id, memory, access, audience, revoking: None });
        Ok(id)
    }

    /// An id for the next vacant slot. Without the seed, no other id says anything about it.
    fn draw_id(&mut self) -> KeyId {
        self.count += 1;
        let hash = blake3::keyed_hash(&self.seed, &self.count.to_le_bytes());
        let [random, ..]: [u64; 4] = bytemuck::cast(*hash.as_bytes());
        let slots = MAX_EXPORTS as u64;
        KeyId((random / slots).max(1) * slots + self.table.vacant_key() as u64)
    }

    pub fn get(&self, id: KeyId) -> Option<&Export> {
        self.table.get(id.slot()).filter(|export| export.id == id)
    }

    pub fn get_mut(&mut self, id: KeyId) -> Option<&mut Export> {
        self.table.get_mut(id.slot()).filter(|export| export.id == id)
    }

    pub fn remove(&mut self, id: KeyId) {
        self.table.remove(id.slot());
    }

    /// The exported memory, if the key lets `peer` at this range of it.
    pub fn resolve(
        &self,
        peer: Peer,
        id: KeyId,
        offset: u64,
        len: u64,
        needs: Access,
    ) -> Option<&Span> {
        let export = self.table.get(id.slot())?;
        let allowed = export.id == id
            && export.revoking.is_none()
            && !self.is_shut
            && export.audience.is_none_or(|(only, _)| only == peer)
            && (needs == Access::Read || export.access == Access::ReadWrite)
            && offset.checked_add(len)? <= export.memory.len() as u64;
        allowed.then_some(&export.memory)
    }

    pub fn ids(&self) -> Vec<KeyId> {
        self.table.iter().map(|(_, export)| export.id).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }
}
