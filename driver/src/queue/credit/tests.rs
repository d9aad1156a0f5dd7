//! Two accounts joined by a link that delivers in order, at any pace.

use std::collections::VecDeque;

use proptest::prelude::*;

use crate::queue::credit::{Credits, Violation, Window};
use crate::types::Lane;

#[derive(Clone, Copy, Debug)]
enum Step {
    Send(Lane),
    Receive,
    Drain,
    Update,
}

struct End {
    credits: Credits,
    /// The unread frames in this end's slots: whether each is a message, and the credits it
    /// returns.
    inbox: VecDeque<(bool, u32)>,
    /// Messages read and not drained.
    in_hand: u32,
    /// Messages drained whose credit has not been seen to leave.
    drained: u32,
}

struct Pair([End; 2]);

impl Pair {
    fn new(window: Window) -> Self {
        let credits = Credits::new(window);
        Self([(); 2].map(|()| End {
            credits: credits.clone(),
            inbox: VecDeque::new(),
            in_hand: 0,
            drained: 0,
        }))
    }

    /// Whether the step could be taken.
    fn step(&mut self, side: usize, step: Step) -> bool {
        let [me, other] = self.0.get_disjoint_mut([side, 1 - side]).unwrap();
        let sent = match step {
            Step::Send(lane) => me.credits.spend(lane).map(|returned| (true, returned)),
            Step::Update => me.credits.take_update().map(|returned| (false, returned)),
            Step::Receive => {
                match me.inbox.pop_front() {
                    Some((true, returned)) => {
                        me.credits.on_message(returned).unwrap();
                        me.in_hand += 1;
                    }
                    Some((false, returned)) => me.credits.on_update(returned).unwrap(),
                    None => return false,
                }
                return true;
            }
            Step::Drain if me.in_hand == 0 => return false,
            Step::Drain => {
                me.credits.drain();
                (me.in_hand, me.drained) = (me.in_hand - 1, me.drained + 1);
                return true;
            }
        };
        me.drained -= sent.map_or(0, |(_, returned)| returned);
        other.inbox.extend(sent);
        sent.is_some()
    }

    /// The credits of one direction, wherever they are.
    fn all_credits(&self, side: usize) -> u32 {
        let (me, other) = (&self.0[side], &self.0[1 - side]);
        let mut account = me.credits.clone();
        let left = std::iter::from_fn(|| account.spend(Lane::Control)).count();
        let travelling = other.inbox.iter().filter(|(is_message, _)| *is_message).count();
        let returning: u32 = me.inbox.iter().map(|(_, returned)| returned).sum();
        (left + travelling) as u32 + other.in_hand + other.drained + returning
    }
}

fn steps() -> impl Strategy<Value = Vec<(usize, Step, usize)>> {
    let all = [
        Step::Send(Lane::Data),
        Step::Send(Lane::Control),
        Step::Receive,
        Step::Drain,
        Step::Update,
    ];
    prop::collection::vec((0..2usize, prop::sample::select(all.to_vec()), 1..6usize), 0..200)
}

proptest! {
    #![proptest_config(crate::fuzzing::seeds::cases(256))]

    #[test]
    fn credits_are_conserved_and_every_frame_finds_a_slot(
        data in 1..12u16, reserve in 0..5u16, steps in steps(),
    ) {
        let window = Window::new(data, reserve);
        let mut pair = Pair::new(window);
        for (side, step, times) in steps {
            for _ in 0..times {
                pair.step(side, step);
            }
            for (side, end) in pair.0.iter().enumerate() {
                prop_assert_eq!(pair.all_credits(side), u32::from(data + reserve));
                prop_assert!(end.inbox.len() as u32 + end.in_hand <= window.slots());
            }
        }
    }

    #[test]
    fn draining_ends_all_updates_and_frees_both_senders(
        data in 1..12u16, reserve in 0..5u16, steps in steps(),
    ) {
        let window = Window::new(data, reserve);
        let mut pair = Pair::new(window);
        for (side, step, times) in steps {
            (0..times).for_each(|_| _ = pair.step(side, step));
        }
        let mut round = || {
            let turns = [Step::Receive, Step::Drain, Step::Update].map(|s| [(0, s), (1, s)]);
            turns.concat().into_iter().filter(|&(side, step)| pair.step(side, step)).count()
        };
        prop_assert!((0..3 * window.slots()).any(|_| round() == 0), "updates never stop");
        prop_assert!(pair.0.iter().all(|end| end.credits.can_spend(Lane::Data)));
    }
}

#[test]
fn data_leaves_the_reserve_to_control() {
    let mut credits = Credits::new(Window::new(3, 2));
    assert_eq!(std::iter::from_fn(|| credits.spend(Lane::Data)).count(), 3);
    assert_eq!(std::iter::from_fn(|| credits.spend(Lane::Control)).count(), 2);
}

#[test]
fn a_peer_that_breaks_the_rules_is_caught() {
    let mut credits = Credits::new(Window::new(4, 1));
    assert_eq!(credits.on_message(1), Err(Violation::OverReturned));
    assert_eq!(credits.on_update(u32::MAX), Err(Violation::OverReturned));
    assert_eq!(credits.spend(Lane::Data), Some(0));
    assert_eq!(credits.on_update(1), Err(Violation::ShortUpdate));
    (0..5).for_each(|_| credits.on_message(0).unwrap());
    let overspent = credits.on_message(0).unwrap_err();
    assert!(overspent == Violation::Overspent && overspent.words().contains("no credit"));
}
