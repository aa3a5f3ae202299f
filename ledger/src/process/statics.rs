//! Where the zeroed data (`.bss`) of a process's program and libraries is.
//!
//! The loader maps that anonymously after a file's other data, and the kernel joins it with any
//! neighbour. So only the file's program headers tell where it ends.

use std::ops::Range;

use object::Endianness;
use object::elf::{FileHeader32, FileHeader64, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};

use super::{Line, Pages, Peek, page_size};

/// An ELF file's headers, which are within its first page.
#[repr(align(8))]
struct Headers([u8; 4096]);

/// How far it is from the start of an ELF file's first segment to the end of its last.
fn loaded_size<Elf: FileHeader<Endian = Endianness>>(headers: &[u8]) -> Option<u64> {
    let header = Elf::parse(headers).ok()?;
    let endian = header.endian().ok()?;
    let segments = header.program_headers(endian, headers).ok()?.iter();
    let mut loaded = segments.filter(|it| it.p_type(endian) == PT_LOAD);
    let first = loaded.clone().next()?.p_vaddr(endian).into();
    let last = loaded.next_back()?;
    let end = (last.p_vaddr(endian).into()).checked_add(last.p_memsz(endian).into())?;
    end.checked_sub(first / page_size() * page_size())
}

/// Each range of zeroed data with its file's name, by address.
pub(crate) fn zeroed_data<'a>(
    lines: &'a [Line],
    memory: &mut Peek,
    pages: &mut Pages,
) -> impl Iterator<Item = (Range<u64>, &'a str)> {
    (1..lines.len()).filter_map(move |at| {
        let (data, next) = (&lines[at - 1], &lines[at]);
        let is_file = data.backing.file != 0 && data.is_private_data;
        if !is_file || !next.could_be_heap() || data.range.end != next.range.start {
            return None;
        }
        let before = lines[..at].iter().rev();
        let mut same = before.take_while(|it| it.name == data.name || it.is_reserved());
        let start = same
            .find(|it| it.backing.base == it.range.start)?
            .range
            .start;
        let mut headers = Headers([0; 4096]);
        // Reading a page that is not resident could wait for a disk.
        pages.first(start..start + 1, true)?;
        memory.read(start, &mut headers.0)?;
        let size = loaded_size::<FileHeader64<_>>(&headers.0)
            .or_else(|| loaded_size::<FileHeader32<_>>(&headers.0))?;
        let end = (start.checked_add(size)?).checked_next_multiple_of(page_size())?;
        (end > data.range.end).then_some((data.range.end..end, &*data.name))
    })
}
