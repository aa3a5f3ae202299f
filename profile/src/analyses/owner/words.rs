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
    (
        Word::Arena,
        "allocator arena bump heap mem memory mempool obstack pool slab zone",
    ),
    (
        Word::Buffer,
        "arr array buf buff buffer byte bytes len obj object str string vec vector",
    ),
    (Word::Collection, "deque dict hash list map"),
    (Word::Structure, "queue set stack table tab"),
    (
        Word::Grow,
        "capacity enlarge ensure expand extend grow growth more refill rehash reserve resize \
         room",
    ),
    (
        Word::Fill,
        "acquire add append assign begin cat clone concat construct copy create dup duplicate emplace get init \
         insert make new obtain printf push put update vprintf write",
    ),
    (
        Word::Modifier,
        "abort accum align aligned and at aux back backing base big block builder by check \
         checked chunk chunks clean clear cleared common context core default dense die do dyn \
         dynamic empty entry ex ext extended external extra fail fallback fast finish flags \
         for from front generic growable guts head helper hook huge if impl in inner int internal \
         into large least low maybe min needed no node nothrow null of one oom or page \
         pages path place pod ptr range raw real resource retry safe segment size sized slow \
         small space storage store sys system tagged tail temp template throw tmp to tracked \
         try typed unchecked uninit uninitialized unlocked unsafe usable val vals with \
         wrap wrapper zero zeroed",
    ),
];

/// A name that starts with one of these only mentions an allocator, as `test_malloc` does.
const MENTIONS: &str = "after before bench by leak leaky test use uses using via with";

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
        let allocates = || {
            let is_copy = ["strdup", "strndup", "memdup", "wcsdup", "asprintf"];
            let is_malloc = ["malloc", "calloc", "realloc", "memalign"];
            // `allocation`, `allocated` and `allocs` speak of memory, and get none.
            if word.contains("alloca") && !word.contains("allocarray") {
                return word.ends_with("allocate") && !word.ends_with("deallocate");
            }
            is_copy
                .iter()
                .chain(&is_malloc)
                .any(|part| word.contains(part))
                && !word.ends_with("allocs")
                || word.trim_end_matches(['n', 'x', 'z']).ends_with("alloc")
                    && !word.ends_with("dealloc")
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
        if let Some(at) = of_function.iter().rposition(|&word| word == Word::Allocate) {
            let names_purpose = |word: &Word| matches!(word, Word::Other | Word::Collection);
            let rest = &of_function[at + 1..];
            return if rest.iter().any(names_purpose) || rest.last() == Some(&Word::Structure) {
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
        } else if !scope.contains(char::is_uppercase)
            && all
                .iter()
                .any(|word| self.kinds(word).contains(&Word::Other))
        {
            // A namespace or module says where the function is, not what it is for.
            all.clear();
        }
        if scope == name.function() {
            all.push("new".to_owned());
        } else {
            all.extend(function);
        }
        // A long tag is the library's name, or is written in capitals.
        let start = name.function().split('_').next().unwrap_or_default();
        let is_tag = |word: &String| {
            word.len() > TAG
                && self.kinds(word) == [Word::Other]
                && (library.contains(word.as_str()) || start == word.to_uppercase())
        };
        let is_tagged = all.first().is_some_and(is_tag);
        self.read_words(&all[usize::from(is_tagged)..], is_tagged)
    }

    fn read_words(&self, words: &[String], mut is_tagged: bool) -> Reading {
        let mut all = Vec::new();
        for (at, word) in words.iter().enumerate() {
            let mut found = self.kinds(word);
            if (at == 0 || is_tagged && word.len() < TAG) && found == [Word::Other] {
                let after_tag = (1..=TAG.min(word.len())).find_map(|tag| {
                    let rest = self.unglue(&word[tag..], 3)?;
                    // `widget` does not get, nor does `format` or `renew` say anything of memory.
                    let is_chance = matches!(rest[..], [Word::Fill | Word::Modifier]);
                    (!is_chance).then_some(rest)
                });
                // `dup` is no chance ending, except in `dedup`.
                if word.len() <= TAG + 3 && word.ends_with("dup") && word != "dedup" {
                    (found, is_tagged) = (vec![Word::Buffer, Word::Fill], true);
                } else if let Some(rest) = after_tag {
                    (found, is_tagged) = (rest, true);
                }
            }
            all.extend(found);
        }
        let has = |word| all.contains(&word);
        let is_verb = |word: &Word| matches!(word, Word::Grow | Word::Fill);
        // `buffer_grow` is a method of a type, and `grow_buffer` is more often about one buffer.
        let first = all.iter().find(|&&word| word != Word::Modifier);
        let is_method = is_tagged || first.is_some_and(|word| !is_verb(word));
        let is_method = is_method || words.first().is_some_and(|word| word.starts_with("dup"));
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
                "xmalloc xcalloc my_strndup os::malloc Pool::allocate qq_palloc_large \
                 kv_realloc_or_die MemoryContextAllocZero safesysmalloc xreallocarray \
                 Arena::grow pool_new_block a::CountingAllocator::get <a::Bump>::alloc::{{closure}}",
            ),
            (
                Reading::Container,
                "strbuf_grow qq_array_push a::SmallVectorBase<int>::grow_pod Engine_sv_grow \
                 dup_string qq_str_modify_expand qqList::append long_hash_insert_if_absent \
                 qqsnewlen qqsdup _qqsMakeRoomFor HashMap::insert Buffer::Buffer",
            ),
            (
                Reading::Vague,
                "refill new_block grow_buffer make_string db::Table::insert",
            ),
            (
                Reading::Specific,
                "main alloc_session allocate_table allocate_buffers reallocate_shards \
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
