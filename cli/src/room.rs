//! Keeps large input from aborting a process that has a cap on its memory, such as `ulimit -v`.

use std::hint::black_box;

use jemalloc_profile::{Error, Profile, Sample};

use crate::failure::Failure;

/// The most that a profile's stacks may come to when each is spelled out.
const LONGEST_TEXT: u64 = 4 << 30;

/// Fails unless `bytes` more could be allocated now. No page is touched.
pub fn check(bytes: usize) -> Result<(), Error> {
    // Linux refuses one block that is larger than the machine's memory, even with no cap.
    const BLOCK: usize = 256 << 20;
    // After freeing a block of up to 32 MiB, glibc would keep all such blocks in its heap.
    const SMALLEST: usize = 33 << 20;
    let mut blocks = Vec::new();
    for start in (0..bytes).step_by(BLOCK) {
        let mut block = Vec::<u8>::new();
        let reserved = block.try_reserve_exact((bytes - start).clamp(SMALLEST, BLOCK));
        reserved.map_err(|_| Error::OutOfMemory)?;
        blocks.push(block);
    }
    black_box(blocks);
    Ok(())
}

/// Comes before output that spells out each sample's labels and its first `depth` frames. A long
/// name costs the input nothing when it is used again, but each use costs the output.
pub fn check_text(profile: &Profile, depth: usize) -> Result<(), Failure> {
    let text = |sample: Sample| {
        let labels = sample.labels().map(|(key, value)| key.len() + value.len());
        let frames = sample.frames().take(depth).map(|frame| {
            let path = frame.mapping.map_or(0, |mapping| mapping.path.len());
            frame.function.map_or(path, str::len) + frame.file.map_or(0, str::len)
        });
        labels.chain(frames).map(|len| len as u64 + 40).sum::<u64>()
    };
    let bytes = profile.samples().map(text).sum::<u64>();
    let advice = "make it smaller with `jeheap convert --max-samples N`";
    if bytes > LONGEST_TEXT {
        let limit = LONGEST_TEXT >> 30;
        return Err(Failure::Failed(format!(
            "as text, the profile is over the limit of {limit} GiB; {advice}"
        )));
    }
    // Once in a table, and twice in a buffer that doubles.
    check(usize::try_from(3 * bytes).unwrap_or(usize::MAX)).map_err(|_| {
        Failure::Failed(format!(
            "there is no memory for the profile as text; {advice}"
        ))
    })
}
