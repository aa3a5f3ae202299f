//! `cargo xtask edit` and `save`: from the series to a git tree, and back.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use jemalloc_src::steps::{Series, Tree, write_if_changed};

use crate::args::Args;
use crate::make::hash;
use crate::{Result, repo};

/// The last line of a commit's message names its patch file.
const NAME_TRAILER: &str = "Patch: ";

/// A git repository that no user's configuration affects, so that its diffs are the same anywhere.
pub struct Git(pub PathBuf);

impl Git {
    /// A new repository with `upstream` committed and tagged.
    pub fn init(dir: PathBuf, upstream: &Tree) -> Result<Git> {
        repo::remove_dir(&dir)?;
        upstream.write(&dir)?;
        let git = Git(dir);
        git.run(&["init", "--quiet", "--initial-branch=patched"])?;
        write_if_changed(&git.0.join(".git/info/exclude"), b"/.*\n")?;
        git.commit_all("jemalloc 5.4.0")?;
        git.run(&["tag", "upstream"])?;
        Ok(git)
    }

    pub fn run(&self, args: &[&str]) -> Result<String> {
        let mut git = Command::new("git");
        git.current_dir(&self.0).args(args);
        // Inside a hook of the outer repository these would point at that one.
        for name in [
            "GIT_DIR",
            "GIT_WORK_TREE",
            "GIT_INDEX_FILE",
            "GIT_DIFF_OPTS",
            "GIT_EXTERNAL_DIFF",
        ] {
            git.env_remove(name);
        }
        git.env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env("GIT_CONFIG_NOSYSTEM", "1");
        for role in ["AUTHOR", "COMMITTER"] {
            git.env(format!("GIT_{role}_NAME"), "cargo xtask");
            git.env(format!("GIT_{role}_EMAIL"), "");
            git.env(format!("GIT_{role}_DATE"), "2000-01-01T00:00:00Z");
        }
        repo::output(&mut git)
    }

    pub fn commit_all(&self, message: &str) -> Result {
        self.run(&["add", "--all"])?;
        self.run(&[
            "commit",
            "--quiet",
            "--allow-empty",
            "--cleanup=whitespace",
            "--message",
            message,
        ])
        .map(drop)
    }

    /// What a commit changed, without the `index` lines, which change with every earlier patch.
    pub fn diff(&self, commit: &str) -> Result<String> {
        let diff = self.run(&["diff", "--no-renames", &format!("{commit}^"), commit])?;
        Ok(diff
            .split_inclusive('\n')
            .filter(|line| !line.starts_with("index "))
            .collect())
    }

    fn has_uncommitted_changes(&self) -> Result<bool> {
        Ok(!self
            .run(&["status", "--porcelain", "--untracked-files=no"])?
            .is_empty())
    }

    /// Files of ours that are not yet links into `patches/files`.
    fn new_files(&self) -> Result<Vec<String>> {
        let untracked = self.run(&["ls-files", "--others"])?;
        let ours = |name: &&str| {
            let source = [".c", ".h", ".sh"]
                .iter()
                .any(|extension| name.ends_with(extension));
            source
                && (name.contains("/profx_") || name.ends_with("/jemalloc_prof.h"))
                && !self.0.join(name).is_symlink()
        };
        Ok(untracked.lines().filter(ours).map(str::to_owned).collect())
    }

    /// Records that this tree and `patches/` agree.
    fn mark_saved(&self, series: &Series) -> Result {
        self.run(&["tag", "--force", "saved"])?;
        self.run(&["config", "xtask.series", &fingerprint(series)])
            .map(drop)
    }
}

pub fn edit(mut args: Args) -> Result {
    let force = args.flag("--force");
    args.finish()?;
    let old = Git(repo::scratch("edit"));
    if !force && old.0.join(".git/refs/tags/saved").exists() {
        let moved = old.run(&["rev-parse", "HEAD"])? != old.run(&["rev-parse", "saved"])?;
        if moved || old.has_uncommitted_changes()? || !old.new_files()?.is_empty() {
            let dir = old.0.display();
            return Err(format!(
                "{dir} has unsaved work. Run `cargo xtask save`, or discard it with --force."
            )
            .into());
        }
    }

    let (mut tree, series) = (repo::upstream()?, repo::series()?);
    let git = Git::init(old.0, &tree)?;
    write_if_changed(
        &git.0.join(".git/info/exclude"),
        b"/.*\nprofx_*\njemalloc_prof.h\n",
    )?;
    for patch in &series.patches {
        patch.apply(&mut tree)?;
        tree.write(&git.0)?;
        let description = patch.split().0.trim().trim_start_matches("Subject: ");
        git.commit_all(&format!("{description}\n\n{NAME_TRAILER}{}", patch.name))?;
    }
    for name in series.added.files.keys() {
        link(&series.dir.join("files").join(name), &git.0.join(name))?;
    }
    git.mark_saved(&series)?;
    println!("{}", git.0.display());
    Ok(())
}

