//! Frozen: every public item of this release, as `list_api.py` printed it. Never edit it.
//! If a line does not compile, code that was written against this release does not either.
#![allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]

// jemalloc_prof::Churn
const _: () = { fn f(_: &jemalloc_prof::Churn) {} };
const _: () = { fn f(a0: std::time::Duration) -> jemalloc_prof::Result<jemalloc_profile::Profile> { <jemalloc_prof::Churn>::measure(a0) } };
const _: () = { fn f() -> jemalloc_prof::Result<jemalloc_prof::Churn> { <jemalloc_prof::Churn>::start() } };
const _: () = { fn f<'this>(a0: &'this mut jemalloc_prof::Churn) -> jemalloc_prof::Result<()> { <jemalloc_prof::Churn>::update(a0) } };
const _: () = { fn f(a0: jemalloc_prof::Churn) -> jemalloc_prof::Result<jemalloc_profile::Profile> { <jemalloc_prof::Churn>::finish(a0) } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::fmt::Debug>() {} fn f() { has::<jemalloc_prof::Churn>() } };

// jemalloc_prof::Column
const _: () = { fn f(x: jemalloc_prof::Column) -> jemalloc_profile::Column { x } };

// jemalloc_prof::Context
const _: () = { fn f(_: &jemalloc_prof::Context) {} };
const _: () = { fn f() -> jemalloc_prof::Context { <jemalloc_prof::Context>::current() } };
const _: () = { fn f<'this, R>(a0: &'this jemalloc_prof::Context, a1: impl std::ops::FnOnce() -> R) -> R { <jemalloc_prof::Context>::scope::<R>(a0, a1) } };
const _: () = { fn f<F>(a0: jemalloc_prof::Context, a1: F) -> jemalloc_prof::Instrumented<<F as std::future::IntoFuture>::IntoFuture> where F: std::future::IntoFuture { <jemalloc_prof::Context>::instrument::<F>(a0, a1) } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::default::Default + std::fmt::Debug>() {} fn f() { has::<jemalloc_prof::Context>() } };

// jemalloc_prof::Dump
const _: () = { fn f(_: &jemalloc_prof::Dump) {} };
const _: () = { fn f<'this>(a0: &'this jemalloc_prof::Dump) -> jemalloc_prof::DumpCause { <jemalloc_prof::Dump>::cause(a0) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_prof::Dump) -> std::time::SystemTime { <jemalloc_prof::Dump>::time(a0) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_prof::Dump) -> &'this [u8] { <jemalloc_prof::Dump>::bytes(a0) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_prof::Dump) -> jemalloc_prof::Result<jemalloc_profile::Profile> { <jemalloc_prof::Dump>::profile(a0) } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::fmt::Debug>() {} fn f() { has::<jemalloc_prof::Dump>() } };

// jemalloc_prof::DumpCause
const _: () = { fn f(_: &jemalloc_prof::DumpCause) {} };
const _: () = { fn f() -> jemalloc_prof::DumpCause { jemalloc_prof::DumpCause::Interval } };
const _: () = { fn f() -> jemalloc_prof::DumpCause { jemalloc_prof::DumpCause::HighWater } };
const _: () = { fn f() -> jemalloc_prof::DumpCause { jemalloc_prof::DumpCause::Exit } };
const _: () = { fn f(x: &jemalloc_prof::DumpCause) { match x { jemalloc_prof::DumpCause::Interval { .. } => {} jemalloc_prof::DumpCause::HighWater { .. } => {} jemalloc_prof::DumpCause::Exit { .. } => {} _ => {} } } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::marker::Copy + std::fmt::Debug + std::cmp::PartialEq + std::cmp::Eq + std::hash::Hash>() {} fn f() { has::<jemalloc_prof::DumpCause>() } };

