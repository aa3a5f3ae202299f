//! How near a cgroup is to its memory limit.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::error::{Error, Result};

/// v1 spells "no limit" as a number near the largest.
const UNLIMITED: u64 = 1 << 60;

/// What a version of cgroups calls things.
struct Files {
    limit: &'static str,
    usage: &'static str,
    /// In `memory.stat`. Shared memory and tmpfs are not among these.
    file_cache: [&'static str; 2],
}

const V2: Files = Files {
    limit: "memory.max",
    usage: "memory.current",
    file_cache: ["inactive_file", "active_file"],
};

const V1: Files = Files {
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    file_cache: ["total_inactive_file", "total_active_file"],
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Usage {
    pub(crate) used: u64,
    pub(crate) limit: u64,
}

impl Usage {
    pub(crate) fn fraction(self) -> f64 {
        self.used as f64 / self.limit.max(1) as f64
    }
}

struct Level {
    directory: PathBuf,
    files: &'static Files,
}

/// A cgroup and its parents, any of which can have it killed.
pub(crate) struct Cgroup(Vec<Level>);

impl Cgroup {
    /// The one in `directory`, or else the process's own. It must have a limit.
    pub(crate) fn find(directory: Option<&Path>) -> Result<Self> {
        let (cgroup, what) = match directory {
            Some(directory) => {
                let path = std::path::absolute(directory).unwrap_or(directory.into());
                (Self::of([path]), directory.display().to_string())
            }
            None => {
                // A system without these has no cgroups, which the error below covers.
                let text = |path| {
                    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
                };
                let own = directories(&text("/proc/self/cgroup"), &text("/proc/self/mountinfo"));
                (Self::of(own), "this process's cgroup".to_owned())
            }
        };
        match cgroup.usage()? {
            Some(_) => Ok(cgroup),
            None => Err(Error::Invalid(format!(
                "there is no memory limit in {what} to take a fraction of; set one, or use only \
                 `Watcher::at_bytes`"
            ))),
        }
    }

    fn of(directories: impl IntoIterator<Item = PathBuf>) -> Self {
        let level = |directory: PathBuf| {
            let is_here = |files: &&Files| directory.join(files.limit).exists();
            let files = [&V2, &V1].into_iter().find(is_here)?;
            Some(Level { directory, files })
        };
        Self(directories.into_iter().filter_map(level).collect())
    }

    /// That of the level which is nearest to its limit. Limits are read anew, as they can change.
    pub(crate) fn usage(&self) -> Result<Option<Usage>> {
        let mut nearest: Option<Usage> = None;
        for (at, level) in self.0.iter().enumerate() {
            if let Some(usage) = level.usage(at + 1 == self.0.len())?
                && nearest.is_none_or(|nearest| usage.fraction() > nearest.fraction())
            {
                nearest = Some(usage);
            }
        }
        Ok(nearest)
    }
}

impl Level {
    fn read<T>(&self, name: &str, parse: impl FnOnce(&str) -> io::Result<T>) -> Result<T> {
        let path = self.directory.join(name);
        let parsed = fs::read_to_string(&path).and_then(|text| parse(text.trim()));
        parsed.map_err(|source| Error::io(format!("read {}", path.display()), source))
    }

    fn number(&self, name: &str) -> Result<u64> {
        self.read(name, |text| match text {
            "max" => Ok(u64::MAX),
            text => text.parse().map_err(io::Error::other),
        })
    }

    fn usage(&self, is_top: bool) -> Result<Option<Usage>> {
        let mut limit = self.number(self.files.limit)?;
        if limit >= UNLIMITED && !is_top {
            return Ok(None);
        }
        // Some sandboxes have no such file, and no cache to count either.
        let stat = fs::read_to_string(self.directory.join("memory.stat")).unwrap_or_default();
        let field = |key: &str| {
            let value = |line| str::strip_prefix(line, key)?.strip_prefix(' ');
            stat.lines().find_map(value)?.parse::<u64>().ok()
        };
        if is_top {
            // v1 tells the limits of the parents that a container cannot see.
            limit = limit.min(field("hierarchical_memory_limit").unwrap_or(u64::MAX));
        }
        if limit >= UNLIMITED {
            return Ok(None);
        }
        let cache = self.files.file_cache.into_iter().filter_map(field);
        let used = cache.fold(self.number(self.files.usage)?, u64::saturating_sub);
        Ok(Some(Usage { used, limit }))
    }
}

/// The directories of the process's memory cgroup and of its parents, the innermost first.
fn directories(cgroups: &str, mounts: &str) -> Vec<PathBuf> {
    let has_memory = |list: &str| list.split(',').any(|name| name == "memory");
    let own = |wanted: &dyn Fn(&str) -> bool| {
        cgroups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            wanted(controllers).then_some(path)
        })
    };
    // Where both are mounted, a controller that v1 has is not in v2.
    let v1 = own(&has_memory);
    let Some(path) = v1.or_else(|| own(&str::is_empty)) else {
        return Vec::new();
    };
    let within = |line: &str| {
        let (place, system) = line.split_once(" - ")?;
        let mut system = system.split(' ');
        let fits = match (system.next()?, v1) {
            ("cgroup", Some(_)) => has_memory(system.nth(1)?),
            (kind, v1) => kind == "cgroup2" && v1.is_none(),
        };
        let mut place = place.split(' ').skip(3).map(unescape);
        let (root, point) = (place.next()?, PathBuf::from(place.next()?));
        let below = Path::new(path).strip_prefix(root).ok().filter(|_| fits)?;
        let levels = below.ancestors().map(|level| point.join(level));
        Some(levels.collect::<Vec<_>>())
    };
    let views = mounts.lines().filter_map(within);
    views.max_by_key(Vec::len).unwrap_or_default()
}

