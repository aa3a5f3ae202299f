//! Draws flame graphs, of a bounded size whatever the profile's.

use std::collections::{BTreeSet, BinaryHeap};
use std::io;

use hashbrown::HashMap;
use inferno::flamegraph::{self, color};

use super::shorten::readable;
use crate::analyses::owner::Owners;
use crate::analyses::owner::languages::{Colour, RUNTIME};
use crate::formats::buffer::FallibleVec;
use crate::formats::folded::frame_text;
use crate::formats::printable::printable;
use crate::model::{Column, Error, NO_STACK, Profile, Result, SMALLER_STACKS, Stacks, id};

/// What the boxes of a graph, and the folded stacks that it is drawn from, may take together.
const DRAWN_BYTES: usize = 16 << 20;
/// The most that drawing allocates for those: the buffers double, and the boxes are listed first.
#[cfg(feature = "internal")]
pub(crate) const DRAWING_MEMORY: usize = 4 * DRAWN_BYTES;
/// The markup of a box, without its name.
const BOX_BYTES: usize = 400;
/// No box is drawn for less than this part of the whole, since no screen would show it.
const NARROWEST: i64 = 10_000;

impl Profile {
    /// Draws a column as an interactive SVG flame graph. Of a diff, it draws the stacks that grew.
    ///
    /// Colours tell the program's code from its dependencies and its runtime. Long names lose
    /// their generic arguments.
    ///
    /// The SVG has at most 16 MiB. If the frames need more, the narrowest are left out and the
    /// subtitle says so; their callers keep their widths. Drawing takes at most 64 MiB more than
    /// [`working_memory`](Self::working_memory).
    pub fn to_flamegraph(&self, column: Column, title: &str) -> Result<String> {
        let paths = Paths::new(self, column)?;
        let (lines, is_cut) = paths.widest();
        let total = paths.total();
        let (unit, total) = match column.is_bytes() {
            true => ("bytes", format!("{:.1} MiB", total as f64 / 1048576.0)),
            false => ("objects", format!("{total} objects")),
        };
        let mut subtitle = format!("{column}: {total}");
        if self.info.is_diff {
            subtitle += " in stacks that grew";
        }
        if !self.is_whole() {
            let marks = super::marks::marks(self).join(", ").replace('_', " ");
            subtitle = format!("NOT WHOLE ({marks}); {subtitle}");
        }
        if is_cut {
            subtitle += "; the narrowest frames are left out";
        }
        let mut options = flamegraph::Options::default();
        options.title = printable(title);
        options.subtitle = Some(subtitle);
        options.count_name = unit.to_owned();
        let mut palette = color::PaletteMap::default();
        let names = paths.names.iter().map(String::as_str);
        // inferno's root has no name.
        let ours = [SMALLER_STACKS, ""].map(|name| (name, &RUNTIME));
        for (name, colour) in names.zip(&paths.colours).chain(ours) {
            let [_, r, g, b] = colour.rgb.to_be_bytes();
            palette.insert(name, color::Color { r, g, b });
        }
        options.palette_map = Some(&mut palette);
        options.bgcolors = Some(color::BackgroundColor::Flat(color::Color::new(
            255, 255, 255,
        )));
        options.frame_height = 20;
        // jemalloc maps so large a block apart from the rest, which can fail even after a preflight.
        let mut svg = FallibleVec(Vec::new());
        flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut svg)
            .map_err(|_| Error::OutOfMemory)?;
        let mut svg = String::from_utf8(svg.0).map_err(io::Error::other)?;
        let end = svg.rfind("</svg>").unwrap_or(svg.len());
        let legend = legend(&paths.colours);
        (svg.try_reserve_exact(legend.len())).map_err(|_| Error::OutOfMemory)?;
        svg.insert_str(end, &legend);
        Ok(svg)
    }
}

/// The colours that a graph has, in its top left corner.
fn legend(colours: &[Colour]) -> String {
    let key = |Colour { rgb, legend, .. }: &Colour| {
        format!("<tspan style=\"fill:#{rgb:06x}\">■</tspan> {legend} ")
    };
    let keys: String = colours
        .iter()
        .collect::<BTreeSet<_>>()
        .into_iter()
        .map(key)
        .collect();
    format!("<text x=\"10\" y=\"11\" style=\"font-size:11px\">{keys}</text>")
}

/// The stacks to draw, as the numbers of their names from the root. They are sorted, so the stacks
/// under one box are a range.
struct Paths {
    names: Vec<String>,
    /// By name.
    colours: Vec<Colour>,
    stacks: Stacks,
    sorted: Vec<u32>,
    /// The sum of the values of the stacks before each of `sorted`.
    before: Vec<i64>,
}

/// A box that could be drawn: the stacks `start..end`, which share their first `depth` names.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Bar {
    width: i64,
    start: usize,
    end: usize,
    depth: usize,
    /// The caller's position among the drawn.
    caller: usize,
}

struct Drawn {
    frame: Bar,
    /// The part of its width that no drawn callee has.
    own: i64,
    /// The length of its line of folded text.
    line_bytes: usize,
}

