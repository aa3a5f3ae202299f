//! A small HTTP server on loopback.
//!
//! The address has a secret in it. Other users of the machine, and web pages, could otherwise read
//! the profiles, and use the nodes' token.

use std::io::{self, IsTerminal, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use jemalloc_prof_viewer::Page;
use jemalloc_profile::internal::report::printable;
use subtle::ConstantTimeEq;
use tempfile::NamedTempFile;

use crate::failure::{Failed, Failure, Result};
use crate::output::Output;
use crate::terminal::warn;

/// As many as a browser opens, and a few more.
const THREADS: usize = 12;
const LONGEST_HEAD: usize = 64 << 10;
const IDLE: Duration = Duration::from_secs(20);

pub struct Request<'a> {
    pub is_post: bool,
    pub route: &'a str,
    pub parameters: &'a str,
}

pub struct Answer {
    status: &'static str,
    content_type: &'static str,
    policy: String,
    body: Vec<u8>,
}

impl Answer {
    pub fn ok(content_type: &'static str, body: Vec<u8>) -> Self {
        let (status, policy) = ("200 OK", "default-src 'none'".to_owned());
        Self {
            status,
            content_type,
            policy,
            body,
        }
    }

    pub fn page(page: &Page) -> Self {
        Self {
            policy: page.policy.clone(),
            ..Self::ok("text/html", page.html.clone().into())
        }
    }

    pub fn failure(text: &str) -> Self {
        let lines = text.lines().map(|line| printable(line) + "\n");
        Self {
            status: "502 Bad Gateway",
            ..Self::ok("text/plain", lines.collect::<String>().into())
        }
    }

    pub fn unknown() -> Self {
        Self {
            status: "404 Not Found",
            ..Self::failure("open the whole address that jeheap has printed")
        }
    }
}

fn converse(
    mut stream: TcpStream,
    root: &str,
    answer: &impl Fn(&Request) -> Answer,
) -> io::Result<()> {
    stream.set_read_timeout(Some(IDLE))?;
    stream.set_write_timeout(Some(IDLE))?;
    let (mut head, mut len) = (vec![0; LONGEST_HEAD], 0);
    let (method, target) = loop {
        len += match stream.read(&mut head[len..])? {
            0 => return Ok(()),
            more => more,
        };
        let mut headers = [httparse::EMPTY_HEADER; 128];
        let mut request = httparse::Request::new(&mut headers);
        if request
            .parse(&head[..len])
            .map_err(io::Error::other)?
            .is_complete()
        {
            break (
                request.method.unwrap_or_default(),
                request.path.unwrap_or_default(),
            );
        }
    };
    let after_root = (target.split_at_checked(root.len()))
        .filter(|(start, _)| start.as_bytes().ct_eq(root.as_bytes()).into());
    let Answer {
        status,
        content_type,
        policy,
        body,
    } = match after_root {
        None => Answer::unknown(),
        Some((_, rest)) => {
            let ((route, parameters), is_post) =
                (rest.split_once('?').unwrap_or((rest, "")), method == "POST");
            answer(&Request {
                is_post,
                route,
                parameters,
            })
        }
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}; charset=utf-8\r\nContent-Length: {}\r\n\
         Content-Security-Policy: {policy}\r\nX-Content-Type-Options: nosniff\r\n\
         Cache-Control: no-store\r\nConnection: close\r\n\r\n",
        body.len()
    );
    stream.write_all(head.as_bytes())?;
    stream.write_all(if method == "HEAD" { &[] } else { &body })
}

/// Opens the user's browser, where someone is there to see it.
///
/// Anyone can read a command line, so the address goes in a private file, which is returned.
fn open(url: &str) -> Option<NamedTempFile> {
    let has_screen = ["DISPLAY", "WAYLAND_DISPLAY"]
        .iter()
        .any(|name| env::var_os(name).is_some());
    let opener = match env::consts::OS {
        _ if !io::stdout().is_terminal() => return None,
        "macos" => "open",
        "windows" => "explorer",
        _ if has_screen => "xdg-open",
        _ => return None,
    };
    let launch = || {
        let mut file = tempfile::Builder::new().suffix(".html").tempfile()?;
        write!(file, r#"<meta http-equiv="refresh" content="0;url={url}">"#)?;
        let mut command = Command::new(opener);
        command
            .arg(file.path())
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        command.stderr(Stdio::null()).status().map(|_| file)
    };
    let complain = |error: &io::Error| {
        warn(format_args!(
            "cannot run {opener} ({error}); open the address yourself"
        ))
    };
    launch().inspect_err(complain).ok()
}

/// Prints its address, and answers until the process is ended.
pub fn serve(port: Option<u16>, answer: impl Fn(&Request) -> Answer + Sync) -> Result<Failed> {
    let failed = |error| {
        Failure::Failed(format!(
            "cannot listen on 127.0.0.1: {error}; give another --port"
        ))
    };
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.unwrap_or(0))).map_err(failed)?;
    let root = format!("/{}/", jemalloc_prof_viewer::secret());
    let url = format!("http://{}{root}", listener.local_addr().map_err(failed)?);
    Output::Stdout.write(format!("{url}\n").as_bytes())?;
    warn("serving the viewer there, until Ctrl-C");
    thread::scope(|scope| {
        for _ in 0..THREADS {
            // A browser that has hung up is nobody's concern.
            scope.spawn(|| {
                (listener.incoming().flatten()).for_each(|it| drop(converse(it, &root, &answer)))
            });
        }
        // The browser has read the file by then.
        if let Some(_file) = open(&url) {
            thread::sleep(IDLE);
        }
    });
    Ok(Failed::default())
}
