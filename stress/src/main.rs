//! Uses every part of the profiler at once, from many threads, and checks the books.
//!
//! A run is a series of rounds. The seed picks each round's mix of operations, its first sampling
//! rate, and what each thread does; the scheduler picks the interleaving. After each round all is
//! freed, and the profiler has to agree. A wrong number, an error, a crash or a hang ends the run.

mod audit;
mod check;
mod control;
mod heap;
mod ops;
mod process;
mod raw;
mod soak;
mod views;
mod watchdog;

use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};
use std::{env, panic, thread};

use fastrand::Rng;

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

const USAGE: &str = "\
usage: stress [--seconds N] [--seed N] [--threads N] [--hang-seconds N] [CONFIGURATION...]

Runs each configuration in a process of its own, side by side: default, accum, gdump, tiny.
With none, all of these. Two more, soak and small-soak, fill every table and then check that
memory levels off.";

/// jemalloc's options by name.
const CONFIGURATIONS: [(&str, &str); 4] = [
    ("default", "prof_peak:true"),
    ("accum", "prof_accum:true,prof_recent_alloc_max:64"),
    (
        "gdump",
        "prof_gdump:true,lg_prof_interval:28,prof_peak:false,background_thread:true",
    ),
    ("tiny", "prof_totals_max:4,prof_bt_max:12,narenas:1"),
];

/// Holds the configuration's name in the process that runs it.
const CHILD: &str = "JEMALLOC_PROF_STRESS_CHILD";

struct Settings {
    seconds: u64,
    seed: u64,
    threads: u64,
    hang_seconds: u64,
    configurations: Vec<(&'static str, &'static str)>,
}

fn settings() -> Result<Settings, String> {
    let mut settings = Settings {
        seconds: 10,
        seed: 1,
        threads: 4,
        hang_seconds: 120,
        configurations: Vec::new(),
    };
    let mut args = env::args().skip(1);
    while let Some(arg) = args.next() {
        let number = match arg.as_str() {
            "--seconds" => &mut settings.seconds,
            "--seed" => &mut settings.seed,
            "--threads" => &mut settings.threads,
            "--hang-seconds" => &mut settings.hang_seconds,
            _ => {
                let mut known = CONFIGURATIONS.into_iter().chain(soak::CONFIGURATIONS);
                let known = known.find(|known| known.0 == arg);
                let known = known.ok_or(format!("unknown argument `{arg}`"))?;
                settings.configurations.push(known);
                continue;
            }
        };
        let value = args.next().and_then(|value| value.parse().ok());
        *number = value.ok_or(format!("{arg} takes a number"))?;
    }
    if !(1..watchdog::SLOTS as u64).contains(&settings.threads) {
        return Err(format!("--threads takes 1 to {}", watchdog::SLOTS - 1));
    }
    if settings.configurations.is_empty() {
        settings.configurations.extend(CONFIGURATIONS);
    }
    Ok(settings)
}

fn supervise(settings: &Settings) -> ExitCode {
    let start = |&(name, options): &(&'static str, &str)| {
        let child = Command::new(env::current_exe().unwrap())
            .args(env::args().skip(1))
            .env(CHILD, name)
            // With an empty prefix, automatic dumps that find no hook go nowhere.
            .env(
                jemalloc_prof::status().conf_variable,
                format!("abort_conf:true,prof_active:false,prof_prefix:,{options}"),
            )
            .spawn();
        (name, child.unwrap())
    };
    let children: Vec<_> = settings.configurations.iter().map(start).collect();
    let mut code = ExitCode::SUCCESS;
    for (name, mut child) in children {
        let status = child.wait().unwrap();
        if !status.success() {
            eprintln!("{name}: FAILED with seed {} ({status})", settings.seed);
            code = ExitCode::FAILURE;
        }
    }
    code
}

fn run(name: &str, settings: &Settings) {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        report(info);
        std::process::abort();
    }));
    // What start-up has left, and what this thread keeps from round to round, is not in the books.
    jemalloc_prof::set_thread_sampling(false).unwrap();
    audit::open();
    watchdog::start(settings.hang_seconds);
    jemalloc_prof::resume().unwrap();
    if soak::CONFIGURATIONS.iter().any(|known| known.0 == name) {
        return soak::run(settings);
    }

    let length = Duration::from_secs(settings.seconds);
    let salt = CONFIGURATIONS.iter().position(|known| known.0 == name);
    let mut rng = Rng::with_seed(settings.seed ^ (salt.unwrap() as u64) << 56);
    let mut trend = audit::Trend::new(name, length);
    let started = Instant::now();
    for round in 0.. {
        watchdog::doing(0, "starting a round");
        jemalloc_prof::reset_with_rate(control::any_rate(&mut rng)).unwrap();
        let mix = &ops::Mix::draw(&mut rng, round);
        let end = Instant::now() + Duration::from_millis(rng.u64(200..2000));
        let seeds: Vec<_> = (0..settings.threads).map(|_| rng.fork()).collect();
        watchdog::idle(0);
        thread::scope(|scope| {
            let workers: Vec<_> = (1..)
                .zip(seeds)
                .map(|(slot, rng)| scope.spawn(move || mix.work(slot, rng, end)))
                .collect();
            // Unlike the end of the scope, this waits for their thread-local destructors.
            for worker in workers {
                worker.join().unwrap();
            }
        });
        (1..watchdog::SLOTS).for_each(watchdog::idle);
        watchdog::doing(0, "the audit");
        control::remove_hooks();
        heap::free_pool();
        let last = started.elapsed() >= length;
        trend.record(audit::close_round(), started.elapsed(), last);
        if last {
            break;
        }
    }
    trend.finish();
    println!("{name}: passed; {}", ops::counts());
}

fn main() -> ExitCode {
    match (settings(), env::var(CHILD)) {
        (Err(problem), _) => {
            eprintln!("error: {problem}\n\n{USAGE}");
            ExitCode::from(2)
        }
        (Ok(settings), Err(_)) => supervise(&settings),
        (Ok(settings), Ok(name)) => {
            run(&name, &settings);
            ExitCode::SUCCESS
        }
    }
}
