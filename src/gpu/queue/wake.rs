//! Wakes the tasks that await downloads. wgpu notices finished work only when it is polled, and no executor does
//! that. So a thread of ours polls, for as long as any task waits. A browser polls by itself, and its callback
//! wakes the task.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, OnceLock, Weak},
    task::Waker,
};

use super::progress::Progress;
use crate::{
    lock::lock,
    platform::{
        IS_BROWSER, thread,
        time::{Instant, back_off},
    },
};

/// Set when a download has arrived.
type Signal = Arc<OnceLock<bool>>;

pub(super) struct Wakers {
    state: Arc<Mutex<State>>,
    progress: Weak<Progress>,
}

#[derive(Default)]
struct State {
    /// By the address of their signal.
    tasks: HashMap<usize, (Signal, Waker)>,
    has_thread: bool,
}

impl Wakers {
    pub fn new(progress: &Arc<Progress>) -> Self {
        Self { state: Arc::default(), progress: Arc::downgrade(progress) }
    }

    /// What a download's callback calls to set `signal`.
    pub fn announcer(&self, signal: &Signal) -> impl FnOnce(bool) + use<> {
        // Elsewhere the callback may run under the lock, in the polling thread.
        let (signal, state) = (Arc::clone(signal), IS_BROWSER.then(|| Arc::clone(&self.state)));
        move |mapped| {
            signal.get_or_init(|| mapped);
            let task = state.and_then(|state| lock(&state).tasks.remove(&Arc::as_ptr(&signal).addr()));
            task.into_iter().for_each(|(_, waker)| waker.wake());
        }
    }

    pub fn insert(&self, signal: &Signal, waker: &Waker) {
        let mut state = lock(&self.state);
        let _replaced = state.tasks.insert(Arc::as_ptr(signal).addr(), (Arc::clone(signal), waker.clone()));
        if IS_BROWSER {
            return;
        }
        if !state.has_thread {
            let (progress, shared) = (Weak::clone(&self.progress), Arc::clone(&self.state));
            state.has_thread = thread::spawn("poller", move || poll_for_tasks(&progress, &shared)).is_ok();
        }
        let has_thread = state.has_thread;
        drop(state);
        if !has_thread {
            // The task then polls for itself.
            waker.wake_by_ref();
        }
    }

    pub fn remove(&self, signal: &Signal) {
        let _task = lock(&self.state).tasks.remove(&Arc::as_ptr(signal).addr());
    }
}

/// Touches the device only under the lock, and only while a task waits. So this thread never closes the device,
/// and is not inside the driver when the process ends after its last read.
fn poll_for_tasks(progress: &Weak<Progress>, state: &Mutex<State>) {
    let mut since = Instant::now();
    loop {
        let mut state = lock(state);
        if state.tasks.is_empty() {
            state.has_thread = false;
            return;
        }
        let failed = progress.upgrade().is_none_or(|progress| progress.poll().is_err());
        let done = Vec::from_iter(state.tasks.extract_if(|_, (signal, _)| failed || signal.get().is_some()));
        drop(state);
        for (_, (_, waker)) in done {
            waker.wake();
            since = Instant::now();
        }
        back_off(since);
    }
}
