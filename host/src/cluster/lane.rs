//! This host's way into one partition's log, and the answers that it awaits from there.
//!
//! One input is on its way at a time, with all the calls that have gathered behind the last. That
//! keeps their order through retries, and makes batches as large as the load asks for.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::input_cursor::UNFINISHED_MILLIS;
use super::jetstream::{RETRY_DELAY, Topic};
use super::membership::HostId;
use super::wire::{Call, CallId, Input, Outcome, Piece};
use crate::engine::rows::encode;
use crate::runtime::{Error, now};

/// How much may be in the log, on JetStream's word alone, before the owner has taken it in.
const WINDOW_BYTES: usize = 16 << 20;
/// An answer that is this late is asked after. That finds a lost answer and a new owner alike, and
/// tells the owner that the caller is still there.
const ASK_AFTER: Duration = Duration::from_millis(750);
/// After this long without JetStream, callers are told.
const GIVE_UP_AFTER: Duration = Duration::from_secs(30);

struct Awaited {
    answer: oneshot::Sender<Result<Outcome, Error>>,
    /// When it was last asked for. `None` until its call is in the log.
    asked: Option<Instant>,
    /// Its share of the window.
    weight: usize,
}

struct Queued {
    call: Call,
    ids: Vec<CallId>,
    weight: usize,
    logged: oneshot::Sender<Result<(), Error>>,
}

#[derive(Default)]
struct State {
    last_id: CallId,
    queued: VecDeque<Queued>,
    /// Calls that wait for the window. Commands overtake them, as one may be what makes room.
    held: VecDeque<Queued>,
    in_window: usize,
    awaited: HashMap<CallId, Awaited>,
    finished: Vec<CallId>,
    /// An input is to go even if it has no call.
    is_wanted: bool,
}

#[derive(Default)]
pub struct LogLane {
    state: Mutex<State>,
    wake: Notify,
}

/// An answer that is to come. Dropping it tells the owner that nobody waits.
pub struct Ticket {
    lane: Arc<LogLane>,
    id: CallId,
    /// The owner is told with the next input, and gets none for this alone.
    pub is_quiet: bool,
    answer: oneshot::Receiver<Result<Outcome, Error>>,
}

/// Resolves once JetStream has a call.
pub type Logged = oneshot::Receiver<Result<(), Error>>;

impl State {
    fn admit_held(&mut self) {
        while self.in_window < WINDOW_BYTES
            && let Some(queued) = self.held.pop_front()
        {
            self.in_window += queued.weight;
            self.queued.push_back(queued);
        }
    }
}

impl LogLane {
    /// Queues a call, with a ticket for each of its answers that is `wanted`. A call whose sender
    /// goes on without its first answer `is_weighed` against the window until that comes.
    pub fn send<const N: usize>(
        self: &Arc<Self>,
        call: Call,
        wanted: [bool; N],
        is_weighed: bool,
    ) -> (Logged, [Option<Ticket>; N]) {
        let weight = if is_weighed { call.body.len() + 256 } else { 0 };
        let (mut state, mut ids) = (self.state.lock(), Vec::new());
        let tickets = wanted.map(|is_wanted| {
            state.last_id += 1;
            let (id, weight) = (state.last_id, if ids.is_empty() { weight } else { 0 });
            ids.push(if is_wanted { id } else { 0 });
            is_wanted.then(|| {
                let (sender, answer) = oneshot::channel();
                state.awaited.insert(id, Awaited { answer: sender, asked: None, weight });
                Ticket { lane: self.clone(), id, is_quiet: false, answer }
            })
        });
        let (logged, on_logged) = oneshot::channel();
        let queue = if is_weighed { &mut state.held } else { &mut state.queued };
        queue.push_back(Queued { call, ids, weight, logged });
        state.admit_held();
        self.wake.notify_one();
        (on_logged, tickets)
    }

    /// Has an input go now, with or without calls. Whoever reads it has read all that was in the log before.
    pub fn flush(&self) {
        self.state.lock().is_wanted = true;
        self.wake.notify_one();
    }

    pub fn handle_answer(&self, id: CallId, outcome: Outcome) {
        let mut state = self.state.lock();
        let Some(awaited) = state.awaited.remove(&id) else { return };
        _ = awaited.answer.send(Ok(outcome));
        state.finished.push(id);
        state.in_window -= awaited.weight;
        if !state.held.is_empty() {
            state.admit_held();
            self.wake.notify_one();
        }
    }

