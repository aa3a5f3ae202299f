//! Drafts and the files of runs, in real directories.

#![cfg(unix)]

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::time::{Duration, SystemTime};

use jemalloc_prof_files::{Draft, RunFile, Stamp};

/// Each file as `name=contents`, sorted.
fn listing(directory: &Path) -> String {
    let entry = |entry: std::io::Result<fs::DirEntry>| {
        let entry = entry.unwrap();
        let mut text = fs::read_to_string(entry.path()).unwrap();
        text.truncate(8);
        format!("{}={text}", entry.file_name().display())
    };
    let mut entries: Vec<_> = fs::read_dir(directory).unwrap().map(entry).collect();
    entries.sort();
    entries.join(" ")
}

fn run(path: &Path, text: &str) -> RunFile {
    let mut file = RunFile::new(path.to_owned(), None);
    file.write(text.as_bytes(), 0).unwrap();
    file
}

#[test]
fn a_draft_changes_nothing_until_it_is_published() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("out");
    fs::write(&path, "old").unwrap();
    drop(Draft::write(&path, b"dropped").unwrap());
    assert_eq!(listing(directory.path()), "out=old");
    Draft::write(&path, b"new").unwrap().publish().unwrap();
    assert_eq!(listing(directory.path()), "out=new");
    assert!(Draft::write(directory.path(), b"").is_err());
}

#[test]
fn permissions_and_links_stay() {
    let directory = tempfile::tempdir().unwrap();
    let [link, real] = ["link", "real"].map(|name| directory.path().join(name));
    symlink("real", &link).unwrap();
    run(&link, "first");
    for mode in [0o600, 0o664] {
        fs::set_permissions(&real, Permissions::from_mode(mode)).unwrap();
        run(&link, "next").write(b"last", 0).unwrap();
        assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, mode);
    }
    assert!(link.is_symlink());
    assert_eq!(
        listing(directory.path()),
        "link=last real.1=last real.2=first real=last"
    );
}

#[test]
fn nine_earlier_runs_are_kept_and_one_that_never_begins_moves_none() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("out");
    for number in 0..12 {
        run(&path, "begun").write(&[b'a' + number], 0).unwrap();
    }
    RunFile::new(path, None).prepare(b"never").unwrap();
    assert_eq!(
        listing(directory.path()),
        "out.1=k out.2=j out.3=i out.4=h out.5=g out.6=f out.7=e out.8=d out.9=c out=l"
    );
}

#[test]
fn a_loop_of_failed_starts_does_not_push_out_the_run_that_was_killed() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("out");
    run(&path, "begun").write(b"killed", 1 << 30).unwrap();
    for number in 0..26 {
        run(&path, "begun").write(&[b'a' + number], 0).unwrap();
    }
    assert_eq!(
        listing(directory.path()),
        "out.1=y out.2=x out.3=w out.4=v out.5=u out.6=t out.7=s out.8=r out.9=killed out=z"
    );
}

#[test]
fn earlier_runs_stay_within_their_bytes_but_the_latest_is_kept() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("out");
    let after_a_run_of = |mib: u64| {
        run(&path, "x");
        let file = File::options().write(true).open(&path).unwrap();
        file.set_len(mib << 20).unwrap();
        fs::read_dir(directory.path()).unwrap().count()
    };
    assert_eq!([30, 30, 30, 100, 1].map(after_a_run_of), [1, 2, 3, 3, 2]);
}

#[test]
fn runs_that_overlap_each_keep_their_own_file() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("page.html");
    let (mut old, mut new) = (run(&path, "old 1"), run(&path, "new 1"));
    old.write(b"old 2", 0).unwrap();
    new.write(b"new 2", 0).unwrap();
    let stamp = Stamp::parse(&old.stamp().unwrap().to_string());
    RunFile::new(path, stamp).write(b"old 3", 0).unwrap();
    assert_eq!(
        listing(directory.path()),
        "page.html.1.html=old 3 page.html=new 2"
    );
}

#[test]
fn a_run_deletes_only_the_drafts_that_were_abandoned() {
    let directory = tempfile::tempdir().unwrap();
    let long_ago = SystemTime::now() - Duration::from_secs(3600);
    for (name, time) in [
        (".jemalloc-prof-1-1.partial", long_ago),
        (".jemalloc-prof-2-2.partial", SystemTime::now()),
        ("theirs.partial", long_ago),
    ] {
        let file = File::create(directory.path().join(name)).unwrap();
        file.set_modified(time).unwrap();
    }
    run(&directory.path().join("out"), "x");
    assert_eq!(
        listing(directory.path()),
        ".jemalloc-prof-2-2.partial= out=x theirs.partial="
    );
}
