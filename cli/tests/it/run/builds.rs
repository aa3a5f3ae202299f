//! Two builds of one program, side by side. Their blocks are so large that each is sampled.

use jemalloc_profile::Column;
use serde_json::Value;

use super::host::Served;
use crate::support::{Desk, MIB, eventually};

/// Leaves `source` in the folder `old`, and with its marked lines in `new/checkout`.
fn checkouts(name: &str, source: &str) -> Desk {
    let desk = Desk::new();
    desk.shell("mkdir -p old/src new/checkout/src").ok();
    desk.write(&format!("old/src/{name}"), source);
    let edited = source.replace("// INSERT ", "").replace("# INSERT ", "");
    desk.write(&format!("new/checkout/src/{name}"), edited);
    desk
}

/// Runs `script` in each folder, with `$OUT` for its profile and `$MORE` as 0 and then 1.
fn in_both(desk: &Desk, script: &str) {
    let script = format!(
        r#"top=$PWD
           (cd old; OUT=$top/old.pb.gz MORE=0; {script})
           (cd new/checkout; OUT=$top/new.pb.gz MORE=1; {script})"#
    );
    desk.shell(&script).ok();
}

/// The names and MiB of the rows that have changed by more than start-up's small objects can.
fn large(rows: &Value, key: &str) -> Vec<(String, i64)> {
    let mib = |row: &Value| row["value"].as_f64().unwrap() / MIB;
    let rows = rows
        .as_array()
        .unwrap()
        .iter()
        .filter(|row| mib(row).abs() > 12.0);
    let rows = rows.map(|row| {
        (
            row[key].as_str().unwrap().to_owned(),
            mib(row).round() as i64,
        )
    });
    rows.collect()
}

/// What the viewer's page has for each owner of the difference, and whether it gives that a line.
fn in_viewer(desk: &Desk) -> Vec<(String, i64, bool)> {
    desk.run("view old.pb.gz new.pb.gz -o page.html").ok();
    let page = String::from_utf8(desk.read("page.html")).unwrap();
    let part = page.split_once("peak-diff\">").unwrap().1;
    let report: Value = serde_json::from_str(part.split_once("</script>").unwrap().0).unwrap();
    let numbers = |name: &str| {
        let list = report["samples"][name].as_array().unwrap().iter();
        list.map(|it| it.as_i64().unwrap())
    };
    let mut sums = std::collections::BTreeMap::<_, i64>::new();
    for (call, value) in numbers("call").zip(numbers("value")) {
        let call = &report["calls"][call as usize];
        *sums
            .entry([0, 3].map(|at| call[at].as_u64().unwrap()))
            .or_default() += value;
    }
    let sums = sums.into_iter().filter(|it| it.1.abs() > 12 << 20);
    let row = |([owner, line], sum): ([u64; 2], i64)| {
        let name = report["frames"]["name"][owner as usize].as_str().unwrap();
        (name.to_owned(), (sum as f64 / MIB).round() as i64, line > 0)
    };
    sums.map(row).collect()
}

/// Checks that `diff`, `check`, the viewer and a flame graph see these changes, and no others.
#[track_caller]
fn all_see(desk: &Desk, expected: &[(&str, i64)]) {
    let expected: Vec<_> = expected.iter().map(|it| (it.0.to_owned(), it.1)).collect();
    let diff = desk.run("diff old.pb.gz new.pb.gz --json --by owner -n 0 -o diff.pb.gz");
    let diff = diff.ok().json();
    assert_eq!(large(&diff["rows"], "owner"), expected, "{diff:#}");
    assert_eq!(diff["rows"][0]["owner_line"], Value::Null);
    let lines = desk
        .run("diff old.pb.gz new.pb.gz --json --by line")
        .ok()
        .json();
    assert!(
        large(&lines["rows"], "line").iter().all(|it| it.1 > 0),
        "{lines:#}"
    );

    let check = desk.run("check new.pb.gz --baseline old.pb.gz --max-growth 1MiB --json");
    let check = check.exits(4, "").json();
    assert_eq!(
        large(&check["rows"][0]["owners"], "owner"),
        expected,
        "{check:#}"
    );

    let mut page = in_viewer(desk);
    page.sort_by_key(|it| -it.1);
    let lineless: Vec<_> = expected
        .iter()
        .map(|it| (it.0.clone(), it.1, false))
        .collect();
    assert_eq!(page, lineless);

    let drawn = desk.run("flamegraph diff.pb.gz --json").ok().json()["value"].as_f64();
    let grown: i64 = expected.iter().map(|it| it.1).sum();
    assert!(
        (drawn.unwrap() / MIB - grown as f64).abs() < 6.0,
        "{drawn:?}"
    );
}

