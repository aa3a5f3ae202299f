//! Splits the top-level message into its fields.

use hashbrown::HashMap;
use prost::Message;

use super::field;
use crate::model::{Error, Result};

/// A field of the top-level message.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub offset: usize,
    pub number: u64,
    /// With its key and length.
    pub whole: &'a [u8],
    pub body: &'a [u8],
}

impl<'a> Field<'a> {
    /// prost does not say where a fault is, so the top level is split here.
    fn at(input: &'a [u8], offset: usize) -> Result<Self> {
        let cut_short = || {
            Error::at_byte(
                offset,
                "the pprof data ends inside this field; it was truncated",
            )
        };
        let mut rest = &input[offset..];
        let varint = |rest: &mut &[u8]| {
            let len = rest
                .iter()
                .take(10)
                .position(|byte| byte & 0x80 == 0)
                .ok_or_else(cut_short)?
                + 1;
            let value = rest[..len]
                .iter()
                .rev()
                .fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f));
            *rest = &rest[len..];
            Ok::<_, Error>(value)
        };
        let key = varint(&mut rest)?;
        let number = key >> 3;
        let is_table = (field::SAMPLE_TYPE..=field::STRING).contains(&number);
        let len = match key & 7 {
            2 if number > 0 => varint(&mut rest)?,
            0 if number > 0 && !is_table => varint(&mut rest).map(|_| 0)?,
            1 if number > 0 && !is_table => 8,
            5 if number > 0 && !is_table => 4,
            _ => {
                return Err(Error::at_byte(
                    offset,
                    "this is not a pprof field; expected pprof or a heap dump",
                ));
            }
        };
        let (body, rest) = usize::try_from(len)
            .ok()
            .and_then(|len| rest.split_at_checked(len))
            .ok_or_else(cut_short)?;
        Ok(Self {
            offset,
            number,
            whole: &input[offset..input.len() - rest.len()],
            body,
        })
    }

    pub fn error(&self, reason: impl Into<String>) -> Error {
        Error::at_byte(self.offset, reason)
    }

    pub fn decode<M: Message + Default>(&self) -> Result<M> {
        M::decode(self.body).map_err(|error| self.error(error.to_string()))
    }

    /// Records the position of the table entry that has `id`.
    pub fn define(&self, ids: &mut HashMap<u64, u32>, kind: &str, id: u64, at: u32) -> Result<()> {
        if id == 0 || ids.insert(id, at).is_some() {
            return Err(self.error(format!(
                "{kind} id {id} is zero or used twice; were two profiles concatenated?"
            )));
        }
        Ok(())
    }

    #[inline]
    pub fn resolve(&self, ids: &HashMap<u64, u32>, kind: &str, id: u64) -> Result<u32> {
        ids.get(&id)
            .copied()
            .ok_or_else(|| self.error(format!("{kind} {id} is missing; was the file truncated?")))
    }
}

pub fn each_field<'a>(
    input: &'a [u8],
    mut visit: impl FnMut(Field<'a>) -> Result<()>,
) -> Result<()> {
    let mut offset = 0;
    while offset < input.len() {
        let field = Field::at(input, offset)?;
        offset += field.whole.len();
        visit(field)?;
    }
    Ok(())
}
