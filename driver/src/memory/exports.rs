//! The table of the memory that an endpoint has exported to its peers.

use super::key::{Access, KeyId, MAX_EXPORTS};
use super::span::Span;
use crate::types::{Error, ErrorKind, Peer, Posted, Result, Token};

/// The secret from which an endpoint's key ids are drawn. It never leaves the process.
pub(crate) type KeySeed = [u8; 32];

struct Export {
    id: KeyId,
    memory: Span,
    access: Access,
    /// The only peer and back end that may use the key, if it was exported for one peer.
    audience: Option<(Peer, u8)>,
    /// During a revocation: the caller's token, and how many back ends have yet to finish it.
    revoking: Option<(Token, usize)>,
}

pub(crate) struct Exports {
    /// Indexed by [`KeyId::slot`]. This is not a `Slab`, because a slab aborts if it cannot grow.
    slots: Vec<Option<Export>>,
    /// The indices of the empty slots. Its capacity covers all slots, so `remove` never allocates.
    vacant: Vec<usize>,
    seed: KeySeed,
    /// How many ids have been drawn.
    count: u64,
    /// Set when the endpoint closes. From then on, `resolve` rejects every key.
    is_shut: bool,
}

impl Exports {
    pub fn new(seed: KeySeed) -> Self {
        Self { slots: Vec::new(), vacant: Vec::new(), seed, count: 0, is_shut: false }
    }

    pub fn insert(
        &mut self,
        memory: Span,
        access: Access,
        audience: Option<(Peer, u8)>,
    ) -> Result<KeyId> {
        let slot = self.vacant.pop().map_or_else(|| self.add_slot(), Ok)?;
        let id = self.draw_id(slot);
        self.slots[slot] = Some(Export { id, memory, access, audience, revoking: None });
        Ok(id)
    }

    #[cold]
    fn add_slot(&mut self) -> Result<usize> {
        let slot = self.slots.len();
        if slot == MAX_EXPORTS {
            let why = format!("{MAX_EXPORTS} keys are exported already; revoke some");
            return Err(ErrorKind::Limit(why).into());
        }
        let reserved = self.slots.try_reserve(1).and_then(|()| self.vacant.try_reserve(slot + 1));
        reserved.map_err(|_| Error::os("keep another key", rustix::io::Errno::NOMEM))?;
        self.slots.push(None);
        Ok(slot)
    }

    /// Makes a new id for `slot`. Without the seed, nobody can predict it from other ids.
    fn draw_id(&mut self, slot: usize) -> KeyId {
        self.count += 1;
        let hash = blake3::keyed_hash(&self.seed, &self.count.to_le_bytes());
        let [random, ..]: [u64; 4] = bytemuck::cast(*hash.as_bytes());
        let slots = MAX_EXPORTS as u64;
        KeyId((random / slots).max(1) * slots + slot as u64)
    }

    fn get(&self, id: KeyId) -> Option<&Export> {
        self.slots.get(id.slot())?.as_ref().filter(|export| export.id == id)
    }

    /// Whether the key is exported, or its revocation has yet to finish.
    pub fn contains(&self, id: KeyId) -> bool {
        self.get(id).is_some()
    }

    /// Returns the key's memory, if peers may write to it.
    pub fn writable(&self, id: KeyId) -> Option<&Span> {
        let export = self.get(id)?;
        (export.access == Access::ReadWrite).then_some(&export.memory)
    }

    /// Starts revoking a key. `withdraw` gets the only back end that knows the key, or `None` for
    /// all of them, and returns how many will finish later.
    pub fn revoke(
        &mut self,
        id: KeyId,
        token: Token,
        withdraw: impl FnOnce(Option<u8>) -> usize,
    ) -> Result<Posted> {
        let export = self.slots.get_mut(id.slot()).and_then(Option::as_mut);
        let export = (export.filter(|export| export.id == id && export.revoking.is_none()))
            .ok_or_else(|| Error::invalid("this endpoint does not export that key"))?;
        let waiting = withdraw(export.audience.map(|(_, backend)| backend));
        if waiting == 0 {
            self.remove(id);
            return Ok(Posted::Done);
        }
        export.revoking = Some((token, waiting));
        Ok(Posted::InFlight)
    }

    /// Records that one back end has finished revoking a key. After the last one, removes the key
    /// and returns the caller's token.
    pub fn finish_revoke(&mut self, id: KeyId) -> Option<Token> {
        let export = self.slots.get_mut(id.slot())?.as_mut().filter(|export| export.id == id)?;
        let (token, waiting) = export.revoking.as_mut()?;
        *waiting -= 1;
        let token = (*waiting == 0).then_some(*token)?;
        self.remove(id);
        Some(token)
    }

    /// Rejects every key from now on.
    pub fn shut(&mut self) {
        self.is_shut = true;
    }

    pub fn remove(&mut self, id: KeyId) {
        self.slots[id.slot()].take().expect("only an exported key is removed");
        self.vacant.push(id.slot());
    }

    /// Returns the exported memory, if the key gives `peer` this access to this range.
    pub fn resolve(
        &self,
        peer: Peer,
        id: KeyId,
        offset: u64,
        len: u64,
        needs: Access,
    ) -> Option<&Span> {
        let export = self.get(id)?;
        let allowed = export.revoking.is_none()
            && !self.is_shut
            && export.audience.is_none_or(|(only, _)| only == peer)
            && (needs == Access::Read || export.access == Access::ReadWrite)
            && offset.checked_add(len)? <= export.memory.len() as u64;
        allowed.then_some(&export.memory)
    }

    pub fn ids(&self) -> Vec<KeyId> {
        self.slots.iter().flatten().map(|export| export.id).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.vacant.len() == self.slots.len()
    }
}
