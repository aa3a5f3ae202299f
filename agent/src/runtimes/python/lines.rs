//! Decodes a code object's `co_linetable`. `at` is the number of an instruction, which has two bytes.

/// 3.10: pairs of a length in bytes and a change of line, with -128 for code that has no line.
pub fn by_pairs(mut table: impl Iterator<Item = u8>, mut line: i32, at: usize) -> Option<i32> {
    let mut end = 0;
    loop {
        end += usize::from(table.next()?);
        let change = table.next()? as i8;
        if change != i8::MIN {
            line = line.wrapping_add(change.into());
        }
        if at < end / 2 {
            return (change != i8::MIN).then_some(line);
        }
    }
}

/// Six bits to a byte, the lowest first, with the sign in the lowest bit of all.
fn signed(table: &mut impl Iterator<Item = u8>) -> Option<i32> {
    let mut bits = 0u32;
    for shift in (0..32).step_by(6) {
        let byte = table.next()?;
        bits |= u32::from(byte & 63) << shift;
        if byte & 64 == 0 {
            let size = (bits >> 1) as i32;
            return Some(if bits & 1 == 0 { size } else { -size });
        }
    }
    None
}

/// 3.11 and later. Only an entry's first byte has its top bit set. That byte also gives the entry's
/// form, and how many instructions it covers.
pub fn by_locations(mut table: impl Iterator<Item = u8>, mut line: i32, at: usize) -> Option<i32> {
    const NO_LINE: u8 = 15;
    let mut end = 0;
    loop {
        let first = table.find(|byte| byte & 128 != 0)?;
        let form = first >> 3 & 15;
        line = line.wrapping_add(match form {
            10..=12 => i32::from(form) - 10,
            13 | 14 => signed(&mut table)?,
            _ => 0,
        });
        end += usize::from(first & 7) + 1;
        if at < end {
            return (form != NO_LINE).then_some(line);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_instruction_has_the_line_that_was_encoded() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut pairs, mut locations) = (Vec::new(), Vec::new());
            let (mut line, mut expected) = (5000, Vec::new());
            for _ in 0..30 {
                let (len, form) = (random.u8(1..=8), random.u8(..16));
                let change = match form {
                    10..=12 => i32::from(form) - 10,
                    13 | 14 => random.i32(-127..=127),
                    _ => 0,
                };
                line += change;
                expected.extend(vec![(form != 15).then_some(line); len.into()]);
                pairs.extend([2 * len, if form == 15 { 128 } else { change as u8 }]);
                locations.push(128 | form << 3 | (len - 1));
                if matches!(form, 13 | 14) {
                    let bits = change.unsigned_abs() << 1 | u32::from(change < 0);
                    locations.extend([64 | (bits & 63) as u8, (bits >> 6) as u8]);
                }
                locations.extend((0..random.usize(..3)).map(|_| random.u8(..128)));
            }
            for (at, expected) in expected.into_iter().chain([None]).enumerate() {
                assert_eq!(by_pairs(pairs.iter().copied(), 5000, at), expected);
                assert_eq!(by_locations(locations.iter().copied(), 5000, at), expected);
            }
            let garbage = || (0..99).map(|_| fastrand::u8(..));
            assert_eq!(by_pairs(garbage(), i32::MAX, usize::MAX), None);
            assert_eq!(by_locations(garbage(), i32::MAX, usize::MAX), None);
        }
    }
}
