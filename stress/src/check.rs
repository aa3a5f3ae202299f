//! What must hold of any profile or event, whatever the other threads do.

use jemalloc_prof::{Column, Event, Profile};

/// Keeps a check's own work, which is far more than the operation's, out of the profile.
pub fn unsampled<R>(work: impl FnOnce() -> R) -> R {
    let before = jemalloc_prof::set_thread_sampling(false);
    let result = work();
    if before.is_ok_and(|on| on) {
        jemalloc_prof::set_thread_sampling(true).unwrap();
    }
    result
}

/// No count has gone below zero, which would show as a huge one.
pub fn check(profile: &Profile) {
    for sample in profile.samples() {
        let counts = sample.counts();
        for column in Column::ALL {
            let estimate = counts[column];
            assert!(
                (0.0..1e17).contains(&estimate.value) && estimate.standard_error().is_finite(),
                "{counts:?}"
            );
        }
    }
}

pub fn check_text(text: &[u8]) {
    assert!(text.starts_with(b"heap_v2/") && text.ends_with(b"\n"));
    unsampled(|| check(&Profile::parse(text).unwrap()));
}

pub fn check_event(event: &Event<'_>) {
    assert!(
        event.weight() >= 1.0 && event.usable_size() >= 8 && !event.stack().is_empty(),
        "{event:?}"
    );
}
