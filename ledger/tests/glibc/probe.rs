use std::fs::File;
use std::os::unix::fs::FileExt;

use jemalloc_prof_ledger::survey::glibc::{Probe, probe, probe_cleared};

use crate::subject::Subject;

pub struct Object {
    pub address: u64,
    pub usable: u64,
    pub is_freed: bool,
}

fn memory(subject: &Subject) -> File {
    File::open(format!("/proc/{}/mem", subject.pid())).unwrap()
}

/// All that the program has made.
pub fn objects(subject: &mut Subject) -> Vec<Object> {
    let told = subject.run("tell");
    let mut records = vec![[[0; 8]; 3]; told.count as usize];
    let bytes = records.as_flattened_mut().as_flattened_mut();
    memory(subject).read_exact_at(bytes, told.records).unwrap();
    let records = records.into_iter().map(|it| it.map(u64::from_ne_bytes));
    let object = |[address, usable, is_freed]: [u64; 3]| Object {
        address,
        usable,
        is_freed: is_freed != 0,
    };
    records.map(object).collect()
}

type Method = fn(&File, u64, u64) -> Probe;

/// The share of freed objects that are seen to be. No live one may be.
fn caught(subject: &mut Subject, method: Method) -> f64 {
    let (memory, mut freed, mut caught) = (memory(subject), 0.0, 0.0);
    for object in objects(subject) {
        let seems_freed = method(&memory, object.address, object.usable) == Probe::Freed;
        assert!(object.is_freed || !seems_freed, "{:x}", object.address);
        freed += f64::from(u8::from(object.is_freed));
        caught += f64::from(u8::from(seems_freed));
    }
    caught / freed
}

/// Whether the program's glibc masks links, as it does from 2.32.
fn masks_links() -> bool {
    let mut subject = Subject::after("make 1 24 24; free 100 0 1");
    let (address, mut link) = (objects(&mut subject)[0].address, [0; 8]);
    memory(&subject).read_exact_at(&mut link, address).unwrap();
    link != [0; 8]
}

#[test]
fn freed_objects_are_caught_in_any_order() {
    let large =
        "make 4000 1100 9000; +make 4000 1100 9000; make 40 200000 900000; align 8192 300000";
    let small = "touch 2; make 10000 1 1000; +make 10000 1 120";
    for order in [
        "50 0 1", "50 1 1", "50 2 1", "95 2 1", "100 0 1", "100 1 1", "100 2 1",
    ] {
        let free = format!("free {order}");
        let large = caught(&mut Subject::after(&format!("{large}; {free}")), probe);
        let mut subject = Subject::after(&format!("{small}; {free}"));
        let (plain, cleared) = (
            caught(&mut subject, probe),
            caught(&mut subject, probe_cleared),
        );
        println!("{free}: large {large:.4}, small {plain:.4}, small and cleared {cleared:.4}");
        assert!(large > 0.99 && (cleared > 0.99 || !masks_links()));
    }
}

#[test]
fn live_objects_are_never_called_freed() {
    let aligned = "align 32 100; align 4096 1; align 64 300000; align 2097152 200000";
    let reuse = "make 4000 1 1500; free 60 2 1";
    // Untouched objects keep their old links, and the others look like lists themselves.
    for (touch, method) in [(1, probe as Method), (0, probe_cleared), (3, probe_cleared)] {
        for flags in ["", "-no-pie"] {
            let commands =
                format!("touch {touch}; {reuse}; {reuse}; {aligned}; make 3000 1 120; churn 2");
            let mut subject = Subject::start(flags, &[("MALLOC_ARENA_MAX", "1")], &commands);
            for _ in 0..3 {
                caught(&mut subject, method);
            }
        }
    }
}

#[test]
fn nothing_is_known_after_exec_or_exit() {
    let mut subject = Subject::after("make 1 5000 5000");
    let (memory, object) = (memory(&subject), objects(&mut subject).remove(0));
    let look = || probe(&memory, object.address, object.usable);
    assert_eq!(look(), Probe::InUse);
    subject.send("exec");
    subject.send("from cat");
    assert_eq!(subject.answer(), "from cat\n");
    assert_eq!(look(), Probe::Unknown);
    drop(subject);
    assert_eq!(look(), Probe::Unknown);
}
