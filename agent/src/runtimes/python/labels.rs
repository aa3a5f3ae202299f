//! The labels of `jemalloc_prof.label`, which are the value of a context variable.
//!
//! A context is an immutable hash trie, so it is whole whenever it is read. Python carries it across
//! `await` and into new tasks.

use jemalloc_prof_ledger::limits::TOO_MANY_LABELS;

use super::Interpreter;
use super::frames::Frames;
use super::layout::{CONTENT, LENGTH, TYPE, TYPE_NAME};
use super::objects::of_type;
use crate::runtimes::memory::{is_text, pointer, read};
use crate::runtimes::stack::{Name, Stack, Text};

/// The variable's name. Its value is a tuple of keys and values by turns, the innermost first.
/// For a label that a generator has set, the key is a pair: a cell with the generator's frame, and the text.
const VARIABLE: &[u8] = b"jemalloc_prof.labels";
const MOST_LABELS: usize = 32;
/// With those of generators that are not running.
const MOST_ENTRIES: usize = 256;

const CONTEXT_VARIABLES: usize = 24;
const TRIE_ROOT: usize = 16;
const VARIABLE_NAME: usize = 16;
/// An array node has 32 children. The others have keys and values, with a child for a null key.
const NODE_CHILDREN: usize = 16;
const NODE_PAIRS: usize = 32;
const MOST_LEVELS: usize = 8;

struct Search<'a> {
    python: &'a Interpreter,
    text: Text,
    /// How many more nodes may be visited.
    budget: usize,
}

impl Search<'_> {
    fn value(&mut self, node: usize, level: usize) -> Option<usize> {
        self.budget = self.budget.checked_sub(1).filter(|_| level < MOST_LEVELS)?;
        if is_text(pointer(pointer(node, TYPE)?, TYPE_NAME)?, "hamt_array_node") {
            let mut children = (0..32).filter_map(|at| pointer(node, NODE_CHILDREN + 8 * at));
            return children.find_map(|child| self.value(child, level + 1));
        }
        let pairs = read::<usize>(node, LENGTH)?.min(64) / 2;
        (0..pairs).map(|at| NODE_PAIRS + 16 * at).find_map(|pair| {
            let value = pointer(node, pair + 8)?;
            let Some(key) = pointer(node, pair) else {
                return self.value(value, level + 1);
            };
            let name = pointer(
                of_type(key, self.python.types.context_variable)?,
                VARIABLE_NAME,
            )?;
            (self.python.text(name, &mut self.text)? == VARIABLE).then_some(value)
        })
    }
}

/// The text of a key, unless it is of a generator that this thread is not inside. A generator shares
/// its caller's context, so its labels are still there after it has yielded.
fn key_in_force(python: &Interpreter, thread: usize, key: usize) -> Option<usize> {
    let Some(mut pair) = python.items(key, 2) else {
        return Some(key);
    };
    let (frame, text) = (pointer(pair.next()?, CONTENT)?, pair.next()?);
    Frames::of(python, thread)?.include(frame).then_some(text)
}

/// Adds the labels of the thread's present context.
#[inline(never)]
pub fn add(python: &Interpreter, thread: usize, stack: &mut Stack) -> Option<()> {
    let context = pointer(thread, python.layout.thread.context)?;
    let root = pointer(pointer(context, CONTEXT_VARIABLES)?, TRIE_ROOT)?;
    let mut search = Search {
        python,
        text: Text::new(),
        budget: 256,
    };
    let mut texts = python.items(search.value(root, 0)?, 2 * MOST_ENTRIES)?;
    let (mut labels, mut len, mut buffer) = ([Name::default(); MOST_LABELS + 1], 0, Text::new());
    while let (Some(key), Some(value), 0..=MOST_LABELS) = (texts.next(), texts.next(), len) {
        let Some(key) = key_in_force(python, thread, key) else {
            continue;
        };
        let key = python.text(key, &mut search.text)?;
        labels[len] = match len {
            MOST_LABELS => Name::label(b"overflow", TOO_MANY_LABELS.as_bytes())?,
            _ => Name::label(key, python.text(value, &mut buffer)?)?,
        };
        len += 1;
    }
    stack.add_labels(&labels[..len]);
    Some(())
}
