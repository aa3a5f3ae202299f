//! How near a cgroup is to its memory limit.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::Process;
use crate::error::{Error, Result};

/// v1 spells "no limit" as a number near the largest.
const UNLIMITED: u64 = 1 << 60;

/// What a version of cgroups calls things.
struct Files {
    limit: &'static str,
    usage: &'static str,
    /// What the kernel drops before it kills, in `memory.stat`. Shared memory and tmpfs are not
    /// among these.
    caches: &'static [&'static str],
    /// The limit on swap, and its use. v1 counts memory in both.
    swap_limit: &'static str,
    swap_usage: &'static str,
}

const V2: Files = Files {
    limit: "memory.max",
    usage: "memory.current",
    caches: &["inactive_file", "active_file", "slab_reclaimable"],
    swap_limit: "memory.swap.max",
    swap_usage: "memory.swap.current",
};

const V1: Files = Files {
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    caches: &["total_inactive_file", "total_active_file"],
    swap_limit: "memory.memsw.limit_in_bytes",
    swap_usage: "memory.memsw.usage_in_bytes",
};

/// Bytes in use, against a limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Usage {
    /// What counts against the limit, less what the kernel would drop before it kills.
    pub used: u64,
    /// The limit.
    pub limit: u64,
}

impl Usage {
    /// The share of the limit that is used.
    pub fn fraction(self) -> f64 {
        self.used as f64 / self.limit.max(1) as f64
    }
}

/// How near a cgroup is to each point where it can die, if it has that.
#[derive(Clone, Copy, Default)]
pub struct Ceilings {
    /// Its limit. That counts also with swap, since the kernel may choose not to use any.
    pub limit: Option<Usage>,
    /// `memory.high`, past which the kernel all but stops it.
    pub high: Option<Usage>,
    /// Its limit with all the swap that it can get.
    pub with_swap: Option<Usage>,
}

impl Ceilings {
    /// Each of them, always in the same order.
    pub fn each(self) -> [Option<Usage>; 3] {
        [self.limit, self.high, self.with_swap]
    }
}

struct Level {
    directory: PathBuf,
    files: &'static Files,
}

/// A cgroup and its parents, any of which can have it killed.
pub struct Cgroup(Vec<Level>);

impl Cgroup {
    /// The one in `directory`, or else the calling process's own.
    pub fn find(directory: Option<&Path>) -> Self {
        if let Some(directory) = directory {
            return Self::of([std::path::absolute(directory).unwrap_or(directory.into())]);
        }
        // A system without these files has no cgroups, and so no limit.
        let text = |name| Process::own().text(name).unwrap_or_default();
        Self::of(directories(&text("cgroup"), &text("mountinfo")))
    }

    /// Another process's, as the caller's mounts show it, or else as its own do.
    pub fn of_process(process: &Process) -> Self {
        // Both files have paths as seen from the cgroup namespace of whoever reads them.
        let cgroups = process.text("cgroup").unwrap_or_default();
        let seen_by =
            |it: &Process| directories(&cgroups, &it.text("mountinfo").unwrap_or_default());
        let ours = Self::of(seen_by(&Process::own()));
        if !ours.0.is_empty() {
            return ours;
        }
        Self::of(seen_by(process).iter().filter_map(|it| process.inside(it)))
    }

    fn of(directories: impl IntoIterator<Item = PathBuf>) -> Self {
        let level = |directory: PathBuf| {
            let is_here = |files: &&Files| directory.join(files.limit).exists();
            let files = [&V2, &V1].into_iter().find(is_here)?;
            Some(Level { directory, files })
        };
        Self(directories.into_iter().filter_map(level).collect())
    }

    /// The use against the limit, or against `memory.high` if there is only that.
    pub fn usage(&self) -> Result<Option<Usage>> {
        self.ceilings().map(|found| found.limit.or(found.high))
    }