impl Paths {
    fn new(profile: &Profile, column: Column) -> Result<Self> {
        let mut numbers: HashMap<_, u32> = HashMap::from([(NO_STACK.to_owned(), 0)]);
        let (owners, mut colours) = (Owners::new(profile), vec![RUNTIME]);
        let mut of_function = vec![None; profile.functions.len()];
        let mut of_location = vec![Vec::new(); profile.locations.len()];
        let (mut stacks, mut values, mut path) = (Stacks::default(), Vec::new(), Vec::new());
        for (stack, value) in profile.by_stack(column) {
            path.clear();
            for &at in stack.iter().rev() {
                let (location, known) = (
                    &profile.locations[at as usize],
                    &mut of_location[at as usize],
                );
                if known.is_empty() {
                    for (depth, frame) in profile.frames_at(location).enumerate() {
                        let mut number = || {
                            let next = id(numbers.len());
                            let name = frame_text(&readable(&frame.name()));
                            *numbers.entry(name).or_insert_with(|| {
                                colours.push(owners.colour(owners.frames_at(at).start + id(depth)));
                                next
                            })
                        };
                        known.push(match frame.function {
                            Some(_) => *of_function[location.lines[depth].function as usize]
                                .get_or_insert_with(number),
                            None => number(),
                        });
                    }
                }
                path.extend(known.iter().rev());
            }
            if !stacks.reserve(1, path.len() + 1) {
                return Err(Error::OutOfMemory);
            }
            let at = stacks.intern(if path.is_empty() { &[0] } else { &path });
            values.resize(stacks.len(), 0.0);
            values[at as usize] += value;
        }
        let mut names = vec![String::new(); numbers.len()];
        for (name, number) in numbers {
            names[number as usize] = name;
        }

        let value = |at: u32| f64::round(values[at as usize]) as i64;
        let mut sorted: Vec<_> = (0..id(stacks.len())).filter(|&at| value(at) > 0).collect();
        if sorted.is_empty() {
            return Err(Error::NothingToDraw);
        }
        sorted.sort_unstable_by_key(|&at| stacks.get(at));
        let mut before = vec![0i64];
        for &at in &sorted {
            let sum = before[before.len() - 1].checked_add(value(at));
            before.push(sum.ok_or_else(|| io::Error::other("the values are too large to draw"))?);
        }
        Ok(Self {
            names,
            colours,
            stacks,
            sorted,
            before,
        })
    }

    fn total(&self) -> i64 {
        self.before[self.sorted.len()]
    }

    fn path(&self, frame: Bar) -> &[u32] {
        &self.stacks.get(self.sorted[frame.start])[..frame.depth]
    }

    /// The callees of `frame` that are wide enough to see.
    fn callees(&self, frame: Bar, caller: usize) -> impl Iterator<Item = Bar> {
        let name = move |&stack: &u32| self.stacks.get(stack).get(frame.depth);
        let groups = self.sorted[frame.start..frame.end].chunk_by(move |a, b| name(a) == name(b));
        let mut end = frame.start;
        groups.filter_map(move |group| {
            let start = end;
            end += group.len();
            let width = self.before[end] - self.before[start];
            name(&group[0]).filter(|_| width >= self.total() / NARROWEST)?;
            Some(Bar {
                width,
                start,
                end,
                depth: frame.depth + 1,
                caller,
            })
        })
    }

    /// Folded stacks for the widest frames that fit, and whether any had to be left out.
    fn widest(&self) -> (Vec<String>, bool) {
        let root = Bar {
            width: self.total(),
            start: 0,
            end: self.sorted.len(),
            depth: 0,
            caller: 0,
        };
        let mut candidates: BinaryHeap<_> = self.callees(root, 0).collect();
        let mut drawn = vec![Drawn {
            frame: root,
            own: root.width,
            line_bytes: 64,
        }];
        // The rest is for the graph's heading and script.
        let (mut left, mut is_cut) = (DRAWN_BYTES - (64 << 10), false);
        while let Some(frame) = candidates.pop() {
            let name = &self.names[self.path(frame)[frame.depth - 1] as usize];
            let caller = &mut drawn[frame.caller];
            // A frame that takes all that its caller has left extends that one's line.
            let new_line = if frame.width < caller.own {
                caller.line_bytes
            } else {
                0
            };
            let escapes = name.bytes().filter(|byte| b"<>&\"'".contains(byte)).count();
            // The name is in the line, and in the box's label and tooltip.
            let cost = BOX_BYTES + new_line + 3 * name.len() + 10 * escapes;
            if cost > left {
                is_cut = true;
                continue;
            }
            left -= cost;
            caller.own -= frame.width;
            let line_bytes = caller.line_bytes + name.len() + 1;
            candidates.extend(self.callees(frame, drawn.len()));
            drawn.push(Drawn {
                frame,
                own: frame.width,
                line_bytes,
            });
        }
        let line = |drawn: &Drawn| {
            let names = self.path(drawn.frame).iter();
            let names: Vec<_> = names
                .map(|&name| self.names[name as usize].as_str())
                .collect();
            let names = if names.is_empty() {
                &[SMALLER_STACKS]
            } else {
                &names[..]
            };
            format!("{} {}", names.join(";"), drawn.own)
        };
        let lines = drawn.iter().filter(|drawn| drawn.own > 0).map(line);
        (lines.collect(), is_cut)
    }
}
