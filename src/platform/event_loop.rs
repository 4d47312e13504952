//! Defers work to the browser's event loop, which stands in for threads and for waiting.

use std::{cell::RefCell, collections::VecDeque, pin::Pin};

type Task = Pin<Box<dyn Future<Output = ()>>>;

thread_local! {
    /// The tasks that have not begun, or `None` while none is running.
    static WAITING: RefCell<Option<VecDeque<Task>>> = const { RefCell::new(None) };
}

/// Runs `task` after the caller has returned to the event loop, and after every earlier task has ended.
pub(crate) fn enqueue(task: impl Future<Output = ()> + 'static) {
    WAITING.with_borrow_mut(|waiting| {
        if waiting.is_none() {
            wasm_bindgen_futures::spawn_local(drain());
        }
        waiting.get_or_insert_default().push_back(Box::pin(task));
    });
}

async fn drain() {
    while let Some(task) = WAITING.with_borrow_mut(|waiting| waiting.as_mut()?.pop_front()) {
        task.await;
    }
    WAITING.set(None);
}
