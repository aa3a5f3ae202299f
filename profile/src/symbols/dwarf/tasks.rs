//! Names the `async fn` that a task runs, at the call that allocates the task.
//!
//! A task holds all of that function's variables, but is allocated before the function first runs.
//! Only the type of `spawn`'s argument tells whose it is, as in `spawn<shop::watch::{async_fn_env#0}>`.

use gimli::{Reader, Result, UnitOffset, UnitRef};

use super::bytes::Bytes;
use crate::analyses::owner::name::ParsedName;

/// The functions by which a program spawns. Those that these call in turn are left out, so that a
/// stack has its task once.
const SPAWNERS: &[&[&str]] = &[
    &["async_executor", "Executor", "spawn"],
    &["async_executor", "LocalExecutor", "spawn"],
    &["tokio", "runtime", "handle", "Handle", "spawn"],
    &["tokio", "runtime", "runtime", "Runtime", "spawn"],
    &["tokio", "task", "local", "LocalSet", "spawn_local"],
    &["tokio", "task", "local", "spawn_local"],
    &["tokio", "task", "spawn", "spawn"],
];

/// The path of the `async fn` that `function` spawns. `plain` is its name with its generic arguments.
pub(super) fn spawned_by<'a>(function: &str, plain: &'a str) -> Option<&'a str> {
    let (before, _) = plain
        .strip_prefix("spawn")?
        .split_once("::{async_fn_env#")?;
    let path = before.rsplit(['<', ' ', '(', '&']).next();
    path.filter(|_| SPAWNERS.contains(&&ParsedName::parse(function).path[..]))
}

/// The entry of an `async fn`'s body.
pub(super) struct Body {
    /// Which of the paths it is for.
    pub path: usize,
    pub entry: UnitOffset,
    pub file: Option<u64>,
    pub line: u32,
}

/// Those bodies of the functions at `paths` that the unit describes. A path has `{impl#0}` for a
/// type, so it takes the body's entry to name a method.
pub(super) fn bodies(unit: UnitRef<Bytes>, paths: &[&str]) -> Result<Vec<Body>> {
    let mut found = Vec::new();
    // The namespaces around the current entry, as far as they lead to one of the paths.
    let mut around: Vec<String> = Vec::new();
    let mut entries = unit.entries_raw(None)?;
    while !entries.is_empty() {
        let (depth, offset) = (entries.next_depth(), entries.next_offset());
        let Some(shape) = entries.read_abbreviation()? else {
            continue;
        };
        entries.skip_attributes(shape.attributes())?;
        let level = usize::try_from(depth - 1).unwrap_or(usize::MAX);
        around.truncate(level);
        let path = match shape.tag() {
            _ if around.len() != level => continue,
            gimli::DW_TAG_namespace => None,
            gimli::DW_TAG_subprogram => {
                let is_here = |path: &&str| path.split("::").eq(&around);
                let Some(path) = paths.iter().position(is_here) else {
                    continue;
                };
                Some(path)
            }
            _ => continue,
        };
        let entry = unit.entry(offset)?;
        let Some(name) = entry.attr_value(gimli::DW_AT_name) else {
            continue;
        };
        let name = unit.attr_string(name)?.to_string_lossy()?.into_owned();
        let number = |name| entry.attr(name)?.udata_value();
        match path {
            Some(path) if name.starts_with("{async_fn#") => found.push(Body {
                path,
                entry: offset,
                file: number(gimli::DW_AT_decl_file),
                line: number(gimli::DW_AT_decl_line).unwrap_or(0) as u32,
            }),
            Some(_) => {}
            None => {
                around.push(name);
                let leads_to = |path: &&str| path.split("::").take(level + 1).eq(&around);
                around.truncate(level + usize::from(paths.iter().any(leads_to)));
            }
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_is_told_from_the_type_that_is_spawned() {
        let tokio = "tokio::task::spawn::spawn";
        for (function, plain, task) in [
            (tokio, "spawn<a::f::{async_fn_env#0}>", Some("a::f")),
            (
                "<tokio::runtime::handle::Handle>::spawn::<T>",
                "spawn<b::Timed<u8, a::{impl#2}::f::{async_fn_env#0}<u8>>>",
                Some("a::{impl#2}::f"),
            ),
            (tokio, "spawn<a::f::{async_block_env#0}>", None),
            ("a::Pool::spawn", "spawn<a::f::{async_fn_env#0}>", None),
        ] {
            assert_eq!(spawned_by(function, plain), task);
        }
    }
}
