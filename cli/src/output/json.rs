//! The `--json` forms.

pub use jemalloc_profile::internal::json::estimate;
use jemalloc_profile::internal::json::{frame, gaps, header};
use jemalloc_profile::internal::report::{Path, Table, escaped_json};
use jemalloc_profile::internal::why::{Explanation, to_json};
use jemalloc_profile::{Column, Counts, Key, Profile, Row};
use serde_json::{Value, json};

use crate::failure::{Failed, FailedSource};

fn document(value: &Value) -> String {
    escaped_json(format!("{value:#}\n"))
}

pub fn failures(failed: &Failed) -> Vec<Value> {
    let failure = |it: &FailedSource| json!({ "source": it.name, "error": it.reason });
    failed.0.iter().map(failure).collect()
}

/// The facts of a profile and its total, with rows of any kind.
pub fn report(profile: &Profile, failed: &Failed, rows: Vec<Value>) -> String {
    let column = profile.info().default_column;
    let mut report = header(profile, failures(failed));
    report["column"] = column.name().into();
    report["total"] = estimate(profile.total()[column]);
    report["rows"] = rows.into();
    document(&report)
}

pub fn table(table: &Table, failed: &Failed) -> String {
    let amount = |counts: &Counts| {
        let mut amount = estimate(counts[table.column]);
        amount["samples"] = counts.samples(table.column).into();
        if table.profile.info().is_diff {
            amount["noise"] = counts[table.column].is_noise().into();
        }
        amount
    };
    let path = |path: &Path| {
        let mut object = amount(&path.counts);
        object["via"] = json!(path.via);
        object["frames"] = path.frames.iter().copied().map(frame).collect();
        object
    };
    let row = |(row, paths): &(Row, Vec<Path>)| {
        let mut object = amount(&row.counts);
        object["labels"] = json!({});
        for (key, value) in table.keys.iter().zip(&row.keys) {
            *match key {
                Key::Label(key) => &mut object["labels"][key],
                Key::Owner => &mut object["owner"],
                Key::Line => &mut object["line"],
                Key::Caller => &mut object["caller"],
                Key::Thread => &mut object["thread"],
                _ => &mut object["function"],
            } = json!(value);
        }
        if table.keys.contains(&Key::Owner) {
            object["via"] = json!(row.via);
            object["under"] = json!(row.under);
            object["owner_file"] = json!(row.file);
            object["owner_line"] = json!(row.line);
        }
        if !paths.is_empty() {
            object["stacks"] = paths.iter().map(path).collect();
        }
        if let Some(share) = row.short_lived {
            object["short_lived"] = share.into();
        }
        object
    };
    let mut report = header(table.profile, failures(failed));
    report["column"] = table.column.name().into();
    report["total"] = amount(&table.profile.total());
    report["rows"] = table.rows.iter().map(row).collect();
    report["omitted_rows"] = table.omitted.into();
    document(&report)
}

pub fn why(nodes: &[Explanation], failed: &Failed) -> String {
    let nodes: Value = nodes.iter().map(to_json).collect();
    document(&json!({ "nodes": nodes, "failed": failures(failed) }))
}

/// The call tree of what a flame graph draws. A node's value includes its children's.
pub fn tree(profile: &Profile, column: Column) -> String {
    let folded = profile.to_folded(column);
    let stacks = folded.lines().filter_map(|line| {
        let (stack, value) = line.rsplit_once(' ')?;
        Some((
            stack.split(';').collect::<Vec<_>>(),
            value.parse::<u64>().ok()?,
        ))
    });
    let mut stacks: Vec<_> = stacks.collect();
    stacks.sort_unstable();
    // Stacks can be deeper than recursion may go, so this keeps the open nodes' sums itself.
    let mut text = String::from(r#"{"name":"all","children":["#);
    let mut open = vec![("all", 0u128)];
    for (stack, value) in stacks.into_iter().chain([(Vec::new(), 0)]) {
        let shared = open[1..]
            .iter()
            .zip(&stack)
            .take_while(|(node, name)| node.0 == **name)
            .count();
        for (_, sum) in open.drain(shared + 1..).rev() {
            text += &format!(r#"],"value":{sum}}}"#);
        }
        for name in &stack[shared..] {
            let comma = if text.ends_with('}') { "," } else { "" };
            text += &format!(r#"{comma}{{"name":{},"children":["#, json!(name));
            open.push((name, 0));
        }
        open.iter_mut().for_each(|node| node.1 += u128::from(value));
    }
    let gaps = escaped_json(gaps(profile).to_string());
    text + &format!("],\"value\":{},\"gaps\":{gaps}}}\n", open[0].1)
}
