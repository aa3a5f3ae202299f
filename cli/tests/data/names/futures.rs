// An async fn, a closure and an async block, each of which a library's generic code runs on a thread.
unsafe extern "C" {
    safe fn record(mib: i32);
}

struct Cart;

impl Cart {
    async fn checkout(self) {
        record(4);
    }
}

fn load() {
    hyper::call(|| record(2));
}

fn main() {
    hyper::run(Cart.checkout());
    load();
    hyper::run(async { record(1) });
}
