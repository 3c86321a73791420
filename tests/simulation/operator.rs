//! The commands that someone gives a host while it works.

use std::time::Duration;

use fastrand::Rng;
use millrace::{Error, LooperChange};

use super::callers::Callers;
use super::history::Fact;

impl Callers<'_> {
    fn order<T>(
        &mut self,
        name: &'static str,
        sent: impl Future<Output = Result<T, Error>> + 'static,
    ) {
        self.expect(sent, move |_| vec![Fact::Command(name)]);
    }

    pub fn meddle(&mut self, random: &mut Rng, replays: bool) {
        let (orders, tasks) = (self.host.conveyor("orders").unwrap(), self.host.looper("tasks"));
        let queue = self.host.queue(["inbox", "outbox", "pickup"][random.usize(..3)]);
        let build = orders.command().id(format!("k{}", random.u8(..10)));
        let (workers, buffer) = (Some(random.usize(1..5)), Some(random.usize(..10)));
        match random.u8(..20) {
            0 => self.order("suspend", orders.suspend()),
            1..=3 => self.order("resume", orders.resume()),
            4 => self.order("cancel", build.cancel()),
            5 => self.order("timeout", build.timeout()),
            6 => self.order("peek", orders.command().foreach().peek()),
            7 => self.order("stop the looper", tasks.stop()),
            8 | 9 => self.order("start the looper", tasks.start()),
            10 => self
                .order("tune", tasks.set(LooperChange { workers, buffer, ..Default::default() })),
            11 => self.order("mark", queue.mark_error("a drill")),
            12..=14 => self.order("resolve", queue.resolve_error()),
            15 => {
                drop(queue.clear_mark("a drill"));
                self.order("skip", queue.skip_error());
            }
            16 => self.host.begin_stop(Duration::from_millis(random.u64(..2) * 100)),
            _ if replays => self.order("replay", self.host.scrap().replay()),
            _ => self.order("reschedule", build.ttl(Duration::from_millis(400)).reschedule()),
        }
    }

    /// Clears whatever holds work back. With `cancels`, that includes the builds that are open.
    pub fn clear_the_way(&mut self, stopped: impl Iterator<Item = String>, cancels: bool) {
        let orders = self.host.conveyor("orders").unwrap();
        drop((orders.resume(), self.host.looper("tasks").start()));
        for queue in stopped.map(|name| self.host.queue(&name)) {
            drop((queue.clear_mark("a drill"), queue.skip_error()));
        }
        drop(cancels.then(|| orders.command().foreach().cancel()));
    }
}
