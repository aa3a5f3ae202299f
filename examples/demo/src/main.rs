//! Starts three nodes on loopback, one of which leaks for one tenant, and finds that with jeheap.
//!
//! `demo [DIRECTORY]` leaves a report, a flame graph and a profile there, by default in `target/demo`.
//! In a terminal it then serves the viewer, until Enter is pressed.
//! `demo --node [--faulty]` is one node, which runs until its standard input ends.

mod node;

use std::error::Error;
use std::io::{self, BufRead, BufReader, IsTerminal};
use std::path::{self, Path};
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A node's process. It ends with this one, since its standard input then closes.
struct Node {
    process: Child,
    address: String,
}

impl Node {
    fn start(faulty: bool) -> Result<Self> {
        let mut process = Command::new(env::current_exe()?)
            .arg("--node")
            .args(faulty.then_some("--faulty"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let output = process.stdout.take().ok_or("the node has no output")?;
        let address = BufReader::new(output).lines().next();
        let address = address.ok_or("a node ended before it was ready")??;
        Ok(Self { process, address })
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // This closes its standard input first.
        let _ = self.process.wait();
    }
}

/// Shows a jeheap command, and runs it.
fn jeheap(arguments: &[&[&str]]) -> Result<()> {
    let line = [&["jeheap"], &arguments.concat()[..]].concat();
    println!("\n$ {}", line.join(" "));
    if jeheap::run(line) != ExitCode::SUCCESS {
        return Err("jeheap failed".into());
    }
    Ok(())
}

fn investigate(directory: &Path) -> Result<()> {
    fs::create_dir_all(directory)
        .map_err(|error| format!("cannot make {}: {error}", directory.display()))?;
    let nodes = [Node::start(false)?, Node::start(true)?, Node::start(false)?];
    println!("Three nodes are serving three tenants. One leaks. Which, for whom, and where?\n");
    for (number, node) in (1..).zip(&nodes) {
        println!("  node {number}: http://{}/", node.address);
    }
    let addresses = nodes.each_ref().map(|node| node.address.as_str());
    let directory = path::absolute(directory)?;
    let files = ["nodes.pb.gz", "nodes.svg", "report.html"].map(|name| directory.join(name));
    let [merged, graph, report] = files.map(|path| path.display().to_string());
    println!("\nThey run for five seconds.");
    thread::sleep(Duration::from_secs(5));

    jeheap(&[&["why"], &addresses, &["-o", &merged]])?;
    jeheap(&[&["top", &merged, "-n", "1", "--stacks"]])?;
    jeheap(&[&["flamegraph", &merged, "--fold-runtime", "-o", &graph]])?;
    jeheap(&[&["view"], &addresses, &["-o", &report]])?;
    println!("\nThe viewer has all of this: file://{report}");
    if io::stdin().is_terminal() && io::stdout().is_terminal() {
        println!("It is also live, at the address below. Press Enter to end the demo.");
        let addresses = addresses.map(str::to_owned);
        thread::spawn(move || drop(jeheap(&[&["view"], &addresses.each_ref().map(|it| &**it)])));
        io::stdin().read_line(&mut String::new())?;
    }
    Ok(())
}

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let words: Vec<_> = arguments.iter().map(|word| word.to_str()).collect();
    let outcome = match words[..] {
        [] => investigate(Path::new("target/demo")),
        [Some("--node")] => node::run(false),
        [Some("--node"), Some("--faulty")] => node::run(true),
        [word] if !word.is_some_and(|word| word.starts_with('-')) => {
            investigate(Path::new(&arguments[0]))
        }
        _ => {
            eprintln!("usage: demo [DIRECTORY], or demo --node [--faulty]");
            return ExitCode::from(2);
        }
    };
    if let Err(error) = &outcome {
        eprintln!("demo: {error}");
    }
    ExitCode::from(u8::from(outcome.is_err()))
}