const RUN: &str = r#""$JEHEAP" run --rate 16KiB -o "$OUT" --"#;

/// Each of two files has a static `fill`. The one in `order.c` keeps 16 MiB more in the second build.
const NAMESAKES: &str = r#"for it in cart order; do
    [ $it = order ] && more=$((16 * MORE)) || more=0
    echo "void *malloc(unsigned long), *volatile $it;
          static __attribute__((noinline)) void fill(int mib) { $it = malloc(mib << 20); }
          void fill_$it(int mib) { fill(mib + $more); $it = 0; }" >src/$it.c
    cc -g -c src/$it.c
done"#;

#[test]
#[ignore = "needs g++"]
fn cpp_lambdas_move_and_static_functions_stay_apart() {
    let desk = checkouts("app.cpp", include_str!("../../data/builds/app.cpp"));
    for flags in ["-O0", "-O2", "-O2 -Wl,--build-id=none"] {
        let build = format!("g++ -g {flags} src/app.cpp cart.o order.o -o app$MORE");
        in_both(&desk, &format!("{NAMESAKES}; {build}; {RUN} ./app$MORE"));
        all_see(&desk, &[("load", 24), ("fill (order.c)", 16)]);
    }
    // In C++17, this is the instance of `make_shared` whose signature the demangler cannot read.
    desk.shell("cd old; g++ -std=c++17 src/app.cpp cart.o order.o -o app")
        .ok();
    desk.run("run -o app.folded old/app").ok();
    let folded = String::from_utf8(desk.read("app.folded")).unwrap();
    assert!(
        folded.contains("main;share ") && !folded.contains("_Z"),
        "{folded}"
    );
}

#[test]
fn rust_closures_and_inlined_methods_move() {
    let desk = checkouts("app.rs", include_str!("../../data/builds/app.rs"));
    for flags in [
        "-Cdebuginfo=line-tables-only",
        "-g -Csymbol-mangling-version=v0",
    ] {
        in_both(&desk, &format!("rustc -O {flags} src/app.rs; {RUN} ./app"));
        all_see(&desk, &[("app::load", 24)]);
    }
}

const PYTHON_PROGRAM: &str = "import cart.util, order.util
kept = []
def load():
    # INSERT kept.append(bytes(24 << 20))
    kept.append(bytes(64 << 20))
    kept.extend(map(lambda mib: bytes(mib << 20), [40]))
load()
kept += [cart.util.fill(), order.util.fill()]
";

#[test]
#[ignore = "needs python3"]
fn python_modules_move_and_their_namesakes_stay_apart() {
    let desk = checkouts("app.py", PYTHON_PROGRAM);
    let modules = r#"mkdir src/cart src/order
        echo "def fill(): return bytes(32 << 20)" >src/cart/util.py
        echo "def fill(): return bytes((48 + 16 * $MORE) << 20)" >src/order/util.py"#;
    in_both(
        &desk,
        &format!("{modules}; {RUN} /usr/bin/python3 src/app.py"),
    );
    all_see(&desk, &[("load", 24), ("fill", 16)]);
    let rows = &desk
        .run("diff old.pb.gz new.pb.gz --json --by owner")
        .ok()
        .json()["rows"];
    let file = rows[1]["owner_file"].as_str().unwrap();
    assert!(file.ends_with("new/checkout/src/order/util.py"), "{file}");
    // The interpreter is stripped, but no row that is shown is the worse for it.
    assert_eq!(desk.run("top new.pb.gz -n 4").ok().err, "");

    let in_place = r#"cp new/checkout/src/app.py old/src; OUT=new.pb.gz"#;
    desk.shell(&format!(
        "{in_place}; {RUN} /usr/bin/python3 old/src/app.py"
    ))
    .ok();
    all_see(&desk, &[("load", 24)]);
}

