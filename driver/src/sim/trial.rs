//! Runs the caller's function once, and tells one failure from another.

use std::cell::RefCell;
use std::error::Error;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use super::run::panic_message;

thread_local! {
    /// The message and source location of each panic, while this thread is in a quiet trial.
    static PANICS: RefCell<Option<Vec<(String, String)>>> = const { RefCell::new(None) };
}

/// How a run failed.
#[derive(Clone)]
pub(super) struct Symptom {
    /// The text of the error, or the message of the panic.
    pub text: String,
    /// The source location of the panic that caused the failure, if there was one.
    location: Option<String>,
}

impl Symptom {
    pub fn is_like(&self, other: &Self) -> bool {
        self.location == other.location && self.reads_like(other)
    }

    pub fn reads_like(&self, other: &Self) -> bool {
        self.stable_words().eq(other.stable_words())
    }

    /// The words that stay the same as a run shrinks. Times, counts and printed values do not.
    fn stable_words(&self) -> impl Iterator<Item = &str> {
        let start = self.text.split(['\n', '{', '[']).next().unwrap_or_default();
        start.split_whitespace().filter(|word| !word.contains(|it: char| it.is_ascii_digit()))
    }
}

/// Returns how `body` failed, if it did. Its panics are printed as usual.
pub(super) fn run(body: impl FnOnce() -> Result<(), Box<dyn Error>>) -> Option<Symptom> {
    let text = match panic::catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return None,
        Ok(Err(error)) => error.to_string(),
        Err(panic) => panic_message(&*panic).to_owned(),
    };
    Some(Symptom { text, location: None })
}

/// As [`run`], but notes where panics happen instead of printing them.
pub(super) fn run_quietly(body: impl FnOnce() -> Result<(), Box<dyn Error>>) -> Option<Symptom> {
    static HOOK: Once = Once::new();
    HOOK.call_once(install_hook);
    let outer = PANICS.replace(Some(Vec::new()));
    let symptom = run(body);
    let panics = PANICS.replace(outer).unwrap_or_default();
    let text = symptom?.text;
    // A halt quotes the panic of its process, and unwrapping the halt panics again. So the cause is
    // the first panic that the text quotes.
    let cause = panics.into_iter().find(|(message, _)| text.contains(message.as_str()));
    Some(Symptom { text, location: cause.map(|(_, location)| location) })
}

/// The hook is shared by all threads, so it stays installed and passes other panics on.
fn install_hook() {
    let previous = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        let noted = PANICS.try_with(|panics| {
            let location = || info.location().map(ToString::to_string).unwrap_or_default();
            let note = || (panic_message(info.payload()).to_owned(), location());
            panics.borrow_mut().as_mut().map(|panics| panics.push(note()))
        });
        if !matches!(noted, Ok(Some(()))) {
            previous(info);
        }
    }));
}
