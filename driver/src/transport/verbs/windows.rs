//! A queue pair's memory windows, through which its peer reads lent memory.
//!
//! A type 2 window opens one range of a registration to the one queue pair on which it was bound.
//! So a key is of no use to another peer, however it learns the key. A window stays with its queue
//! pair, and each binding changes its key. Only eight bits of a key can change, but a stale or
//! guessed key can reach no more than what that same peer is being lent at the time.
//!
//! The card binds and invalidates in the order of the send queue, with no system call. A frame
//! that is posted after the bind therefore cannot bring the peer a key that does not work yet.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::device::{self, Device};
use super::port::SOFT_ROCE_VENDOR;
use super::post::{Local, MAX_CHAIN, Verb};
use super::registration::Registration;
use super::send_queue::SendQueue;
use super::sys::{self, Owned};
use crate::memory::{KeyId, Span};
use crate::queue::completion_queue::{CompletionQueue, Entry};
use crate::types::Lane;

/// The most that mlx5 binds to one window.
const MAX_WINDOW_BYTES: usize = 1 << 31;
/// The most unbound windows that a queue pair keeps. Making one is a system call.
const MAX_IDLE: usize = 256;

/// Whether the device has a window that can hold `memory`.
pub(super) fn can_hold(device: &Device, memory: &Span) -> bool {
    (1..=MAX_WINDOW_BYTES).contains(&memory.len()) && device.has_windows
}

/// Whether a window that is bound to `memory` in this registration opens nothing else. Soft-RoCE
/// checks a read against the bounds of the registration, and ignores those of the window.
pub(super) fn confines(registration: &Registration, memory: &Span) -> bool {
    registration.device.limits.vendor_id != SOFT_ROCE_VENDOR || registration.len == memory.len()
}

struct Window {
    raw: Owned<sys::ibv_mw>,
    _device: Arc<Device>,
}

impl Window {
    #[cold]
    fn new(device: &Arc<Device>) -> Option<Self> {
        let refused = |error: &_| crate::log!(debug, %error, "cannot make a memory window");
        // SAFETY: the window holds the device.
        let raw = unsafe { device::make_window(device.domain()) }.inspect_err(refused).ok()?;
        Some(Self { raw, _device: device.clone() })
    }

    /// The key for the next binding.
    fn next_key(&self) -> u32 {
        // SAFETY: `self` owns the window.
        sys::ibv_inc_rkey(unsafe { (*self.raw.as_ptr()).rkey })
    }

    /// Records the key of a bind that has been posted. The provider names the window by that key
    /// in the next bind, and leaves it to the owner to record it.
    fn set_key(&mut self, key: u32) {
        // SAFETY: `self` owns the window.
        unsafe { (*self.raw.as_ptr()).rkey = key };
    }
}

/// A window that is bound, or about to be.
struct Loan {
    /// Declared first, because a registration cannot go while a window is bound to it.
    window: Window,
    key: u32,
    _registration: Arc<Registration>,
}

/// Drop this before the queue pair, which some cards cannot destroy while it has bound windows.
#[derive(Default)]
pub(super) struct Windows {
    idle: Vec<Window>,
    lent: FxHashMap<KeyId, Loan>,
    /// Loans that have been revoked and wait for room in the send queue.
    revoked: VecDeque<(KeyId, Loan)>,
    /// Loans with the request that invalidates them, oldest first.
    invalidating: VecDeque<(KeyId, Loan, u64)>,
}

impl Windows {
    /// Stages the bind of a window to `memory`, for which [`can_hold`] holds and which lies in
    /// `registration`. The doorbell must be rung next. Returns the key, or `None` if there is no
    /// window or no room.
    pub fn bind(
        &mut self,
        id: KeyId,
        memory: &Span,
        registration: Arc<Registration>,
        queue: &mut SendQueue,
    ) -> Option<u32> {
        queue.has_room(Lane::Control, 0).then_some(())?;
        let window = self.idle.pop().or_else(|| Window::new(&registration.device))?;
        let key = window.next_key();
        let bind_info = sys::ibv_mw_bind_info {
            mr: registration.region.as_ptr(),
            addr: memory.as_ptr() as u64,
            length: memory.len() as u64,
            mw_access_flags: sys::IBV_ACCESS_REMOTE_READ,
        };
        let bind = sys::bind_mw_t { mw: window.raw.as_ptr(), rkey: key, bind_info };
        // SAFETY: the request has no bytes. The loan keeps the window and the registration until a
        // later request has completed, or the queue pair has been stopped.
        unsafe { queue.stage(Verb::Bind(bind), Local::NONE, false) };
        self.lent.insert(id, Loan { window, key, _registration: registration });
        Some(key)
    }

    /// Starts to end a loan; [`Windows::advance`] must come next. `false` if there is none.
    pub fn revoke(&mut self, id: KeyId) -> bool {
        self.lent.remove(&id).map(|loan| self.revoked.push_back((id, loan))).is_some()
    }

    /// Stages as many invalidations as fit.
    #[inline]
    pub fn advance(&mut self, queue: &mut SendQueue) -> io::Result<()> {
        while !self.revoked.is_empty()
            && queue.has_room(Lane::Control, 0)
            && let Some((id, loan)) = self.revoked.pop_front()
        {
            // SAFETY: the request has no bytes.
            let request = unsafe { queue.stage(Verb::Invalidate(loan.key), Local::NONE, true) };
            self.invalidating.push_back((id, loan, request));
            if queue.staged() == MAX_CHAIN {
                queue.ring_doorbell()?;
            }
        }
        Ok(())
    }

    /// Reports the keys whose invalidation the queue has retired, and keeps their windows.
    #[inline]
    pub fn finish(&mut self, queue: &SendQueue, cq: &mut CompletionQueue) {
        while self.invalidating.front().is_some_and(|&(.., request)| queue.is_retired(request))
            && let Some((id, Loan { mut window, key, .. }, _)) = self.invalidating.pop_front()
        {
            window.set_key(key);
            if self.idle.len() < MAX_IDLE {
                self.idle.push(window);
            }
            cq.push_back(Entry::Concealed(id));
        }
    }

    /// Frees the windows of a queue pair that has been stopped, which ends every revocation.
    pub fn destroy(self, cq: &mut CompletionQueue) {
        cq.extend(self.invalidating.into_iter().map(|(id, ..)| Entry::Concealed(id)));
        cq.extend(self.revoked.into_iter().map(|(id, _)| Entry::Concealed(id)));
    }
}
