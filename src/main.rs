//! The `wireql` executable, which installs the global allocator and calls the library.

mod allocator;

use allocator::HugePageAllocator;

#[global_allocator]
static ALLOCATOR: HugePageAllocator = HugePageAllocator;

fn main() -> std::process::ExitCode {
    wireql::main()
}
