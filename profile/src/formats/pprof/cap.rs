//! Makes a profile fit a number of samples and bytes.

use std::collections::BinaryHeap;

use std::ops::Range;

use crate::model::{Column, Counts, Profile, Record, SMALLER_STACKS, Site};

impl Profile {
    /// Folds the smallest stacks into their callers until the pprof form has at most `samples` samples
    /// and at most `bytes` bytes before compression. Every column keeps its total.
    ///
    /// A stack's size is its share of the live bytes plus its share of the allocated bytes, and of
    /// the default column if that counts objects. Folded stacks end in the frame `[smaller stacks]`,
    /// and threads are summed. The least that is left is one sample, with the mappings and notes.
    pub fn cap(&mut self, samples: usize, bytes: usize) {
        let mut limit = self.by_stack_and_labels().count();
        if limit == 0 || limit <= samples && self.pprof_size() <= bytes {
            return;
        }
        if !self.details.is_empty() || self.at_peak.is_some() || !self.timeline.is_empty() {
            self.keep_gaps();
            (self.details, self.at_peak, self.timeline) = Default::default();
            return self.cap(samples, bytes);
        }
        // Another profile of the process may fold other stacks.
        self.info.origin = None;
        let tree = Tree::new(self);
        let note = self.info.notes.len();
        self.info.notes.push(String::new());
        limit = limit.min(samples);
        loop {
            let records = tree.fold(self, limit.max(1));
            self.info.notes[note] = format!(
                "{} stacks were folded into {}",
                tree.records.len(),
                records.len()
            );
            limit = records.len();
            self.records = records.into();
            let size = self.pprof_size();
            if size <= bytes || limit <= 1 {
                return;
            }
            limit = (limit as f64 * (bytes as f64 / size as f64) * 0.95) as usize;
        }
    }
}

/// The call tree, implied by sorting. A record's path is its labels and then its frames from the
/// root, so the records under a node are a range.
struct Tree {
    records: Vec<Record>,
    /// How many steps each record's path shares with the one before.
    shared: Vec<usize>,
    /// The sum of the sizes of the records before each.
    size_before: Vec<f64>,
}

struct Path<'a> {
    labels: u32,
    frames: &'a [u32],
    record: usize,
}

/// A node that could be given a sample of its own, and so be taken out of its parent's.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    /// The bits of a non-negative `f64`, which sort as it does.
    size: u64,
    start: usize,
    end: usize,
    parent: usize,
}

/// A node that has a sample for all its records that no deeper node has taken.
struct Node {
    records: Range<usize>,
    depth: usize,
    untaken: usize,
}

/// How many frames two stacks share at their root end.
fn shared_callers(a: &[u32], b: &[u32]) -> usize {
    let by_eights = a
        .rchunks_exact(8)
        .zip(b.rchunks_exact(8))
        .take_while(|(a, b)| a == b)
        .count()
        * 8;
    let (a, b) = (&a[..a.len() - by_eights], &b[..b.len() - by_eights]);
    by_eights
        + a.iter()
            .rev()
            .zip(b.iter().rev())
            .take_while(|(a, b)| a == b)
            .count()
}

impl Tree {
    fn new(profile: &Profile) -> Self {
        let records: Vec<_> = profile.by_stack_and_labels().collect();
        let path = |(at, record): (usize, &Record)| Path {
            labels: record.site.labels,
            frames: profile.stacks.get(record.site.stack),
            record: at,
        };
        let mut paths: Vec<_> = records.iter().enumerate().map(path).collect();
        paths.sort_unstable_by(|a, b| {
            a.labels.cmp(&b.labels).then_with(|| {
                let callers = shared_callers(a.frames, b.frames);
                let [a, b] = [a, b].map(|path| path.frames.iter().nth_back(callers));
                a.cmp(&b)
            })
        });
        let shared = paths
            .iter()
            .zip(&paths[1..])
            .map(|(a, b)| match a.labels == b.labels {
                true => 1 + shared_callers(a.frames, b.frames),
                false => 0,
            });
        let shared = std::iter::once(0).chain(shared).collect();
        let records: Vec<Record> = paths.iter().map(|path| records[path.record]).collect();
        let objects = Some(profile.info.default_column).filter(|column| !column.is_bytes());
        let columns = [Column::InuseSpace, Column::AllocSpace].into_iter();
        let totals = columns.chain(objects).map(|column| {
            let sizes = records.iter().map(|it| it.counts[column].value.abs());
            (column, sizes.sum::<f64>().max(1.0))
        });
        let totals: Vec<_> = totals.collect();
        let mut size_before = vec![0.0];
        for (at, record) in records.iter().enumerate() {
            let size: f64 = totals
                .iter()
                .map(|&(column, total)| record.counts[column].value.abs() / total)
                .sum();
            size_before.push(size_before[at] + size);
        }
        Self {
            records,
            shared,
            size_before,
        }
    }

    /// Starts from one sample for everything, and splits the largest nodes off while there is room.
    fn fold(&self, profile: &mut Profile, limit: usize) -> Vec<Record> {
        let mut nodes = Vec::new();
        let mut candidates = BinaryHeap::new();
        self.open(0..self.records.len(), &mut nodes, &mut candidates);
        let mut samples = 1;
        while let Some(Candidate {
            start, end, parent, ..
        }) = candidates.pop()
        {
            // Taking a parent's last records frees its sample.
            let cost = usize::from(nodes[parent].untaken > end - start);
            if samples + cost <= limit {
                samples += cost;
                nodes[parent].untaken -= end - start;
                self.open(start..end, &mut nodes, &mut candidates);
            }
        }
        // Parents come before their children, so the deepest node has the last word.
        let mut node_of = vec![0; self.records.len()];
        for (at, node) in nodes.iter().enumerate() {
            node_of[node.records.clone()].fill(at);
        }
        let mut sums = vec![(Counts::default(), None); nodes.len()];
        for (record, node) in self.records.iter().zip(node_of) {
            let (sum, site) = &mut sums[node];
            (*sum, *site) = (*sum + record.counts, Some(record.site));
        }
        // A folded stack gets a leaf of its own, so that a caller is not blamed for its callees.
        let (folded, no_labels) = (
            profile.placeholder(SMALLER_STACKS),
            profile.labels.intern(Vec::new()),
        );
        let record = |(node, (counts, site)): (&Node, (Counts, Option<Site>))| {
            let mut site = site?;
            if node.untaken > 1 {
                let stack = profile.stacks.get(site.stack);
                let callers = &stack[stack.len() - node.depth.saturating_sub(1)..];
                site.stack = profile.stacks.intern(&[&[folded], callers].concat());
                if node.depth == 0 {
                    site.labels = no_labels;
                }
            }
            Some(Record { site, counts })
        };
        nodes.iter().zip(sums).filter_map(record).collect()
    }

    /// Adds the node that spans `records`, and makes its children candidates.
    fn open(
        &self,
        records: Range<usize>,
        nodes: &mut Vec<Node>,
        candidates: &mut BinaryHeap<Candidate>,
    ) {
        let depth = self.shared[records.start + 1..records.end]
            .iter()
            .min()
            .copied();
        if let Some(depth) = depth {
            let mut start = records.start;
            for end in (start + 1..=records.end)
                .filter(|&end| end == records.end || self.shared[end] == depth)
            {
                let size = (self.size_before[end] - self.size_before[start]).to_bits();
                candidates.push(Candidate {
                    size,
                    start,
                    end,
                    parent: nodes.len(),
                });
                start = end;
            }
        }
        nodes.push(Node {
            untaken: records.len(),
            records,
            depth: depth.unwrap_or(0),
        });
    }
}
