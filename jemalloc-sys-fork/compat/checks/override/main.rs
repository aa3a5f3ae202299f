//! Says what `jemalloc-prof` makes of the library in `JEMALLOC_OVERRIDE`.

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

fn main() {
    match jemalloc_prof::dump() {
        Ok(dump) => println!("dumped {}", String::from_utf8_lossy(&dump[..7])),
        Err(error @ jemalloc_prof::Error::Unpatched { .. }) => println!("unpatched: {error}"),
        Err(error) => panic!("{error}"),
    }
}