    /// Writes the calls to the log, for as long as the host runs.
    pub async fn run(self: Arc<Self>, topic: Topic, host: HostId, piece_bytes: usize) {
        let (mut number, mut looked) = (0, Instant::now());
        loop {
            let asks = looked.elapsed() >= ASK_AFTER / 3;
            looked = if asks { Instant::now() } else { looked };
            let Some((input, callers)) = self.gather(piece_bytes, asks) else {
                let is_idle = self.state.lock().awaited.is_empty();
                let rest = if is_idle { Duration::MAX } else { ASK_AFTER / 3 };
                _ = timeout(rest, self.wake.notified()).await;
                continue;
            };
            let (whole, began, mut written) = (encode(&input), now(), Ok(()));
            for message in Piece::cut((host, &mut number, began), &whole, piece_bytes) {
                written = append(&topic, message).await;
                if now() - began > UNFINISHED_MILLIS / 4 {
                    written = Err("the host has stood still for too long".into());
                }
                if written.is_err() {
                    break;
                }
            }
            match written {
                Ok(()) => self.handle_logged(&input, callers),
                Err(cause) => self.give_up(&cause, callers),
            }
        }
    }

    fn gather(&self, size: usize, asks: bool) -> Option<(Input, Vec<Caller>)> {
        let (mut state, mut input, mut callers) = (self.state.lock(), Input::default(), Vec::new());
        let mut capacity = size;
        let fits =
            |capacity: usize, it: &Queued| capacity == size || it.call.body.len() + 64 <= capacity;
        while let Some(queued) = state.queued.pop_front_if(|it| fits(capacity, it)) {
            capacity = capacity.saturating_sub(queued.call.body.len() + 64);
            input.calls.push((queued.call, queued.ids));
            callers.push(queued.logged);
        }
        if asks {
            let is_late = |it: &Awaited| it.asked.is_some_and(|asked| asked.elapsed() >= ASK_AFTER);
            input.awaited.extend(state.awaited.iter().filter(|it| is_late(it.1)).map(|it| *it.0));
        }
        let is_wanted = std::mem::take(&mut state.is_wanted);
        (is_wanted || !callers.is_empty() || !input.awaited.is_empty()).then(|| {
            input.finished = std::mem::take(&mut state.finished);
            (input, callers)
        })
    }

    fn handle_logged(&self, input: &Input, callers: Vec<Caller>) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        for id in input.calls.iter().flat_map(|(_, ids)| ids).chain(&input.awaited) {
            state.awaited.get_mut(id).into_iter().for_each(|awaited| awaited.asked = Some(now));
        }
        callers.into_iter().for_each(|caller| _ = caller.send(Ok(())));
    }

    /// Fails the calls behind the one that has failed too, as they must not overtake it.
    fn give_up(&self, cause: &str, callers: Vec<Caller>) {
        let error = Error::Store {
            error: format!(
                "JetStream cannot be written to: {cause}; the request may or may not have taken \
                 effect"
            ),
        };
        tracing::warn!("{error}");
        let mut state = self.state.lock();
        let fresh = State { last_id: state.last_id, ..State::default() };
        let State { queued, held, awaited, .. } = std::mem::replace(&mut *state, fresh);
        let later = queued.into_iter().chain(held).map(|it| it.logged);
        callers.into_iter().chain(later).for_each(|caller| _ = caller.send(Err(error.clone())));
        awaited.into_values().for_each(|it| _ = it.answer.send(Err(error.clone())));
    }
}

type Caller = oneshot::Sender<Result<(), Error>>;

/// The owner knows a repeat, so a try that may have been written is simply made again.
async fn append(topic: &Topic, message: bytes::Bytes) -> Result<(), String> {
    let until = Instant::now() + GIVE_UP_AFTER;
    loop {
        match topic.append(message.clone(), None).await {
            Ok(_) => return Ok(()),
            Err(error) if Instant::now() >= until => return Err(error.to_string()),
            Err(_) => sleep(RETRY_DELAY).await,
        }
    }
}

impl Future for Ticket {
    type Output = Result<Outcome, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.answer).poll(context).map(|it| it.unwrap_or(Err(Error::Stopped)))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut state = self.lane.state.lock();
        // The window needs its answers, whoever else does.
        if state.awaited.get(&self.id).is_some_and(|awaited| awaited.weight == 0) {
            state.awaited.remove(&self.id);
            state.finished.push(self.id);
            if !self.is_quiet {
                state.is_wanted = true;
                self.lane.wake.notify_one();
            }
        }
    }
}
