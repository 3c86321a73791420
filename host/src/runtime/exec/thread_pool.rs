//! Threads that are started when a task needs one, and end when they have had none for a while.
//!
//! A task may block for any time, so there is no limit. Yet a burst of short ones must not get a
//! thread each, so only one thread is on its way at a time, and it sends for the next.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded};
use parking_lot::{Mutex, MutexGuard};

use super::threads::STACK_BYTES;

/// How long a thread waits for another task.
const KEEP_ALIVE: Duration = Duration::from_secs(2);

/// It must not panic.
type Task = Box<dyn FnOnce() + Send>;

/// After it is dropped, its threads finish the tasks that they have been given, and end.
pub(super) struct ThreadPool {
    shared: Arc<Shared>,
    /// Is disconnected once all the threads have let go of `shared`.
    ended: Receiver<()>,
}

struct Shared {
    name: String,
    state: Mutex<State>,
    _alive: Sender<()>,
}

#[derive(Default)]
struct State {
    tasks: VecDeque<Task>,
    threads: usize,
    /// What wakes each waiting thread. The last is woken first, so that spare ones time out.
    idle: Vec<Sender<()>>,
    /// A thread has been woken or started, and has yet to look for a task.
    is_one_coming: bool,
    is_closed: bool,
}

impl ThreadPool {
    /// Its threads have this `name`.
    pub fn new(name: String) -> Self {
        let (_alive, ended) = bounded(0);
        Self { shared: Arc::new(Shared { name, state: Mutex::default(), _alive }), ended }
    }

    /// It fails only if it has no thread and can start none. At the system's limit, the task waits
    /// for one of those that it has.
    pub fn run(&self, task: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let mut state = self.shared.state.lock();
        state.tasks.push_back(Box::new(task));
        self.shared.send_for_thread(state)
    }

    /// Waits until every task is done.
    pub fn join(self) {
        let ended = self.ended.clone();
        drop(self);
        _ = ended.recv();
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        let mut state = self.shared.state.lock();
        state.is_closed = true;
        state.idle.drain(..).for_each(|wake| _ = wake.send(()));
    }
}

impl Shared {
    /// Sees to it that a thread is on its way, if a task waits.
    fn send_for_thread(self: &Arc<Self>, mut state: MutexGuard<'_, State>) -> io::Result<()> {
        if state.tasks.is_empty() || state.is_one_coming {
            return Ok(());
        }
        state.is_one_coming = true;
        if let Some(wake) = state.idle.pop() {
            drop(state);
            _ = wake.send(());
            return Ok(());
        }
        let shared = self.clone();
        let builder = thread::Builder::new().name(self.name.clone()).stack_size(STACK_BYTES);
        let started = builder.spawn(move || shared.serve());
        state.is_one_coming = started.is_ok();
        state.threads += usize::from(started.is_ok());
        if state.threads == 0 { started.map(drop) } else { Ok(()) }
    }

    fn serve(self: Arc<Self>) {
        let (wake, woken) = bounded(1);
        let mut state = self.state.lock();
        loop {
            state.is_one_coming = false;
            while let Some(task) = state.tasks.pop_front() {
                // That cannot fail while this thread is there.
                _ = self.send_for_thread(state);
                task();
                state = self.state.lock();
            }
            if state.is_closed {
                break;
            }
            state.idle.push(wake.clone());
            if MutexGuard::unlocked(&mut state, || woken.recv_timeout(KEEP_ALIVE)).is_err() {
                if let Some(at) = state.idle.iter().position(|it| it.same_channel(&wake)) {
                    state.idle.remove(at);
                    break;
                }
                // It was chosen just as its time ran out.
                _ = MutexGuard::unlocked(&mut state, || woken.recv());
            }
        }
        state.threads -= 1;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::SeqCst;

    use super::*;

    #[test]
    fn tasks_that_wait_for_each_other_all_get_a_thread_and_are_joined() {
        let (pool, done) = (ThreadPool::new("test".into()), Arc::new(AtomicUsize::new(0)));
        let barrier = Arc::new(Barrier::new(20));
        for _ in 0..100 {
            let (barrier, done) = (barrier.clone(), done.clone());
            let task = move || {
                barrier.wait();
                done.fetch_add(1, SeqCst);
            };
            pool.run(task).unwrap();
        }
        pool.join();
        assert_eq!(done.load(SeqCst), 100);
    }
}
