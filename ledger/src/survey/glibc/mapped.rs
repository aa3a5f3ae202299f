//! Recognises the chunks that have a mapping to themselves.
//!
//! glibc keeps no list of them, and the kernel joins their mappings with any neighbour. But each
//! begins a page, with a header that says so.

use super::chunk::{Chunk, HEADER, Header, SMALL_PAGE, State};
use super::reader::Reader;

/// The size of the mapping, if `header` is a mapped chunk's that lies `offset` bytes into it.
fn mapping_size(header: Header, offset: u64) -> Option<u64> {
    // From 2.43, the lowest bit marks huge pages, and the size leaves out the last 16 bytes.
    let is_there = header.is_mapped() && header.previous_size & !1 == offset;
    let size = header.size().checked_add(offset)?;
    let whole = size.checked_next_multiple_of(SMALL_PAGE)?;
    (is_there && size > offset && [0, HEADER].contains(&(whole - size))).then_some(whole)
}

/// The chunk whose mapping begins at `start`, with `header`, and ends by `limit`.
pub(super) fn chunk_at(
    reader: &mut Reader,
    start: u64,
    header: Header,
    limit: u64,
) -> Option<Chunk> {
    let first_size = mapping_size(header, 0).filter(|size| *size < 1 << 56)?;
    // `memalign` writes a second header further in. Only that one is changed by `realloc`.
    let aligned = (5..first_size.ilog2()).map(|bits| (start + 1).next_multiple_of(1 << bits));
    // For an alignment of 32, the gap would be too small for a chunk, and is one step wider.
    let widened = start + 64;
    // A chunk that `realloc` has moved has lost its alignment, but the gap is still untouched.
    let touched = reader.next_resident(start + SMALL_PAGE..limit.min(start + first_size));
    let moved = touched.map(|page| page + SMALL_PAGE);
    let mut aligned = aligned.chain([widened]).chain(moved);
    let second = aligned.find_map(|object| {
        let header = (object < limit).then(|| reader.header(object - HEADER))??;
        Some((object, mapping_size(header, object - HEADER - start)?))
    });
    let (object, size) = second.unwrap_or((start + HEADER, first_size));
    let state = State::Mapped { object };
    (size <= limit - start).then_some(Chunk { start, size, state })
}
