// The second build also has the marked lines, with which `load` keeps 24 MiB more.
use std::hint::black_box;

struct Cart;
struct Order;
// INSERT struct Unused;

impl Cart {
    #[inline(always)]
    fn new() {
        black_box(Vec::<u8>::with_capacity(32 << 20).leak());
    }
}

// INSERT impl Unused {}
impl Order {
    #[inline(always)]
    fn new() {
        black_box(Vec::<u8>::with_capacity(48 << 20).leak());
    }
}

#[inline(never)]
fn call(work: &dyn Fn()) {
    black_box(work)();
}

#[inline(never)]
fn load() {
    // INSERT call(&|| _ = black_box(1));
    // INSERT black_box(Vec::<u8>::with_capacity(24 << 20).leak());
    black_box(Vec::<u8>::with_capacity(16 << 20).leak());
    call(&|| _ = black_box(Vec::<u8>::with_capacity(40 << 20).leak()));
    call(&|| _ = black_box(Vec::<u8>::with_capacity(64 << 20).leak()));
    Cart::new();
    Order::new();
}

fn main() {
    load();
}