const C_PROGRAM: &str = "#include <stdlib.h>
void *volatile kept;
// INSERT void unused(void) { kept = 0; }
static __attribute__((noinline)) void NAME(void) {
    // INSERT kept = malloc(24 << 20);
    kept = malloc(64 << 20);
}
int main(void) { NAME(); return 0; }
";

#[test]
fn code_with_no_names_or_no_lines_on_a_side_does_not_seem_new() {
    let desk = checkouts("app.c", C_PROGRAM);
    for (old, new, owner) in [
        ("-s", "-s", "[unnamed code in app]"),
        ("-s", "-g", "[unnamed code in app]"),
        ("-g0", "-g", "load"),
    ] {
        let flags = format!("$([ $MORE = 0 ] && echo {old} || echo {new})");
        in_both(
            &desk,
            &format!("cc -DNAME=load {flags} src/app.c -o app; {RUN} ./app"),
        );
        all_see(&desk, &[(owner, 24)]);
    }
}

#[test]
fn two_runs_of_one_build_keep_their_lines() {
    let desk = Desk::new();
    desk.write(
        "app.c",
        "#include <stdlib.h>\nvoid *volatile kept;\nint main(int count, char **words) {
         kept = malloc(32 << 20);\n kept = malloc(count << 24); }",
    );
    desk.shell("cc -g -Wl,--build-id app.c -o app").ok();
    desk.run("run -o old ./app").ok();
    desk.run("run -o new ./app more").ok();
    let diff = desk.run("diff old new --json --by owner").ok().json();
    assert_eq!(diff["rows"][0]["owner_line"], 5, "{diff:#}");
    let check = desk.run("check new --baseline old --max-growth 1MiB --json");
    assert_eq!(
        check.exits(4, "").json()["rows"][0]["owners"][0]["owner_line"],
        5
    );
}

#[test]
fn a_program_with_no_build_id_that_is_rebuilt_in_place_lends_no_names() {
    let desk = Desk::new();
    desk.write(
        "app.c",
        C_PROGRAM.replace("return 0", "return system(\"sleep 0.2\")"),
    );
    let script = r#"for name in first second third; do cc -g -Wl,--build-id=none -DNAME=$name app.c -o $name; done
        "$JEHEAP" run --view allocs -o out -- sh -c 'mv first app; ./app; mv second app; ./app; cp third app'"#;
    desk.shell(script).ok();
    let rows = desk.run("top out --json --by function").ok().json();
    let names = large(&rows["rows"], "function");
    assert_eq!(names.iter().map(|it| it.1).sum::<i64>(), 128);
    // `cp` has written over the second, so nothing has its names any more.
    let is_right =
        |(name, mib): &(String, i64)| name.contains("+0x") || (&**name, *mib) == ("first", 64);
    assert!(names.iter().all(is_right), "{names:?}");
}

#[test]
fn a_source_that_was_edited_since_the_build_is_not_quoted() {
    let desk = Desk::new();
    desk.write("app.c", C_PROGRAM);
    desk.shell("touch -d '1 hour ago' app.c; cc -g -DNAME=NAME app.c -o app")
        .ok();
    desk.run("run -o out ./app").ok();
    let quotes = |flags: &str| {
        desk.run(&format!("view out -o page.html {flags}")).ok();
        let page = String::from_utf8(desk.read("page.html")).unwrap();
        let listing = desk.run(&format!("source NAME out {flags}")).ok();
        (
            [page, listing.out].map(|it| it.contains("kept = malloc(")),
            listing.err,
        )
    };
    assert_eq!(quotes("").0, [true; 2]);
    desk.shell("mkdir kept; cp app.c kept; sed -i '1i // A new line' app.c")
        .ok();
    for flags in ["", "--source-dir ."] {
        let (found, message) = quotes(flags);
        assert!(
            found == [false; 2] && message.contains("is newer"),
            "{message}"
        );
    }
    assert_eq!(quotes("--source-dir kept").0, [true; 2]);
}

