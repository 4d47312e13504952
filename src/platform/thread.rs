//! Starts threads, and spreads work over them.

use std::{
    io,
    sync::{LazyLock, Mutex},
    thread,
};

use crate::lock::lock;

/// A thread costs about 40 µs to start, and copies this much in ten times that.
const LEAST_BYTES_PER_THREAD: usize = 2 << 20;
/// More threads than this find the memory bus full.
const MOST_COPY_THREADS: usize = 8;

pub(crate) fn cores() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// Shader compilers recurse deeply, so the stack is as large as a main thread's.
fn builder(name: &str) -> thread::Builder {
    thread::Builder::new().name(format!("tensor8-{name}")).stack_size(8 << 20)
}

/// Starts a thread that nothing joins.
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    builder(name).spawn(work).map(drop)
}

/// Calls `work` on every item, on this thread and on as many others as there are items and cores for.
pub(crate) fn for_each<T>(
    name: &str,
    items: impl ExactSizeIterator<Item = T> + Send,
    work: impl Fn(T) + Sync,
) {
    let helpers = cores().min(items.len()).saturating_sub(1);
    if helpers == 0 {
        return items.for_each(work);
    }
    let remaining = Mutex::new(items);
    let drain = || std::iter::from_fn(|| lock(&remaining).next()).for_each(&work);
    thread::scope(|scope| {
        // A helper that cannot start leaves its share to the others.
        (0..helpers).for_each(|_| drop(builder(name).spawn_scoped(scope, drain)));
        drain();
    });
}

/// How many bytes each thread should take of a copy of `bytes`. A whole number of pages.
pub(crate) fn copy_share(bytes: usize) -> usize {
    let threads = (bytes / LEAST_BYTES_PER_THREAD).clamp(1, cores().min(MOST_COPY_THREADS));
    bytes.div_ceil(threads).max(1).next_multiple_of(4096)
}
