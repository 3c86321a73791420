//! A conveyor's commands: when each gets its turn among the parts.

use super::{ConveyorDriver, Work, give_turn};
use crate::engine::backlog::{NEVER, Seq};
use crate::engine::conveyor::{Conveyor, Sweep, Turn};
use crate::engine::rows::Stored;
use crate::message::Millis;
use crate::runtime::Reply;
use crate::runtime::core::commit::Commits;
use crate::runtime::core::context::NodeContext;
use crate::runtime::exec::action::JobPriority;

/// With more parts waiting than this, or after this long, a command overtakes them.
const COMMAND_BACKLOG: u64 = 8192;
const COMMAND_TIMEOUT: Millis = 250;

/// Sends a command's answer, at once or when it is durable.
pub(in crate::runtime) type Respond = Box<dyn FnOnce(&mut Commits) + Send>;

type CommandWork = Box<dyn FnOnce(&mut Conveyor, &mut Turn<'_>) -> Stored<Respond> + Send>;

pub(in crate::runtime) enum ConveyorCommand {
    /// With `may_sweep`, it may need further turns, and nothing comes between them.
    Turn { may_sweep: bool, work: CommandWork },
    /// The answer says whether that changed anything.
    Suspend(bool, Reply<bool>),
}

/// A command whose turn is over.
pub(super) struct Done {
    priority: JobPriority,
    may_sweep: bool,
    respond: Respond,
}

pub(super) struct Waiting {
    /// It waits for the messages before this number, until that time.
    pub after: Seq,
    pub until: Millis,
    /// It goes on with a command that is under way, and only as fast as the disk.
    is_step: bool,
    command: ConveyorCommand,
}

impl ConveyorCommand {
    pub fn turn(
        may_sweep: bool,
        work: impl FnOnce(&mut Conveyor, &mut Turn<'_>) -> Stored<Respond> + Send + 'static,
    ) -> Self {
        Self::Turn { may_sweep, work: Box::new(work) }
    }

    /// Has the conveyor answer `question`, and change nothing.
    pub fn ask<T: Send + 'static>(
        reply: Reply<T>,
        question: impl FnOnce(&Conveyor, &Turn<'_>) -> Stored<T> + Send + 'static,
    ) -> Self {
        Self::turn(false, |conveyor, turn| {
            let answer = question(conveyor, turn)?;
            Ok(Box::new(|_| reply.send(Ok(answer))))
        })
    }
}

impl ConveyorDriver {
    /// Runs `command` once the parts before it have their turns, or ahead of them if they are many.
    pub fn command(&mut self, command: ConveyorCommand, now: Millis) {
        let timeout = if self.unleased() > COMMAND_BACKLOG { 0 } else { COMMAND_TIMEOUT };
        let (after, until) = (self.inbox.end(), now + timeout);
        self.commands.push_back(Waiting { after, until, is_step: false, command });
    }
}

/// Runs the first command, and returns whether that was due.
pub(super) fn run_next(cx: &mut NodeContext<'_>, parts_move: bool) -> bool {
    let is_congested = cx.is_congested();
    let driver = cx.node.conveyor_driver();
    let Some(&Waiting { after, until, is_step, .. }) = driver.commands.front() else {
        return false;
    };
    let overtakes = parts_move && !driver.has_reached(after);
    if (overtakes && cx.now < until) || (is_step && is_congested) {
        return false;
    }
    match driver.commands.pop_front().expect("it was just seen").command {
        ConveyorCommand::Suspend(suspended, reply) => {
            let was = std::mem::replace(&mut cx.node.record.changed.suspended, suspended);
            cx.commits.reply_when_durable(reply, Ok(was != suspended));
        }
        ConveyorCommand::Turn { may_sweep, work } => {
            // Commands keep their own order.
            let is_urgent = overtakes && driver.commands_in_turn == 0;
            let priority = if is_urgent { JobPriority::Urgent } else { JobPriority::Normal };
            driver.commands_in_turn += usize::from(!is_urgent);
            driver.sweeping = may_sweep;
            give_turn(cx, priority, move |conveyor, turn, _| {
                Ok(Work::Command(Done { priority, may_sweep, respond: work(conveyor, turn)? }))
            });
        }
    }
    true
}

/// Answers a command, unless it has left a `sweep` for its next turn.
pub(super) fn handle_done(cx: &mut NodeContext<'_>, done: Done, sweep: Option<Sweep>) {
    let driver = cx.node.conveyor_driver();
    driver.commands_in_turn -= usize::from(done.priority == JobPriority::Normal);
    driver.sweeping &= !done.may_sweep;
    let Some(sweep) = sweep else { return (done.respond)(cx.commits) };
    let command = ConveyorCommand::turn(true, |conveyor, turn| {
        conveyor.handle_sweep(sweep, turn).map(|()| done.respond)
    });
    driver.commands.push_front(Waiting { after: 0, until: NEVER, is_step: true, command });
}
