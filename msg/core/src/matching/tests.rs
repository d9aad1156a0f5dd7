//! The matcher against two plain lists that are searched from the front.

use proptest::prelude::*;
use proptest::sample::Index;

use super::{Label, Matcher, Pattern, Place};

#[derive(Clone, Debug)]
enum Step {
    Arrive(Label),
    Receive(Pattern),
    Probe(Pattern),
    Cancel(Index),
    Withdraw(Index),
    PutBack(Index),
}

fn step() -> impl Strategy<Value = Step> {
    // Zero is also what a wildcard's key holds.
    let (source, tag) = (|| 0..3u32, || prop_oneof![0..3u64, Just(u64::MAX)]);
    let pattern = || {
        (prop::option::weighted(0.7, source()), prop::option::weighted(0.7, tag()))
            .prop_map(|(source, tag)| Pattern { source, tag })
    };
    prop_oneof![
        5 => (source(), tag()).prop_map(|(source, tag)| Step::Arrive(Label { source, tag, serial: 0 })),
        5 => pattern().prop_map(Step::Receive),
        1 => pattern().prop_map(Step::Probe),
        1 => any::<Index>().prop_map(Step::Cancel),
        1 => any::<Index>().prop_map(Step::Withdraw),
        3 => any::<Index>().prop_map(Step::PutBack),
    ]
}

fn wants(pattern: Pattern, label: Label) -> bool {
    [None, Some(label.source)].contains(&pattern.source)
        && [None, Some(label.tag)].contains(&pattern.tag)
}

proptest! {
    #![proptest_config(crate::seeds::cases(256))]

    #[test]
    fn it_matches_as_a_naive_list_does(steps in prop::collection::vec(step(), 0..200)) {
        let mut matcher = Matcher::<usize, usize>::masked(u64::MAX);
        let mut receives: Vec<(Pattern, usize, Place)> = Vec::new();
        let mut messages: Vec<(Label, usize, Place)> = Vec::new();
        let mut taken: Vec<Label> = Vec::new();
        for (name, step) in steps.into_iter().enumerate() {
            match step {
                Step::Arrive(label) => {
                    let label = Label { serial: name as u64, ..label };
                    let oldest = receives.iter().position(|receive| wants(receive.0, label));
                    let expected = oldest.map(|at| receives.remove(at).1);
                    prop_assert_eq!(matcher.take_receive(label), expected);
                    if expected.is_none() {
                        messages.push((label, name, matcher.keep(label, name)));
                    } else {
                        taken.push(label);
                    }
                }
                Step::PutBack(which) if !taken.is_empty() => {
                    let at = which.index(taken.len());
                    let (label, name) = (taken[at], taken[at].serial as usize);
                    if !receives.iter().any(|receive| wants(receive.0, label)) {
                        taken.remove(at);
                        let older = messages.partition_point(|message| message.1 < name);
                        messages.insert(older, (label, name, matcher.put_back(label, name)));
                    }
                }
                Step::Receive(pattern) | Step::Probe(pattern) => {
                    let oldest = messages.iter().position(|message| wants(pattern, message.0));
                    prop_assert_eq!(matcher.find(pattern), oldest.map(|at| messages[at].2));
                    match (step, oldest) {
                        (Step::Probe(_), _) => {}
                        (_, None) => receives.push((pattern, name, matcher.post(pattern, name))),
                        (_, Some(at)) => {
                            let (label, name, place) = messages.remove(at);
                            prop_assert_eq!(matcher.take_message(place), (label, name));
                            taken.push(label);
                        }
                    }
                }
                Step::Cancel(which) if !receives.is_empty() => {
                    let (_, name, place) = receives.remove(which.index(receives.len()));
                    prop_assert_eq!(matcher.unpost(place), name);
                }
                Step::Withdraw(which) if !messages.is_empty() => {
                    let (label, name, place) = messages.remove(which.index(messages.len()));
                    prop_assert_eq!(matcher.message(place), &(label, name));
                    matcher.take_message(place);
                }
                Step::Cancel(_) | Step::Withdraw(_) | Step::PutBack(_) => {}
            }
            prop_assert_eq!(matcher.oldest_message(), messages.first().map(|message| message.2));
        }
    }
}
