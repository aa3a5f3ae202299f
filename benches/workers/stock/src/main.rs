use std::ffi::CString;
use std::io::Read;

use worker::jemalloc;

#[global_allocator]
static ALLOC: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// The quickest way to get a stock dump into memory: through a file on tmpfs.
fn dump(buffer: &mut Vec<u8>) -> usize {
    let path = format!("/dev/shm/worker-stock.{}.heap", std::process::id());
    jemalloc::dump_to_file(&CString::new(path.as_str()).expect("no NUL"));
    buffer.clear();
    let read = std::fs::File::open(&path).and_then(|mut file| file.read_to_end(buffer));
    std::fs::remove_file(&path).expect("the dump exists");
    read.expect("the dump is readable")
}

fn main() {
    let mut buffer = Vec::new();
    worker::serve(|command, args| jemalloc::dump_command(command, args, &mut buffer, dump));
}
