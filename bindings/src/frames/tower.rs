//! A label for each request of a tower service.

use std::task::{Context, Poll};

use tower_layer::Layer;
use tower_service::Service;

use super::{Instrumented, Label};

/// A tower layer that serves each request under the label that a function gives it.
///
/// The label covers the service's `call` and its future. A task that the service spawns needs a
/// [`Context`](crate::Context), and a body that is streamed later is not covered.
///
/// ```
/// use jemalloc_prof::{Label, LabelLayer};
///
/// struct Request { method: &'static str }
/// let layer = LabelLayer::new(|request: &Request| Label::new("route", request.method));
/// ```
#[derive(Clone, Copy, Debug)]
pub struct LabelLayer<F> {
    label_of: F,
}

impl<F> LabelLayer<F> {
    /// `label_of` runs once for each request. It should give few values: a route, and not a path.
    pub fn new<Request>(label_of: F) -> Self
    where
        F: Fn(&Request) -> Label,
    {
        Self { label_of }
    }
}

/// A layer for an axum `Router` that labels each request with its matched route, such as
/// `route=/cart/{id}`. A request that matches no route gets no label.
///
/// ```
/// let app: axum::Router = axum::Router::new()
///     .route("/cart/{id}", axum::routing::get(|| async { "empty" }))
///     .layer(jemalloc_prof::label_routes());
/// ```
#[cfg(feature = "axum")]
pub fn label_routes() -> LabelLayer<fn(&axum::extract::Request) -> Label> {
    use axum::extract::MatchedPath;
    LabelLayer {
        label_of: |request| {
            let route = request.extensions().get::<MatchedPath>();
            Label::new("route", route.map_or("", MatchedPath::as_str))
        },
    }
}

impl<S, F: Clone> Layer<S> for LabelLayer<F> {
    type Service = Labelled<S, F>;

    fn layer(&self, inner: S) -> Self::Service {
        let label_of = self.label_of.clone();
        Labelled { inner, label_of }
    }
}

/// The service that a [`LabelLayer`] makes.
#[derive(Clone, Debug)]
pub struct Labelled<S, F> {
    inner: S,
    label_of: F,
}

impl<Request, S: Service<Request>, F: Fn(&Request) -> Label> Service<Request> for Labelled<S, F> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = Instrumented<S::Future>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let label = (self.label_of)(&request);
        label.instrument(label.scope(|| self.inner.call(request)))
    }
}
