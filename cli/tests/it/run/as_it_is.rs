//! Programs keep their allocator, and whatever works alone works under `jeheap run`.

use jemalloc_profile::Column::InuseSpace;

use super::host::{Served, blocks, compile, live, saved};
use crate::support::{Desk, MIB, eventually};

const SHARED: &[&str] = &["-shared", "-fPIC", "-fno-builtin"];

/// A library whose constructor runs before the agent's.
const EARLY: &str = r#"
    #define _GNU_SOURCE
    #include <dlfcn.h>
    #include <pthread.h>
    #include <stdlib.h>
    void (*early_free)(void *);
    void *volatile early_kept, *volatile early_doomed;
    pthread_mutex_t early_lock = PTHREAD_MUTEX_INITIALIZER;
    volatile int early_stage;
    pthread_t early_worker;
    static void lock(void) {
        if (early_stage == 1) early_stage = 2, pthread_join(early_worker, NULL);
        pthread_mutex_lock(&early_lock);
        free(early_kept = malloc(1 << 22));
    }
    static void unlock(void) { free(early_doomed); pthread_mutex_unlock(&early_lock); }
    __attribute__((constructor)) void start_early(void) {
        pthread_atfork(lock, unlock, unlock);
        early_free = dlsym(RTLD_NEXT, "free");
        early_kept = malloc(32 << 20);
    }"#;

