//! Keeps what was found for a program's addresses. A node is asked about the same ones again and again.

use std::sync::Mutex;

use hashbrown::HashMap;

use super::Lines;
use crate::model::{Function, Line, Result, Table};

/// No more is kept once it has about this many bytes.
const MOST_BYTES: usize = 2 << 20;

/// The lines of one program, for [`Names::Program`](crate::Names::Program).
#[derive(Default)]
pub struct LineCache(Mutex<Option<Kept>>);

#[derive(Default)]
struct Kept {
    build_id: String,
    functions: Table<Function>,
    frames: HashMap<u64, Box<[Line]>>,
    bytes: usize,
}

/// The same lines, with their functions in another table.
fn moved(lines: &[Line], from: &[Function], to: &mut Table<Function>) -> Vec<Line> {
    let moved = |&Line { function, line }| Line {
        function: to.intern(from[function as usize].clone()),
        line,
    };
    lines.iter().map(moved).collect()
}

impl Kept {
    fn add(&mut self, address: u64, lines: &[Line], functions: &[Function]) {
        if self.bytes >= MOST_BYTES {
            return;
        }
        let known = self.functions.len();
        let lines = moved(lines, functions, &mut self.functions);
        // Tables may be half empty.
        let size = |it: &Function| {
            2 * size_of::<Function>() + it.name.len() + it.system_name.len() + it.file.len()
        };
        self.bytes += self.functions[known..].iter().map(size).sum::<usize>();
        self.bytes += 2 * size_of::<(u64, Box<[Line]>)>() + size_of_val(&*lines);
        self.frames.insert(address, lines.into());
    }
}

impl LineCache {
    /// An empty cache.
    #[cfg(feature = "internal")]
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// The lines of `addresses` in the file with that build id. `look_up` gets those that are new.
    pub(in crate::symbols) fn lines(
        &self,
        build_id: &str,
        addresses: &[u64],
        look_up: impl FnOnce(&[u64]) -> Result<Lines>,
    ) -> Result<Lines> {
        // After a fork, the thread that holds the lock may be gone.
        let Some(mut kept) = self.0.try_lock().ok().filter(|_| !build_id.is_empty()) else {
            return look_up(addresses);
        };
        kept.take_if(|kept| kept.build_id != build_id);
        let kept = kept.get_or_insert_with(|| Kept {
            build_id: build_id.to_owned(),
            ..Kept::default()
        });
        let is_new = |address: &u64| !kept.frames.contains_key(address);
        let new: Vec<_> = addresses.iter().copied().filter(is_new).collect();
        let mut lines = match new.is_empty() {
            true => Lines::default(),
            false => look_up(&new)?,
        };
        let mut found = std::mem::take(&mut lines.frames).into_iter();
        for address in addresses {
            let frames = match new.binary_search(address) {
                Ok(_) => found.next().unwrap_or_default(),
                Err(_) => moved(&kept.frames[address], &kept.functions, &mut lines.functions),
            };
            if lines.problem.is_none() && !kept.frames.contains_key(address) {
                kept.add(*address, &frames, &lines.functions);
            }
            lines.frames.push(frames);
        }
        Ok(lines)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Asks for `addresses`, checks the answer, and returns those that had to be looked up.
    fn looked_up(cache: &LineCache, build_id: &str, addresses: &[u64]) -> Vec<u64> {
        let name = |address: u64| format!("{build_id}{address:01000}");
        let mut asked = Vec::new();
        let lines = cache.lines(build_id, addresses, |new| {
            asked = new.to_vec();
            let mut lines = Lines::default();
            for &address in new {
                let function = Function::from_symbol(name(address), String::new());
                let function = lines.functions.intern(function);
                lines.frames.push(vec![Line { function, line: 1 }]);
            }
            Ok(lines)
        });
        let lines = lines.unwrap();
        assert_eq!(lines.frames.len(), addresses.len());
        for (frames, &address) in lines.frames.iter().zip(addresses) {
            let function = &lines.functions[frames[0].function as usize];
            assert_eq!(function.name, name(address));
        }
        asked
    }

    #[test]
    fn an_address_of_one_build_is_looked_up_once() {
        let cache = LineCache::default();
        assert_eq!(looked_up(&cache, "a", &[2, 2, 4]), [2, 2, 4]);
        assert_eq!(looked_up(&cache, "a", &[1, 2, 3, 4]), [1, 3]);
        assert_eq!(looked_up(&cache, "b", &[1, 2]), [1, 2]);
        for _ in 0..2 {
            assert_eq!(looked_up(&cache, "", &[1]), [1]);
        }
    }

    #[test]
    fn a_full_cache_still_gives_every_answer() {
        let (cache, all) = (LineCache::default(), Vec::from_iter(0..5000));
        looked_up(&cache, "a", &all);
        let kept = all.len() - looked_up(&cache, "a", &all).len();
        assert!((1000..=MOST_BYTES / 1000).contains(&kept), "{kept}");
    }
}
