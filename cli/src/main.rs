//! The `jeheap` command.

fn main() {}