/// An allocator with an interface of its own, whose functions call each other.
const ALLOCATOR: &str = r#"
    #include <string.h>
    #include <sys/mman.h>
    void *malloc(size_t size) {
        size_t *block = mmap(0, size + 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
        *block = size;
        return block + 2;
    }
    void free(size_t *object) { if (object) munmap(object - 2, object[-2] + 16); }
    void *calloc(size_t items, size_t size) { return malloc(items * size); }
    void *realloc(size_t *old, size_t size) {
        void *new = malloc(size);
        if (old) memcpy(new, old, old[-2] < size ? old[-2] : size);
        free(old);
        return new;
    }
    void release(void *object) { free(object); }
    void *mallocx(size_t size, int flags) { return malloc(size); }
    void dallocx(size_t *object, int flags) { munmap(object - 2, object[-2] + 16); }"#;

fn with_app(flags: &[&str]) -> Desk {
    let desk = Desk::new();
    compile(
        &desk,
        EARLY,
        "early.so",
        &[SHARED, &["-ldl", "-pthread"]].concat(),
    );
    // A lazy binding would take more stack than all else.
    let flags = [
        &["-fno-builtin", "-Wl,-z,now,--no-as-needed"],
        flags,
        &["-ldl", "-pthread"],
    ];
    compile(
        &desk,
        include_str!("../../data/as_it_is.c"),
        "app",
        &flags.concat(),
    );
    desk
}

#[test]
fn each_of_glibcs_functions_is_sampled_and_stays_glibcs() {
    for flags in [&[][..], &["-no-pie", "-fno-pie"], &["-fno-plt"]] {
        let desk = with_app(flags);
        desk.run("run -o out --view heap ./app use_every_function")
            .ok();
        assert_eq!(
            blocks(&saved(&desk, "out"), "use_every_function", InuseSpace),
            9
        );
    }
}

#[test]
fn small_objects_count_with_their_usable_size() {
    let desk = with_app(&[]);
    desk.run("run -o out --rate 4KiB ./app make_tiny").ok();
    let total = saved(&desk, "out").total()[InuseSpace];
    assert!(
        (total.value - 48e6).abs() < 5.0 * total.standard_error(),
        "{total:?}"
    );
    assert!(total.standard_error() < 0.01 * 48e6);
}

#[test]
fn a_programs_first_object_is_no_likelier_a_sample_than_any_other() {
    let desk = Desk::new();
    let library = "#include <stdlib.h>\n\
        __attribute__((constructor)) void start_early(void) { malloc(8); }";
    compile(&desk, library, "first.so", &[SHARED, &["-w"]].concat());
    let flags = ["-Wl,--no-as-needed", "./first.so"];
    compile(&desk, "int main(void) { return 0; }", "app", &flags);
    // Each run has one chance in 20,000.
    let is_sampled = |_: &u8| desk.run("run ./app").ok().err.contains("start_early");
    assert!((0..3).filter(is_sampled).count() < 2);
}

#[test]
fn libcs_own_definitions_lead_to_the_agent() {
    let plugin = "#include <stdlib.h>\n#include <string.h>\n\
        void *plugin_swap(void *old) { free(old); free(strdup(\"a\")); return malloc(32 << 20); }";
    for flags in [&[][..], &["-no-pie", "-fno-pie"]] {
        let desk = with_app(flags);
        compile(&desk, plugin, "plugin.so", SHARED);
        for allocator in ["own", "jemalloc"] {
            let command =
                format!("run -o out --view heap --allocator {allocator} ./app reach_libc");
            desk.run(&command).ok();
            let profile = saved(&desk, "out");
            assert_eq!(blocks(&profile, "reach_libc", InuseSpace), 1, "{allocator}");
            assert_eq!(
                blocks(&profile, "plugin_swap", InuseSpace),
                1,
                "{allocator}"
            );
        }
    }
}

#[test]
fn a_sample_needs_no_room_on_the_stack_and_can_come_at_a_threads_end() {
    let desk = with_app(&[]);
    for (case, caller, count) in [
        ("small_thread", "on_small_stack", 1),
        ("signal_stacks", "signal_stacks", 2),
        ("fibers", "in_fiber", 2),
        ("key_destructor", "at_thread_end", 1),
    ] {
        desk.run(&format!("run -o out --view heap ./app {case}"))
            .ok();
        let profile = saved(&desk, "out");
        assert_eq!(live(&profile), [count, 0], "{case}");
        assert_eq!(blocks(&profile, caller, InuseSpace), count, "{case}");
    }
}

#[test]
fn a_free_that_has_no_hook_is_no_leak() {
    let desk = with_app(&["./early.so"]);
    let served = Served::start(desk.jeheap("run --serve 127.0.0.1:0 ./app free_unseen"), 1);
    let mut profile = served.profile("heap");
    assert_eq!(live(&profile), [1, 0]);
    assert_eq!(blocks(&profile, "start_early", InuseSpace), 1);
    profile.focus(|name| name == "free_unseen");
    // Of 690 MB, there are left the catalog, and at most a few samples.
    assert!(profile.total()[InuseSpace].value < 36.0 * MIB);
    assert!(served.finish().contains("saved before the agent came"));
}

#[test]
fn other_libraries_may_allocate_and_lock_around_a_fork() {
    let desk = with_app(&["./early.so"]);
    for allocator in ["own", "jemalloc"] {
        let run = format!("run --allocator {allocator}");
        for case in ["fork_among_threads", "join_in_handler"] {
            desk.run(&format!("{run} -o out --view heap ./app {case}"))
                .ok();
            let profile = saved(&desk, "out");
            assert_eq!(live(&profile), [1, 0], "{allocator}");
            assert_eq!(profile.info().notes, [""; 0], "{allocator}");
        }
        let command = desk.jeheap(&format!("{run} --serve 127.0.0.1:0 ./app free_in_handlers"));
        let served = Served::start(command, 1);
        eventually(|| (live(&served.profile("heap")) == [0, 0]).then_some(()));
        served.finish();
    }
}

/// The fork waits for the thread that flushes, and that for one which allocates with its stream locked.
#[test]
fn a_fork_that_waits_for_a_stream_costs_no_sample() {
    let source = r#"#include <pthread.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <sys/wait.h>
        #include <unistd.h>
        static void *flush(void *none) { fflush(NULL); return none; }
        static void *split(void *none) { if (!fork()) _exit(!fopen("/dev/null", "r")); wait(0); return none; }
        int main(void) {
            pthread_t threads[2];
            flockfile(stdout);
            pthread_create(threads, 0, flush, 0);
            usleep(200000);
            pthread_create(threads + 1, 0, split, 0);
            usleep(200000);
            void *volatile block = malloc(32 << 20);
            funlockfile(stdout);
            return pthread_join(threads[0], 0) || pthread_join(threads[1], 0) || !block || fflush(NULL);
        }"#;
    let desk = Desk::new();
    compile(&desk, source, "app", &["-pthread"]);
    let run = desk.run("run ./app").exits(0, "32 MiB");
    assert!(!run.err.contains("lost"), "{}", run.err);
}

#[test]
fn a_signal_handler_may_fork_during_a_sample() {
    let run = with_app(&[])
        .run("run --rate 4KiB ./app fork_from_signals")
        .ok();
    assert!(run.err.contains("fork_from_signals"), "{}", run.err);
}

#[test]
fn an_object_that_was_never_written_is_not_taken_for_freed() {
    let desk = with_app(&[]);
    let command = desk.jeheap("run --rate 16KiB --serve 127.0.0.1:0 ./app reserve_only");
    let served = Served::start(command, 1);
    let total = served.profile("heap").total()[InuseSpace];
    assert!(
        (total.value - 20.8e6).abs() < 5.0 * total.standard_error(),
        "{total:?}"
    );
    assert!(!served.finish().contains("saved before"));
}

#[test]
fn a_program_with_a_shared_jemalloc_gets_ours_and_its_children_do_not() {
    let desk = Desk::new();
    compile(&desk, ALLOCATOR, "libjemalloc.so.2", SHARED);
    let app = "#include <stdio.h>\n#include <stdlib.h>\nint mallctl() __attribute__((weak));\n\
        int main(void) { free(malloc(1)); return mallctl ? system(\"echo $LD_PRELOAD\") : 9; }";
    compile(
        &desk,
        app,
        "app",
        &["-fno-builtin", "-fPIC", "./libjemalloc.so.2"],
    );
    assert!(desk.run("run ./app").ok().out.contains("/libjeheap"));
    assert!(
        desk.run("run --allocator jemalloc ./app")
            .ok()
            .out
            .contains("/libjemalloc_prof")
    );
    desk.run("run --allocator own ./app").exits(9, "");
}

#[test]
fn another_librarys_allocator_is_sampled_wherever_it_stands() {
    let desk = Desk::new();
    compile(&desk, ALLOCATOR, "own.so", SHARED);
    let app = "#include <stdlib.h>\n\
        void *mallocx(size_t, int) __attribute__((weak)); void dallocx(void *, int) __attribute__((weak));\n\
        void release(void *) __attribute__((weak));\n\
        void load_catalog(void) { calloc(1, 32 << 20); mallocx(32 << 20, 0); }\n\
        void fill_session(void) { dallocx(malloc(32 << 20), 0); release(malloc(32 << 20)); }\n\
        int main(void) { load_catalog(); fill_session(); return ((size_t *)malloc(5))[-2]; }";
    compile(&desk, app, "app", &["-fno-builtin", "-w", "-fPIC"]);
    for preload in ["./own.so:$LD_PRELOAD", "$LD_PRELOAD:./own.so"] {
        desk.write("script", format!("LD_PRELOAD={preload} exec ./app"));
        desk.run("run -o out --view allocs /bin/sh script")
            .exits(5, "");
        let profile = saved(&desk, "out");
        assert_eq!(live(&profile), [2, 0], "{preload}");
        let allocated = blocks(&profile, "main", jemalloc_profile::Column::AllocSpace);
        assert_eq!(allocated, 4, "{preload}");
    }
}

#[test]
fn the_surroundings_may_be_odd() {
    let desk = with_app(&[]);
    compile(
        &desk,
        "unsigned la_version(unsigned v) { return v; }",
        "audit.so",
        SHARED,
    );
    // The agent's code is far larger in a test's build than as it ships, so the limit is on all else.
    let maps = desk.run("run cat /proc/self/maps").ok().out;
    let lengths = maps
        .lines()
        .filter(|it| it.contains("/libjeheap"))
        .map(|line| {
            let mut ends = line
                .split(['-', ' '])
                .map(|it| u64::from_str_radix(it, 16).unwrap());
            ends.next().unwrap().abs_diff(ends.next().unwrap())
        });
    let limit = format!("ulimit -v {}", 51_000 + lengths.sum::<u64>() / 1024);
    for setting in [
        "export LD_AUDIT=./audit.so",
        "export MALLOC_CONF=prof:false,abort_conf:true,x:y _RJEM_MALLOC_CONF=prof:false",
        &limit,
    ] {
        desk.write("script", format!("{setting}; exec ./app load_catalog"));
        desk.run("run -o out /bin/sh script").ok();
        assert_eq!(live(&saved(&desk, "out")), [1, 0], "{setting}");
    }
}

#[test]
fn what_hides_a_program_is_named() {
    let desk = with_app(&["./early.so"]);
    for (flags, setting, cause) in [
        ("", "export LD_PRELOAD=./early.so", "out of LD_PRELOAD"),
        (
            "",
            "unset LD_PRELOAD JEMALLOC_PROF_TREE",
            "cleared its environment",
        ),
        (
            "--allocator jemalloc",
            "export MALLOC_CONF=prof:false",
            "take prof:false out",
        ),
        (
            "--allocator jemalloc",
            "export MALLOC_CONF=prof_active:false",
            "with prof_active:false",
        ),
    ] {
        desk.write("script", format!("{setting}; exec cat"));
        let command = desk.jeheap(&format!("run {flags} --serve 127.0.0.1:0 /bin/sh script"));
        let served = Served::start(command, 0);
        eventually(|| served.text("status").contains(cause).then_some(()));
        assert!(served.finish().contains(cause));
    }
}

/// With an argument, it has a fault for each sanitizer.
const SANITIZED: &str = r#"
    #include <link.h>
    #include <pthread.h>
    #include <stdlib.h>
    #include <string.h>
    #include <sys/wait.h>
    #include <unistd.h>
    void sdallocx(void *, size_t, int) __attribute__((weak));
    const char *__asan_default_options(void) { return ""; }
    char *volatile object;
    static void *leak(void *unused) { object = malloc(9); return object = unused; }
    int main(int count, char **arguments) {
        /* That gives the program its own copy of the loader's record. */
        int status = _r_debug.r_version == 0;
        object = strdup(*arguments);
        sdallocx ? sdallocx(object, strlen(object) + 1, 0) : free(object);
        if (count > 1) {
            volatile char freed = *object;
            pthread_t thread;
            pthread_create(&thread, NULL, leak, NULL);
            return pthread_join(thread, NULL);
        }
        pthread_atfork(NULL, NULL, NULL);
        if (fork()) wait(&status);
        return status != 0;
    }"#;

#[test]
#[ignore = "needs the compiler's sanitizers"]
fn a_child_with_a_sanitizer_runs_and_is_told_of() {
    let desk = Desk::new();
    // Older sanitizers cannot live with all the randomness of newer kernels.
    desk.write("sound", "setarch -R ./child");
    desk.write("faulty", "setarch -R ./child fault; echo $?");
    for (kind, finding) in [
        ("address", "heap-use-after-free"),
        ("thread", "heap-use-after-free"),
        ("leak", "detected memory leaks"),
    ] {
        let flags = [&format!("-fsanitize={kind}"), "-rdynamic", "-pthread"];
        compile(&desk, SANITIZED, "child", &flags);
        let alone = desk.shell("sh faulty");
        assert!(alone.err.contains(finding), "{kind}: {}", alone.err);
        for allocator in ["own", "jemalloc"] {
            let run = |script| desk.run(&format!("run --allocator {allocator} /bin/sh {script}"));
            let (sound, faulty) = (run("sound").ok(), run("faulty").ok());
            assert!(
                sound.err.contains("child has a sanitizer's malloc"),
                "{kind}, {allocator}: {}",
                sound.err
            );
            assert!(
                faulty.err.contains(finding) && faulty.out == alone.out,
                "{kind}, {allocator}: {}{}",
                faulty.out,
                faulty.err
            );
        }
    }
}
