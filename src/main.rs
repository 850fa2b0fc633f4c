//! The `wireql` executable. It installs the global allocator and calls the library, which contains everything else.

mod allocator;

use allocator::HugePageAllocator;

#[global_allocator]
static ALLOCATOR: HugePageAllocator = HugePageAllocator;

fn main() -> std::process::ExitCode {
    wireql::main()
}
