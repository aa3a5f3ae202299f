//! Tells allocation wrappers and containers by the words of their names.
//!
//! The idea: plumbing is named for *how* memory is got (`pool_alloc_aligned`, `strbuf_grow`), and an
//! owner for *what it is for* (`alloc_session`, `grow_cache`).

use hashbrown::HashMap;

use super::name::{ParsedName, listed, words};

/// What a function's name says of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reading {
    /// The function hands out memory for any purpose.
    Allocator,
    /// The function grows or fills a general container.
    Container,
    /// The name gives no purpose, as in `refill`. Under an allocator, the function is a part of that.
    Vague,
    Specific,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Word {
    Allocate,
    /// A source of memory.
    Arena,
    /// A run of bytes or elements.
    Buffer,
    Collection,
    /// A collection that is as often a thing of the program's own.
    Structure,
    Grow,
    Fill,
    Modifier,
    Other,
}

const WORDS: &[(Word, &str)] = &[
    (Word::Allocate, "dup"),
    (
        Word::Arena,
        "allocator arena bump heap mem memory obstack pool slab zone",
    ),
    (
        Word::Buffer,
        "arr array buf buff buffer byte bytes len obj object str string vec vector",
    ),
    (Word::Collection, "deque dict hash list map"),
    (Word::Structure, "queue set stack table tab"),
    (
        Word::Grow,
        "capacity enlarge ensure expand extend grow more refill rehash reserve resize room",
    ),
    (
        Word::Fill,
        "acquire add append assign begin cat clone concat construct copy create duplicate emplace get \
         init insert make new obtain printf push put update vprintf write",
    ),
    (
        Word::Modifier,
        "align aligned and at aux back base big block builder by check checked chunk clean clear \
         common context core default die do dyn dynamic empty entry ex ext extra fail fallback \
         fast finish flags for from front generic head helper hook huge if impl in inner int \
         internal into large least low min no node null of one oom or page path place pod ptr \
         range raw real resource safe segment size sized slow small space storage store sys \
         system tail temp tmp to try typed unchecked uninit uninitialized unlocked unsafe usable \
         val with wrap wrapper zero zeroed",
    ),
];

/// How a word that allocates ends, as `xstrndup`, `zmalloc` and `reallocarray` do.
const ALLOCATES: &str = "alloc allocarray allocate asprintf memalign memdup sdup strdup strndup";

/// A name that starts with one of these only mentions an allocator, as `test_malloc` does.
const MENTIONS: &str = "after before bench by leak leaky test use via with";

/// The longest tag that a library puts before its names, as in `ngx_` or `g_`.
const TAG: usize = 3;

