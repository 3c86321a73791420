//! A conveyor's commands: when each gets its turn among the parts.

use crate::engine::backlog::{NEVER, Seq};
use crate::engine::conveyor::{Conveyor, Sweep, Turn};
use crate::engine::rows::{NodeId, Stored};
use crate::message::Millis;
use crate::runtime::exec::action::{JobPriority, Stopwatch};
use crate::runtime::{Answer, Core, Error, NodeKind, Reply};

/// With more parts waiting than this, or after this long, a command overtakes them.
const COMMAND_BACKLOG: u64 = 8192;
const COMMAND_TIMEOUT: Millis = 250;

type Then<T> = Box<dyn FnOnce(&mut Core, T) + Send>;
type Command = Then<JobPriority>;

pub(super) struct Waiting {
    /// It waits for the messages before this number, until that time.
    pub after: Seq,
    pub until: Millis,
    /// It goes on with a command that is under way, and only as fast as the disk.
    is_step: bool,
    command: Command,
}

impl Core {
    /// Runs `command` once the parts before it have their turns, or ahead of them if they are many.
    pub(in crate::runtime) fn command_conveyor(
        &mut self,
        id: NodeId,
        command: impl FnOnce(&mut Core, JobPriority) + Send + 'static,
    ) {
        let driver = self.nodes[id].conveyor_driver();
        let timeout = if driver.unleased() > COMMAND_BACKLOG { 0 } else { COMMAND_TIMEOUT };
        let (after, until) = (driver.inbox.end(), self.now + timeout);
        driver.commands.push_back(Waiting {
            after,
            until,
            is_step: false,
            command: Box::new(command),
        });
    }

    /// Has the conveyor answer `question` in a turn, as it does a command.
    pub(in crate::runtime) fn ask_conveyor<T: Send + 'static>(
        &mut self,
        name: &str,
        reply: &mut Reply<T>,
        question: impl FnOnce(&Conveyor, &Turn<'_>) -> Stored<T> + Send + 'static,
    ) -> Result<Answer<T>, Error> {
        let id = self.nodes.configured(name, NodeKind::Conveyor)?;
        let reply = reply.take();
        self.command_conveyor(id, move |core, lane| {
            let then = Box::new(|_: &mut Core, answer| reply.send(Ok(answer)));
            core.give_command(id, lane, false, |conveyor, turn| question(conveyor, turn), then);
        });
        Ok(Answer::Later)
    }

    pub(super) fn run_command(&mut self, id: NodeId, parts_move: bool) -> bool {
        let is_congested = self.is_congested();
        let driver = self.nodes[id].conveyor_driver();
        let Some(&Waiting { after, until, is_step, .. }) = driver.commands.front() else {
            return false;
        };
        let overtakes = parts_move && !driver.has_reached(after);
        if (overtakes && self.now < until) || (is_step && is_congested) {
            return false;
        }
        // Commands keep their own order.
        let lane = if overtakes && driver.commands_in_turn == 0 {
            JobPriority::Urgent
        } else {
            JobPriority::Normal
        };
        let waiting = driver.commands.pop_front().expect("it was just seen");
        (waiting.command)(self, lane);
        true
    }

    /// Gives a command its turn, and as many more as it needs. `then` gets its answer after the last.
    pub(in crate::runtime) fn give_command<R: Send + 'static>(
        &mut self,
        id: NodeId,
        lane: JobPriority,
        may_sweep: bool,
        work: impl FnOnce(&mut Conveyor, &mut Turn<'_>) -> Stored<R> + Send + 'static,
        then: Then<R>,
    ) {
        let driver = self.nodes[id].conveyor_driver();
        let in_turn = usize::from(lane == JobPriority::Normal);
        driver.commands_in_turn += in_turn;
        driver.sweeping = may_sweep;
        let work = move |conveyor: &mut Conveyor, turn: &mut Turn<'_>, _: Stopwatch<'_>| {
            work(conveyor, turn)
        };
        self.give_turn(id, lane, work, move |core, answer, mut report| {
            let driver = core.nodes[id].conveyor_driver();
            driver.commands_in_turn -= in_turn;
            driver.sweeping &= !may_sweep;
            match report.sweep.take() {
                Some(sweep) => {
                    core.sweep_on(id, sweep, Box::new(move |core, ()| then(core, answer)))
                }
                None => then(core, answer),
            }
            core.take_report(id, report, NEVER)
        });
    }

    fn sweep_on(&mut self, id: NodeId, sweep: Sweep, then: Then<()>) {
        let command = Box::new(move |core: &mut Core, lane| {
            core.give_command(
                id,
                lane,
                true,
                |conveyor, turn| conveyor.handle_sweep(sweep, turn),
                then,
            );
        });
        let step = Waiting { after: 0, until: NEVER, is_step: true, command };
        self.nodes[id].conveyor_driver().commands.push_front(step);
    }
}
