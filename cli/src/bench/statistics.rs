//! Summaries of samples.

/// The sample that `share` of all samples are below. This reorders `samples`.
pub fn quantile(samples: &mut [f64], share: f64) -> f64 {
    let index = ((samples.len() as f64 * share) as usize).min(samples.len() - 1);
    *samples.select_nth_unstable_by(index, f64::total_cmp).1
}