    /// Each ceiling from the level that is nearest to it. Limits are read anew, as they can change.
    pub fn ceilings(&self) -> Result<Ceilings> {
        let (mut nearest, mut swap_room) = (Ceilings::default(), None);
        let keep_nearer = |kept: &mut Option<Usage>, found: Option<Usage>| {
            if found.map(Usage::fraction) > kept.map(Usage::fraction) {
                *kept = found;
            }
        };
        // From the outermost, since a parent's limit on swap holds for its children too.
        for (at, level) in self.0.iter().rev().enumerate() {
            let found = level.ceilings(at == 0, &mut swap_room)?;
            keep_nearer(&mut nearest.limit, found.limit);
            keep_nearer(&mut nearest.high, found.high);
            keep_nearer(&mut nearest.with_swap, found.with_swap);
        }
        Ok(nearest)
    }
}

/// The number after `key`, in a file with one such pair a line.
fn field(text: &str, key: &str) -> Option<u64> {
    let value = |line| str::strip_prefix(line, key)?.strip_prefix(' ');
    let value = text.lines().find_map(value)?;
    value.split_whitespace().next()?.parse().ok()
}

fn free_swap() -> u64 {
    let text = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    field(&text, "SwapFree:").unwrap_or(0) << 10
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

    /// `swap_room` is how much more can be swapped out, once that is known.
    fn ceilings(&self, is_top: bool, swap_room: &mut Option<u64>) -> Result<Ceilings> {
        let is_v1 = self.files.limit == V1.limit;
        let mut limit = self.number(self.files.limit)?;
        let high = self.number("memory.high").unwrap_or(u64::MAX);
        // A kernel that does not count swap has no such files.
        let swap = self.number(self.files.swap_limit).and_then(|most| {
            let used = self.number(self.files.swap_usage)?;
            Ok((most, used))
        });
        if let (Ok((most, used)), false) = (&swap, is_v1) {
            *swap_room = Some(
                swap_room
                    .unwrap_or_else(free_swap)
                    .min(most.saturating_sub(*used)),
            );
        }
        if limit.min(high) >= UNLIMITED && !(is_top && is_v1) {
            return Ok(Ceilings::default());
        }
        // Some sandboxes have no such file, and no cache to count either.
        let stat = fs::read_to_string(self.directory.join("memory.stat")).unwrap_or_default();
        let field = |key: &str| field(&stat, key);
        if is_top {
            // v1 tells the limits of the parents that a container cannot see.
            limit = limit.min(field("hierarchical_memory_limit").unwrap_or(u64::MAX));
        }
        if limit.min(high) >= UNLIMITED {
            return Ok(Ceilings::default());
        }
        let charged = self.number(self.files.usage)?;
        let caches = self.files.caches.iter().filter_map(|key| field(key));
        let used = caches.fold(charged, u64::saturating_sub);
        let (swapped, swap_limit) = match swap {
            Ok((most, both)) if is_v1 => {
                let most = most.min(field("hierarchical_memsw_limit").unwrap_or(u64::MAX));
                let swapped = both.saturating_sub(charged);
                (
                    swapped,
                    most.saturating_sub(limit).min(swapped + free_swap()),
                )
            }
            // What is in both memory and swap would count twice.
            Ok((_, swapped)) => (
                swapped.saturating_sub(field("swapcached").unwrap_or(0)),
                swapped.saturating_add(swap_room.unwrap_or(0)),
            ),
            Err(_) => (0, 0),
        };
        let against = |used, limit| (limit < UNLIMITED).then_some(Usage { used, limit });
        let with_swap = against(
            used.saturating_add(swapped),
            limit.saturating_add(swap_limit),
        );
        Ok(Ceilings {
            limit: against(used, limit),
            high: against(used, high).filter(|_| high < limit),
            // v1's two counts are not of one moment, so it can seem to have swapped a little.
            with_swap: with_swap.filter(|_| swap_limit > limit / 100),
        })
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
        // A cgroup outside the reader's namespace is not below this mount, though its path seems so.
        (!below.starts_with("..")).then_some(())?;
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
    fn a_neighbouring_container_is_found_only_in_its_own_mounts() {
        found("0::/../app\n", V2_MOUNT, &[]);
        let its_own = "30 24 0:26 /../app /cg rw - cgroup2 cgroup2 rw\n";
        found("0::/../app\n", its_own, &["/cg"]);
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
