//! Links programs and libraries so that they run on glibc 2.28, whichever glibc builds them.
//!
//! glibc keeps every old version of a function, but a linker takes only the newest. So the linker is
//! given *stubs* of this machine's libc and libm: libraries with the same names and no code, in
//! which each symbol's newest version is one that 2.28 has. `agent/link/old_glibc.c` supplies the
//! few functions that 2.28 lacks. Any other that it lacks keeps its own version, so the link still
//! succeeds, and the result says truly which glibc it needs.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use object::elf::{SHT_DYNSYM, STB_WEAK, STT_FUNC, STT_GNU_IFUNC, STT_OBJECT};
use object::read::elf::{ElfFile64, Sym};

use crate::{Result, run};

/// The oldest glibc, as the numbers of its version.
const OLDEST: &[u32] = &[2, 28];

/// Newer functions that are called only where they exist. With no version, they stop no loader.
const OPTIONAL: &[&str] = &[
    "_dl_find_object",
    "pidfd_getpid",
    "pidfd_spawnp",
    "posix_spawn_file_actions_addchdir",
    "posix_spawn_file_actions_addchdir_np",
];

/// One version of a symbol.
struct Symbol {
    name: String,
    version: String,
    numbers: Vec<u32>,
    /// Symbols with one address are aliases, which a program that copies a variable must know.
    address: u64,
    /// A function has none.
    size: Option<u64>,
    is_weak: bool,
}

impl Symbol {
    fn is_old(&self) -> bool {
        *self.numbers <= *OLDEST
    }

    /// The newest old version is best. If there is none, the newest of all is.
    fn merit(&self) -> (bool, &[u32]) {
        (self.is_old(), &self.numbers)
    }
}

/// The best version of each of a library's public functions and variables.
fn best_symbols(library: &Path) -> Result<Vec<Symbol>> {
    let bytes = fs::read(library)?;
    let elf = ElfFile64::<object::Endianness>::parse(&*bytes)?;
    let (endian, sections) = (elf.endian(), elf.elf_section_table());
    let table = sections.symbols(endian, &*bytes, SHT_DYNSYM)?;
    let versions = (sections.versions(endian, &*bytes)?).ok_or("its symbols have no versions")?;
    let mut best = BTreeMap::<String, Symbol>::new();
    for (index, entry) in table.enumerate() {
        let size = match entry.st_type() {
            _ if entry.is_undefined(endian) || entry.is_absolute(endian) => continue,
            STT_FUNC | STT_GNU_IFUNC => None,
            STT_OBJECT => Some(entry.st_size(endian)),
            _ => continue,
        };
        let Some(version) = versions.version(versions.version_index(endian, index).index())? else {
            continue;
        };
        let version = str::from_utf8(version.name())?;
        let numbers = version.trim_start_matches("GLIBC_").split('.');
        // GLIBC_PRIVATE has none.
        let Ok(numbers) = numbers.map(str::parse).collect() else {
            continue;
        };
        let symbol = Symbol {
            name: str::from_utf8(table.symbol_name(endian, entry)?)?.to_owned(),
            version: version.to_owned(),
            numbers,
            address: entry.st_value(endian),
            size,
            is_weak: entry.st_bind() == STB_WEAK,
        };
        if (best.get(&symbol.name)).is_none_or(|known| known.merit() < symbol.merit()) {
            best.insert(symbol.name.clone(), symbol);
        }
    }
    Ok(best.into_values().collect())
}

/// Assembly that defines the symbols, and holds nothing.
fn assembly(symbols: &[Symbol]) -> Result<String> {
    let mut by_address = BTreeMap::<u64, Vec<&Symbol>>::new();
    for symbol in symbols {
        by_address.entry(symbol.address).or_default().push(symbol);
    }
    let mut text = ".section .note.GNU-stack,\"\",%progbits\n".to_owned();
    for aliases in by_address.values() {
        let largest = aliases.iter().filter_map(|symbol| symbol.size).max();
        let (section, kind) = largest.map_or((".text", "function"), |_| (".data", "object"));
        writeln!(text, "{section}\n.balign 16")?;
        for symbol in aliases {
            let (name, size) = (&symbol.name, symbol.size.unwrap_or(0));
            let binding = if symbol.is_weak { "weak" } else { "globl" };
            writeln!(text, ".{binding} {name}\n.type {name}, %{kind}")?;
            writeln!(text, ".size {name}, {size}\n{name}:")?;
        }
        writeln!(text, ".zero {}", largest.unwrap_or(0).max(4))?;
    }
    Ok(text)
}

fn version_script(symbols: &[Symbol]) -> String {
    let mut by_version = BTreeMap::<&str, String>::new();
    for Symbol { name, version, .. } in symbols {
        if !OPTIONAL.contains(&name.as_str()) {
            *by_version.entry(version).or_default() += &format!("\t{name};\n");
        }
    }
    let node = |(version, names)| format!("{version} {{\n{names}}};\n");
    by_version.into_iter().map(node).collect()
}

/// Where the compiler finds one of the system's libraries.
fn system_file(cc: &cc::Tool, name: &str) -> Result<PathBuf> {
    let answer = run(cc.to_command().arg(format!("-print-file-name={name}")))?;
    let path = PathBuf::from(answer.trim_end());
    match path.is_absolute() {
        true => Ok(path),
        false => Err(format!("the C compiler does not find {name}").into()),
    }
}

/// Fills `folder` with stubs, and returns the arguments that make a link use them.
pub fn link_arguments(cc: &cc::Tool, shims: &Path, folder: &Path) -> Result<Vec<String>> {
    fs::create_dir_all(folder)?;
    let in_folder = || -> Command {
        let mut command = cc.to_command();
        command.current_dir(folder).arg("-fno-lto");
        command
    };
    run(in_folder().arg("-c").arg(shims).args(["-o", "shims.o"]))?;
    for (name, objects) in [("libc", "shims.o "), ("libm", "")] {
        let soname = format!("{name}.so.6");
        let symbols = best_symbols(&system_file(cc, &soname)?)
            .map_err(|error| format!("cannot read {soname}: {error}"))?;
        fs::write(folder.join("stub.s"), assembly(&symbols)?)?;
        fs::write(folder.join("stub.map"), version_script(&symbols))?;
        run(in_folder()
            .args(["-shared", "-nostdlib", "stub.s", "-o"])
            .arg(format!("{name}.stub"))
            .arg(format!("-Wl,--version-script=stub.map,-soname,{soname}")))?;
        // `-lc` finds this script. The system's own follows for what else it names: of two
        // libraries with one soname, a linker ignores the second.
        let system = system_file(cc, &format!("{name}.so"))?;
        let script = format!("INPUT({objects}{name}.stub \"{}\")\n", system.display());
        fs::write(folder.join(format!("{name}.so")), script)?;
    }
    let arguments = vec![
        format!("-L{}", folder.display()),
        "-Wl,--wrap=__libc_start_main,--wrap=_dl_find_object".to_owned(),
        // This machine's libgcc_s wants newer versions than the stubs have. Each machine has its own.
        "-Wl,--allow-shlib-undefined".to_owned(),
        // Before 2.34, these two held some of libc's functions. Since then they are empty.
        "-Wl,--push-state,--no-as-needed,-l:libpthread.so.0,-l:libdl.so.2,--pop-state".to_owned(),
    ];
    // A toolchain that cannot link in this way must not cost the whole build.
    fs::write(folder.join("trial.c"), "int main(void) { return 0; }\n")?;
    run(in_folder().args(["trial.c", "-lm"]).args(&arguments))?;
    Ok(arguments)
}
