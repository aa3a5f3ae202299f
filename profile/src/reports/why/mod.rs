//! An [`Explanation`](crate::analyses::why::Explanation) in words, on a screen and as JSON.

pub mod advice;
mod growth;
#[cfg(feature = "json")]
pub mod json;
mod mapped;
mod native;
mod peak;
pub mod screen;
