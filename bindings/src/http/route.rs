//! From a request to its answer.

use std::fmt::Display;
use std::sync::Arc;

use ::http::{HeaderValue, Method, Request, Response, StatusCode, header};
use jemalloc_profile::View;
use jemalloc_profile::internal::query::{Format, Query};
use jemalloc_profile::internal::views::{Span, VIEWS, ViewSpec};

use super::body::{Body, TEXT};
use super::engine::Engine;
use super::error::HttpError;
use super::job::Job;
use super::pages::{self, StatusPage};
use super::params::Params;
use super::{Routes, symbol};
use crate::ffi::control::{self, SampleRate};
use crate::views::reset_peak;

/// A sampled object takes twice its size and a record, so a denser rate can multiply the heap's size.
const DENSEST_RATE: u64 = 4096;

#[derive(Clone, Copy)]
enum Route {
    Redirect(&'static str),
    Viewer,
    Profile(&'static ViewSpec),
    FlameGraph,
    HeapText,
    Symbol,
    CommandLine,
    StatusPage(StatusPage),
    Rate,
    Mark,
    Control(fn() -> crate::error::Result<()>),
}

fn find(path: &str) -> Result<Route, HttpError> {
    let (directory, name) = path.rsplit_once('/').unwrap_or_default();
    let not_found = |text: String| Err(HttpError::new(StatusCode::NOT_FOUND, text));
    let unknown = || {
        let views: Vec<_> = VIEWS.iter().map(|spec| spec.name).collect();
        not_found(format!(
            "there is no such route; /debug/pprof/ is the viewer, and under it are {}, flamegraph, \
             status, stats and metrics",
            views.join(", ")
        ))
    };
    Ok(match (directory, name) {
        // These are relative, since a prefix may have been removed from the path.
        ("", "") => Route::Redirect("debug/pprof/"),
        (_, "pprof") => Route::Redirect("pprof/"),
        _ if !directory.ends_with("/pprof") => return unknown(),
        (_, "heap") if directory.ends_with("/jemalloc/pprof") => Route::HeapText,
        (_, "") if directory.ends_with("/jemalloc/pprof") => Route::Redirect("../../pprof/"),
        (_, "") => Route::Viewer,
        (_, "flamegraph") => Route::FlameGraph,
        (_, "symbol") => Route::Symbol,
        (_, "cmdline") => Route::CommandLine,
        (_, "status") => Route::StatusPage(StatusPage::Status),
        (_, "stats") => Route::StatusPage(StatusPage::Stats),
        (_, "metrics") => Route::StatusPage(StatusPage::Metrics),
        (_, "pause") => Route::Control(control::pause),
        (_, "resume") => Route::Control(control::resume),
        (_, "reset") => Route::Control(control::reset),
        (_, "reset_peak") => Route::Control(reset_peak),
        (_, "mark") => Route::Mark,
        (_, "rate") => Route::Rate,
        (_, "profile" | "goroutine" | "block" | "mutex" | "threadcreate" | "trace") => {
            return not_found(
                "this node has heap profiles only; turn the other kinds off in the scrape config"
                    .into(),
            );
        }
        _ => return ViewSpec::named(name).map_or_else(unknown, |spec| Ok(Route::Profile(spec))),
    })
}

fn check_method(route: Route, method: &Method) -> Result<(), HttpError> {
    let allowed = match route {
        Route::Control(_) | Route::Rate | Route::Mark => "POST",
        Route::Symbol => "GET, HEAD, POST",
        _ => "GET, HEAD",
    };
    if allowed.split(", ").any(|name| method == name) {
        return Ok(());
    }
    let text = format!("this route takes {allowed}");
    Err(HttpError::new(StatusCode::METHOD_NOT_ALLOWED, text).with(header::ALLOW, allowed))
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
    outcome.unwrap_or_else(HttpError::into_response)
}

async fn try_answer<B>(
    routes: &Routes,
    engine: &Arc<Engine>,
    request: Request<B>,
) -> Result<Response<Body>, HttpError>
where
    B: http_body::Body<Error: Display>,
{
    let (head, body) = request.into_parts();
    routes.access.check_token(&head.headers)?;
    let route = find(head.uri.path())?;
    check_method(route, &head.method)?;
    let mut params = Params::new(head.uri.query());
    let profile = |query: Query| {
        // The program's name without its version, so that a scraper is the same after an upgrade.
        let agent = head
            .headers
            .get(header::USER_AGENT)
            .and_then(|it| it.to_str().ok());
        let name = agent.and_then(|it| it.split('/').next());
        let reader = name
            .filter(|_| query.spec.span == Span::SinceLast)
            .unwrap_or_default()
            .to_owned();
        let (query, is_head) = (Arc::new(query), head.method == Method::HEAD);
        Job::Profile {
            query,
            is_head,
            reader,
        }
    };
    let job = match route {
        Route::Redirect(target) => {
            let mut response = Body::small("").into_response(TEXT);
            *response.status_mut() = StatusCode::FOUND;
            let target = HeaderValue::from_static(target);
            response.headers_mut().insert(header::LOCATION, target);
            return Ok(response);
        }
        Route::Viewer => {
            let page = jemalloc_prof_viewer::page(&[]);
            let body = Body::new(engine.outbox.add(page.html.into()));
            let mut response = body.into_response("text/html; charset=utf-8");
            if let Ok(policy) = page.policy.try_into() {
                (response.headers_mut()).insert(header::CONTENT_SECURITY_POLICY, policy);
            }
            return Ok(response);
        }
        Route::CommandLine => {
            let line = pages::command_line(routes.access.has_token());
            let answer = engine.outbox.add(line);
            return Ok(Body::new(answer).into_response(TEXT));
        }
        Route::Symbol => {
            let body = symbol::answer(engine, &head, body, routes.idle).await?;
            return Ok(body.into_response(TEXT));
        }
        Route::Control(action) => {
            routes.access.check_control(&head.headers)?;
            params.finish()?;
            engine.permit().await?.run(move || Ok(action()?)).await?;
            Job::StatusPage(StatusPage::Status)
        }
        Route::Rate => {
            routes.access.check_control(&head.headers)?;
            let bytes = params.number("bytes", DENSEST_RATE..=1 << 40)?;
            params.finish()?;
            let missing = HttpError::bad("give the mean bytes between samples: `?bytes=524288`");
            let rate = SampleRate::from_bytes(bytes.ok_or(missing)?)?;
            let change = move || Ok(control::reset_with_rate(rate)?);
            engine.permit().await?.run(change).await?;
            Job::StatusPage(StatusPage::Status)
        }
        // Another site's page can POST here, but cannot add a header.
        Route::Mark if !head.headers.contains_key("x-viewer") => {
            return Err(HttpError::new(
                StatusCode::FORBIDDEN,
                "only this node's viewer may mark",
            ));
        }
        Route::Mark => params.finish().map(|()| Job::Mark)?,
        Route::Profile(spec) if (spec.view, spec.span) == (View::Heap, Span::InstantOrWindow) => {
            let mark = params.number("mark", 0..=u64::MAX)?;
            let query = params.query(spec, Format::Pprof)?;
            match (mark, query.window) {
                (None, _) => profile(query),
                (Some(id), None) => Job::SinceMark(Arc::new(query), id),
                _ => return Err(HttpError::bad("give `mark` or `seconds`, not both")),
            }
        }
        Route::Profile(spec) => profile(params.query(spec, Format::Pprof)?),
        Route::FlameGraph => profile(params.flame_graph()?),
        Route::HeapText => params.finish().map(|()| Job::HeapText)?,
        Route::StatusPage(mut page) => {
            if page == StatusPage::Stats && params.number("full", 0..=1)? == Some(1) {
                page = StatusPage::AllStats;
            }
            params.finish().map(|()| Job::StatusPage(page))?
        }
    };
    let mut response =
        Body::new(engine.share(job.clone()).await?).into_response(job.content_type());
    if matches!(job, Job::Profile { query, .. } | Job::SinceMark(query, _) if query.format == Format::Pprof)
    {
        let name = head.uri.path().rsplit('/').next().unwrap_or_default();
        if let Ok(value) = format!("attachment; filename=\"{name}.pb.gz\"").try_into() {
            let headers = response.headers_mut();
            headers.insert(header::CONTENT_DISPOSITION, value);
        }
    }
    Ok(response)
}
