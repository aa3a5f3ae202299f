//! Spans as frames and labels.
