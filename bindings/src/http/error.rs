//! Failures, as HTTP errors that name the fix.

use std::borrow::Cow;

use ::http::{HeaderName, HeaderValue, Response, StatusCode, header};

use super::body::{Body, TEXT};
use crate::error::Error;

#[derive(Clone, Debug)]
pub(super) struct HttpError {
    status: StatusCode,
    pub(super) text: Cow<'static, str>,
    header: Option<(HeaderName, &'static str)>,
}

impl HttpError {
    pub(super) fn new(status: StatusCode, text: impl Into<Cow<'static, str>>) -> Self {
        Self {
            status,
            text: text.into(),
            header: None,
        }
    }

    pub(super) fn bad(text: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, text)
    }

    pub(super) fn busy(text: impl Into<Cow<'static, str>>) -> Self {
        jemalloc_prof_ledger::limits::Cap::Requests.count(1);
        Self::new(StatusCode::SERVICE_UNAVAILABLE, text).with(header::RETRY_AFTER, "5")
    }

    /// A task panicked, or was cancelled.
    pub(super) fn broken() -> Self {
        Self::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "the request ended unexpectedly; see the node's standard error, and try again",
        )
    }

    pub(super) fn with(mut self, name: HeaderName, value: &'static str) -> Self {
        self.header = Some((name, value));
        self
    }

    pub(super) fn into_response(self) -> Response<Body> {
        let mut response = Body::small(format!("{}\n", self.text)).into_response(TEXT);
        *response.status_mut() = self.status;
        let mut add = |name, value| {
            let value = HeaderValue::from_static(value);
            response.headers_mut().append(name, value);
        };
        // Without this, `go tool pprof` does not show the text.
        add(HeaderName::from_static("x-go-pprof"), "1");
        if self.status == StatusCode::UNAUTHORIZED {
            // A proxy may join the two into one line, of which a browser reads only the first.
            add(header::WWW_AUTHENTICATE, "Basic realm=\"heap profiles\"");
            add(header::WWW_AUTHENTICATE, "Bearer realm=\"heap profiles\"");
        }
        if let Some((name, value)) = self.header {
            add(name, value);
        }
        response
    }
}

impl From<Error> for HttpError {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Invalid(_) => StatusCode::BAD_REQUEST,
            Error::Paused => StatusCode::CONFLICT,
            Error::OutOfMemory
            | Error::Unpatched
            | Error::NotCompiledIn
            | Error::OffAtStartup
            | Error::NoStats
            | Error::PeakOff
            | Error::NotGlobalAllocator => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
    }
}

impl From<jemalloc_prof_ledger::Error> for HttpError {
    fn from(error: jemalloc_prof_ledger::Error) -> Self {
        Error::from(error).into()
    }
}

impl From<jemalloc_profile::Error> for HttpError {
    fn from(error: jemalloc_profile::Error) -> Self {
        let status = match error {
            jemalloc_profile::Error::OutOfMemory => return Error::OutOfMemory.into(),
            jemalloc_profile::Error::NotRecorded { .. } => StatusCode::BAD_REQUEST,
            jemalloc_profile::Error::NothingToDraw => StatusCode::CONFLICT,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
    }
}
