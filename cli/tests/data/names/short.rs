// Three inlined functions of one short name, two of them in this file.
unsafe extern "C" {
    safe fn record(mib: i32);
}

mod cart {
    #[inline(always)]
    pub fn new() {
        super::record(4);
    }
}

mod order {
    #[inline(always)]
    pub fn new() {
        super::record(2);
    }
}

mod user;

fn main() {
    cart::new();
    order::new();
    user::new();
    std::hint::black_box(());
}
