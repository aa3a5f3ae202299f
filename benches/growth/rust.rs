//! Plays a plan on Rust's containers. `Step` in shapes.py has the format.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hint::black_box;
use std::io::{BufRead, BufReader};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use tokio::sync::mpsc as tokio_mpsc;

type Inline = [u8; 128];
type Boxed = Box<[u8]>;

struct Step<'a> {
    verb: &'a str,
    container: &'a str,
    owner: &'a str,
    count: usize,
    size: usize,
}

/// Only the container that the steps name is used. Keys run from `first` to `next`.
struct Store<T> {
    vec: Vec<T>,
    deque: VecDeque<T>,
    hash: HashMap<usize, T>,
    tree: BTreeMap<usize, T>,
    string: String,
    mpsc: (mpsc::Sender<T>, mpsc::Receiver<T>),
    tokio: (
        tokio_mpsc::UnboundedSender<T>,
        tokio_mpsc::UnboundedReceiver<T>,
    ),
    first: usize,
    next: usize,
    turn: usize,
}

impl<T> Default for Store<T> {
    fn default() -> Self {
        Self {
            vec: Vec::new(),
            deque: VecDeque::new(),
            hash: HashMap::new(),
            tree: BTreeMap::new(),
            string: String::new(),
            mpsc: mpsc::channel(),
            tokio: tokio_mpsc::unbounded_channel(),
            first: 0,
            next: 0,
            turn: 0,
        }
    }
}

trait Value {
    fn new(size: usize) -> Self;
}

impl Value for Inline {
    fn new(_: usize) -> Self {
        [1; 128]
    }
}

impl Value for Boxed {
    #[inline(always)]
    fn new(size: usize) -> Self {
        vec![1; size].into()
    }
}

impl<T: Value> Store<T> {
    /// Inlined, in a build with no debug information, so that its caller is the owner.
    #[inline(always)]
    fn apply(&mut self, step: &Step) {
        let Step { count, size, .. } = *step;
        match (step.verb, step.container) {
            ("reserve", "hash") => return self.hash.reserve(count),
            ("clear", "vec") => return self.vec.clear(),
            ("drop", _) => return *self = Self::default(),
            _ => {}
        }
        for _ in 0..count {
            self.turn += 1;
            let held = (self.next - self.first).max(1);
            let scattered = (self.turn.wrapping_mul(self.turn ^ 0x9e37_79b9) >> 7) % held;
            match (step.verb, step.container) {
                ("add", "vec") => self.vec.push(T::new(size)),
                ("add", "deque") => self.deque.push_back(T::new(size)),
                ("add", "hash") => drop(self.hash.insert(self.next, T::new(size))),
                ("add", "tree") => drop(self.tree.insert(self.next, T::new(size))),
                ("add", "string") => self.string.push_str(&"x".repeat(size)),
                ("add", "mpsc") => self.mpsc.0.send(T::new(size)).unwrap(),
                ("add", "tokio") => self.tokio.0.send(T::new(size)).unwrap(),
                ("take", "deque") => drop(self.deque.pop_front()),
                ("take", "hash") => drop(self.hash.remove(&self.first)),
                ("take", "tree") => drop(self.tree.pop_first()),
                ("take", "mpsc") => drop(self.mpsc.1.try_recv()),
                ("take", "tokio") => drop(self.tokio.1.try_recv()),
                ("sweep", "hash") => drop(self.hash.insert(self.turn % held, T::new(size))),
                ("replace", "hash") => drop(self.hash.insert(scattered, T::new(size))),
                ("touch", "tree") => {
                    if let Some(value) = self.tree.remove(&(self.next - 1 - scattered)) {
                        self.tree.insert(self.next, value);
                        self.next += 1;
                        self.first += 1;
                    }
                }
                other => panic!("cannot {other:?}"),
            }
            self.next += usize::from(step.verb == "add");
            self.first += usize::from(step.verb == "take");
        }
    }
}

macro_rules! owners {
    ($($name:ident)*) => {
        $(#[inline(never)]
        fn $name<T: Value>(store: &mut Store<T>, step: &Step) {
            store.apply(step);
            // Keeps the owners from being merged, and from leaving by a tail call.
            black_box(stringify!($name));
        })*

        fn dispatch<T: Value>(store: &mut Store<T>, step: &Step) {
            match step.owner {
                $(stringify!($name) => $name(store, step),)*
                other => panic!("no owner {other}"),
            }
        }
    };
}
owners!(load_catalog handle_request keep_record fill_cache refresh_entry);

/// Each `path` gives another call stack.
#[inline(never)]
fn route<const SIDE: u8>(path: usize, work: &mut dyn FnMut()) {
    match path {
        0 | 1 => work(),
        _ if path.is_multiple_of(2) => route::<0>(path / 2, work),
        _ => route::<1>(path / 2, work),
    }
    black_box(SIDE);
}

fn main() {
    let plan = std::fs::File::open(std::env::args().nth(1).expect("a plan")).unwrap();
    let mut inline = HashMap::<String, Store<Inline>>::new();
    let mut boxed = HashMap::<String, Store<Boxed>>::new();
    println!("ready 0 {}", std::process::id());
    let start = Instant::now();
    for line in BufReader::new(plan).lines().map(Result::unwrap) {
        let words: Vec<_> = line.split(' ').collect();
        let [at, verb, store, kind, owner, count, size, path, _] = words[..] else {
            panic!("bad step: {line}");
        };
        let due = start + Duration::from_secs_f64(at.parse().unwrap());
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        if due.elapsed().as_secs() >= 2 {
            println!("late");
        }
        let step = Step {
            verb,
            container: kind.trim_end_matches("+box"),
            owner,
            count: count.parse().unwrap(),
            size: size.parse().unwrap(),
        };
        route::<0>(path.parse().unwrap(), &mut || {
            if kind.ends_with("+box") {
                dispatch(boxed.entry(store.into()).or_default(), &step);
            } else {
                dispatch(inline.entry(store.into()).or_default(), &step);
            }
        });
    }
}
