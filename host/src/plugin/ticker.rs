//! The clock that limits a call's time.
//!
//! Time is counted in ticks of a thread that runs only while some call does. So a call starts
//! without reading a clock or setting a timer, an idle host uses no CPU, and a host that was
//! suspended does not blame the plugin that it was running.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use wasmtime::{Engine, Result, Trap};

const TICK: Duration = Duration::from_millis(10);

/// Ticks that span at least `time`, however soon the first comes.
pub fn ticks(time: Duration) -> u64 {
    let whole = time.as_nanos().div_ceil(TICK.as_nanos());
    u64::from(u32::try_from(whole).unwrap_or(u32::MAX)) + 1
}

pub struct Ticker {
    state: Arc<State>,
    thread: Thread,
}

#[derive(Default)]
struct State {
    now: AtomicU64,
    calls: AtomicUsize,
    asleep: AtomicBool,
    stopped: AtomicBool,
}

impl Ticker {
    /// Advances `engine`'s epoch by one at each tick.
    pub fn start(engine: Engine) -> std::io::Result<Self> {
        let state = Arc::new(State::default());
        let shared = state.clone();
        let tick = move || shared.tick(&engine);
        let thread = thread::Builder::new().name("plugin-clock".into()).spawn(tick)?;
        Ok(Self { state, thread: thread.thread().clone() })
    }

    /// Runs `call` on this thread, and gives up if it is still waiting after `ticks`. A call that
    /// computes instead of waiting is stopped by its store's epoch deadline, with the same error.
    pub fn run<T>(&self, ticks: u64, call: impl Future<Output = Result<T>>) -> Result<T> {
        let _running = Running::new(self);
        let deadline = self.state.now.load(Relaxed) + ticks;
        let mut call = pin!(call);
        WAKER.with(|waker| {
            loop {
                if let Poll::Ready(result) = call.as_mut().poll(&mut Context::from_waker(waker)) {
                    return result;
                }
                match deadline.saturating_sub(self.state.now.load(Relaxed)) {
                    0 => return Err(Trap::Interrupt.into()),
                    left => thread::park_timeout(TICK * u32::try_from(left).unwrap_or(u32::MAX)),
                }
            }
        })
    }
}

impl State {
    fn tick(&self, engine: &Engine) {
        while !self.stopped.load(SeqCst) {
            // Either this sees the new call, or the call sees `asleep` and wakes the thread.
            self.asleep.store(true, SeqCst);
            if self.calls.load(SeqCst) == 0 {
                thread::park();
            }
            self.asleep.store(false, SeqCst);
            thread::sleep(TICK);
            self.now.fetch_add(1, Relaxed);
            engine.increment_epoch();
        }
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        self.state.stopped.store(true, SeqCst);
        self.thread.unpark();
    }
}

/// Keeps the ticker awake.
struct Running<'a>(&'a State);

impl<'a> Running<'a> {
    fn new(ticker: &'a Ticker) -> Self {
        ticker.state.calls.fetch_add(1, SeqCst);
        if ticker.state.asleep.load(SeqCst) {
            ticker.thread.unpark();
        }
        Self(&ticker.state)
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.calls.fetch_sub(1, SeqCst);
    }
}

thread_local! {
    static WAKER: Waker = Arc::new(Unpark(thread::current())).into();
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
