//! From a request to its answer.

use std::fmt::Display;
use std::sync::Arc;

use ::http::{HeaderValue, Method, Request, Response, StatusCode, header};

use super::body::{Body, TEXT};
use super::engine::Engine;
use super::job::{Format, Job, View};
use super::pages::{self, Figures};
use super::query::Query;
use super::refusal::Refusal;
use super::{Routes, symbol};
use crate::SampleRate;

/// A sampled object takes pages of its own, so a denser rate can multiply the heap's size.
const DENSEST_RATE: u64 = 4096;

#[derive(Clone, Copy)]
enum Route {
    Redirect(&'static str),
    Index,
    Profile(View),
    FlameGraph,
    HeapText,
    Symbol,
    CommandLine,
    Figures(Figures),
    Rate,
    Control(fn() -> crate::Result<()>),
}

fn find(path: &str) -> Result<Route, Refusal> {
    let (directory, name) = path.rsplit_once('/').unwrap_or_default();
    let not_found = |text| Err(Refusal::new(StatusCode::NOT_FOUND, text));
    let unknown = || not_found("there is no such route; /debug/pprof/ lists them all");
    Ok(match (directory, name) {
        // These are relative, since a prefix may have been removed from the path.
        ("", "") => Route::Redirect("debug/pprof/"),
        (_, "pprof") => Route::Redirect("pprof/"),
        _ if !directory.ends_with("/pprof") => return unknown(),
        (_, "heap") if directory.ends_with("/jemalloc/pprof") => Route::HeapText,
        (_, "") if directory.ends_with("/jemalloc/pprof") => Route::Redirect("../../pprof/"),
        (_, "") => Route::Index,
        (_, "heap") => Route::Profile(View::Heap),
        (_, "allocs") => Route::Profile(View::Allocs),
        (_, "delta_heap") => Route::Profile(View::Delta),
        (_, "peak") => Route::Profile(View::Peak),
        (_, "leaks") => Route::Profile(View::Leaks),
        (_, "churn") => Route::Profile(View::Churn),
        (_, "flamegraph") => Route::FlameGraph,
        (_, "symbol") => Route::Symbol,
        (_, "cmdline") => Route::CommandLine,
        (_, "status") => Route::Figures(Figures::Status),
        (_, "stats") => Route::Figures(Figures::Stats),
        (_, "metrics") => Route::Figures(Figures::Metrics),
        (_, "pause") => Route::Control(crate::pause),
        (_, "resume") => Route::Control(crate::resume),
        (_, "reset") => Route::Control(crate::reset),
        (_, "reset_peak") => Route::Control(crate::reset_peak),
        (_, "rate") => Route::Rate,
        (_, "profile" | "goroutine" | "block" | "mutex" | "threadcreate" | "trace") => {
            return not_found(
                "this node has heap profiles only; turn the other kinds off in the scrape config",
            );
        }
        _ => return unknown(),
    })
}

fn check_method(route: Route, method: &Method) -> Result<(), Refusal> {
    let allowed = match route {
        Route::Control(_) | Route::Rate => "POST",
        Route::Symbol => "GET, HEAD, POST",
        _ => "GET, HEAD",
    };
    if allowed.split(", ").any(|name| method == name) {
        return Ok(());
    }
    let text = format!("this route takes {allowed}");
    Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, text).with(header::ALLOW, allowed))
}

pub(super) async fn answer<B>(
    routes: Routes,
    engine: Arc<Engine>,
    request: Request<B>,
) -> Response<Body>
where
    B: http_body::Body<Error: Display>,
{
    let outcome = try_answer(&routes, &engine, request).await;
    outcome.unwrap_or_else(Refusal::into_response)
}

async fn try_answer<B>(
    routes: &Routes,
    engine: &Arc<Engine>,
    request: Request<B>,
) -> Result<Response<Body>, Refusal>
where
    B: http_body::Body<Error: Display>,
{
    let (head, body) = request.into_parts();
    routes.access.check_token(&head.headers)?;
    let route = find(head.uri.path())?;
    check_method(route, &head.method)?;
    let mut query = Query::new(head.uri.query());
    let job = match route {
        Route::Redirect(target) => {
            let mut response = Body::small("").into_response(TEXT);
            *response.status_mut() = StatusCode::FOUND;
            let target = HeaderValue::from_static(target);
            response.headers_mut().insert(header::LOCATION, target);
            return Ok(response);
        }
        Route::Index => {
            let page = pages::index(routes.access.control);
            return Ok(Body::small(page).into_response("text/html; charset=utf-8"));
        }
        Route::CommandLine => {
            let answer = engine.outbox.add(pages::command_line());
            return Ok(Body::new(answer).into_response(TEXT));
        }
        Route::Symbol => {
            let body = symbol::answer(engine, &head, body, routes.idle).await?;
            return Ok(body.into_response(TEXT));
        }
        Route::Control(action) => {
            routes.access.check_control(&head.headers)?;
            query.finish()?;
            engine.turn().await?.run(move || Ok(action()?)).await?;
            Job::Figures(Figures::Status)
        }
        Route::Rate => {
            routes.access.check_control(&head.headers)?;
            let bytes = query.number("bytes", DENSEST_RATE..=1 << 40)?;
            query.finish()?;
            let missing = Refusal::bad("give the mean bytes between samples: `?bytes=524288`");
            let rate = SampleRate::from_bytes(bytes.ok_or(missing)?)?;
            let change = move || Ok(crate::reset_with_rate(rate)?);
            engine.turn().await?.run(change).await?;
            Job::Figures(Figures::Status)
        }
        Route::Profile(view) => Job::Profile(query.profile(view)?),
        Route::FlameGraph => Job::Profile(query.flame_graph()?),
        Route::HeapText => query.finish().map(|()| Job::HeapText)?,
        Route::Figures(mut figures) => {
            if figures == Figures::Stats && query.number("full", 0..=1)? == Some(1) {
                figures = Figures::AllStats;
            }
            query.finish().map(|()| Job::Figures(figures))?
        }
    };
    let mut response = Body::new(engine.share(job).await?).into_response(job.content_type());
    if matches!(job, Job::Profile(question) if question.format == Format::Pprof) {
        let name = head.uri.path().rsplit('/').next().unwrap_or_default();
        if let Ok(value) = format!("attachment; filename=\"{name}.pb.gz\"").try_into() {
            let headers = response.headers_mut();
            headers.insert(header::CONTENT_DISPOSITION, value);
        }
    }
    Ok(response)
}
