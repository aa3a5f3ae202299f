//! A Java method's name, file and line.

use super::structs::Vm;
use crate::runtimes::memory::{Bytes, pointer, read, stream};
use crate::runtimes::stack::{ForeignFrame, Name, Text};

/// Where in a method's bytecode a frame is.
#[derive(Clone, Copy)]
pub enum Position {
    Address(usize),
    Index(usize),
    Unknown,
}

/// The bit of a method's flags which says that a table of lines follows its bytecode.
const HAS_LINES: u8 = 1;

/// One number of up to five bytes. A byte below 192 is its last, and each has 64 times the weight
/// of the one before. From version 20 on, each is stored with `excess` 1, so that none is 0.
fn number(bytes: &mut impl Iterator<Item = u8>, excess: u8) -> Option<u32> {
    let mut sum = 0u32;
    for shift in (0..30).step_by(6) {
        let byte = bytes.next()?;
        sum = sum.wrapping_add(u32::from(byte.checked_sub(excess)?) << shift);
        if byte < 192 {
            break;
        }
    }
    Some(sum)
}

/// The line at a bytecode index. Each entry changes the index and the line, and 0 ends the table.
fn line_at(mut table: impl Iterator<Item = u8>, excess: u8, index: usize) -> Option<u32> {
    let (mut start, mut line, mut best) = (0i32, 0i32, None);
    // The entries need not be in order.
    for _ in 0..=u16::MAX {
        let (further, lower) = match table.next()? {
            0 => break,
            255 => {
                let mut signed =
                    || number(&mut table, excess).map(|n| (n >> 1) as i32 ^ -(n as i32 & 1));
                (signed()?, signed()?)
            }
            both => ((both >> 3).into(), (both & 7).into()),
        };
        (start, line) = (start.wrapping_add(further), line.wrapping_add(lower));
        if start as usize <= index && best.is_none_or(|(known, _)| start > known) {
            best = Some((start, line));
        }
    }
    best?.1.try_into().ok()
}

impl Vm {
    fn excess(&self) -> u8 {
        (self.version >= 20).into()
    }

    pub fn number(&self, bytes: &mut impl Iterator<Item = u8>) -> Option<u32> {
        number(bytes, self.excess())
    }

    fn symbol(&self, symbol: usize) -> Option<Bytes> {
        Bytes::at(
            symbol,
            self.symbol_body,
            read::<u16>(symbol, self.symbol_len)?.into(),
        )
    }

    /// The text in a class's pool whose index `object` has at `field`.
    fn constant(&self, pool: usize, object: usize, field: usize) -> Option<Bytes> {
        let index = read::<u16>(object, field).filter(|&index| index != 0)?;
        self.symbol(pointer(pool, self.pool_size + 8 * usize::from(index))?)
    }

    fn line(&self, constants: usize, position: Position) -> Option<u32> {
        let code = constants + self.constants_size;
        let len = read::<u16>(constants, self.constants_code_size)?.into();
        let index = match position {
            Position::Address(address) => address.checked_sub(code)?,
            Position::Index(index) => index,
            Position::Unknown => return None,
        };
        let has_lines = read::<u8>(constants, self.constants_flags)? & HAS_LINES != 0;
        (has_lines && index < len).then(|| line_at(stream(code + len), self.excess(), index))?
    }

    /// Adds a method to `frame`, as `com.acme.Cart.add` in `com/acme/Cart.java`.
    pub fn name(&self, method: usize, position: Position, frame: &mut ForeignFrame) -> Option<()> {
        let constants = pointer(method, self.method_constants)?;
        let pool = pointer(constants, self.constants_pool)?;
        let class = self.symbol(pointer(pointer(pool, self.pool_class)?, self.class_name)?)?;
        let (mut name, mut file) = (Text::new(), Text::new());
        let path = file.extend(class).as_bytes();
        // Java's own stack traces leave out the hidden classes behind lambdas and method handles.
        if path.windows(3).any(|part| part == b"+0x") {
            return None;
        }
        name.extend(
            path.iter()
                .map(|&byte| if byte == b'/' { b'.' } else { byte }),
        )
        .extend(*b".")
        .extend(self.constant(pool, constants, self.constants_name)?);
        let package = path.iter().rposition(|&byte| byte == b'/');
        match self.constant(pool, pool, self.pool_file) {
            Some(source) => file.truncate(package.map_or(0, |at| at + 1)).extend(source),
            None => file.extend(*b".class"),
        };
        let line = self.line(constants, position).unwrap_or(0);
        frame.push(Name::frame(name.as_bytes(), file.as_bytes(), line)?);
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode(out: &mut Vec<u8>, mut value: u32, excess: u8) {
        let last = u32::from(192 - excess);
        for _ in 0..4 {
            if value < last {
                break;
            }
            out.push(192 + ((value - last) % 64) as u8);
            value = (value - last) / 64;
        }
        out.push(value as u8 + excess);
    }

    #[test]
    fn each_index_has_the_line_that_was_encoded() {
        let mut random = fastrand::Rng::with_seed(1);
        for excess in [0, 1].repeat(100) {
            let (mut table, mut entries) = (Vec::new(), vec![(0, 0)]);
            for _ in 0..20 {
                let &(start, line) = entries.last().unwrap();
                let (further, lower) = match random.bool() {
                    true => (random.i32(1..31), random.i32(0..8)),
                    false => (random.i32(31..3000), random.i32(-line..60_000 - line)),
                };
                if further < 31 {
                    table.push((further << 3 | lower) as u8);
                } else {
                    table.push(255);
                    for change in [further, lower] {
                        encode(&mut table, (change << 1 ^ change >> 31) as u32, excess);
                    }
                }
                entries.push((start + further, line + lower));
            }
            table.push(0);
            for pair in entries[1..].windows(2) {
                for index in [pair[0].0, pair[1].0 - 1] {
                    let found = line_at(table.iter().copied(), excess, index as usize);
                    assert_eq!(found, Some(pair[0].1 as u32));
                }
            }
            table.pop();
            assert_eq!(line_at(table.into_iter(), excess, 0), None);
        }
    }
}
