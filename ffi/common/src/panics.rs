//! Catching panics, which must not unwind into C or break later calls.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Runs `body`, and returns the message of any panic as the error.
#[inline(always)]
pub fn catch<R>(body: impl FnOnce() -> R) -> Result<R, String> {
    catch_unwind(AssertUnwindSafe(body)).map_err(text)
}

#[cold]
fn text(panic: Box<dyn Any + Send>) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic").to_owned()
}

/// Takes a lock even if a panic has poisoned it. Use this only for data that a panic cannot leave
/// inconsistent.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_leaves_its_text_and_a_usable_lock() {
        let number = Mutex::new(7);
        assert_eq!(catch(|| panic!("at {}", lock(&number))), Err::<(), _>("at 7".into()));
        assert_eq!(catch(|| panic!("fixed")), Err::<(), _>("fixed".into()));
        assert_eq!(catch(|| *lock(&number)), Ok(7));
    }
}
