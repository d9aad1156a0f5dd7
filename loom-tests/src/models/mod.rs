//! A data race, a failed assertion or a thread that sleeps for ever fails a model.

mod hub;
mod job;
mod key_table;
mod mpsc;
mod spsc;
mod update_lock;
mod wake;

/// Runs every schedule that has at most `preemptions` preemptions. `LOOM_MAX_PREEMPTIONS` overrides
/// the bound.
fn bounded(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.check(model);
}