// jemalloc_prof::DumpHook
const _: () = { fn f(_: &jemalloc_prof::DumpHook) {} };
const _: () = { const fn f() -> jemalloc_prof::DumpHook { <jemalloc_prof::DumpHook>::new() } };
const _: () = { const fn f(a0: jemalloc_prof::DumpHook, a1: usize) -> jemalloc_prof::DumpHook { <jemalloc_prof::DumpHook>::every(a0, a1) } };
const _: () = { const fn f(a0: jemalloc_prof::DumpHook) -> jemalloc_prof::DumpHook { <jemalloc_prof::DumpHook>::on_high_water(a0) } };
const _: () = { const fn f(a0: jemalloc_prof::DumpHook) -> jemalloc_prof::DumpHook { <jemalloc_prof::DumpHook>::at_exit(a0) } };
const _: () = { const fn f(a0: jemalloc_prof::DumpHook, a1: usize) -> jemalloc_prof::DumpHook { <jemalloc_prof::DumpHook>::queue_bytes(a0, a1) } };
const _: () = { fn f(a0: jemalloc_prof::DumpHook, a1: impl std::ops::FnMut(&jemalloc_prof::Dump) + std::marker::Send + 'static) -> jemalloc_prof::Result<jemalloc_prof::InstalledDumpHook> { <jemalloc_prof::DumpHook>::install(a0, a1) } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::fmt::Debug + std::default::Default>() {} fn f() { has::<jemalloc_prof::DumpHook>() } };

// jemalloc_prof::Error
const _: () = { fn f(_: &jemalloc_prof::Error) {} };
const _: () = { fn f() -> jemalloc_prof::Error { jemalloc_prof::Error::Unpatched } };
const _: () = { fn f() -> jemalloc_prof::Error { jemalloc_prof::Error::NotCompiledIn } };
const _: () = { fn f() -> jemalloc_prof::Error { jemalloc_prof::Error::OffAtStartup } };
const _: () = { fn f() -> jemalloc_prof::Error { jemalloc_prof::Error::NoStats } };
const _: () = { fn f() -> jemalloc_prof::Error { jemalloc_prof::Error::PeakOff } };
const _: () = { fn f() -> jemalloc_prof::Error { jemalloc_prof::Error::Paused } };
const _: () = { fn f() -> jemalloc_prof::Error { jemalloc_prof::Error::NotGlobalAllocator } };
const _: () = { fn f(x: &jemalloc_prof::Error) -> *const usize { let jemalloc_prof::Error::BufferTooSmall { needed: y, .. } = x else { panic!() }; y } };
const _: () = { fn f() -> jemalloc_prof::Error { jemalloc_prof::Error::BufferTooSmall { needed: panic!() } } };
const _: () = { fn f(x: &jemalloc_prof::Error) -> *const std::io::Error { let jemalloc_prof::Error::Writer { 0: y, .. } = x else { panic!() }; y } };
const _: () = { fn f() -> jemalloc_prof::Error { jemalloc_prof::Error::Writer(panic!()) } };
const _: () = { fn f() -> jemalloc_prof::Error { jemalloc_prof::Error::OutOfMemory } };
const _: () = { fn f() -> jemalloc_prof::Error { jemalloc_prof::Error::InsideHook } };
const _: () = { fn f(x: &jemalloc_prof::Error) -> *const std::string::String { let jemalloc_prof::Error::Invalid { 0: y, .. } = x else { panic!() }; y } };
const _: () = { fn f() -> jemalloc_prof::Error { jemalloc_prof::Error::Invalid(panic!()) } };
const _: () = { fn f(x: &jemalloc_prof::Error) -> *const std::string::String { let jemalloc_prof::Error::Io { action: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_prof::Error) -> *const std::io::Error { let jemalloc_prof::Error::Io { source: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_prof::Error) { match x { jemalloc_prof::Error::Unpatched { .. } => {} jemalloc_prof::Error::NotCompiledIn { .. } => {} jemalloc_prof::Error::OffAtStartup { .. } => {} jemalloc_prof::Error::NoStats { .. } => {} jemalloc_prof::Error::PeakOff { .. } => {} jemalloc_prof::Error::Paused { .. } => {} jemalloc_prof::Error::NotGlobalAllocator { .. } => {} jemalloc_prof::Error::BufferTooSmall { .. } => {} jemalloc_prof::Error::Writer { .. } => {} jemalloc_prof::Error::OutOfMemory { .. } => {} jemalloc_prof::Error::InsideHook { .. } => {} jemalloc_prof::Error::Invalid { .. } => {} jemalloc_prof::Error::Io { .. } => {} _ => {} } } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::fmt::Debug + std::fmt::Display + std::error::Error>() {} fn f() { has::<jemalloc_prof::Error>() } };

// jemalloc_prof::Estimate
const _: () = { fn f(x: jemalloc_prof::Estimate) -> jemalloc_profile::Estimate { x } };

// jemalloc_prof::Event
const _: () = { fn f<'a>(_: &jemalloc_prof::Event<'a>) {} };
const _: () = { fn f<'a, 'this>(a0: &'this jemalloc_prof::Event<'a>) -> jemalloc_prof::EventKind { <jemalloc_prof::Event<'a>>::kind(a0) } };
const _: () = { fn f<'a, 'this>(a0: &'this jemalloc_prof::Event<'a>) -> u64 { <jemalloc_prof::Event<'a>>::id(a0) } };
const _: () = { fn f<'a, 'this>(a0: &'this jemalloc_prof::Event<'a>) -> usize { <jemalloc_prof::Event<'a>>::address(a0) } };
const _: () = { fn f<'a, 'this>(a0: &'this jemalloc_prof::Event<'a>) -> usize { <jemalloc_prof::Event<'a>>::size(a0) } };
const _: () = { fn f<'a, 'this>(a0: &'this jemalloc_prof::Event<'a>) -> usize { <jemalloc_prof::Event<'a>>::usable_size(a0) } };
const _: () = { fn f<'a, 'this>(a0: &'this jemalloc_prof::Event<'a>) -> f64 { <jemalloc_prof::Event<'a>>::weight(a0) } };
const _: () = { fn f<'a, 'this>(a0: &'this jemalloc_prof::Event<'a>) -> u64 { <jemalloc_prof::Event<'a>>::thread(a0) } };
const _: () = { fn f<'a, 'this>(a0: &'this jemalloc_prof::Event<'a>) -> std::time::Duration { <jemalloc_prof::Event<'a>>::time(a0) } };
const _: () = { fn f<'a, 'this>(a0: &'this jemalloc_prof::Event<'a>) -> std::time::Duration { <jemalloc_prof::Event<'a>>::age(a0) } };
const _: () = { fn f<'a, 'this>(a0: &'this jemalloc_prof::Event<'a>) -> &'a [usize] { <jemalloc_prof::Event<'a>>::stack(a0) } };
const _: () = { fn has<'a, X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::marker::Copy + std::fmt::Debug>() {} fn f<'a>() { has::<jemalloc_prof::Event<'a>>() } };

// jemalloc_prof::EventKind
const _: () = { fn f(_: &jemalloc_prof::EventKind) {} };
const _: () = { fn f() -> jemalloc_prof::EventKind { jemalloc_prof::EventKind::Alloc } };
const _: () = { fn f() -> jemalloc_prof::EventKind { jemalloc_prof::EventKind::Free } };
const _: () = { fn f(x: &jemalloc_prof::EventKind) { match x { jemalloc_prof::EventKind::Alloc { .. } => {} jemalloc_prof::EventKind::Free { .. } => {} _ => {} } } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::marker::Copy + std::fmt::Debug + std::cmp::PartialEq + std::cmp::Eq + std::hash::Hash>() {} fn f() { has::<jemalloc_prof::EventKind>() } };

// jemalloc_prof::Events
const _: () = { fn f(_: &jemalloc_prof::Events) {} };
const _: () = { fn f(a0: usize) -> jemalloc_prof::Result<jemalloc_prof::Events> { <jemalloc_prof::Events>::subscribe(a0) } };
const _: () = { fn f<'this>(a0: &'this mut jemalloc_prof::Events) -> std::option::Option<jemalloc_prof::Event<'this>> { <jemalloc_prof::Events>::try_recv(a0) } };
const _: () = { fn f<'this>(a0: &'this mut jemalloc_prof::Events, a1: std::time::Duration) -> std::option::Option<jemalloc_prof::Event<'this>> { <jemalloc_prof::Events>::recv_timeout(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_prof::Events) -> u64 { <jemalloc_prof::Events>::dropped(a0) } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::ops::Drop + std::fmt::Debug>() {} fn f() { has::<jemalloc_prof::Events>() } };

// jemalloc_prof::Frame
const _: () = { fn f(_: &jemalloc_prof::Frame) {} };
const _: () = { fn f(a0: &str) -> jemalloc_prof::Frame { <jemalloc_prof::Frame>::new(a0) } };
const _: () = { fn f(a0: &str, a1: &str, a2: u32) -> jemalloc_prof::Frame { <jemalloc_prof::Frame>::with_location(a0, a1, a2) } };
const _: () = { fn f<R>(a0: jemalloc_prof::Frame, a1: impl std::ops::FnOnce() -> R) -> R { <jemalloc_prof::Frame>::scope::<R>(a0, a1) } };
const _: () = { fn f<F>(a0: jemalloc_prof::Frame, a1: F) -> jemalloc_prof::Instrumented<<F as std::future::IntoFuture>::IntoFuture> where F: std::future::IntoFuture { <jemalloc_prof::Frame>::instrument::<F>(a0, a1) } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::marker::Copy + std::cmp::PartialEq + std::cmp::Eq + std::hash::Hash + std::fmt::Debug>() {} fn f() { has::<jemalloc_prof::Frame>() } };

// jemalloc_prof::InstalledDumpHook
const _: () = { fn f(_: &jemalloc_prof::InstalledDumpHook) {} };
const _: () = { fn f<'this>(a0: &'this jemalloc_prof::InstalledDumpHook) -> u64 { <jemalloc_prof::InstalledDumpHook>::dropped(a0) } };
const _: () = { fn f(a0: jemalloc_prof::InstalledDumpHook) -> jemalloc_prof::Result<()> { <jemalloc_prof::InstalledDumpHook>::remove(a0) } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::marker::Copy + std::fmt::Debug>() {} fn f() { has::<jemalloc_prof::InstalledDumpHook>() } };

// jemalloc_prof::Instrumented
const _: () = { fn f<F>(_: &jemalloc_prof::Instrumented<F>) {} };
const _: () = { fn has<F, X: ?Sized + std::marker::Send>() where F: std::marker::Send {} fn f<F>() where F: std::marker::Send { has::<F, jemalloc_prof::Instrumented<F>>() } };
const _: () = { fn has<F, X: ?Sized + std::marker::Sync>() where F: std::marker::Sync {} fn f<F>() where F: std::marker::Sync { has::<F, jemalloc_prof::Instrumented<F>>() } };
const _: () = { fn has<F, X: ?Sized + std::marker::Unpin>() where F: std::marker::Unpin {} fn f<F>() where F: std::marker::Unpin { has::<F, jemalloc_prof::Instrumented<F>>() } };
const _: () = { fn has<F, X: ?Sized + std::panic::UnwindSafe>() where F: std::panic::UnwindSafe {} fn f<F>() where F: std::panic::UnwindSafe { has::<F, jemalloc_prof::Instrumented<F>>() } };
const _: () = { fn has<F, X: ?Sized + std::panic::RefUnwindSafe>() where F: std::panic::RefUnwindSafe {} fn f<F>() where F: std::panic::RefUnwindSafe { has::<F, jemalloc_prof::Instrumented<F>>() } };
const _: () = { fn has<F, X: ?Sized + std::fmt::Debug>() where F: std::fmt::Debug {} fn f<F>() where F: std::fmt::Debug { has::<F, jemalloc_prof::Instrumented<F>>() } };
const _: () = { fn has<F, X: ?Sized + std::future::Future<Output = <F as std::future::Future>::Output>>() where F: std::future::Future {} fn f<F>() where F: std::future::Future { has::<F, jemalloc_prof::Instrumented<F>>() } };
const _: () = { fn has<F, X: ?Sized + std::ops::Drop>() {} fn f<F>() { has::<F, jemalloc_prof::Instrumented<F>>() } };

// jemalloc_prof::Jemalloc
const _: () = { fn f(_: &jemalloc_prof::Jemalloc) {} };
const _: () = { fn f() -> jemalloc_prof::Jemalloc { jemalloc_prof::Jemalloc } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::marker::Copy + std::fmt::Debug + std::default::Default + std::alloc::GlobalAlloc>() {} fn f() { has::<jemalloc_prof::Jemalloc>() } };

// jemalloc_prof::Key
const _: () = { fn f(x: jemalloc_prof::Key) -> jemalloc_profile::Key { x } };

// jemalloc_prof::Label
const _: () = { fn f(_: &jemalloc_prof::Label) {} };
const _: () = { fn f(a0: &str, a1: &str) -> jemalloc_prof::Label { <jemalloc_prof::Label>::new(a0, a1) } };
const _: () = { fn f<R>(a0: jemalloc_prof::Label, a1: impl std::ops::FnOnce() -> R) -> R { <jemalloc_prof::Label>::scope::<R>(a0, a1) } };
const _: () = { fn f<F>(a0: jemalloc_prof::Label, a1: F) -> jemalloc_prof::Instrumented<<F as std::future::IntoFuture>::IntoFuture> where F: std::future::IntoFuture { <jemalloc_prof::Label>::instrument::<F>(a0, a1) } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::marker::Copy + std::cmp::PartialEq + std::cmp::Eq + std::hash::Hash + std::fmt::Debug>() {} fn f() { has::<jemalloc_prof::Label>() } };

// jemalloc_prof::Leaks
const _: () = { fn f(_: &jemalloc_prof::Leaks) {} };
const _: () = { fn f() -> jemalloc_prof::Leaks { <jemalloc_prof::Leaks>::new() } };
const _: () = { fn f() -> jemalloc_prof::Result<jemalloc_prof::Leaks> { <jemalloc_prof::Leaks>::from_now() } };
const _: () = { fn f(a0: jemalloc_prof::Leaks) -> jemalloc_prof::Result<jemalloc_prof::Leaks> { <jemalloc_prof::Leaks>::until_now(a0) } };
const _: () = { fn f(a0: jemalloc_prof::Leaks, a1: std::time::Duration) -> jemalloc_prof::Leaks { <jemalloc_prof::Leaks>::after_startup(a0, a1) } };
const _: () = { fn f(a0: jemalloc_prof::Leaks, a1: std::time::Duration) -> jemalloc_prof::Leaks { <jemalloc_prof::Leaks>::older_than(a0, a1) } };
const _: () = { fn f(a0: jemalloc_prof::Leaks, a1: &str) -> jemalloc_prof::Leaks { <jemalloc_prof::Leaks>::suppress(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_prof::Leaks) -> jemalloc_prof::Result<jemalloc_profile::Profile> { <jemalloc_prof::Leaks>::profile(a0) } };
const _: () = { fn f(a0: jemalloc_prof::Leaks) -> jemalloc_prof::Result<()> { <jemalloc_prof::Leaks>::report_at_exit(a0) } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::fmt::Debug + std::default::Default>() {} fn f() { has::<jemalloc_prof::Leaks>() } };

// jemalloc_prof::MAX_DEPTH
const _: () = { const C: usize = jemalloc_prof::MAX_DEPTH; };

// jemalloc_prof::MAX_NAMES
const _: () = { const C: usize = jemalloc_prof::MAX_NAMES; };

// jemalloc_prof::Names
const _: () = { fn f(x: jemalloc_prof::Names) -> jemalloc_profile::Names { x } };

// jemalloc_prof::Problem
const _: () = { fn f(_: &jemalloc_prof::Problem) {} };
const _: () = { fn f() -> jemalloc_prof::Problem { jemalloc_prof::Problem::Unpatched } };
const _: () = { fn f() -> jemalloc_prof::Problem { jemalloc_prof::Problem::NotCompiledIn } };
const _: () = { fn f() -> jemalloc_prof::Problem { jemalloc_prof::Problem::OffAtStartup } };
const _: () = { fn f() -> jemalloc_prof::Problem { jemalloc_prof::Problem::InsideHook } };
const _: () = { fn f() -> jemalloc_prof::Problem { jemalloc_prof::Problem::NotGlobalAllocator } };
const _: () = { fn f() -> jemalloc_prof::Problem { jemalloc_prof::Problem::Paused } };
const _: () = { fn f() -> jemalloc_prof::Problem { jemalloc_prof::Problem::WasPaused } };
const _: () = { fn f() -> jemalloc_prof::Problem { jemalloc_prof::Problem::ThreadOff } };
const _: () = { fn f() -> jemalloc_prof::Problem { jemalloc_prof::Problem::NewThreadsOff } };
const _: () = { fn f() -> jemalloc_prof::Problem { jemalloc_prof::Problem::IgnoredVariable } };
const _: () = { fn f() -> jemalloc_prof::Problem { jemalloc_prof::Problem::IgnoredSymbol } };
const _: () = { fn f() -> jemalloc_prof::Problem { jemalloc_prof::Problem::TotalsFull } };
const _: () = { fn f() -> jemalloc_prof::Problem { jemalloc_prof::Problem::NotMalloc } };
const _: () = { fn f(x: &jemalloc_prof::Problem) { match x { jemalloc_prof::Problem::Unpatched { .. } => {} jemalloc_prof::Problem::NotCompiledIn { .. } => {} jemalloc_prof::Problem::OffAtStartup { .. } => {} jemalloc_prof::Problem::InsideHook { .. } => {} jemalloc_prof::Problem::NotGlobalAllocator { .. } => {} jemalloc_prof::Problem::Paused { .. } => {} jemalloc_prof::Problem::WasPaused { .. } => {} jemalloc_prof::Problem::ThreadOff { .. } => {} jemalloc_prof::Problem::NewThreadsOff { .. } => {} jemalloc_prof::Problem::IgnoredVariable { .. } => {} jemalloc_prof::Problem::IgnoredSymbol { .. } => {} jemalloc_prof::Problem::TotalsFull { .. } => {} jemalloc_prof::Problem::NotMalloc { .. } => {} _ => {} } } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::marker::Copy + std::fmt::Debug + std::cmp::PartialEq + std::cmp::Eq + std::fmt::Display>() {} fn f() { has::<jemalloc_prof::Problem>() } };

// jemalloc_prof::Profile
const _: () = { fn f(x: jemalloc_prof::Profile) -> jemalloc_profile::Profile { x } };

// jemalloc_prof::Result
const _: () = { fn f<T, E>(x: *mut jemalloc_prof::Result<T, E>) -> *mut std::result::Result<T, E> { x } };

// jemalloc_prof::SampleRate
const _: () = { fn f(_: &jemalloc_prof::SampleRate) {} };
const _: () = { const C: jemalloc_prof::SampleRate = <jemalloc_prof::SampleRate>::DEFAULT; };
const _: () = { const C: jemalloc_prof::SampleRate = <jemalloc_prof::SampleRate>::ALL; };
const _: () = { fn f(a0: u64) -> jemalloc_prof::Result<jemalloc_prof::SampleRate> { <jemalloc_prof::SampleRate>::from_bytes(a0) } };
const _: () = { const fn f(a0: jemalloc_prof::SampleRate) -> u64 { <jemalloc_prof::SampleRate>::bytes(a0) } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::marker::Copy + std::fmt::Debug + std::cmp::PartialEq + std::cmp::Eq + std::cmp::PartialOrd + std::cmp::Ord + std::hash::Hash + std::default::Default + std::fmt::Display>() {} fn f() { has::<jemalloc_prof::SampleRate>() } };

// jemalloc_prof::Server
#[cfg(feature = "http")] const _: () = { fn f(_: &jemalloc_prof::Server) {} };
#[cfg(feature = "http")] const _: () = { fn f<'this>(a0: &'this jemalloc_prof::Server) -> std::net::SocketAddr { <jemalloc_prof::Server>::local_addr(a0) } };
#[cfg(feature = "http")] const _: () = { fn f(a0: jemalloc_prof::Server) { <jemalloc_prof::Server>::shutdown(a0) } };
#[cfg(feature = "http")] const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::fmt::Debug>() {} fn f() { has::<jemalloc_prof::Server>() } };

// jemalloc_prof::Stats
const _: () = { fn f(_: &jemalloc_prof::Stats) {} };
const _: () = { fn f(x: &jemalloc_prof::Stats) -> *const u64 { let jemalloc_prof::Stats { allocated: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_prof::Stats) -> *const u64 { let jemalloc_prof::Stats { active: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_prof::Stats) -> *const u64 { let jemalloc_prof::Stats { resident: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_prof::Stats) -> *const u64 { let jemalloc_prof::Stats { metadata: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_prof::Stats) -> *const u64 { let jemalloc_prof::Stats { mapped: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_prof::Stats) -> *const u64 { let jemalloc_prof::Stats { retained: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_prof::Stats) -> *const std::option::Option<u64> { let jemalloc_prof::Stats { rss: y, .. } = x else { panic!() }; y } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::marker::Copy + std::fmt::Debug + std::default::Default + std::cmp::PartialEq + std::cmp::Eq>() {} fn f() { has::<jemalloc_prof::Stats>() } };

// jemalloc_prof::Status
const _: () = { fn f(_: &jemalloc_prof::Status) {} };
const _: () = { fn f(x: &jemalloc_prof::Status) -> *const std::vec::Vec<jemalloc_prof::Problem> { let jemalloc_prof::Status { problems: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_prof::Status) -> *const bool { let jemalloc_prof::Status { available: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_prof::Status) -> *const bool { let jemalloc_prof::Status { sampling: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_prof::Status) -> *const jemalloc_prof::SampleRate { let jemalloc_prof::Status { rate: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_prof::Status) -> *const std::time::Duration { let jemalloc_prof::Status { sampling_for: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_prof::Status) -> *const bool { let jemalloc_prof::Status { is_global_allocator: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_prof::Status) -> *const bool { let jemalloc_prof::Status { is_malloc: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_prof::Status) -> *const &'static str { let jemalloc_prof::Status { conf_variable: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_prof::Status) -> *const &'static str { let jemalloc_prof::Status { unwinder: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_prof::Status) -> *const u64 { let jemalloc_prof::Status { stacks: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_prof::Status) -> *const u64 { let jemalloc_prof::Status { samples: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_prof::Status) -> *const u64 { let jemalloc_prof::Status { truncated_backtraces: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_prof::Status) -> *const u64 { let jemalloc_prof::Status { short_backtraces: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_prof::Status) -> *const u64 { let jemalloc_prof::Status { nested_events: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_prof::Status) -> *const u64 { let jemalloc_prof::Status { record_bytes: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_prof::Status) -> *const u64 { let jemalloc_prof::Status { padding_bytes: y, .. } = x else { panic!() }; y } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::fmt::Debug + std::default::Default + std::fmt::Display>() {} fn f() { has::<jemalloc_prof::Status>() } };

// jemalloc_prof::Worker
const _: () = { fn f(_: &jemalloc_prof::Worker) {} };
const _: () = { fn f<'this>(a0: &'this jemalloc_prof::Worker) -> u64 { <jemalloc_prof::Worker>::delivered(a0) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_prof::Worker) -> u64 { <jemalloc_prof::Worker>::failures(a0) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_prof::Worker) -> std::option::Option<std::string::String> { <jemalloc_prof::Worker>::last_error(a0) } };
const _: () = { fn f(a0: jemalloc_prof::Worker) { <jemalloc_prof::Worker>::stop(a0) } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::fmt::Debug>() {} fn f() { has::<jemalloc_prof::Worker>() } };

// jemalloc_prof::dump
const _: () = { fn f() -> jemalloc_prof::Result<std::vec::Vec<u8>> { jemalloc_prof::dump() } };

// jemalloc_prof::dump_into
const _: () = { fn f(a0: &mut [u8]) -> jemalloc_prof::Result<usize> { jemalloc_prof::dump_into(a0) } };

// jemalloc_prof::dump_to
const _: () = { fn f(a0: impl std::io::Write) -> jemalloc_prof::Result<u64> { jemalloc_prof::dump_to(a0) } };

// jemalloc_prof::hooks::BACKTRACE
const _: () = { fn f() -> *const jemalloc_prof::hooks::HookStack<dyn jemalloc_prof::hooks::BacktraceHook> { &raw const jemalloc_prof::hooks::BACKTRACE } };

// jemalloc_prof::hooks::Backtrace
const _: () = { fn f<'a>(_: &jemalloc_prof::hooks::Backtrace<'a>) {} };
const _: () = { fn f<'any, 'this>(a0: &'this mut jemalloc_prof::hooks::Backtrace<'any>) { <jemalloc_prof::hooks::Backtrace<'any>>::walk(a0) } };
const _: () = { fn f<'any, 'this>(a0: &'this mut jemalloc_prof::hooks::Backtrace<'any>, a1: jemalloc_prof::Frame) -> bool { <jemalloc_prof::hooks::Backtrace<'any>>::push(a0, a1) } };
const _: () = { fn f<'any, 'this>(a0: &'this mut jemalloc_prof::hooks::Backtrace<'any>, a1: usize) -> bool { <jemalloc_prof::hooks::Backtrace<'any>>::push_address(a0, a1) } };
const _: () = { fn f<'any, 'this>(a0: &'this jemalloc_prof::hooks::Backtrace<'any>) -> usize { <jemalloc_prof::hooks::Backtrace<'any>>::remaining(a0) } };
const _: () = { fn has<'a, X: ?Sized + std::marker::Unpin>() {} fn f<'a>() { has::<jemalloc_prof::hooks::Backtrace<'a>>() } };
const _: () = { fn has<'any, X: ?Sized + std::fmt::Debug>() {} fn f<'any>() { has::<jemalloc_prof::hooks::Backtrace<'any>>() } };

// jemalloc_prof::hooks::BacktraceHook
const _: () = { struct S; unsafe impl jemalloc_prof::hooks::BacktraceHook for S { fn backtrace(self: &Self, backtrace: &mut jemalloc_prof::hooks::Backtrace<'_>) -> () { panic!() } } };
const _: () = { fn f(_: &dyn jemalloc_prof::hooks::BacktraceHook) {} };

// jemalloc_prof::hooks::HookStack
const _: () = { fn f<H>(_: &jemalloc_prof::hooks::HookStack<H>) where H: ?std::marker::Sized + std::marker::Sync + 'static {} };
const _: () = { fn f<'this, H>(a0: &'this jemalloc_prof::hooks::HookStack<H>, a1: &'static H) -> jemalloc_prof::Result<()> where H: ?std::marker::Sized + std::marker::Sync { <jemalloc_prof::hooks::HookStack<H>>::push(a0, a1) } };
const _: () = { fn f<'this, H>(a0: &'this jemalloc_prof::hooks::HookStack<H>, a1: &'static H) -> jemalloc_prof::Result<()> where H: ?std::marker::Sized + std::marker::Sync { <jemalloc_prof::hooks::HookStack<H>>::replace(a0, a1) } };
const _: () = { fn f<'this, H>(a0: &'this jemalloc_prof::hooks::HookStack<H>) -> jemalloc_prof::Result<()> where H: ?std::marker::Sized + std::marker::Sync { <jemalloc_prof::hooks::HookStack<H>>::pop(a0) } };
const _: () = { fn f<'this, H>(a0: &'this jemalloc_prof::hooks::HookStack<H>) -> jemalloc_prof::Result<()> where H: ?std::marker::Sized + std::marker::Sync { <jemalloc_prof::hooks::HookStack<H>>::clear(a0) } };
const _: () = { fn has<H, X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::RefUnwindSafe>() where H: std::marker::Sync + 'static, H: ?std::marker::Sized {} fn f<H>() where H: std::marker::Sync + 'static, H: ?std::marker::Sized { has::<H, jemalloc_prof::hooks::HookStack<H>>() } };
const _: () = { fn has<H, X: ?Sized + std::panic::UnwindSafe>() where H: std::marker::Sync + 'static, H: std::panic::RefUnwindSafe + ?std::marker::Sized {} fn f<H>() where H: std::marker::Sync + 'static, H: std::panic::RefUnwindSafe + ?std::marker::Sized { has::<H, jemalloc_prof::hooks::HookStack<H>>() } };
const _: () = { fn has<H, X: ?Sized + std::fmt::Debug>() where H: std::marker::Sync + 'static, H: ?std::marker::Sized + std::marker::Sync {} fn f<H>() where H: std::marker::Sync + 'static, H: ?std::marker::Sized + std::marker::Sync { has::<H, jemalloc_prof::hooks::HookStack<H>>() } };

// jemalloc_prof::hooks::SAMPLES
const _: () = { fn f() -> *const jemalloc_prof::hooks::HookStack<dyn jemalloc_prof::hooks::SampleHook> { &raw const jemalloc_prof::hooks::SAMPLES } };

// jemalloc_prof::hooks::SampleHook
const _: () = { struct S; unsafe impl jemalloc_prof::hooks::SampleHook for S { fn event(self: &Self, event: &jemalloc_prof::Event<'_>) -> () { panic!() } } };
const _: () = { fn f(_: &dyn jemalloc_prof::hooks::SampleHook) {} };

// jemalloc_prof::http::Body
#[cfg(feature = "http")] const _: () = { fn f(_: &jemalloc_prof::http::Body) {} };
#[cfg(feature = "http")] const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + http_body::Body<Data = bytes::Bytes, Error = std::io::Error> + std::fmt::Debug>() {} fn f() { has::<jemalloc_prof::http::Body>() } };

// jemalloc_prof::http::ResponseFuture
#[cfg(feature = "http")] const _: () = { fn f(_: &jemalloc_prof::http::ResponseFuture) {} };
#[cfg(feature = "http")] const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::future::Future<Output = std::result::Result<http::Response<jemalloc_prof::http::Body>, std::convert::Infallible>> + std::fmt::Debug>() {} fn f() { has::<jemalloc_prof::http::ResponseFuture>() } };

// jemalloc_prof::http::Routes
#[cfg(feature = "http")] const _: () = { fn f(_: &jemalloc_prof::http::Routes) {} };
#[cfg(feature = "http")] const _: () = { fn f() -> jemalloc_prof::http::Routes { <jemalloc_prof::http::Routes>::new() } };
#[cfg(feature = "http")] const _: () = { fn f(a0: jemalloc_prof::http::Routes, a1: &str) -> jemalloc_prof::Result<jemalloc_prof::http::Routes> { <jemalloc_prof::http::Routes>::token(a0, a1) } };
#[cfg(feature = "http")] const _: () = { fn f(a0: jemalloc_prof::http::Routes) -> jemalloc_prof::http::Routes { <jemalloc_prof::http::Routes>::allow_control(a0) } };
#[cfg(feature = "http")] const _: () = { fn f(a0: jemalloc_prof::http::Routes) -> jemalloc_prof::http::Routes { <jemalloc_prof::http::Routes>::allow_public_without_token(a0) } };
#[cfg(feature = "http")] const _: () = { fn f(a0: jemalloc_prof::http::Routes, a1: std::time::Duration) -> jemalloc_prof::http::Routes { <jemalloc_prof::http::Routes>::idle_timeout(a0, a1) } };
#[cfg(feature = "http")] const _: () = { fn f(a0: jemalloc_prof::http::Routes, a1: impl std::net::ToSocketAddrs) -> jemalloc_prof::Result<jemalloc_prof::Server> { <jemalloc_prof::http::Routes>::serve(a0, a1) } };
#[cfg(feature = "http")] const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::default::Default + std::fmt::Debug>() {} fn f() { has::<jemalloc_prof::http::Routes>() } };
#[cfg(feature = "http")] const _: () = { fn has<B, X: ?Sized + tower_service::Service<http::Request<B>, Response = http::Response<jemalloc_prof::http::Body>, Error = std::convert::Infallible, Future = jemalloc_prof::http::ResponseFuture>>() where B: http_body::Body + std::marker::Send + 'static, <B as http_body::Body>::Error: std::fmt::Display {} fn f<B>() where B: http_body::Body + std::marker::Send + 'static, <B as http_body::Body>::Error: std::fmt::Display { has::<B, jemalloc_prof::http::Routes>() } };

// jemalloc_prof::http::Server
#[cfg(feature = "http")] const _: () = { fn f(_: &jemalloc_prof::http::Server) {} };
#[cfg(feature = "http")] const _: () = { fn f<'this>(a0: &'this jemalloc_prof::Server) -> std::net::SocketAddr { <jemalloc_prof::Server>::local_addr(a0) } };
#[cfg(feature = "http")] const _: () = { fn f(a0: jemalloc_prof::Server) { <jemalloc_prof::Server>::shutdown(a0) } };
#[cfg(feature = "http")] const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::fmt::Debug>() {} fn f() { has::<jemalloc_prof::Server>() } };

// jemalloc_prof::http::serve
#[cfg(feature = "http")] const _: () = { fn f(a0: impl std::net::ToSocketAddrs) -> jemalloc_prof::Result<jemalloc_prof::Server> { jemalloc_prof::http::serve(a0) } };

// jemalloc_prof::jemalloc_profile
const _: () = { use jemalloc_prof::jemalloc_profile as _; };

// jemalloc_prof::pause
const _: () = { fn f() -> jemalloc_prof::Result<()> { jemalloc_prof::pause() } };

// jemalloc_prof::peak
const _: () = { fn f() -> jemalloc_prof::Result<jemalloc_profile::Profile> { jemalloc_prof::peak() } };

// jemalloc_prof::pprof
const _: () = { fn f() -> jemalloc_prof::Result<std::vec::Vec<u8>> { jemalloc_prof::pprof() } };

// jemalloc_prof::profile
const _: () = { fn f() -> jemalloc_prof::Result<jemalloc_profile::Profile> { jemalloc_prof::profile() } };

// jemalloc_prof::push::Endpoint
#[cfg(feature = "push")] const _: () = { fn f(_: &jemalloc_prof::push::Endpoint) {} };
#[cfg(feature = "push")] const _: () = { fn f(a0: &str) -> jemalloc_prof::Result<jemalloc_prof::push::Endpoint> { <jemalloc_prof::push::Endpoint>::new(a0) } };
#[cfg(feature = "push")] const _: () = { fn f(a0: jemalloc_prof::push::Endpoint, a1: &str, a2: &str) -> jemalloc_prof::Result<jemalloc_prof::push::Endpoint> { <jemalloc_prof::push::Endpoint>::header(a0, a1, a2) } };
#[cfg(feature = "push")] const _: () = { fn f(a0: jemalloc_prof::push::Endpoint, a1: &str) -> jemalloc_prof::Result<jemalloc_prof::push::Endpoint> { <jemalloc_prof::push::Endpoint>::token(a0, a1) } };
#[cfg(feature = "push")] const _: () = { fn f(a0: jemalloc_prof::push::Endpoint, a1: &str, a2: &str) -> jemalloc_prof::Result<jemalloc_prof::push::Endpoint> { <jemalloc_prof::push::Endpoint>::basic_auth(a0, a1, a2) } };
#[cfg(feature = "push")] const _: () = { fn f(a0: jemalloc_prof::push::Endpoint, a1: &[u8]) -> jemalloc_prof::Result<jemalloc_prof::push::Endpoint> { <jemalloc_prof::push::Endpoint>::trust_pem(a0, a1) } };
#[cfg(feature = "push")] const _: () = { fn f(a0: jemalloc_prof::push::Endpoint, a1: std::time::Duration) -> jemalloc_prof::push::Endpoint { <jemalloc_prof::push::Endpoint>::timeout(a0, a1) } };
#[cfg(feature = "push")] const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::fmt::Debug>() {} fn f() { has::<jemalloc_prof::push::Endpoint>() } };

// jemalloc_prof::push::Pyroscope
#[cfg(feature = "push")] const _: () = { fn f(_: &jemalloc_prof::push::Pyroscope) {} };
#[cfg(feature = "push")] const _: () = { fn f(a0: jemalloc_prof::push::Endpoint, a1: &str) -> jemalloc_prof::push::Pyroscope { <jemalloc_prof::push::Pyroscope>::new(a0, a1) } };
#[cfg(feature = "push")] const _: () = { fn f(a0: jemalloc_prof::push::Pyroscope, a1: &str, a2: &str) -> jemalloc_prof::push::Pyroscope { <jemalloc_prof::push::Pyroscope>::label(a0, a1, a2) } };
#[cfg(feature = "push")] const _: () = { fn f(a0: jemalloc_prof::push::Pyroscope, a1: std::time::Duration) -> jemalloc_prof::push::Pyroscope { <jemalloc_prof::push::Pyroscope>::every(a0, a1) } };
#[cfg(feature = "push")] const _: () = { fn f(a0: jemalloc_prof::push::Pyroscope) -> jemalloc_prof::push::Pyroscope { <jemalloc_prof::push::Pyroscope>::labels_as_frames(a0) } };
#[cfg(feature = "push")] const _: () = { fn f(a0: jemalloc_prof::push::Pyroscope, a1: usize, a2: usize) -> jemalloc_prof::push::Pyroscope { <jemalloc_prof::push::Pyroscope>::cap(a0, a1, a2) } };
#[cfg(feature = "push")] const _: () = { fn f(a0: jemalloc_prof::push::Pyroscope) -> jemalloc_prof::Result<jemalloc_prof::Worker> { <jemalloc_prof::push::Pyroscope>::start(a0) } };
#[cfg(feature = "push")] const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::fmt::Debug>() {} fn f() { has::<jemalloc_prof::push::Pyroscope>() } };

// jemalloc_prof::reset
const _: () = { fn f() -> jemalloc_prof::Result<()> { jemalloc_prof::reset() } };

// jemalloc_prof::reset_peak
const _: () = { fn f() -> jemalloc_prof::Result<()> { jemalloc_prof::reset_peak() } };

// jemalloc_prof::reset_with_rate
const _: () = { fn f(a0: jemalloc_prof::SampleRate) -> jemalloc_prof::Result<()> { jemalloc_prof::reset_with_rate(a0) } };

// jemalloc_prof::resolve
const _: () = { fn f(a0: &[usize]) -> jemalloc_prof::Result<std::vec::Vec<std::option::Option<std::string::String>>> { jemalloc_prof::resolve(a0) } };

// jemalloc_prof::resume
const _: () = { fn f() -> jemalloc_prof::Result<()> { jemalloc_prof::resume() } };

// jemalloc_prof::script::depth
const _: () = { fn f() -> usize { jemalloc_prof::script::depth() } };

// jemalloc_prof::script::enter
const _: () = { fn f<R>(a0: impl std::ops::FnOnce() -> R) -> R { jemalloc_prof::script::enter::<R>(a0) } };

// jemalloc_prof::script::pop
const _: () = { fn f() -> jemalloc_prof::Result<()> { jemalloc_prof::script::pop() } };

// jemalloc_prof::script::push
const _: () = { fn f(a0: jemalloc_prof::Frame) -> jemalloc_prof::Result<()> { jemalloc_prof::script::push(a0) } };

// jemalloc_prof::script::truncate
const _: () = { fn f(a0: usize) -> jemalloc_prof::Result<()> { jemalloc_prof::script::truncate(a0) } };

// jemalloc_prof::serve
#[cfg(feature = "http")] const _: () = { fn f(a0: impl std::net::ToSocketAddrs) -> jemalloc_prof::Result<jemalloc_prof::Server> { jemalloc_prof::serve(a0) } };

// jemalloc_prof::set_thread_name
const _: () = { fn f(a0: &str) -> jemalloc_prof::Result<()> { jemalloc_prof::set_thread_name(a0) } };

// jemalloc_prof::set_thread_sampling
const _: () = { fn f(a0: bool) -> jemalloc_prof::Result<bool> { jemalloc_prof::set_thread_sampling(a0) } };

// jemalloc_prof::snapshot
const _: () = { fn f() -> jemalloc_prof::Result<jemalloc_profile::Profile> { jemalloc_prof::snapshot() } };

// jemalloc_prof::stats
const _: () = { fn f() -> jemalloc_prof::Result<jemalloc_prof::Stats> { jemalloc_prof::stats() } };

// jemalloc_prof::stats_json
const _: () = { fn f() -> jemalloc_prof::Result<std::string::String> { jemalloc_prof::stats_json() } };

// jemalloc_prof::status
const _: () = { fn f() -> jemalloc_prof::Status { jemalloc_prof::status() } };

// jemalloc_prof::symbolize
const _: () = { fn f(a0: &mut jemalloc_profile::Profile, a1: jemalloc_profile::Names) -> jemalloc_prof::Result<()> { jemalloc_prof::symbolize(a0, a1) } };

// jemalloc_prof::testing::Usage
const _: () = { fn f(_: &jemalloc_prof::testing::Usage) {} };
const _: () = { fn f<'this>(a0: &'this jemalloc_prof::testing::Usage) -> u64 { <jemalloc_prof::testing::Usage>::allocations(a0) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_prof::testing::Usage) -> u64 { <jemalloc_prof::testing::Usage>::bytes(a0) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_prof::testing::Usage) -> u64 { <jemalloc_prof::testing::Usage>::peak_bytes(a0) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_prof::testing::Usage) -> u64 { <jemalloc_prof::testing::Usage>::leaked_allocations(a0) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_prof::testing::Usage) -> u64 { <jemalloc_prof::testing::Usage>::leaked_bytes(a0) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_prof::testing::Usage) -> jemalloc_prof::Result<jemalloc_profile::Profile> { <jemalloc_prof::testing::Usage>::profile(a0) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_prof::testing::Usage, a1: u64) -> &'this jemalloc_prof::testing::Usage { <jemalloc_prof::testing::Usage>::assert_allocations_at_most(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_prof::testing::Usage, a1: u64) -> &'this jemalloc_prof::testing::Usage { <jemalloc_prof::testing::Usage>::assert_bytes_at_most(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_prof::testing::Usage, a1: u64) -> &'this jemalloc_prof::testing::Usage { <jemalloc_prof::testing::Usage>::assert_peak_at_most(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_prof::testing::Usage) -> &'this jemalloc_prof::testing::Usage { <jemalloc_prof::testing::Usage>::assert_no_leaks(a0) } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::fmt::Debug>() {} fn f() { has::<jemalloc_prof::testing::Usage>() } };

// jemalloc_prof::testing::track
const _: () = { fn f<R>(a0: impl std::ops::FnOnce() -> R) -> jemalloc_prof::Result<(R, jemalloc_prof::testing::Usage)> { jemalloc_prof::testing::track::<R>(a0) } };

// jemalloc_prof::thread_sampling
const _: () = { fn f() -> jemalloc_prof::Result<bool> { jemalloc_prof::thread_sampling() } };

// jemalloc_prof::tracing::SpanLayer
#[cfg(feature = "tracing")] const _: () = { fn f(_: &jemalloc_prof::tracing::SpanLayer) {} };
#[cfg(feature = "tracing")] const _: () = { fn f() -> jemalloc_prof::tracing::SpanLayer { <jemalloc_prof::tracing::SpanLayer>::new() } };
#[cfg(feature = "tracing")] const _: () = { fn f(a0: jemalloc_prof::tracing::SpanLayer, a1: impl std::convert::Into<std::string::String>) -> jemalloc_prof::tracing::SpanLayer { <jemalloc_prof::tracing::SpanLayer>::frame(a0, a1) } };
#[cfg(feature = "tracing")] const _: () = { fn f(a0: jemalloc_prof::tracing::SpanLayer, a1: impl std::convert::Into<std::string::String>) -> jemalloc_prof::tracing::SpanLayer { <jemalloc_prof::tracing::SpanLayer>::frames_from(a0, a1) } };
#[cfg(feature = "tracing")] const _: () = { fn f(a0: jemalloc_prof::tracing::SpanLayer, a1: impl std::convert::Into<std::string::String>) -> jemalloc_prof::tracing::SpanLayer { <jemalloc_prof::tracing::SpanLayer>::label(a0, a1) } };
#[cfg(feature = "tracing")] const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::fmt::Debug + std::default::Default>() {} fn f() { has::<jemalloc_prof::tracing::SpanLayer>() } };
#[cfg(feature = "tracing")] const _: () = { fn has<S, X: ?Sized + tracing_subscriber::layer::Layer<S>>() where S: tracing_core::Subscriber + for<'a> tracing_subscriber::registry::LookupSpan<'a> {} fn f<S>() where S: tracing_core::Subscriber + for<'a> tracing_subscriber::registry::LookupSpan<'a> { has::<S, jemalloc_prof::tracing::SpanLayer>() } };

// jemalloc_prof::watch::Capture
const _: () = { fn f(_: &jemalloc_prof::watch::Capture) {} };
const _: () = { fn f<'this>(a0: &'this jemalloc_prof::watch::Capture) -> &'this [u8] { <jemalloc_prof::watch::Capture>::pprof(a0) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_prof::watch::Capture) -> &'this str { <jemalloc_prof::watch::Capture>::file_name(a0) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_prof::watch::Capture) -> u64 { <jemalloc_prof::watch::Capture>::used(a0) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_prof::watch::Capture) -> std::option::Option<u64> { <jemalloc_prof::watch::Capture>::limit(a0) } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::fmt::Debug>() {} fn f() { has::<jemalloc_prof::watch::Capture>() } };

// jemalloc_prof::watch::Watcher
const _: () = { fn f(_: &jemalloc_prof::watch::Watcher) {} };
const _: () = { fn f() -> jemalloc_prof::watch::Watcher { <jemalloc_prof::watch::Watcher>::new() } };
const _: () = { fn f(a0: jemalloc_prof::watch::Watcher, a1: f64) -> jemalloc_prof::watch::Watcher { <jemalloc_prof::watch::Watcher>::at_fraction(a0, a1) } };
const _: () = { fn f(a0: jemalloc_prof::watch::Watcher, a1: u64) -> jemalloc_prof::watch::Watcher { <jemalloc_prof::watch::Watcher>::at_bytes(a0, a1) } };
const _: () = { fn f(a0: jemalloc_prof::watch::Watcher, a1: impl std::convert::Into<std::path::PathBuf>) -> jemalloc_prof::watch::Watcher { <jemalloc_prof::watch::Watcher>::cgroup(a0, a1) } };
const _: () = { fn f(a0: jemalloc_prof::watch::Watcher, a1: std::time::Duration) -> jemalloc_prof::watch::Watcher { <jemalloc_prof::watch::Watcher>::poll_every(a0, a1) } };
const _: () = { fn f(a0: jemalloc_prof::watch::Watcher, a1: std::time::Duration) -> jemalloc_prof::watch::Watcher { <jemalloc_prof::watch::Watcher>::min_gap(a0, a1) } };
const _: () = { fn f(a0: jemalloc_prof::watch::Watcher, a1: impl std::ops::FnMut(&jemalloc_prof::watch::Capture) + std::marker::Send + 'static) -> jemalloc_prof::watch::Watcher { <jemalloc_prof::watch::Watcher>::to_callback(a0, a1) } };
const _: () = { fn f(a0: jemalloc_prof::watch::Watcher, a1: impl std::convert::Into<std::path::PathBuf>, a2: u64) -> jemalloc_prof::watch::Watcher { <jemalloc_prof::watch::Watcher>::to_directory(a0, a1, a2) } };
const _: () = { #[cfg(feature = "push")] fn f(a0: jemalloc_prof::watch::Watcher, a1: jemalloc_prof::push::Endpoint) -> jemalloc_prof::watch::Watcher { <jemalloc_prof::watch::Watcher>::to_endpoint(a0, a1) } };
const _: () = { fn f(a0: jemalloc_prof::watch::Watcher) -> jemalloc_prof::Result<jemalloc_prof::Worker> { <jemalloc_prof::watch::Watcher>::start(a0) } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Unpin + std::default::Default + std::fmt::Debug>() {} fn f() { has::<jemalloc_prof::watch::Watcher>() } };

// jemalloc_profile::Builder
const _: () = { fn f(_: &jemalloc_profile::Builder) {} };
const _: () = { fn f(a0: jemalloc_profile::Info) -> jemalloc_profile::Builder { <jemalloc_profile::Builder>::new(a0) } };
const _: () = { fn f<'this>(a0: &'this mut jemalloc_profile::Builder, a1: usize, a2: usize, a3: usize, a4: usize) -> jemalloc_profile::Result<bool> { <jemalloc_profile::Builder>::try_reserve(a0, a1, a2, a3, a4) } };
const _: () = { fn f<'this>(a0: &'this mut jemalloc_profile::Builder, a1: jemalloc_profile::Mapping) { <jemalloc_profile::Builder>::mapping(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this mut jemalloc_profile::Builder, a1: u64, a2: &str, a3: std::option::Option<&str>, a4: u32) { <jemalloc_profile::Builder>::named_frame(a0, a1, a2, a3, a4) } };
const _: () = { fn f<'this>(a0: &'this mut jemalloc_profile::Builder, a1: impl std::iter::IntoIterator<Item = u64>) -> jemalloc_profile::StackId { <jemalloc_profile::Builder>::stack(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this mut jemalloc_profile::Builder, a1: impl std::iter::IntoIterator<Item = u64>) -> jemalloc_profile::StackId { <jemalloc_profile::Builder>::new_stack(a0, a1) } };
const _: () = { fn f<'a, 'this>(a0: &'this mut jemalloc_profile::Builder, a1: impl std::iter::IntoIterator<Item = (&'a str, &'a str)>) -> jemalloc_profile::LabelsId { <jemalloc_profile::Builder>::labels(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this mut jemalloc_profile::Builder, a1: u64, a2: &str) -> jemalloc_profile::ThreadId { <jemalloc_profile::Builder>::thread(a0, a1, a2) } };
const _: () = { fn f<'this>(a0: &'this mut jemalloc_profile::Builder, a1: jemalloc_profile::StackId, a2: jemalloc_profile::LabelsId, a3: std::option::Option<jemalloc_profile::ThreadId>, a4: jemalloc_profile::Counts) { <jemalloc_profile::Builder>::add(a0, a1, a2, a3, a4) } };
const _: () = { fn f(a0: jemalloc_profile::Builder) -> jemalloc_profile::Profile { <jemalloc_profile::Builder>::finish(a0) } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::fmt::Debug>() {} fn f() { has::<jemalloc_profile::Builder>() } };

// jemalloc_profile::Column
const _: () = { fn f(_: &jemalloc_profile::Column) {} };
const _: () = { fn f() -> jemalloc_profile::Column { jemalloc_profile::Column::AllocObjects } };
const _: () = { fn f() -> jemalloc_profile::Column { jemalloc_profile::Column::AllocSpace } };
const _: () = { fn f() -> jemalloc_profile::Column { jemalloc_profile::Column::InuseObjects } };
const _: () = { fn f() -> jemalloc_profile::Column { jemalloc_profile::Column::InuseSpace } };
const _: () = { fn f(x: &jemalloc_profile::Column) { match x { jemalloc_profile::Column::AllocObjects { .. } => {} jemalloc_profile::Column::AllocSpace { .. } => {} jemalloc_profile::Column::InuseObjects { .. } => {} jemalloc_profile::Column::InuseSpace { .. } => {} _ => {} } } };
const _: () = { const C: [jemalloc_profile::Column; 4] = <jemalloc_profile::Column>::ALL; };
const _: () = { const fn f(a0: jemalloc_profile::Column) -> &'static str { <jemalloc_profile::Column>::name(a0) } };
const _: () = { fn f(a0: &str) -> std::option::Option<jemalloc_profile::Column> { <jemalloc_profile::Column>::from_name(a0) } };
const _: () = { const fn f(a0: jemalloc_profile::Column) -> bool { <jemalloc_profile::Column>::is_bytes(a0) } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::marker::Copy + std::fmt::Debug + std::default::Default + std::cmp::PartialEq + std::cmp::Eq + std::hash::Hash + std::fmt::Display>() {} fn f() { has::<jemalloc_profile::Column>() } };
const _: () = { fn has<X: ?Sized + std::ops::Index<jemalloc_profile::Column, Output = jemalloc_profile::Estimate> + std::ops::IndexMut<jemalloc_profile::Column>>() {} fn f() { has::<jemalloc_profile::Counts>() } };

// jemalloc_profile::Counts
const _: () = { fn f(_: &jemalloc_profile::Counts) {} };
const _: () = { fn f(a0: jemalloc_profile::Estimate, a1: jemalloc_profile::Estimate, a2: u64) -> jemalloc_profile::Counts { <jemalloc_profile::Counts>::inuse(a0, a1, a2) } };
const _: () = { fn f(a0: jemalloc_profile::Estimate, a1: jemalloc_profile::Estimate, a2: u64) -> jemalloc_profile::Counts { <jemalloc_profile::Counts>::alloc(a0, a1, a2) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_profile::Counts, a1: jemalloc_profile::Column) -> u64 { <jemalloc_profile::Counts>::samples(a0, a1) } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::marker::Copy + std::fmt::Debug + std::default::Default + std::cmp::PartialEq + std::ops::Index<jemalloc_profile::Column, Output = jemalloc_profile::Estimate> + std::ops::IndexMut<jemalloc_profile::Column> + std::ops::AddAssign + std::ops::Add<Output = jemalloc_profile::Counts> + std::ops::Neg<Output = jemalloc_profile::Counts> + std::iter::Sum>() {} fn f() { has::<jemalloc_profile::Counts>() } };

// jemalloc_profile::Error
const _: () = { fn f(_: &jemalloc_profile::Error) {} };
const _: () = { fn f(x: &jemalloc_profile::Error) -> *const jemalloc_profile::Position { let jemalloc_profile::Error::Malformed { position: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_profile::Error) -> *const std::string::String { let jemalloc_profile::Error::Malformed { reason: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_profile::Error) -> *const usize { let jemalloc_profile::Error::TooLarge { limit: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_profile::Error) -> *const jemalloc_profile::View { let jemalloc_profile::Error::DifferentViews { 0: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_profile::Error) -> *const jemalloc_profile::View { let jemalloc_profile::Error::DifferentViews { 1: y, .. } = x else { panic!() }; y } };
const _: () = { fn f() -> jemalloc_profile::Error { jemalloc_profile::Error::DifferentViews(panic!(), panic!()) } };
const _: () = { fn f(x: &jemalloc_profile::Error) -> *const std::string::String { let jemalloc_profile::Error::WrongBuild { expected: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_profile::Error) -> *const std::string::String { let jemalloc_profile::Error::WrongBuild { found: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_profile::Error) -> *const std::string::String { let jemalloc_profile::Error::Binary { 0: y, .. } = x else { panic!() }; y } };
const _: () = { fn f() -> jemalloc_profile::Error { jemalloc_profile::Error::Binary(panic!()) } };
const _: () = { fn f() -> jemalloc_profile::Error { jemalloc_profile::Error::NothingToDraw } };
const _: () = { fn f() -> jemalloc_profile::Error { jemalloc_profile::Error::OutOfMemory } };
const _: () = { fn f(x: &jemalloc_profile::Error) -> *const std::io::Error { let jemalloc_profile::Error::Io { 0: y, .. } = x else { panic!() }; y } };
const _: () = { fn f() -> jemalloc_profile::Error { jemalloc_profile::Error::Io(panic!()) } };
const _: () = { fn f(x: &jemalloc_profile::Error) { match x { jemalloc_profile::Error::Malformed { .. } => {} jemalloc_profile::Error::TooLarge { .. } => {} jemalloc_profile::Error::DifferentViews { .. } => {} jemalloc_profile::Error::WrongBuild { .. } => {} jemalloc_profile::Error::Binary { .. } => {} jemalloc_profile::Error::NothingToDraw { .. } => {} jemalloc_profile::Error::OutOfMemory { .. } => {} jemalloc_profile::Error::Io { .. } => {} _ => {} } } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::fmt::Debug + std::fmt::Display + std::error::Error + std::convert::From<std::io::Error>>() {} fn f() { has::<jemalloc_profile::Error>() } };

// jemalloc_profile::Estimate
const _: () = { fn f(_: &jemalloc_profile::Estimate) {} };
const _: () = { fn f(x: &jemalloc_profile::Estimate) -> *const f64 { let jemalloc_profile::Estimate { value: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_profile::Estimate) -> *const f64 { let jemalloc_profile::Estimate { variance: y, .. } = x else { panic!() }; y } };
const _: () = { const fn f(a0: f64, a1: f64) -> jemalloc_profile::Estimate { <jemalloc_profile::Estimate>::new(a0, a1) } };
const _: () = { const fn f(a0: f64) -> jemalloc_profile::Estimate { <jemalloc_profile::Estimate>::exact(a0) } };
const _: () = { fn f(a0: jemalloc_profile::Estimate) -> f64 { <jemalloc_profile::Estimate>::standard_error(a0) } };
const _: () = { fn f(a0: jemalloc_profile::Estimate) -> bool { <jemalloc_profile::Estimate>::is_noise(a0) } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::marker::Copy + std::fmt::Debug + std::default::Default + std::cmp::PartialEq + std::ops::Add<Output = jemalloc_profile::Estimate> + std::ops::AddAssign + std::ops::Neg<Output = jemalloc_profile::Estimate> + std::ops::Sub<Output = jemalloc_profile::Estimate>>() {} fn f() { has::<jemalloc_profile::Estimate>() } };

// jemalloc_profile::Frame
const _: () = { fn f<'a>(_: &jemalloc_profile::Frame<'a>) {} };
const _: () = { fn f<'a>(x: &jemalloc_profile::Frame<'a>) -> *const u64 { let jemalloc_profile::Frame { address: y, .. } = x else { panic!() }; y } };
const _: () = { fn f<'a>(x: &jemalloc_profile::Frame<'a>) -> *const std::option::Option<&'a jemalloc_profile::Mapping> { let jemalloc_profile::Frame { mapping: y, .. } = x else { panic!() }; y } };
const _: () = { fn f<'a>(x: &jemalloc_profile::Frame<'a>) -> *const std::option::Option<&'a str> { let jemalloc_profile::Frame { function: y, .. } = x else { panic!() }; y } };
const _: () = { fn f<'a>(x: &jemalloc_profile::Frame<'a>) -> *const std::option::Option<&'a str> { let jemalloc_profile::Frame { file: y, .. } = x else { panic!() }; y } };
const _: () = { fn f<'a>(x: &jemalloc_profile::Frame<'a>) -> *const std::option::Option<u32> { let jemalloc_profile::Frame { line: y, .. } = x else { panic!() }; y } };
const _: () = { fn f<'a>(x: &jemalloc_profile::Frame<'a>) -> *const bool { let jemalloc_profile::Frame { inlined: y, .. } = x else { panic!() }; y } };
const _: () = { fn f<'a, 'this>(a0: &'this jemalloc_profile::Frame<'a>) -> std::borrow::Cow<'a, str> { <jemalloc_profile::Frame<'a>>::name(a0) } };
const _: () = { fn has<'a, X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::marker::Copy + std::fmt::Debug>() {} fn f<'a>() { has::<jemalloc_profile::Frame<'a>>() } };

// jemalloc_profile::Info
const _: () = { fn f(_: &jemalloc_profile::Info) {} };
const _: () = { fn f(x: &jemalloc_profile::Info) -> *const jemalloc_profile::View { let jemalloc_profile::Info { view: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_profile::Info) -> *const jemalloc_profile::Column { let jemalloc_profile::Info { default_column: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_profile::Info) -> *const std::option::Option<std::time::SystemTime> { let jemalloc_profile::Info { time: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_profile::Info) -> *const std::option::Option<std::time::Duration> { let jemalloc_profile::Info { duration: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_profile::Info) -> *const std::option::Option<std::time::SystemTime> { let jemalloc_profile::Info { peak_time: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_profile::Info) -> *const u64 { let jemalloc_profile::Info { sample_rate: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_profile::Info) -> *const std::option::Option<std::time::SystemTime> { let jemalloc_profile::Info { sampling_since: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_profile::Info) -> *const bool { let jemalloc_profile::Info { is_diff: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_profile::Info) -> *const std::vec::Vec<(std::string::String, u64)> { let jemalloc_profile::Info { totals: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_profile::Info) -> *const std::vec::Vec<std::string::String> { let jemalloc_profile::Info { notes: y, .. } = x else { panic!() }; y } };
const _: () = { fn f<'this>(a0: &'this jemalloc_profile::Info, a1: &str) -> std::option::Option<u64> { <jemalloc_profile::Info>::total(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_profile::Info) -> std::vec::Vec<std::string::String> { <jemalloc_profile::Info>::describe(a0) } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::fmt::Debug + std::default::Default + std::cmp::PartialEq>() {} fn f() { has::<jemalloc_profile::Info>() } };

// jemalloc_profile::Key
const _: () = { fn f(_: &jemalloc_profile::Key) {} };
const _: () = { fn f() -> jemalloc_profile::Key { jemalloc_profile::Key::Function } };
const _: () = { fn f() -> jemalloc_profile::Key { jemalloc_profile::Key::Line } };
const _: () = { fn f() -> jemalloc_profile::Key { jemalloc_profile::Key::Caller } };
const _: () = { fn f() -> jemalloc_profile::Key { jemalloc_profile::Key::Thread } };
const _: () = { fn f(x: &jemalloc_profile::Key) -> *const std::string::String { let jemalloc_profile::Key::Label { 0: y, .. } = x else { panic!() }; y } };
const _: () = { fn f() -> jemalloc_profile::Key { jemalloc_profile::Key::Label(panic!()) } };
const _: () = { fn f(x: &jemalloc_profile::Key) { match x { jemalloc_profile::Key::Function { .. } => {} jemalloc_profile::Key::Line { .. } => {} jemalloc_profile::Key::Caller { .. } => {} jemalloc_profile::Key::Thread { .. } => {} jemalloc_profile::Key::Label { .. } => {} _ => {} } } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::fmt::Debug + std::cmp::PartialEq + std::cmp::Eq>() {} fn f() { has::<jemalloc_profile::Key>() } };

// jemalloc_profile::LabelsId
const _: () = { fn f(_: &jemalloc_profile::LabelsId) {} };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::marker::Copy + std::fmt::Debug + std::default::Default + std::cmp::PartialEq + std::cmp::Eq + std::hash::Hash>() {} fn f() { has::<jemalloc_profile::LabelsId>() } };

// jemalloc_profile::MAX_INPUT_BYTES
const _: () = { const C: usize = jemalloc_profile::MAX_INPUT_BYTES; };

// jemalloc_profile::Mapping
const _: () = { fn f(_: &jemalloc_profile::Mapping) {} };
const _: () = { fn f(x: &jemalloc_profile::Mapping) -> *const u64 { let jemalloc_profile::Mapping { start: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_profile::Mapping) -> *const u64 { let jemalloc_profile::Mapping { limit: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_profile::Mapping) -> *const u64 { let jemalloc_profile::Mapping { file_offset: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_profile::Mapping) -> *const std::vec::Vec<u8> { let jemalloc_profile::Mapping { path: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_profile::Mapping) -> *const std::string::String { let jemalloc_profile::Mapping { build_id: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(a0: u64, a1: u64, a2: u64, a3: &[u8], a4: &[u8]) -> jemalloc_profile::Mapping { <jemalloc_profile::Mapping>::new(a0, a1, a2, a3, a4) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_profile::Mapping) -> std::borrow::Cow<'this, str> { <jemalloc_profile::Mapping>::file_name(a0) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_profile::Mapping) -> bool { <jemalloc_profile::Mapping>::has_names(a0) } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::fmt::Debug + std::default::Default + std::cmp::PartialEq + std::cmp::Eq>() {} fn f() { has::<jemalloc_profile::Mapping>() } };

// jemalloc_profile::NAMED_FRAMES
const _: () = { const C: std::ops::Range<u64> = jemalloc_profile::NAMED_FRAMES; };

// jemalloc_profile::Names
const _: () = { fn f(_: &jemalloc_profile::Names) {} };
const _: () = { fn f() -> jemalloc_profile::Names { jemalloc_profile::Names::Functions } };
const _: () = { #[cfg(feature = "dwarf")] fn f() -> jemalloc_profile::Names { jemalloc_profile::Names::Lines } };
const _: () = { fn f(x: &jemalloc_profile::Names) { match x { jemalloc_profile::Names::Functions { .. } => {} #[cfg(feature = "dwarf")] jemalloc_profile::Names::Lines { .. } => {} _ => {} } } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::marker::Copy + std::fmt::Debug + std::default::Default + std::cmp::PartialEq + std::cmp::Eq>() {} fn f() { has::<jemalloc_profile::Names>() } };

// jemalloc_profile::Position
const _: () = { fn f(_: &jemalloc_profile::Position) {} };
const _: () = { fn f(x: &jemalloc_profile::Position) -> *const usize { let jemalloc_profile::Position::Line { 0: y, .. } = x else { panic!() }; y } };
const _: () = { fn f() -> jemalloc_profile::Position { jemalloc_profile::Position::Line(panic!()) } };
const _: () = { fn f(x: &jemalloc_profile::Position) -> *const usize { let jemalloc_profile::Position::Byte { 0: y, .. } = x else { panic!() }; y } };
const _: () = { fn f() -> jemalloc_profile::Position { jemalloc_profile::Position::Byte(panic!()) } };
const _: () = { fn f(x: &jemalloc_profile::Position) { match x { jemalloc_profile::Position::Line { .. } => {} jemalloc_profile::Position::Byte { .. } => {} _ => {} } } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::marker::Copy + std::fmt::Debug + std::cmp::PartialEq + std::cmp::Eq + std::fmt::Display>() {} fn f() { has::<jemalloc_profile::Position>() } };

// jemalloc_profile::Profile
const _: () = { fn f(_: &jemalloc_profile::Profile) {} };
const _: () = { fn f<'this>(a0: &'this mut jemalloc_profile::Profile, a1: usize, a2: usize) { <jemalloc_profile::Profile>::cap(a0, a1, a2) } };
const _: () = { fn f<'this>(a0: &'this mut jemalloc_profile::Profile, a1: &jemalloc_profile::Profile) -> jemalloc_profile::Result<()> { <jemalloc_profile::Profile>::merge(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_profile::Profile, a1: &jemalloc_profile::Profile) -> jemalloc_profile::Result<jemalloc_profile::Profile> { <jemalloc_profile::Profile>::diff(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_profile::Profile, a1: &jemalloc_profile::Profile) -> jemalloc_profile::Result<jemalloc_profile::Profile> { <jemalloc_profile::Profile>::since(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_profile::Profile, a1: &jemalloc_profile::Profile) -> jemalloc_profile::Result<jemalloc_profile::Profile> { <jemalloc_profile::Profile>::interval(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this mut jemalloc_profile::Profile, a1: impl std::ops::FnMut(jemalloc_profile::Sample<'_>) -> bool) { <jemalloc_profile::Profile>::retain(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this mut jemalloc_profile::Profile, a1: impl std::ops::FnMut(&str) -> bool) { <jemalloc_profile::Profile>::focus(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this mut jemalloc_profile::Profile, a1: impl std::ops::FnMut(&str) -> bool) { <jemalloc_profile::Profile>::ignore(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_profile::Profile) -> std::vec::Vec<std::string::String> { <jemalloc_profile::Profile>::label_keys(a0) } };
const _: () = { fn f<'this>(a0: &'this mut jemalloc_profile::Profile, a1: &str, a2: &str) { <jemalloc_profile::Profile>::set_label(a0, a1, a2) } };
const _: () = { fn f<'this>(a0: &'this mut jemalloc_profile::Profile) { <jemalloc_profile::Profile>::threads_as_labels(a0) } };
const _: () = { fn f<'this>(a0: &'this mut jemalloc_profile::Profile, a1: &[impl std::convert::AsRef<str>]) { <jemalloc_profile::Profile>::labels_as_frames(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_profile::Profile, a1: jemalloc_profile::Column) -> std::string::String { <jemalloc_profile::Profile>::to_folded(a0, a1) } };
const _: () = { #[cfg(feature = "flamegraph")] fn f<'this>(a0: &'this jemalloc_profile::Profile, a1: jemalloc_profile::Column, a2: &str) -> jemalloc_profile::Result<std::string::String> { <jemalloc_profile::Profile>::to_flamegraph(a0, a1, a2) } };
const _: () = { fn f(a0: &[u8]) -> jemalloc_profile::Result<jemalloc_profile::Profile> { <jemalloc_profile::Profile>::parse(a0) } };
const _: () = { fn f(a0: impl std::io::Read) -> jemalloc_profile::Result<jemalloc_profile::Profile> { <jemalloc_profile::Profile>::read(a0) } };
const _: () = { fn f(a0: impl std::io::Read, a1: usize) -> jemalloc_profile::Result<jemalloc_profile::Profile> { <jemalloc_profile::Profile>::read_limited(a0, a1) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_profile::Profile) -> std::string::String { <jemalloc_profile::Profile>::to_jeprof(a0) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_profile::Profile) -> &'this jemalloc_profile::Info { <jemalloc_profile::Profile>::info(a0) } };
const _: () = { fn f<'this>(a0: &'this mut jemalloc_profile::Profile) -> &'this mut jemalloc_profile::Info { <jemalloc_profile::Profile>::info_mut(a0) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_profile::Profile) -> &'this [jemalloc_profile::Mapping] { <jemalloc_profile::Profile>::mappings(a0) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_profile::Profile) -> impl std::iter::ExactSizeIterator<Item = jemalloc_profile::Sample<'this>> { <jemalloc_profile::Profile>::samples(a0) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_profile::Profile) -> jemalloc_profile::Counts { <jemalloc_profile::Profile>::total(a0) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_profile::Profile) -> usize { <jemalloc_profile::Profile>::working_memory(a0) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_profile::Profile) -> std::vec::Vec<u8> { <jemalloc_profile::Profile>::to_pprof(a0) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_profile::Profile, a1: impl std::io::Write) -> std::io::Result<()> { <jemalloc_profile::Profile>::write_pprof(a0, a1) } };
const _: () = { fn f<'this, R>(a0: &'this mut jemalloc_profile::Profile, a1: jemalloc_profile::Names, a2: impl std::ops::FnMut(&jemalloc_profile::Mapping) -> std::io::Result<std::option::Option<R>>) -> std::vec::Vec<(jemalloc_profile::Mapping, jemalloc_profile::Error)> where R: std::io::Read + std::io::Seek { <jemalloc_profile::Profile>::symbolize::<R>(a0, a1, a2) } };
const _: () = { fn f<'this>(a0: &'this jemalloc_profile::Profile, a1: jemalloc_profile::Column, a2: &[jemalloc_profile::Key]) -> std::vec::Vec<jemalloc_profile::Row> { <jemalloc_profile::Profile>::top(a0, a1, a2) } };
const _: () = { fn f<'this>(a0: &'this mut jemalloc_profile::Profile) { <jemalloc_profile::Profile>::trim_allocator(a0) } };
const _: () = { fn f<'this>(a0: &'this mut jemalloc_profile::Profile) { <jemalloc_profile::Profile>::fold_runtime(a0) } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::default::Default + std::fmt::Debug>() {} fn f() { has::<jemalloc_profile::Profile>() } };

// jemalloc_profile::Result
const _: () = { fn f<T>(x: *mut jemalloc_profile::Result<T>) -> *mut std::result::Result<T, jemalloc_profile::Error> { x } };

// jemalloc_profile::Row
const _: () = { fn f(_: &jemalloc_profile::Row) {} };
const _: () = { fn f(x: &jemalloc_profile::Row) -> *const std::vec::Vec<std::option::Option<std::string::String>> { let jemalloc_profile::Row { keys: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_profile::Row) -> *const jemalloc_profile::Counts { let jemalloc_profile::Row { counts: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_profile::Row) -> *const std::option::Option<f64> { let jemalloc_profile::Row { short_lived: y, .. } = x else { panic!() }; y } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::fmt::Debug + std::cmp::PartialEq>() {} fn f() { has::<jemalloc_profile::Row>() } };

// jemalloc_profile::Sample
const _: () = { fn f<'a>(_: &jemalloc_profile::Sample<'a>) {} };
const _: () = { fn f<'a, 'this>(a0: &'this jemalloc_profile::Sample<'a>) -> &'a jemalloc_profile::Counts { <jemalloc_profile::Sample<'a>>::counts(a0) } };
const _: () = { fn f<'a, 'this>(a0: &'this jemalloc_profile::Sample<'a>) -> impl std::iter::DoubleEndedIterator<Item = jemalloc_profile::Frame<'a>> + use<'a> { <jemalloc_profile::Sample<'a>>::frames(a0) } };
const _: () = { fn f<'a, 'this>(a0: &'this jemalloc_profile::Sample<'a>) -> impl std::iter::Iterator<Item = (&'a str, &'a str)> + use<'a> { <jemalloc_profile::Sample<'a>>::labels(a0) } };
const _: () = { fn f<'a, 'this>(a0: &'this jemalloc_profile::Sample<'a>, a1: &str) -> std::option::Option<&'a str> { <jemalloc_profile::Sample<'a>>::label(a0, a1) } };
const _: () = { fn f<'a, 'this>(a0: &'this jemalloc_profile::Sample<'a>) -> std::option::Option<&'a jemalloc_profile::Thread> { <jemalloc_profile::Sample<'a>>::thread(a0) } };
const _: () = { fn has<'a, X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::marker::Copy>() {} fn f<'a>() { has::<jemalloc_profile::Sample<'a>>() } };
const _: () = { fn has<'any, X: ?Sized + std::fmt::Debug>() {} fn f<'any>() { has::<jemalloc_profile::Sample<'any>>() } };

// jemalloc_profile::StackId
const _: () = { fn f(_: &jemalloc_profile::StackId) {} };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::marker::Copy + std::fmt::Debug + std::cmp::PartialEq + std::cmp::Eq + std::hash::Hash>() {} fn f() { has::<jemalloc_profile::StackId>() } };

// jemalloc_profile::Thread
const _: () = { fn f(_: &jemalloc_profile::Thread) {} };
const _: () = { fn f(x: &jemalloc_profile::Thread) -> *const u64 { let jemalloc_profile::Thread { id: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_profile::Thread) -> *const std::string::String { let jemalloc_profile::Thread { name: y, .. } = x else { panic!() }; y } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::fmt::Debug + std::cmp::PartialEq + std::cmp::Eq + std::hash::Hash>() {} fn f() { has::<jemalloc_profile::Thread>() } };

// jemalloc_profile::ThreadId
const _: () = { fn f(_: &jemalloc_profile::ThreadId) {} };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::marker::Copy + std::fmt::Debug + std::cmp::PartialEq + std::cmp::Eq + std::hash::Hash>() {} fn f() { has::<jemalloc_profile::ThreadId>() } };

// jemalloc_profile::View
const _: () = { fn f(_: &jemalloc_profile::View) {} };
const _: () = { fn f() -> jemalloc_profile::View { jemalloc_profile::View::Heap } };
const _: () = { fn f() -> jemalloc_profile::View { jemalloc_profile::View::Peak } };
const _: () = { fn f() -> jemalloc_profile::View { jemalloc_profile::View::Leaks } };
const _: () = { fn f() -> jemalloc_profile::View { jemalloc_profile::View::Churn } };
const _: () = { fn f(x: &jemalloc_profile::View) { match x { jemalloc_profile::View::Heap { .. } => {} jemalloc_profile::View::Peak { .. } => {} jemalloc_profile::View::Leaks { .. } => {} jemalloc_profile::View::Churn { .. } => {} _ => {} } } };
const _: () = { const fn f(a0: jemalloc_profile::View) -> &'static str { <jemalloc_profile::View>::name(a0) } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::marker::Copy + std::fmt::Debug + std::default::Default + std::cmp::PartialEq + std::cmp::Eq + std::hash::Hash + std::fmt::Display>() {} fn f() { has::<jemalloc_profile::View>() } };

// jemalloc_profile::build_id
const _: () = { fn f(a0: impl std::io::Read + std::io::Seek) -> jemalloc_profile::Result<std::string::String> { jemalloc_profile::build_id(a0) } };

// jemalloc_profile::function_names
const _: () = { fn f<R>(a0: &[jemalloc_profile::Mapping], a1: &[u64], a2: impl std::ops::FnMut(&jemalloc_profile::Mapping) -> std::io::Result<std::option::Option<R>>) -> std::vec::Vec<std::option::Option<std::string::String>> where R: std::io::Read + std::io::Seek { jemalloc_profile::function_names::<R>(a0, a1, a2) } };

// jemalloc_profile::jeprof_name
const _: () = { fn f(a0: &str) -> std::string::String { jemalloc_profile::jeprof_name(a0) } };

// jemalloc_sys_fork::EXTENT_ALLOC_FLAG_MASK
const _: () = { const C: u32 = jemalloc_sys_fork::EXTENT_ALLOC_FLAG_MASK; };

// jemalloc_sys_fork::EXTENT_ALLOC_FLAG_PINNED
const _: () = { const C: u32 = jemalloc_sys_fork::EXTENT_ALLOC_FLAG_PINNED; };

// jemalloc_sys_fork::JEMALLOC_VERSION
const _: () = { const C: &std::ffi::CStr = jemalloc_sys_fork::JEMALLOC_VERSION; };

// jemalloc_sys_fork::JEMALLOC_VERSION_BUGFIX
const _: () = { const C: u32 = jemalloc_sys_fork::JEMALLOC_VERSION_BUGFIX; };

// jemalloc_sys_fork::JEMALLOC_VERSION_MAJOR
const _: () = { const C: u32 = jemalloc_sys_fork::JEMALLOC_VERSION_MAJOR; };

// jemalloc_sys_fork::JEMALLOC_VERSION_MINOR
const _: () = { const C: u32 = jemalloc_sys_fork::JEMALLOC_VERSION_MINOR; };

// jemalloc_sys_fork::JE_PROF_CONTEXT_MAX
const _: () = { const C: u32 = jemalloc_sys_fork::JE_PROF_CONTEXT_MAX; };

// jemalloc_sys_fork::JE_PROF_DUMP_EXIT
const _: () = { const C: u32 = jemalloc_sys_fork::JE_PROF_DUMP_EXIT; };

// jemalloc_sys_fork::JE_PROF_DUMP_HIGH_WATER
const _: () = { const C: u32 = jemalloc_sys_fork::JE_PROF_DUMP_HIGH_WATER; };

// jemalloc_sys_fork::JE_PROF_DUMP_INTERVAL
const _: () = { const C: u32 = jemalloc_sys_fork::JE_PROF_DUMP_INTERVAL; };

// jemalloc_sys_fork::JE_PROF_EVENT_ALLOC
const _: () = { const C: u32 = jemalloc_sys_fork::JE_PROF_EVENT_ALLOC; };

// jemalloc_sys_fork::JE_PROF_EVENT_FREE
const _: () = { const C: u32 = jemalloc_sys_fork::JE_PROF_EVENT_FREE; };

// jemalloc_sys_fork::JE_PROF_NAMES_MAX
const _: () = { const C: u32 = jemalloc_sys_fork::JE_PROF_NAMES_MAX; };

// jemalloc_sys_fork::JE_PROF_NAMES_SIZE
const _: () = { const C: u32 = jemalloc_sys_fork::JE_PROF_NAMES_SIZE; };

// jemalloc_sys_fork::JE_PROF_NAMES_START_32
const _: () = { const C: u32 = jemalloc_sys_fork::JE_PROF_NAMES_START_32; };

// jemalloc_sys_fork::JE_PROF_NAMES_START_64
const _: () = { const C: u64 = jemalloc_sys_fork::JE_PROF_NAMES_START_64; };

// jemalloc_sys_fork::JE_PROF_NAME_FRAME
const _: () = { const C: u32 = jemalloc_sys_fork::JE_PROF_NAME_FRAME; };

// jemalloc_sys_fork::JE_PROF_NAME_LABEL
const _: () = { const C: u32 = jemalloc_sys_fork::JE_PROF_NAME_LABEL; };

// jemalloc_sys_fork::JE_PROF_NAME_LEN_MAX
const _: () = { const C: u32 = jemalloc_sys_fork::JE_PROF_NAME_LEN_MAX; };

// jemalloc_sys_fork::MALLCTL_ARENAS_ALL
const _: () = { const C: u32 = jemalloc_sys_fork::MALLCTL_ARENAS_ALL; };

// jemalloc_sys_fork::MALLCTL_ARENAS_DESTROYED
const _: () = { const C: u32 = jemalloc_sys_fork::MALLCTL_ARENAS_DESTROYED; };

// jemalloc_sys_fork::MALLOCX_ALIGN
const _: () = { const fn f(a0: usize) -> std::ffi::c_int { jemalloc_sys_fork::MALLOCX_ALIGN(a0) } };

// jemalloc_sys_fork::MALLOCX_ARENA
const _: () = { const fn f(a0: usize) -> std::ffi::c_int { jemalloc_sys_fork::MALLOCX_ARENA(a0) } };

// jemalloc_sys_fork::MALLOCX_LG_ALIGN
const _: () = { const fn f(a0: usize) -> std::ffi::c_int { jemalloc_sys_fork::MALLOCX_LG_ALIGN(a0) } };

// jemalloc_sys_fork::MALLOCX_TCACHE
const _: () = { const fn f(a0: usize) -> std::ffi::c_int { jemalloc_sys_fork::MALLOCX_TCACHE(a0) } };

// jemalloc_sys_fork::MALLOCX_TCACHE_NONE
const _: () = { const C: std::ffi::c_int = jemalloc_sys_fork::MALLOCX_TCACHE_NONE; };

// jemalloc_sys_fork::MALLOCX_ZERO
const _: () = { const C: std::ffi::c_int = jemalloc_sys_fork::MALLOCX_ZERO; };

// jemalloc_sys_fork::MALLOC_ALIGNMENT
const _: () = { const C: usize = jemalloc_sys_fork::MALLOC_ALIGNMENT; };

// jemalloc_sys_fork::PREFIXED
const _: () = { const C: bool = jemalloc_sys_fork::PREFIXED; };

// jemalloc_sys_fork::aligned_alloc
const _: () = { fn f(a0: usize, a1: usize) -> *mut std::ffi::c_void { unsafe { jemalloc_sys_fork::aligned_alloc(a0, a1) } } };

// jemalloc_sys_fork::c_bool
const _: () = { fn f(x: *mut jemalloc_sys_fork::c_bool) -> *mut bool { x } };

// jemalloc_sys_fork::calloc
const _: () = { fn f(a0: usize, a1: usize) -> *mut std::ffi::c_void { unsafe { jemalloc_sys_fork::calloc(a0, a1) } } };

// jemalloc_sys_fork::dallocx
const _: () = { fn f(a0: *mut std::ffi::c_void, a1: std::ffi::c_int) { unsafe { jemalloc_sys_fork::dallocx(a0, a1) } } };

// jemalloc_sys_fork::extent_alloc_t
const _: () = { fn f(x: *mut jemalloc_sys_fork::extent_alloc_t) -> *mut std::option::Option<unsafe extern "C" fn(*mut jemalloc_sys_fork::extent_hooks_t, *mut std::ffi::c_void, usize, usize, *mut jemalloc_sys_fork::c_bool, *mut jemalloc_sys_fork::c_bool, std::ffi::c_uint) -> *mut std::ffi::c_void> { x } };

// jemalloc_sys_fork::extent_commit_t
const _: () = { fn f(x: *mut jemalloc_sys_fork::extent_commit_t) -> *mut std::option::Option<unsafe extern "C" fn(*mut jemalloc_sys_fork::extent_hooks_t, *mut std::ffi::c_void, usize, usize, usize, std::ffi::c_uint) -> jemalloc_sys_fork::c_bool> { x } };

// jemalloc_sys_fork::extent_dalloc_t
const _: () = { fn f(x: *mut jemalloc_sys_fork::extent_dalloc_t) -> *mut std::option::Option<unsafe extern "C" fn(*mut jemalloc_sys_fork::extent_hooks_t, *mut std::ffi::c_void, usize, jemalloc_sys_fork::c_bool, std::ffi::c_uint) -> jemalloc_sys_fork::c_bool> { x } };

// jemalloc_sys_fork::extent_decommit_t
const _: () = { fn f(x: *mut jemalloc_sys_fork::extent_decommit_t) -> *mut std::option::Option<unsafe extern "C" fn(*mut jemalloc_sys_fork::extent_hooks_t, *mut std::ffi::c_void, usize, usize, usize, std::ffi::c_uint) -> jemalloc_sys_fork::c_bool> { x } };

// jemalloc_sys_fork::extent_destroy_t
const _: () = { fn f(x: *mut jemalloc_sys_fork::extent_destroy_t) -> *mut std::option::Option<unsafe extern "C" fn(*mut jemalloc_sys_fork::extent_hooks_t, *mut std::ffi::c_void, usize, jemalloc_sys_fork::c_bool, std::ffi::c_uint)> { x } };

// jemalloc_sys_fork::extent_hooks_s
const _: () = { fn f(_: &jemalloc_sys_fork::extent_hooks_s) {} };
const _: () = { fn f(x: &jemalloc_sys_fork::extent_hooks_s) -> *const jemalloc_sys_fork::extent_alloc_t { let jemalloc_sys_fork::extent_hooks_s { alloc: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::extent_hooks_s) -> *const jemalloc_sys_fork::extent_dalloc_t { let jemalloc_sys_fork::extent_hooks_s { dalloc: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::extent_hooks_s) -> *const jemalloc_sys_fork::extent_destroy_t { let jemalloc_sys_fork::extent_hooks_s { destroy: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::extent_hooks_s) -> *const jemalloc_sys_fork::extent_commit_t { let jemalloc_sys_fork::extent_hooks_s { commit: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::extent_hooks_s) -> *const jemalloc_sys_fork::extent_decommit_t { let jemalloc_sys_fork::extent_hooks_s { decommit: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::extent_hooks_s) -> *const jemalloc_sys_fork::extent_purge_t { let jemalloc_sys_fork::extent_hooks_s { purge_lazy: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::extent_hooks_s) -> *const jemalloc_sys_fork::extent_purge_t { let jemalloc_sys_fork::extent_hooks_s { purge_forced: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::extent_hooks_s) -> *const jemalloc_sys_fork::extent_split_t { let jemalloc_sys_fork::extent_hooks_s { split: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::extent_hooks_s) -> *const jemalloc_sys_fork::extent_merge_t { let jemalloc_sys_fork::extent_hooks_s { merge: y, .. } = x else { panic!() }; y } };
const _: () = { fn f() -> jemalloc_sys_fork::extent_hooks_s { jemalloc_sys_fork::extent_hooks_s { alloc: panic!(), dalloc: panic!(), destroy: panic!(), commit: panic!(), decommit: panic!(), purge_lazy: panic!(), purge_forced: panic!(), split: panic!(), merge: panic!() } } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::fmt::Debug + std::default::Default + std::marker::Copy + std::clone::Clone>() {} fn f() { has::<jemalloc_sys_fork::extent_hooks_s>() } };

// jemalloc_sys_fork::extent_hooks_t
const _: () = { fn f(x: *mut jemalloc_sys_fork::extent_hooks_t) -> *mut jemalloc_sys_fork::extent_hooks_s { x } };

// jemalloc_sys_fork::extent_merge_t
const _: () = { fn f(x: *mut jemalloc_sys_fork::extent_merge_t) -> *mut std::option::Option<unsafe extern "C" fn(*mut jemalloc_sys_fork::extent_hooks_t, *mut std::ffi::c_void, usize, *mut std::ffi::c_void, usize, jemalloc_sys_fork::c_bool, std::ffi::c_uint) -> jemalloc_sys_fork::c_bool> { x } };

// jemalloc_sys_fork::extent_purge_t
const _: () = { fn f(x: *mut jemalloc_sys_fork::extent_purge_t) -> *mut std::option::Option<unsafe extern "C" fn(*mut jemalloc_sys_fork::extent_hooks_t, *mut std::ffi::c_void, usize, usize, usize, std::ffi::c_uint) -> jemalloc_sys_fork::c_bool> { x } };

// jemalloc_sys_fork::extent_split_t
const _: () = { fn f(x: *mut jemalloc_sys_fork::extent_split_t) -> *mut std::option::Option<unsafe extern "C" fn(*mut jemalloc_sys_fork::extent_hooks_t, *mut std::ffi::c_void, usize, usize, usize, jemalloc_sys_fork::c_bool, std::ffi::c_uint) -> jemalloc_sys_fork::c_bool> { x } };

// jemalloc_sys_fork::free
const _: () = { fn f(a0: *mut std::ffi::c_void) { unsafe { jemalloc_sys_fork::free(a0) } } };

// jemalloc_sys_fork::free_aligned_sized
const _: () = { fn f(a0: *mut std::ffi::c_void, a1: usize, a2: usize) { unsafe { jemalloc_sys_fork::free_aligned_sized(a0, a1, a2) } } };

// jemalloc_sys_fork::free_sized
const _: () = { fn f(a0: *mut std::ffi::c_void, a1: usize) { unsafe { jemalloc_sys_fork::free_sized(a0, a1) } } };

// jemalloc_sys_fork::je_prof_backtrace_hook_s
const _: () = { fn f(_: &jemalloc_sys_fork::je_prof_backtrace_hook_s) {} };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_backtrace_hook_s) -> *const std::option::Option<unsafe extern "C" fn(*mut std::ffi::c_void, *mut jemalloc_sys_fork::je_prof_trace_t)> { let jemalloc_sys_fork::je_prof_backtrace_hook_s { backtrace: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_backtrace_hook_s) -> *const *mut std::ffi::c_void { let jemalloc_sys_fork::je_prof_backtrace_hook_s { opaque: y, .. } = x else { panic!() }; y } };
const _: () = { fn has<X: ?Sized + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::fmt::Debug + std::marker::Copy + std::clone::Clone + std::default::Default>() {} fn f() { has::<jemalloc_sys_fork::je_prof_backtrace_hook_s>() } };

// jemalloc_sys_fork::je_prof_backtrace_hook_t
const _: () = { fn f(x: *mut jemalloc_sys_fork::je_prof_backtrace_hook_t) -> *mut jemalloc_sys_fork::je_prof_backtrace_hook_s { x } };

// jemalloc_sys_fork::je_prof_context_s
const _: () = { fn f(_: &jemalloc_sys_fork::je_prof_context_s) {} };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_context_s) -> *const u32 { let jemalloc_sys_fork::je_prof_context_s { len: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_context_s) -> *const u32 { let jemalloc_sys_fork::je_prof_context_s { base: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_context_s) -> *const [jemalloc_sys_fork::je_prof_entry_t; 128] { let jemalloc_sys_fork::je_prof_context_s { entries: y, .. } = x else { panic!() }; y } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::fmt::Debug + std::marker::Copy + std::clone::Clone + std::default::Default>() {} fn f() { has::<jemalloc_sys_fork::je_prof_context_s>() } };

// jemalloc_sys_fork::je_prof_context_t
const _: () = { fn f(x: *mut jemalloc_sys_fork::je_prof_context_t) -> *mut jemalloc_sys_fork::je_prof_context_s { x } };

// jemalloc_sys_fork::je_prof_counts_s
const _: () = { fn f(_: &jemalloc_sys_fork::je_prof_counts_s) {} };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_counts_s) -> *const u64 { let jemalloc_sys_fork::je_prof_counts_s { samples: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_counts_s) -> *const u64 { let jemalloc_sys_fork::je_prof_counts_s { sampled_bytes: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_counts_s) -> *const f64 { let jemalloc_sys_fork::je_prof_counts_s { objects: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_counts_s) -> *const f64 { let jemalloc_sys_fork::je_prof_counts_s { bytes: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_counts_s) -> *const f64 { let jemalloc_sys_fork::je_prof_counts_s { objects_variance: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_counts_s) -> *const f64 { let jemalloc_sys_fork::je_prof_counts_s { bytes_variance: y, .. } = x else { panic!() }; y } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::fmt::Debug + std::default::Default + std::marker::Copy + std::clone::Clone>() {} fn f() { has::<jemalloc_sys_fork::je_prof_counts_s>() } };

// jemalloc_sys_fork::je_prof_counts_t
const _: () = { fn f(x: *mut jemalloc_sys_fork::je_prof_counts_t) -> *mut jemalloc_sys_fork::je_prof_counts_s { x } };

// jemalloc_sys_fork::je_prof_dump_hook_s
const _: () = { fn f(_: &jemalloc_sys_fork::je_prof_dump_hook_s) {} };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_dump_hook_s) -> *const std::option::Option<unsafe extern "C" fn(*mut std::ffi::c_void, std::ffi::c_int, *const std::ffi::c_char, usize)> { let jemalloc_sys_fork::je_prof_dump_hook_s { dump: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_dump_hook_s) -> *const *mut std::ffi::c_void { let jemalloc_sys_fork::je_prof_dump_hook_s { opaque: y, .. } = x else { panic!() }; y } };
const _: () = { fn has<X: ?Sized + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::fmt::Debug + std::marker::Copy + std::clone::Clone + std::default::Default>() {} fn f() { has::<jemalloc_sys_fork::je_prof_dump_hook_s>() } };

// jemalloc_sys_fork::je_prof_dump_hook_t
const _: () = { fn f(x: *mut jemalloc_sys_fork::je_prof_dump_hook_t) -> *mut jemalloc_sys_fork::je_prof_dump_hook_s { x } };

// jemalloc_sys_fork::je_prof_entry_s
const _: () = { fn f(_: &jemalloc_sys_fork::je_prof_entry_s) {} };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_entry_s) -> *const usize { let jemalloc_sys_fork::je_prof_entry_s { name: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_entry_s) -> *const usize { let jemalloc_sys_fork::je_prof_entry_s { anchor: y, .. } = x else { panic!() }; y } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::fmt::Debug + std::default::Default + std::marker::Copy + std::clone::Clone>() {} fn f() { has::<jemalloc_sys_fork::je_prof_entry_s>() } };

// jemalloc_sys_fork::je_prof_entry_t
const _: () = { fn f(x: *mut jemalloc_sys_fork::je_prof_entry_t) -> *mut jemalloc_sys_fork::je_prof_entry_s { x } };

// jemalloc_sys_fork::je_prof_event_hook_s
const _: () = { fn f(_: &jemalloc_sys_fork::je_prof_event_hook_s) {} };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_event_hook_s) -> *const std::option::Option<unsafe extern "C" fn(*mut std::ffi::c_void, *const jemalloc_sys_fork::je_prof_event_t)> { let jemalloc_sys_fork::je_prof_event_hook_s { event: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_event_hook_s) -> *const *mut std::ffi::c_void { let jemalloc_sys_fork::je_prof_event_hook_s { opaque: y, .. } = x else { panic!() }; y } };
const _: () = { fn has<X: ?Sized + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::fmt::Debug + std::marker::Copy + std::clone::Clone + std::default::Default>() {} fn f() { has::<jemalloc_sys_fork::je_prof_event_hook_s>() } };

// jemalloc_sys_fork::je_prof_event_hook_t
const _: () = { fn f(x: *mut jemalloc_sys_fork::je_prof_event_hook_t) -> *mut jemalloc_sys_fork::je_prof_event_hook_s { x } };

// jemalloc_sys_fork::je_prof_event_s
const _: () = { fn f(_: &jemalloc_sys_fork::je_prof_event_s) {} };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_event_s) -> *const std::ffi::c_int { let jemalloc_sys_fork::je_prof_event_s { kind: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_event_s) -> *const jemalloc_sys_fork::je_prof_sample_t { let jemalloc_sys_fork::je_prof_event_s { sample: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_event_s) -> *const u64 { let jemalloc_sys_fork::je_prof_event_s { time: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_event_s) -> *const usize { let jemalloc_sys_fork::je_prof_event_s { address: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_event_s) -> *const usize { let jemalloc_sys_fork::je_prof_event_s { size: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_event_s) -> *const *const usize { let jemalloc_sys_fork::je_prof_event_s { frames: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_event_s) -> *const usize { let jemalloc_sys_fork::je_prof_event_s { nframes: y, .. } = x else { panic!() }; y } };
const _: () = { fn has<X: ?Sized + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::fmt::Debug + std::marker::Copy + std::clone::Clone + std::default::Default>() {} fn f() { has::<jemalloc_sys_fork::je_prof_event_s>() } };

// jemalloc_sys_fork::je_prof_event_t
const _: () = { fn f(x: *mut jemalloc_sys_fork::je_prof_event_t) -> *mut jemalloc_sys_fork::je_prof_event_s { x } };

// jemalloc_sys_fork::je_prof_mapping_s
const _: () = { fn f(_: &jemalloc_sys_fork::je_prof_mapping_s) {} };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_mapping_s) -> *const u64 { let jemalloc_sys_fork::je_prof_mapping_s { start: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_mapping_s) -> *const u64 { let jemalloc_sys_fork::je_prof_mapping_s { limit: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_mapping_s) -> *const u64 { let jemalloc_sys_fork::je_prof_mapping_s { offset: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_mapping_s) -> *const *const std::ffi::c_char { let jemalloc_sys_fork::je_prof_mapping_s { path: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_mapping_s) -> *const *const u8 { let jemalloc_sys_fork::je_prof_mapping_s { build_id: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_mapping_s) -> *const usize { let jemalloc_sys_fork::je_prof_mapping_s { build_id_len: y, .. } = x else { panic!() }; y } };
const _: () = { fn has<X: ?Sized + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::fmt::Debug + std::marker::Copy + std::clone::Clone + std::default::Default>() {} fn f() { has::<jemalloc_sys_fork::je_prof_mapping_s>() } };

// jemalloc_sys_fork::je_prof_mapping_t
const _: () = { fn f(x: *mut jemalloc_sys_fork::je_prof_mapping_t) -> *mut jemalloc_sys_fork::je_prof_mapping_s { x } };

// jemalloc_sys_fork::je_prof_name_s
const _: () = { fn f(_: &jemalloc_sys_fork::je_prof_name_s) {} };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_name_s) -> *const u32 { let jemalloc_sys_fork::je_prof_name_s { kind: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_name_s) -> *const u32 { let jemalloc_sys_fork::je_prof_name_s { line: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_name_s) -> *const *const std::ffi::c_char { let jemalloc_sys_fork::je_prof_name_s { name: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_name_s) -> *const usize { let jemalloc_sys_fork::je_prof_name_s { name_len: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_name_s) -> *const *const std::ffi::c_char { let jemalloc_sys_fork::je_prof_name_s { detail: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_name_s) -> *const usize { let jemalloc_sys_fork::je_prof_name_s { detail_len: y, .. } = x else { panic!() }; y } };
const _: () = { fn has<X: ?Sized + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::fmt::Debug + std::marker::Copy + std::clone::Clone + std::default::Default>() {} fn f() { has::<jemalloc_sys_fork::je_prof_name_s>() } };

// jemalloc_sys_fork::je_prof_name_t
const _: () = { fn f(x: *mut jemalloc_sys_fork::je_prof_name_t) -> *mut jemalloc_sys_fork::je_prof_name_s { x } };

// jemalloc_sys_fork::je_prof_sample_s
const _: () = { fn f(_: &jemalloc_sys_fork::je_prof_sample_s) {} };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_sample_s) -> *const u64 { let jemalloc_sys_fork::je_prof_sample_s { id: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_sample_s) -> *const u64 { let jemalloc_sys_fork::je_prof_sample_s { stack_id: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_sample_s) -> *const u64 { let jemalloc_sys_fork::je_prof_sample_s { thread: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_sample_s) -> *const u64 { let jemalloc_sys_fork::je_prof_sample_s { time: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_sample_s) -> *const u64 { let jemalloc_sys_fork::je_prof_sample_s { usize_: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_sample_s) -> *const f64 { let jemalloc_sys_fork::je_prof_sample_s { weight: y, .. } = x else { panic!() }; y } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::fmt::Debug + std::default::Default + std::marker::Copy + std::clone::Clone>() {} fn f() { has::<jemalloc_sys_fork::je_prof_sample_s>() } };

// jemalloc_sys_fork::je_prof_sample_t
const _: () = { fn f(x: *mut jemalloc_sys_fork::je_prof_sample_t) -> *mut jemalloc_sys_fork::je_prof_sample_s { x } };

// jemalloc_sys_fork::je_prof_stack_s
const _: () = { fn f(_: &jemalloc_sys_fork::je_prof_stack_s) {} };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_stack_s) -> *const u64 { let jemalloc_sys_fork::je_prof_stack_s { id: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_stack_s) -> *const *const u64 { let jemalloc_sys_fork::je_prof_stack_s { frames: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_stack_s) -> *const usize { let jemalloc_sys_fork::je_prof_stack_s { nframes: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_stack_s) -> *const jemalloc_sys_fork::je_prof_counts_t { let jemalloc_sys_fork::je_prof_stack_s { total: y, .. } = x else { panic!() }; y } };
const _: () = { fn has<X: ?Sized + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::fmt::Debug + std::marker::Copy + std::clone::Clone + std::default::Default>() {} fn f() { has::<jemalloc_sys_fork::je_prof_stack_s>() } };

// jemalloc_sys_fork::je_prof_stack_t
const _: () = { fn f(x: *mut jemalloc_sys_fork::je_prof_stack_t) -> *mut jemalloc_sys_fork::je_prof_stack_s { x } };

// jemalloc_sys_fork::je_prof_status_s
const _: () = { fn f(_: &jemalloc_sys_fork::je_prof_status_s) {} };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_status_s) -> *const u64 { let jemalloc_sys_fork::je_prof_status_s { now: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_status_s) -> *const u64 { let jemalloc_sys_fork::je_prof_status_s { since: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_status_s) -> *const u64 { let jemalloc_sys_fork::je_prof_status_s { peak_time: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_status_s) -> *const u64 { let jemalloc_sys_fork::je_prof_status_s { peak_generation: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_status_s) -> *const u64 { let jemalloc_sys_fork::je_prof_status_s { resets: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_status_s) -> *const u64 { let jemalloc_sys_fork::je_prof_status_s { sample_interval: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_status_s) -> *const u64 { let jemalloc_sys_fork::je_prof_status_s { interrupted: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_status_s) -> *const u64 { let jemalloc_sys_fork::je_prof_status_s { in_hook: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_status_s) -> *const u64 { let jemalloc_sys_fork::je_prof_status_s { thread: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_status_s) -> *const u64 { let jemalloc_sys_fork::je_prof_status_s { totals_stacks: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_status_s) -> *const u64 { let jemalloc_sys_fork::je_prof_status_s { totals_max: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_status_s) -> *const u64 { let jemalloc_sys_fork::je_prof_status_s { truncated_backtraces: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_status_s) -> *const u64 { let jemalloc_sys_fork::je_prof_status_s { short_backtraces: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_status_s) -> *const u64 { let jemalloc_sys_fork::je_prof_status_s { stacks: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_status_s) -> *const u64 { let jemalloc_sys_fork::je_prof_status_s { samples: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_status_s) -> *const u64 { let jemalloc_sys_fork::je_prof_status_s { record_bytes: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_status_s) -> *const u64 { let jemalloc_sys_fork::je_prof_status_s { padding_bytes: y, .. } = x else { panic!() }; y } };
const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::fmt::Debug + std::default::Default + std::marker::Copy + std::clone::Clone>() {} fn f() { has::<jemalloc_sys_fork::je_prof_status_s>() } };

// jemalloc_sys_fork::je_prof_status_t
const _: () = { fn f(x: *mut jemalloc_sys_fork::je_prof_status_t) -> *mut jemalloc_sys_fork::je_prof_status_s { x } };

// jemalloc_sys_fork::je_prof_trace_s
const _: () = { fn f(_: &jemalloc_sys_fork::je_prof_trace_s) {} };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_trace_s) -> *const *mut usize { let jemalloc_sys_fork::je_prof_trace_s { frames: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_trace_s) -> *const usize { let jemalloc_sys_fork::je_prof_trace_s { len: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_trace_s) -> *const usize { let jemalloc_sys_fork::je_prof_trace_s { capacity: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_trace_s) -> *const std::option::Option<unsafe extern "C" fn(*mut jemalloc_sys_fork::je_prof_trace_s)> { let jemalloc_sys_fork::je_prof_trace_s { walk: y, .. } = x else { panic!() }; y } };
const _: () = { fn has<X: ?Sized + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::fmt::Debug + std::marker::Copy + std::clone::Clone + std::default::Default>() {} fn f() { has::<jemalloc_sys_fork::je_prof_trace_s>() } };

// jemalloc_sys_fork::je_prof_trace_t
const _: () = { fn f(x: *mut jemalloc_sys_fork::je_prof_trace_t) -> *mut jemalloc_sys_fork::je_prof_trace_s { x } };

// jemalloc_sys_fork::je_prof_visitor_s
const _: () = { fn f(_: &jemalloc_sys_fork::je_prof_visitor_s) {} };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_visitor_s) -> *const *mut std::ffi::c_void { let jemalloc_sys_fork::je_prof_visitor_s { opaque: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_visitor_s) -> *const std::option::Option<unsafe extern "C" fn(*mut std::ffi::c_void, *const jemalloc_sys_fork::je_prof_status_t) -> std::ffi::c_int> { let jemalloc_sys_fork::je_prof_visitor_s { status: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_visitor_s) -> *const std::option::Option<unsafe extern "C" fn(*mut std::ffi::c_void, *const jemalloc_sys_fork::je_prof_mapping_t) -> std::ffi::c_int> { let jemalloc_sys_fork::je_prof_visitor_s { mapping: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_visitor_s) -> *const std::option::Option<unsafe extern "C" fn(*mut std::ffi::c_void, u64, *const std::ffi::c_char) -> std::ffi::c_int> { let jemalloc_sys_fork::je_prof_visitor_s { thread: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_visitor_s) -> *const std::option::Option<unsafe extern "C" fn(*mut std::ffi::c_void, *const jemalloc_sys_fork::je_prof_stack_t) -> std::ffi::c_int> { let jemalloc_sys_fork::je_prof_visitor_s { stack: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_visitor_s) -> *const std::option::Option<unsafe extern "C" fn(*mut std::ffi::c_void, *const jemalloc_sys_fork::je_prof_counts_t) -> std::ffi::c_int> { let jemalloc_sys_fork::je_prof_visitor_s { peak: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_visitor_s) -> *const std::option::Option<unsafe extern "C" fn(*mut std::ffi::c_void, u64, *const jemalloc_sys_fork::je_prof_counts_t) -> std::ffi::c_int> { let jemalloc_sys_fork::je_prof_visitor_s { live: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_visitor_s) -> *const std::option::Option<unsafe extern "C" fn(*mut std::ffi::c_void, *const jemalloc_sys_fork::je_prof_sample_t) -> std::ffi::c_int> { let jemalloc_sys_fork::je_prof_visitor_s { sample: y, .. } = x else { panic!() }; y } };
const _: () = { fn has<X: ?Sized + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::fmt::Debug + std::marker::Copy + std::clone::Clone + std::default::Default>() {} fn f() { has::<jemalloc_sys_fork::je_prof_visitor_s>() } };

// jemalloc_sys_fork::je_prof_visitor_t
const _: () = { fn f(x: *mut jemalloc_sys_fork::je_prof_visitor_t) -> *mut jemalloc_sys_fork::je_prof_visitor_s { x } };

// jemalloc_sys_fork::je_prof_writer_s
const _: () = { fn f(_: &jemalloc_sys_fork::je_prof_writer_s) {} };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_writer_s) -> *const std::option::Option<unsafe extern "C" fn(*mut std::ffi::c_void, *const std::ffi::c_void, usize) -> std::ffi::c_int> { let jemalloc_sys_fork::je_prof_writer_s { write: y, .. } = x else { panic!() }; y } };
const _: () = { fn f(x: &jemalloc_sys_fork::je_prof_writer_s) -> *const *mut std::ffi::c_void { let jemalloc_sys_fork::je_prof_writer_s { opaque: y, .. } = x else { panic!() }; y } };
const _: () = { fn has<X: ?Sized + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::fmt::Debug + std::marker::Copy + std::clone::Clone + std::default::Default>() {} fn f() { has::<jemalloc_sys_fork::je_prof_writer_s>() } };

// jemalloc_sys_fork::je_prof_writer_t
const _: () = { fn f(x: *mut jemalloc_sys_fork::je_prof_writer_t) -> *mut jemalloc_sys_fork::je_prof_writer_s { x } };

// jemalloc_sys_fork::mallctl
const _: () = { fn f(a0: *const std::ffi::c_char, a1: *mut std::ffi::c_void, a2: *mut usize, a3: *mut std::ffi::c_void, a4: usize) -> std::ffi::c_int { unsafe { jemalloc_sys_fork::mallctl(a0, a1, a2, a3, a4) } } };

// jemalloc_sys_fork::mallctlbymib
const _: () = { fn f(a0: *const usize, a1: usize, a2: *mut std::ffi::c_void, a3: *mut usize, a4: *mut std::ffi::c_void, a5: usize) -> std::ffi::c_int { unsafe { jemalloc_sys_fork::mallctlbymib(a0, a1, a2, a3, a4, a5) } } };

// jemalloc_sys_fork::mallctlnametomib
const _: () = { fn f(a0: *const std::ffi::c_char, a1: *mut usize, a2: *mut usize) -> std::ffi::c_int { unsafe { jemalloc_sys_fork::mallctlnametomib(a0, a1, a2) } } };

// jemalloc_sys_fork::malloc
const _: () = { fn f(a0: usize) -> *mut std::ffi::c_void { unsafe { jemalloc_sys_fork::malloc(a0) } } };

// jemalloc_sys_fork::malloc_conf
const _: () = { fn f() -> *mut *const std::ffi::c_char { &raw mut jemalloc_sys_fork::malloc_conf } };

// jemalloc_sys_fork::malloc_conf_2_conf_harder
const _: () = { fn f() -> *mut *const std::ffi::c_char { &raw mut jemalloc_sys_fork::malloc_conf_2_conf_harder } };

// jemalloc_sys_fork::malloc_message
const _: () = { fn f() -> *mut std::option::Option<unsafe extern "C" fn(*mut std::ffi::c_void, *const std::ffi::c_char)> { &raw mut jemalloc_sys_fork::malloc_message } };

// jemalloc_sys_fork::malloc_stats_print
const _: () = { fn f(a0: std::option::Option<unsafe extern "C" fn(*mut std::ffi::c_void, *const std::ffi::c_char)>, a1: *mut std::ffi::c_void, a2: *const std::ffi::c_char) { unsafe { jemalloc_sys_fork::malloc_stats_print(a0, a1, a2) } } };

// jemalloc_sys_fork::malloc_usable_size
const _: () = { fn f(a0: *const std::ffi::c_void) -> usize { unsafe { jemalloc_sys_fork::malloc_usable_size(a0) } } };

// jemalloc_sys_fork::mallocx
const _: () = { fn f(a0: usize, a1: std::ffi::c_int) -> *mut std::ffi::c_void { unsafe { jemalloc_sys_fork::mallocx(a0, a1) } } };

// jemalloc_sys_fork::nallocx
const _: () = { fn f(a0: usize, a1: std::ffi::c_int) -> usize { unsafe { jemalloc_sys_fork::nallocx(a0, a1) } } };

// jemalloc_sys_fork::posix_memalign
const _: () = { fn f(a0: *mut *mut std::ffi::c_void, a1: usize, a2: usize) -> std::ffi::c_int { unsafe { jemalloc_sys_fork::posix_memalign(a0, a1, a2) } } };

// jemalloc_sys_fork::rallocx
const _: () = { fn f(a0: *mut std::ffi::c_void, a1: usize, a2: std::ffi::c_int) -> *mut std::ffi::c_void { unsafe { jemalloc_sys_fork::rallocx(a0, a1, a2) } } };

// jemalloc_sys_fork::realloc
const _: () = { fn f(a0: *mut std::ffi::c_void, a1: usize) -> *mut std::ffi::c_void { unsafe { jemalloc_sys_fork::realloc(a0, a1) } } };

// jemalloc_sys_fork::sallocx
const _: () = { fn f(a0: *const std::ffi::c_void, a1: std::ffi::c_int) -> usize { unsafe { jemalloc_sys_fork::sallocx(a0, a1) } } };

// jemalloc_sys_fork::sdallocx
const _: () = { fn f(a0: *mut std::ffi::c_void, a1: usize, a2: std::ffi::c_int) { unsafe { jemalloc_sys_fork::sdallocx(a0, a1, a2) } } };

// jemalloc_sys_fork::xallocx
const _: () = { fn f(a0: *mut std::ffi::c_void, a1: usize, a2: usize, a3: std::ffi::c_int) -> usize { unsafe { jemalloc_sys_fork::xallocx(a0, a1, a2, a3) } } };

// jemalloc_src::Artifacts
#[cfg(feature = "jemalloc-src")] const _: () = { fn f(_: &jemalloc_src::Artifacts) {} };
#[cfg(feature = "jemalloc-src")] const _: () = { fn f<'this>(a0: &'this jemalloc_src::Artifacts) -> &'this std::path::Path { <jemalloc_src::Artifacts>::root(a0) } };
#[cfg(feature = "jemalloc-src")] const _: () = { fn f<'this>(a0: &'this jemalloc_src::Artifacts) -> std::path::PathBuf { <jemalloc_src::Artifacts>::include_dir(a0) } };
#[cfg(feature = "jemalloc-src")] const _: () = { fn f<'this>(a0: &'this jemalloc_src::Artifacts) -> std::path::PathBuf { <jemalloc_src::Artifacts>::lib_dir(a0) } };
#[cfg(feature = "jemalloc-src")] const _: () = { fn f<'this>(a0: &'this jemalloc_src::Artifacts) -> std::path::PathBuf { <jemalloc_src::Artifacts>::build_dir(a0) } };
#[cfg(feature = "jemalloc-src")] const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::fmt::Debug>() {} fn f() { has::<jemalloc_src::Artifacts>() } };

// jemalloc_src::Build
#[cfg(feature = "jemalloc-src")] const _: () = { fn f(_: &jemalloc_src::Build) {} };
#[cfg(feature = "jemalloc-src")] const _: () = { fn f() -> std::result::Result<jemalloc_src::Build, jemalloc_src::Error> { <jemalloc_src::Build>::from_cargo_env() } };
#[cfg(feature = "jemalloc-src")] const _: () = { fn f<'this>(a0: &'this mut jemalloc_src::Build, a1: impl std::convert::Into<std::string::String>) -> &'this mut jemalloc_src::Build { <jemalloc_src::Build>::configure_arg(a0, a1) } };
#[cfg(feature = "jemalloc-src")] const _: () = { fn f<'this>(a0: &'this mut jemalloc_src::Build, a1: impl std::convert::Into<std::string::String>) -> &'this mut jemalloc_src::Build { <jemalloc_src::Build>::c_flag(a0, a1) } };
#[cfg(feature = "jemalloc-src")] const _: () = { fn f<'this>(a0: &'this mut jemalloc_src::Build, a1: bool) -> &'this mut jemalloc_src::Build { <jemalloc_src::Build>::always_optimize(a0, a1) } };
#[cfg(feature = "jemalloc-src")] const _: () = { fn f<'this>(a0: &'this jemalloc_src::Build) -> std::result::Result<jemalloc_src::Artifacts, jemalloc_src::Error> { <jemalloc_src::Build>::compile(a0) } };
#[cfg(feature = "jemalloc-src")] const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::clone::Clone + std::fmt::Debug>() {} fn f() { has::<jemalloc_src::Build>() } };

// jemalloc_src::Error
#[cfg(feature = "jemalloc-src")] const _: () = { fn f(_: &jemalloc_src::Error) {} };
#[cfg(feature = "jemalloc-src")] const _: () = { fn has<X: ?Sized + std::marker::Send + std::marker::Sync + std::marker::Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + std::fmt::Display + std::fmt::Debug + std::error::Error + std::convert::From<cc::Error>>() {} fn f() { has::<jemalloc_src::Error>() } };

// jemalloc_src::VERSION
#[cfg(feature = "jemalloc-src")] const _: () = { const C: &str = jemalloc_src::VERSION; };

// jeheap::run
#[cfg(feature = "jeheap")] const _: () = { fn f(a0: impl std::iter::IntoIterator<Item = impl std::convert::Into<std::ffi::OsString> + std::clone::Clone>) -> std::process::ExitCode { jeheap::run(a0) } };
