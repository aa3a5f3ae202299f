//! Answers on their way out, within a budget that no client can hold for long.

use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use std::{fmt, io};

use ::http::{HeaderValue, Response, header};
use bytes::Bytes;
use http_body::{Frame, SizeHint};

use crate::ffi::control::Unsampled;
use crate::runtime::lock;

pub(super) const TEXT: &str = "text/plain; charset=utf-8";

/// No answer is made while this much is waiting to be read.
const BUDGET: usize = 32 << 20;
/// When room is needed, an answer goes if nobody has read from it for this long,
const UNREAD: Duration = Duration::from_secs(2);
/// or if it is this old.
const OLD: Duration = Duration::from_secs(20);
/// Each client gets copies of this size, so that its connection keeps no answer alive.
const CHUNK: usize = 16 << 10;

/// The bytes that one or more clients are reading.
pub(super) struct Answer {
    len: usize,
    made: Instant,
    /// With the time of the last read. `None` once it has had to make room.
    bytes: Mutex<Option<(Box<[u8]>, Instant)>>,
}

impl Answer {
    fn new(bytes: Vec<u8>) -> Arc<Self> {
        let made = Instant::now();
        Arc::new(Self {
            len: bytes.len(),
            made,
            bytes: Mutex::new(Some((bytes.into(), made))),
        })
    }
}

/// The answers that are being read, the oldest first.
#[derive(Default)]
pub(super) struct Outbox(Mutex<Vec<Weak<Answer>>>);

impl Outbox {
    pub(super) fn add(&self, bytes: Vec<u8>) -> Arc<Answer> {
        let answer = Answer::new(bytes);
        let mut answers = lock(&self.0);
        answers.retain(|answer| answer.strong_count() > 0);
        answers.push(Arc::downgrade(&answer));
        answer
    }

    /// Drops neglected answers until there is room for another, and says whether there is.
    pub(super) fn make_room(&self, now: Instant) -> bool {
        let mut answers = lock(&self.0);
        let alive = answers.iter().filter_map(Weak::upgrade);
        let mut held: usize = alive.map(|answer| answer.len).sum();
        answers.retain(|answer| {
            let Some(answer) = answer.upgrade() else {
                return false;
            };
            let neglected = |(_, read): &mut (_, Instant)| {
                held >= BUDGET && (now - *read >= UNREAD || now - answer.made >= OLD)
            };
            let dropped = lock(&answer.bytes).take_if(neglected).is_some();
            held -= if dropped { answer.len } else { 0 };
            !dropped
        });
        held < BUDGET
    }
}

/// The body of a response of [`Routes`](super::Routes).
pub struct Body {
    answer: Arc<Answer>,
    sent: usize,
}

impl Body {
    pub(super) fn new(answer: Arc<Answer>) -> Self {
        Self { answer, sent: 0 }
    }

    /// A body that is too short to need the budget.
    pub(super) fn small(bytes: impl Into<Vec<u8>>) -> Self {
        Self::new(Answer::new(bytes.into()))
    }

    pub(super) fn into_response(self, content_type: &'static str) -> Response<Self> {
        let mut response = Response::new(self);
        for (name, value) in [
            (header::CONTENT_TYPE, content_type),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-store"),
        ] {
            let value = HeaderValue::from_static(value);
            response.headers_mut().insert(name, value);
        }
        response
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if self.is_end_stream() {
            return Poll::Ready(None);
        }
        let _own = Unsampled::enter();
        let range = self.sent..self.answer.len.min(self.sent + CHUNK);
        self.sent = range.end;
        Poll::Ready(Some(match &mut *lock(&self.answer.bytes) {
            Some((bytes, read)) => {
                *read = Instant::now();
                Ok(Frame::data(Bytes::copy_from_slice(&bytes[range])))
            }
            None => Err(io::Error::new(
                io::ErrorKind::TimedOut,
                "the client read too slowly, and its answer had to make room for others",
            )),
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.sent == self.answer.len
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact((self.answer.len - self.sent) as u64)
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body")
            .field("len", &self.answer.len)
            .field("sent", &self.sent)
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use http_body::Body as _;

    use super::*;

    fn reads(answer: &Arc<Answer>) -> bool {
        let mut body = Body::new(answer.clone());
        let frame = Pin::new(&mut body).poll_frame(&mut Context::from_waker(Waker::noop()));
        matches!(frame, Poll::Ready(Some(Ok(_))))
    }

    #[test]
    fn only_neglected_answers_make_room_and_only_when_needed() {
        let (outbox, start) = (Outbox::default(), Instant::now());
        let first = outbox.add(vec![0; BUDGET / 2]);
        assert!(outbox.make_room(Instant::now() + OLD) && reads(&first));

        let second = outbox.add(vec![0; BUDGET / 2]);
        assert!(!outbox.make_room(start) && reads(&first));
        assert!(outbox.make_room(Instant::now() + UNREAD));
        assert!(!reads(&first) && reads(&second));

        let third = outbox.add(vec![0; BUDGET / 2]);
        assert!(!outbox.make_room(start));
        drop(third);
        assert!(outbox.make_room(start) && reads(&second));
    }
}