pub(super) struct Vocabulary(HashMap<&'static str, Word>);

impl Vocabulary {
    pub fn new() -> Self {
        let entries = |&(kind, list): &(Word, &'static str)| {
            list.split_ascii_whitespace().map(move |word| (word, kind))
        };
        Self(WORDS.iter().flat_map(entries).collect())
    }

    fn kind(&self, word: &str) -> Word {
        // `allocation`, `allocated` and `allocs` speak of memory, and get none.
        let allocates = || {
            let ends = |end| {
                word.ends_with(end) || word.trim_end_matches(['f', 'n', 'x', 'z']).ends_with(end)
            };
            !word.contains("dealloc") && ALLOCATES.split(' ').any(ends)
        };
        match self.0.get(word) {
            Some(&kind) => kind,
            None if word.len() == 1 => Word::Modifier,
            None if allocates() => Word::Allocate,
            None => Word::Other,
        }
    }

    /// Reads a run such as `strbuf` or `newlen` as words of the vocabulary.
    fn unglue(&self, text: &str, most: usize) -> Option<Vec<Word>> {
        if text.is_empty() {
            return Some(Vec::new());
        }
        let most = most.checked_sub(1)?;
        (3..=text.len().min(13)).rev().find_map(|end| {
            let first = *self.0.get(&text[..end])?;
            Some([vec![first], self.unglue(&text[end..], most)?].concat())
        })
    }

    fn kinds(&self, word: &str) -> Vec<Word> {
        match self.kind(word) {
            Word::Other => self.unglue(word, 3).unwrap_or(vec![Word::Other]),
            kind => vec![kind],
        }
    }

    /// `library` is the name of the file that holds the function, which may also start its name.
    pub fn read(&self, name: &ParsedName, library: &str) -> Reading {
        let function = words(name.function());
        if function.len() > 1 && listed(MENTIONS, &function[0]) {
            return Reading::Specific;
        }
        if name.function().starts_with("operator new") {
            return Reading::Allocator;
        }
        let of_function: Vec<_> = function.iter().flat_map(|word| self.kinds(word)).collect();
        let verb = of_function.iter().rposition(|&word| word == Word::Allocate);
        // Whatever lies between, `AcquireQuantumMemory` gets no more than memory.
        if matches!(&function[..], [first, .., last] if last == "memory" && (first == "acquire" || verb.is_some()))
        {
            return Reading::Allocator;
        }
        if let Some(rest) = verb.map(|at| &of_function[at + 1..]) {
            let names_purpose = |word: &Word| matches!(word, Word::Other | Word::Collection);
            let is_specific =
                rest.iter().any(names_purpose) || rest.last() == Some(&Word::Structure);
            return if is_specific {
                Reading::Specific
            } else {
                Reading::Allocator
            };
        }
        if let [.., Word::Arena | Word::Buffer, Word::Grow] = of_function[..] {
            return Reading::Container;
        }

        let scope = name.scope().unwrap_or_default();
        let mut all = words(scope);
        if (all.last()).is_some_and(|word| listed("alloc allocator arena", word)) {
            all = vec!["allocator".to_owned()];
        }
        if scope == name.function() {
            all.push("new".to_owned());
        } else {
            all.extend(function);
        }
        // A long tag is the library's name.
        let is_tag = |word: &String| {
            word.len() > TAG && self.kinds(word) == [Word::Other] && library.contains(word.as_str())
        };
        let is_tagged = all.first().is_some_and(is_tag);
        self.read_words(&all[usize::from(is_tagged)..], is_tagged)
    }

    fn read_words(&self, words: &[String], mut is_tagged: bool) -> Reading {
        // A short tag is glued to the first word.
        let first = words
            .first()
            .filter(|word| self.kinds(word) == [Word::Other]);
        let after_tag = first.and_then(|word| {
            let mut rests =
                (1..=TAG.min(word.len())).filter_map(|tag| self.unglue(&word[tag..], 3));
            // `widget` does not get, nor does `dedup` or `renew` say anything of memory.
            rests.find(|rest| !matches!(rest[..], [Word::Allocate | Word::Fill | Word::Modifier]))
        });
        let rest = words.iter().skip(after_tag.is_some().into());
        is_tagged |= after_tag.is_some();
        let mut all = after_tag.unwrap_or_default();
        all.extend(rest.flat_map(|word| self.kinds(word)));
        let has = |word| all.contains(&word);
        let is_verb = |word: &Word| matches!(word, Word::Grow | Word::Fill);
        // `buffer_grow` is a method of a type, and `grow_buffer` is more often about one buffer.
        let first = all.iter().find(|&&word| word != Word::Modifier);
        let is_method = is_tagged || first.is_some_and(|word| !is_verb(word));
        let is_container = matches!(first, Some(Word::Buffer | Word::Collection));
        let is_hash_table = words.iter().take(2).any(|word| word == "hash")
            && all.first().is_some_and(|word| !is_verb(word))
            && all.iter().any(is_verb);
        if words.len() == 2 && words[0] == "more" {
            // The old name for refilling a free list, as in `more_core`.
            Reading::Allocator
        } else if is_hash_table || is_container && all.last().is_some_and(is_verb) {
            Reading::Container
        } else if has(Word::Other) || all.is_empty() {
            Reading::Specific
        } else if is_tagged && first == Some(&Word::Buffer) && all.len() > 1 {
            Reading::Container
        } else if !all.iter().any(is_verb) || !is_method {
            Reading::Vague
        } else if has(Word::Arena) {
            Reading::Allocator
        } else if has(Word::Grow) || has(Word::Buffer) || has(Word::Collection) {
            Reading::Container
        } else {
            Reading::Vague
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plumbing_says_how_and_an_owner_says_what_for() {
        for (expected, names) in [
            (
                Reading::Allocator,
                "xmalloc xcalloc dup_string qqsdup xmemdup0 AcquireQuantumMemory my_strndup os::malloc Pool::allocate qq_palloc_large \
                 kv_realloc_or_die MemoryContextAllocZero safesysmalloc xreallocarray \
                 Arena::grow pool_new_block a::CountingAllocator::get <a::Bump>::alloc::{{closure}}",
            ),
            (
                Reading::Container,
                "strbuf_grow qq_array_push a::SmallVectorBase<int>::grow_pod Engine_sv_grow \
                 qq_str_modify_expand qqList::append long_hash_insert_if_absent \
                 qqsnewlen _qqsMakeRoomFor HashMap::insert Buffer::Buffer",
            ),
            (
                Reading::Vague,
                "refill new_block grow_buffer make_string db::Table::insert",
            ),
            (
                Reading::Specific,
                "main acquire_session alloc_session allocate_table allocate_buffers reallocate_shards \
                 malloc_stats_report count_allocations test_malloc dealloc grow_cache dedup \
                 widget_list ThreadPool::new User::new small_talk load_catalog",
            ),
        ] {
            for name in names.split_whitespace() {
                assert_eq!(
                    Vocabulary::new().read(&ParsedName::parse(name), "engine"),
                    expected,
                    "{name}"
                );
            }
        }
    }
}
