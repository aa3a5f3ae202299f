//! Qualified names in 3.10, whose code objects have none. The offsets here are that version's.
//!
//! A function has its qualified name, but a frame does not say which function it runs. For a
//! method, that can be found in the classes of its first argument.

use super::Interpreter;
use super::layout::{CONTENT, TYPE, TYPE_FLAGS, TYPE_NAME};
use super::objects::of_type;
use crate::runtimes::memory::{is_text, pointer, read};

const CODE_ARGUMENT_COUNT: usize = 16;
const CODE_LOCAL_COUNT: usize = 28;
const CODE_CELLS_TO_ARGUMENTS: usize = 96;
const FRAME_LOCALS: usize = 352;
const TYPE_DICT: usize = 264;
const TYPE_ORDER: usize = 344;
const IS_METACLASS: usize = 1 << 31;
const FUNCTION_QUALIFIED_NAME: usize = 40;
const FUNCTION_CODE: usize = 48;
/// The function of a `classmethod`, `staticmethod` or `property`.
const WRAPPED: usize = 16;

/// An argument that an inner function uses has been moved into a cell, after the locals.
fn first_argument(frame: usize, code: usize) -> Option<usize> {
    read::<u32>(code, CODE_ARGUMENT_COUNT).filter(|&count| count > 0)?;
    pointer(frame, FRAME_LOCALS).or_else(|| {
        let (cells, locals) = (
            pointer(code, CODE_CELLS_TO_ARGUMENTS)?,
            read::<u32>(code, CODE_LOCAL_COUNT)? as usize,
        );
        let cell = (0..16).find(|at| read::<usize>(cells, 8 * at) == Some(0))?;
        pointer(pointer(frame, FRAME_LOCALS + 8 * (locals + cell))?, CONTENT)
    })
}

/// The value for an interned string in a class's dictionary.
fn look_up(dict: usize, key: usize) -> Option<usize> {
    const INDICES: usize = 40;
    let (keys, hash) = (pointer(dict, 32)?, read::<usize>(key, 24)?);
    let size = read::<usize>(keys, 8).filter(|size| (8..=1 << 15).contains(size))?;
    let is_narrow = size <= 128;
    let entries = INDICES + size * if is_narrow { 1 } else { 2 };
    let (mut slot, mut rest) = (hash % size, hash);
    for _ in 0..32 {
        let index = match is_narrow {
            true => read::<i8>(keys, INDICES + slot)?.into(),
            false => read::<i16>(keys, INDICES + 2 * slot)?,
        };
        // An entry is a hash, a key and a value. The index -1 is an empty slot's.
        match usize::try_from(index).map(|index| entries + 24 * index) {
            Ok(entry) if read(keys, entry + 8) == Some(key) => return pointer(keys, entry + 16),
            _ if index == -1 => return None,
            _ => rest >>= 5,
        }
        slot = (5 * slot + 1).wrapping_add(rest) % size;
    }
    None
}

/// The `__qualname__` of the method that `frame` runs, whose code is `code` and is called `name`.
pub fn qualified_name(
    python: &Interpreter,
    frame: usize,
    code: usize,
    name: usize,
) -> Option<usize> {
    let argument = first_argument(frame, code)?;
    let class = pointer(argument, TYPE)?;
    let is_class = read::<usize>(class, TYPE_FLAGS)? & IS_METACLASS != 0;
    let classes = [Some(class), is_class.then_some(argument)].into_iter();
    let orders = classes.filter_map(|class| python.items(pointer(class?, TYPE_ORDER)?, 32));
    orders.flatten().find_map(|base| {
        let found = look_up(of_type(pointer(base, TYPE_DICT)?, python.types.dict)?, name)?;
        let function = of_type(found, python.types.function).or_else(|| {
            let kind = pointer(pointer(found, TYPE)?, TYPE_NAME)?;
            let wrappers = ["classmethod", "staticmethod", "property"];
            wrappers.iter().find(|name| is_text(kind, name))?;
            of_type(pointer(found, WRAPPED)?, python.types.function)
        })?;
        pointer(function, FUNCTION_QUALIFIED_NAME)
            .filter(|_| read(function, FUNCTION_CODE) == Some(code))
    })
}