pub fn save(mut args: Args) -> Result {
    let force = args.flag("--force");
    args.finish()?;
    let (git, old) = (Git(repo::scratch("edit")), repo::series()?);
    if !git.0.join(".git").exists() {
        return Err("there is no tree to save. Run `cargo xtask edit` first.".into());
    }
    if git.has_uncommitted_changes()? || git.0.join(".git/rebase-merge").exists() {
        return Err(format!(
            "commit the changes in {} first, and finish any rebase",
            git.0.display()
        )
        .into());
    }
    if !force && git.run(&["config", "xtask.series"])?.trim() != fingerprint(&old) {
        return Err(
            "patches/ has changed since `cargo xtask edit`. Overwrite it with --force.".into(),
        );
    }

    let mut patches: Vec<(String, String)> = Vec::new();
    for commit in git
        .run(&["rev-list", "--reverse", "upstream..HEAD"])?
        .lines()
    {
        let (name, text) = patch_of(&git, commit)?;
        if patches.iter().any(|(other, _)| *other == name) {
            return Err(format!(
                "two commits are named {name}. Change one's `{NAME_TRAILER}` line."
            )
            .into());
        }
        patches.push((name, text));
    }

    for (name, text) in &patches {
        write_if_changed(&old.dir.join(name), text.as_bytes())?;
    }
    let names: Vec<_> = patches.iter().map(|(name, _)| name.as_str()).collect();
    let listing = old.dir.join("series");
    write_if_changed(
        &listing,
        relist(&fs::read_to_string(&listing)?, &names).as_bytes(),
    )?;
    for dropped in old
        .patches
        .iter()
        .filter(|patch| !names.contains(&&*patch.name))
    {
        fs::remove_file(old.dir.join(&dropped.name))?;
    }
    for name in git.new_files()? {
        let (here, there) = (git.0.join(&name), old.dir.join("files").join(&name));
        write_if_changed(&there, &fs::read(&here)?)?;
        fs::remove_file(&here)?;
        link(&there, &here)?;
    }
    git.mark_saved(&repo::series()?)
}

/// A commit's file name and text.
fn patch_of(git: &Git, commit: &str) -> Result<(String, String)> {
    let message = git.run(&["log", "-1", "--format=%B", commit])?;
    let subject = message.lines().next().unwrap_or_default();
    let diff = git.diff(commit)?;
    let changes = git.run(&[
        "diff",
        "--name-status",
        "--no-renames",
        &format!("{commit}^"),
        commit,
    ])?;
    if diff.is_empty() || changes.lines().any(|change| !change.starts_with('M')) {
        return Err(format!(
            "the commit \"{subject}\" must change upstream's files, and add or remove none. \
             Name new files profx_*, and leave them uncommitted."
        )
        .into());
    }
    if subject.starts_with("fixup!") || subject.starts_with("squash!") {
        return Err(
            format!("fold \"{subject}\" in first: git rebase -i --autosquash upstream").into(),
        );
    }
    let name = match message
        .lines()
        .rev()
        .find_map(|line| line.strip_prefix(NAME_TRAILER))
    {
        Some(name) => name.trim().to_owned(),
        None => {
            let words: Vec<_> = subject
                .split(|c: char| !c.is_ascii_alphanumeric())
                .filter(|word| !word.is_empty())
                .collect();
            format!("{}.patch", words.join("-").to_lowercase())
        }
    };
    if !name.ends_with(".patch") || name.contains(['/', '#']) {
        return Err(format!(
            "`{NAME_TRAILER}{name}` must give a plain file name that ends in .patch"
        )
        .into());
    }
    let description: String = message
        .split_inclusive('\n')
        .filter(|line| !line.starts_with(NAME_TRAILER))
        .collect();
    Ok((name, format!("Subject: {}\n\n{diff}", description.trim())))
}

/// The `series` file for `names`. Comments stay with the name that they stood before or beside.
fn relist(old: &str, names: &[&str]) -> String {
    let (mut blocks, mut block) = (Vec::new(), String::new());
    for line in old.lines() {
        block.extend([line, "\n"]);
        let name = line.split('#').next().unwrap_or_default().trim();
        if !name.is_empty() {
            blocks.push((name, std::mem::take(&mut block)));
        }
    }
    let entry = |name: &&str| {
        let known = blocks.iter().find(|(other, _)| other == name);
        known.map_or_else(|| format!("{name}\n"), |(_, block)| block.clone())
    };
    names.iter().map(entry).collect::<String>() + &block
}

fn fingerprint(series: &Series) -> String {
    let patches: Vec<_> = series
        .patches
        .iter()
        .map(|patch| (&patch.name, &patch.text))
        .collect();
    format!("{:x}", hash(patches))
}

fn link(target: &Path, link: &Path) -> Result {
    fs::create_dir_all(link.parent().ok_or("a link needs a directory")?)?;
    #[cfg(unix)]
    std::os::unix::fs::symlink(target, link)?;
    #[cfg(windows)]
    std::os::windows::fs::symlink_file(target, link)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn comments_follow_their_patches() {
        let old = "# about a\na.patch\nb.patch # about b\ngone.patch\n# the end\n";
        let new = super::relist(old, &["b.patch", "new.patch", "a.patch"]);
        assert_eq!(
            new,
            "b.patch # about b\nnew.patch\n# about a\na.patch\n# the end\n"
        );
    }
}