/// The kernel writes these four in octal.
fn unescape(field: &str) -> String {
    let text = field.replace("\\040", " ").replace("\\011", "\t");
    text.replace("\\012", "\n").replace("\\134", "\\")
}

#[cfg(test)]
mod tests {
    use super::*;

    const V2_MOUNT: &str = "30 24 0:26 / /cg\\040two rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";

    fn found(cgroups: &str, mounts: &str, expected: &[&str]) {
        let expected: Vec<_> = expected.iter().map(PathBuf::from).collect();
        assert_eq!(directories(cgroups, mounts), expected);
    }

    #[test]
    fn v2_on_a_host_and_in_a_namespace() {
        let levels = ["/cg two/pods/a:b", "/cg two/pods", "/cg two"];
        found("0::/pods/a:b\n", V2_MOUNT, &levels);
        found("0::/\n", V2_MOUNT, &["/cg two"]);
    }

    #[test]
    fn v1_wins_beside_v2_and_may_be_mounted_from_below_its_root() {
        let mounts = format!(
            "{V2_MOUNT}31 24 0:27 /docker/x /cg/cpu rw - cgroup cgroup rw,cpu\n\
             32 24 0:28 /docker/x /cg/memory rw - cgroup cgroup rw,memory\n"
        );
        let cgroups = "5:cpu:/docker/x\n4:memory:/docker/x/job\n0::/\n";
        found(cgroups, &mounts, &["/cg/memory/job", "/cg/memory"]);
        found("4:memory:/docker/xy\n", &mounts, &[]);
        found("", "", &[]);
    }

    #[test]
    fn the_level_nearest_to_its_limit_counts() {
        let top = std::env::temp_dir().join(format!("cgroup-levels-{}", std::process::id()));
        let levels = [top.join("pod/app"), top.join("pod"), top.clone()];
        fs::create_dir_all(&levels[0]).unwrap();
        for (level, (max, now)) in levels.iter().zip([(100, 50), (200, 180), (900, 450)]) {
            fs::write(level.join(V2.limit), max.to_string()).unwrap();
            fs::write(level.join(V2.usage), now.to_string()).unwrap();
        }
        let usage = Cgroup::of(levels).usage();
        fs::remove_dir_all(top).unwrap();
        let usage = usage.unwrap().unwrap();
        assert_eq!((usage.used, usage.limit), (180, 200));
    }
}
