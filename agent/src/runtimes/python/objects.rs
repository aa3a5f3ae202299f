//! Reads Python's objects. Each is first tested for its type, as it may have been freed.

use super::Interpreter;
use super::layout::{BYTES, LENGTH, STRING_STATE, TYPE};
use crate::runtimes::memory::{Bytes, pointer, read};
use crate::runtimes::stack::Text;
use crate::runtimes::symbol;

/// The addresses of built-in types.
pub struct Types {
    pub code: usize,
    pub function: usize,
    pub dict: usize,
    pub context_variable: usize,
    string: usize,
    bytes: usize,
    tuple: usize,
}

impl Types {
    pub fn find() -> Option<Self> {
        Some(Self {
            code: symbol(c"PyCode_Type")?,
            function: symbol(c"PyFunction_Type")?,
            dict: symbol(c"PyDict_Type")?,
            context_variable: symbol(c"PyContextVar_Type")?,
            string: symbol(c"PyUnicode_Type")?,
            bytes: symbol(c"PyBytes_Type")?,
            tuple: symbol(c"PyTuple_Type")?,
        })
    }
}

/// The object, if it has exactly this type.
pub fn of_type(object: usize, expected: usize) -> Option<usize> {
    (read(object, TYPE) == Some(expected)).then_some(object)
}

impl Interpreter {
    pub fn bytes(&self, object: usize) -> Option<Bytes> {
        let len = read(of_type(object, self.types.bytes)?, LENGTH)?;
        Bytes::at(object, BYTES, len)
    }

    /// The first `most` items of a tuple.
    pub fn items(&self, tuple: usize, most: usize) -> Option<impl Iterator<Item = usize> + use<>> {
        let len: usize = read(of_type(tuple, self.types.tuple)?, LENGTH)?;
        let first = self.layout.tuple_items;
        Some((0..len.min(most)).map_while(move |at| pointer(tuple, first + 8 * at)))
    }

    /// Puts a `str` into `out`, as UTF-8.
    pub fn text<'a>(&self, object: usize, out: &'a mut Text) -> Option<&'a [u8]> {
        let len: usize = read(of_type(object, self.types.string)?, LENGTH)?;
        let (len, state) = (len.min(1024), read::<u8>(object, STRING_STATE)?);
        let (width, is_compact, is_ascii) = (state >> 2 & 7, state & 32 != 0, state & 64 != 0);
        let start = self.layout.characters[usize::from(!is_ascii)];
        out.truncate(0);
        if is_compact && is_ascii {
            return Some(out.extend(Bytes::at(object, start, len)?).as_bytes());
        }
        for at in 0..len {
            let number = match (is_compact, width) {
                (true, 1) => read::<u8>(object, start + at)?.into(),
                (true, 2) => read::<u16>(object, start + 2 * at)?.into(),
                (true, 4) => read::<u32>(object, start + 4 * at)?,
                _ => return None,
            };
            let character = char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER);
            out.extend(character.encode_utf8(&mut [0; 4]).bytes());
        }
        Some(out.as_bytes())
    }
}
