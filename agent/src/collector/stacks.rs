//! The stacks that one process has sent, by their ids.

use std::mem;
use std::sync::Arc;

use hashbrown::HashMap;

use crate::channel::record;

#[derive(Clone)]
pub enum Stack {
    /// In the address space that all processes share.
    Placed(Arc<[u64]>),
    /// As it came, since it has generated code, whose names change with time.
    Generated(Arc<record::Stack<'static>>),
}

/// The process sends each stack anew in each generation, so two of those are enough.
#[derive(Default)]
pub struct Stacks {
    generation: u64,
    recent: HashMap<u64, Stack>,
    older: HashMap<u64, Stack>,
}

impl Stacks {
    pub fn insert(&mut self, id: u64, generation: u64, stack: Stack) {
        if generation > self.generation {
            (self.generation, self.older) = (generation, mem::take(&mut self.recent));
        }
        self.recent.insert(id, stack);
    }

    pub fn get(&self, id: u64) -> Option<&Stack> {
        self.recent.get(&id).or_else(|| self.older.get(&id))
    }
}
