//! The callers of webhooks that have a `reply`, and what they are told.

use http::StatusCode;

use super::calls;
use crate::config::script::{Field, Fields};
use crate::connector::http::server::{Outcome, reply_with};
use crate::message::Millis;
use crate::runtime::Pending;

#[derive(Default)]
pub struct Replies {
    /// In the order of their requests, until a step has expected their replies.
    callers: Vec<Caller>,
    asked: u64,
}

struct Caller {
    source: String,
    state: State,
}

enum State {
    Waiting { outcome: Pending<Outcome>, deadline: Millis },
    Told(Fields),
}

impl Replies {
    /// How many requests there have been.
    pub fn asked(&self) -> u64 {
        self.asked
    }

    /// A duplicate has no `outcome`.
    pub fn wait(&mut self, source: &str, outcome: Option<Pending<Outcome>>, deadline: Millis) {
        let waiting = outcome.map(|outcome| State::Waiting { outcome, deadline });
        let state = waiting.unwrap_or_else(|| State::Told(reply(Outcome::Unknown)));
        self.callers.push(Caller { source: source.to_owned(), state });
        self.asked += 1;
    }

    pub fn next_deadline(&self) -> Option<Millis> {
        let deadlines = self.callers.iter().filter_map(|caller| match caller.state {
            State::Waiting { deadline, .. } => Some(deadline),
            State::Told(_) => None,
        });
        deadlines.min()
    }

    /// Notes the replies that have come, and those whose time has run out.
    pub fn collect(&mut self, now: Millis) {
        for Caller { state, .. } in &mut self.callers {
            let State::Waiting { outcome, deadline } = state else { continue };
            match outcome.try_take() {
                Some(outcome) => *state = State::Told(reply(outcome.unwrap_or(Outcome::Unknown))),
                None if now >= *deadline => {
                    *state = State::Told(status(StatusCode::GATEWAY_TIMEOUT))
                }
                None => {}
            }
        }
    }

    /// Those who wait when the host is killed are told nothing.
    pub fn hang_up(&mut self) {
        self.callers.retain(|caller| matches!(caller.state, State::Told(_)));
    }

    pub fn take(&mut self, source: &str) -> Vec<Fields> {
        let is_due = |it: &mut Caller| it.source == source && matches!(it.state, State::Told(_));
        let told = self.callers.extract_if(.., is_due).filter_map(|caller| match caller.state {
            State::Told(reply) => Some(reply),
            State::Waiting { .. } => None,
        });
        told.collect()
    }
}

fn reply(outcome: Outcome) -> Fields {
    let output = match &outcome {
        Outcome::Output(outputs) => outputs.iter().next(),
        Outcome::Failed => return status(StatusCode::BAD_GATEWAY),
        Outcome::Unknown => None,
    };
    let Some(output) = output else { return status(StatusCode::ACCEPTED) };
    let Ok(response) = reply_with(output) else { return status(StatusCode::BAD_GATEWAY) };
    let mut fields = status(response.status());
    fields.extend(calls::of_headers(response.headers()));
    fields.insert(Field::Body, output.value.into());
    fields
}

fn status(status: StatusCode) -> Fields {
    Fields::from([(Field::Status, status.as_str().into())])
}