#[test]
fn a_stripped_program_has_the_name_that_it_was_run_by_and_its_nearest_names() {
    let desk = Desk::new();
    desk.write(
        "app.c",
        "#include <stdlib.h>
         void *volatile kept;
         static void hidden(void) { kept = malloc(64 << 20); }
         int main(void) { hidden(); return 0; }",
    );
    desk.shell("cc -s -rdynamic app.c -o check-db; ln -s check-db server")
        .ok();
    let ran = desk.run("run -o out ./server").ok().err;
    let read = desk.run("top out").ok();
    for text in [ran, read.out + &read.err] {
        let row = text.lines().find(|line| line.contains("100.0%")).unwrap();
        assert!(
            row.contains("server+0x") && row.ends_with("under main"),
            "{text}"
        );
        let advice: Vec<_> = text.lines().filter(|it| it.contains("missing")).collect();
        assert_eq!(advice.len(), 1, "{text}");
        assert!(
            advice[0].contains("server is stripped; add --debug-file"),
            "{text}"
        );
        assert!(
            text.find(row) < text.find(advice[0]) && !text.contains("check-db"),
            "{text}"
        );
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn code_with_no_unwind_tables_is_not_taken_for_generated_code() {
    let desk = Desk::new();
    // `bare` has no tables, and its frame pointer leads to whatever it is given.
    desk.write(
        "app.c",
        r#"#include <sys/mman.h>
        void *bare(void *frame);
        __asm__(".text; .type bare, @function; bare: push %rbp; mov %rdi, %rbp; mov $1 << 26, %edi;"
                "call malloc@PLT; pop %rbp; ret; .size bare, . - bare");
        int main(void) {
            char *page = mmap(0, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            void *frame[2] = {0, page + 64};
            bare(frame);
            return 0;
        }"#,
    );
    desk.shell("cc app.c -o app").ok();
    let text = desk.run("run ./app").ok().err;
    assert!(
        text.contains("end early in app") && text.contains("no unwind tables"),
        "{text}"
    );
    assert!(!text.contains("generated code"), "{text}");
}

#[test]
fn a_node_sees_through_a_new_build_of_its_worker() {
    let worker = C_PROGRAM.replace(
        "return 0",
        r#"puts("ready"); fflush(stdout); return getchar()"#,
    );
    let desk = checkouts("app.c", &format!("#include <stdio.h>\n{worker}"));
    in_both(&desk, "cc -g -Wl,--build-id -DNAME=load src/app.c -o app");
    let mut command = desk.jeheap("run --serve 127.0.0.1:0 -- /bin/sh -c");
    command.arg("old/app; new/checkout/app");
    let mut served = Served::start(command, 1);
    let is_seen = |served: &Served, mib: f64| {
        let live = served.profile("heap").total()[Column::InuseSpace].value;
        (mib..mib + 12.0).contains(&(live / MIB)).then_some(())
    };
    eventually(|| is_seen(&served, 64.0));
    let mark = served.mark();
    served.resume();
    eventually(|| is_seen(&served, 88.0));
    // The first worker has ended by now, and its memory is gone.
    let change = served.ask(&format!("heap?mark={mark}&names=lines"), "").1;
    desk.write("change", change);
    let lines = desk.run("top change --json --by line").ok().json();
    let lines = large(&lines["rows"], "line");
    assert!(lines.iter().all(|it| it.0.ends_with("app.c")), "{lines:?}");
    let owners = desk.run("top change --json --by owner").ok().json();
    assert_eq!(large(&owners["rows"], "owner"), [("load".to_owned(), 24)]);
    served.finish();
}
