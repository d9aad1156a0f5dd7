//! Which links are polled. The others are parked, cost nothing, and come back through the bell.

use super::bell::{Attention, BUCKETS, Bell};
use super::link::Link;
use crate::backend::LinkId;
use crate::sync::Fencing;

/// Polls between two sweeps for idle links: long enough to make the heavy fence negligible.
const POLLS_PER_SWEEP: u32 = 1 << 15;

struct Seat {
    link: Box<Link>,
    parked: bool,
}

#[derive(Default)]
pub(super) struct Roster {
    seats: Vec<Option<Seat>>,
    polled: Vec<LinkId>,
    turn: usize,
    polls: u32,
}

fn attention(link: &Link) -> &Attention {
    &link.remote.segment.ours().attention.0
}

impl Roster {
    pub fn insert(&mut self, id: LinkId, link: Link) {
        if self.seats.len() <= id as usize {
            self.seats.resize_with(id as usize + 1, || None);
        }
        self.seats[id as usize] = Some(Seat { link: Box::new(link), parked: false });
        self.polled.push(id);
    }

    pub fn remove(&mut self, id: LinkId) -> Option<Box<Link>> {
        self.polled.retain(|&other| other != id);
        self.seats.get_mut(id as usize)?.take().map(|seat| seat.link)
    }

    pub fn get(&self, id: LinkId) -> Option<&Link> {
        self.seats.get(id as usize)?.as_ref().map(|seat| &*seat.link)
    }

    #[inline]
    pub fn get_mut(&mut self, id: LinkId) -> Option<&mut Link> {
        self.seats.get_mut(id as usize)?.as_mut().map(|seat| &mut *seat.link)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Link> {
        self.seats.iter().flatten().map(|seat| &*seat.link)
    }

    /// Polls a link again, because this side has work on it.
    pub fn unpark(&mut self, id: LinkId) {
        if let Some(Some(seat)) = self.seats.get_mut(id as usize)
            && std::mem::take(&mut seat.parked)
        {
            attention(&seat.link).resume();
            seat.link.active = true;
            self.polled.push(id);
        }
    }

    /// Asks each polled link in turn, until one has something.
    #[inline]
    pub fn poll<T>(
        &mut self,
        bell: &Bell,
        mut ask: impl FnMut(&mut Link) -> Option<T>,
    ) -> Option<T> {
        let called = bell.answer();
        self.polls = self.polls.wrapping_add(1);
        if called != 0 || self.polls.is_multiple_of(POLLS_PER_SWEEP) {
            self.reseat(called);
        }
        for _ in 0..self.polled.len() {
            self.turn = if self.turn + 1 >= self.polled.len() { 0 } else { self.turn + 1 };
            let found = ask(self.get_mut(self.polled[self.turn])?);
            if found.is_some() {
                return found;
            }
        }
        None
    }

    /// Parks every link. `false` if one of them has work.
    pub fn park_all(&mut self) -> bool {
        let busy = self
            .polled
            .iter()
            .any(|&id| self.seats[id as usize].as_mut().is_some_and(|seat| seat.link.has_work()));
        if !busy {
            let all = std::mem::take(&mut self.polled);
            self.polled = self.park(all);
        }
        self.polled.is_empty()
    }

    #[cold]
    fn reseat(&mut self, mut called: u64) {
        while called != 0 {
            for id in (called.trailing_zeros()..self.seats.len() as u32).step_by(BUCKETS as usize) {
                if self.get(id).is_some_and(|link| attention(link).was_called()) {
                    self.unpark(id);
                }
            }
            called &= called - 1;
        }
        if self.polls.is_multiple_of(POLLS_PER_SWEEP) && self.polled.len() > 1 {
            let seats = &mut self.seats;
            let is_idle = |id: &mut LinkId| {
                seats[*id as usize]
                    .as_mut()
                    .is_some_and(|seat| !std::mem::take(&mut seat.link.active))
            };
            let idle = self.polled.extract_if(.., is_idle).collect();
            let busy = self.park(idle);
            self.polled.extend(busy);
        }
    }

    /// Parks links that have been taken off the polled list, and returns those that must go back.
    fn park(&mut self, mut ids: Vec<LinkId>) -> Vec<LinkId> {
        if ids.is_empty() {
            return ids;
        }
        for &id in &ids {
            self.get_mut(id).into_iter().for_each(Link::give_back);
        }
        let links = || ids.iter().filter_map(|&id| self.get(id));
        let asymmetric = links().any(|link| link.remote.fencing == Fencing::Asymmetric);
        let fencing = if asymmetric { Fencing::Asymmetric } else { Fencing::Symmetric };
        let fenced = Attention::park(links().map(attention), fencing);
        ids.retain(|&id| {
            let Some(seat) = &mut self.seats[id as usize] else { return false };
            seat.parked = fenced && !seat.link.has_work();
            if !seat.parked {
                attention(&seat.link).resume();
            }
            !seat.parked
        });
        ids
    }
}
