//! `host top`.

use std::collections::HashMap;
use std::io::{self, Write};
use std::num::NonZeroU64;
use std::time::Duration;

use console::Term;
use http::Method;
use serde::Serialize;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::call::Call;
use super::link::{HostArgs, Link, Offline};
use super::terminal::printable;
use super::{Exit, Outcome, output, table};
use crate::settings::parse_interval;
use crate::{NodeKind, NodeState, NodeStatus, Status};

/// How many of the queues that puts have made it follows.
const MAX_QUEUES: usize = 100;
const HOME: &str = "\x1b[H";
const CLEAR_LINE: &str = "\x1b[2K";
const CLEAR_BELOW: &str = "\x1b[J";

/// Show each node's rates, backlog, oldest age and errors, live
#[derive(clap::Args)]
#[command(after_help = example!("top", "top --interval 5s --count 1 --json"))]
pub struct Top {
    /// The time between two looks, over which the rates are taken
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = parse_interval)]
    interval: Duration,
    /// Exit after this many tables
    #[arg(long, value_name = "N")]
    count: Option<NonZeroU64>,
    #[command(flatten)]
    place: HostArgs,
}

/// A node over one interval.
#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    kind: NodeKind,
    state: NodeState,
    received_per_second: f64,
    passed_per_second: f64,
    scrapped_per_second: f64,
    errors_per_second: f64,
    backlog: u64,
    oldest_seconds: Option<f64>,
    open_builds: Option<usize>,
    errors: u64,
    scrap: u64,
}

fn rows<'a>(before: &Status, now: &'a Status) -> Vec<Row<'a>> {
    let seconds = now.since(&before.time).unwrap_or_default().as_secs_f64();
    let earlier: HashMap<_, _> = before.nodes.iter().map(|node| (&node.name, node)).collect();
    let row = |node: &'a NodeStatus| {
        let rate = |count: fn(&NodeStatus) -> u64| {
            let earlier = earlier.get(&node.name).filter(|_| seconds > 0.0);
            earlier.map_or(0.0, |it| count(node).saturating_sub(count(it)) as f64 / seconds)
        };
        Row {
            name: &node.name,
            kind: node.kind,
            state: node.state,
            received_per_second: rate(|it| it.books.received),
            passed_per_second: rate(|it| it.books.passed),
            scrapped_per_second: rate(|it| it.books.scrapped),
            errors_per_second: rate(|it| it.errors),
            backlog: node.backlog,
            oldest_seconds: now.age_at(node).map(|age| age.as_secs_f64()),
            open_builds: node.open_builds,
            errors: node.errors,
            scrap: node.scrap,
        }
    };
    now.nodes.iter().map(row).collect()
}

fn render(rows: &[Row<'_>]) -> String {
    let headings = "node state in/s out/s backlog oldest builds errors errors/s scrap";
    let rate = |rate: f64| format!("{rate:.*}", usize::from(0.0 < rate && rate < 10.0));
    let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".into());
    let cells = rows.iter().map(|row| {
        vec![
            row.name.to_owned(),
            row.state.to_string(),
            rate(row.received_per_second),
            rate(row.passed_per_second),
            row.backlog.to_string(),
            or_dash(row.oldest_seconds.map(|age| table::age(Duration::from_secs_f64(age)))),
            or_dash(row.open_builds.map(|open| open.to_string())),
            row.errors.to_string(),
            rate(row.errors_per_second),
            row.scrap.to_string(),
        ]
    });
    table::render(&Vec::from_iter(headings.split(' ')), cells)
}

fn problems(status: &Status) -> impl Iterator<Item = String> {
    let disk = status.disk.filter(|disk| disk.full).map(|disk| disk.problem());
    let nodes = status.nodes.iter().filter_map(table::problem);
    disk.into_iter().chain(nodes).map(|line| printable(&line))
}

/// Draws over the last table. Where not all fits, the nodes that need someone come first.
fn draw(terminal: &Term, mut rows: Vec<Row<'_>>, status: &Status) -> io::Result<()> {
    let (height, width) = terminal.size();
    let problems = Vec::from_iter(problems(status).take(usize::from(height) / 4));
    let room = usize::from(height).saturating_sub(problems.len() + 3);
    let left_out = status.queues_left_out + rows.len().saturating_sub(room);
    if rows.len() > room {
        rows.sort_by_key(|row| {
            let is_well = matches!(row.state, NodeState::Running | NodeState::Ended);
            (is_well, row.backlog == 0, row.received_per_second == 0.0)
        });
        rows.truncate(room);
    }
    let (table, more) = (render(&rows), (left_out > 0).then(|| format!("and {left_out} more")));
    let mut screen = HOME.to_owned();
    for line in table.lines().chain(more.iter().chain(&problems).map(String::as_str)) {
        screen += &format!("{CLEAR_LINE}{}\n", console::truncate_str(line, width.into(), "…"));
    }
    let mut stdout = io::stdout().lock();
    write!(stdout, "{screen}{CLEAR_BELOW}").and_then(|()| stdout.flush())
}

impl Top {
    fn show(&self, before: &Status, now: &Status) -> Outcome<()> {
        let (rows, terminal) = (rows(before, now), Term::stdout());
        if self.place.json {
            output::json(&serde_json::json!({ "time": now.time, "nodes": rows }))
        } else if terminal.is_term() && self.count.is_none() {
            draw(&terminal, rows, now).map_err(output::failure)
        } else {
            let lines = [render(&rows)].into_iter().chain(problems(now));
            output::line(lines.map(|line| line + "\n").collect::<String>())
        }
    }

    pub async fn run(self) -> Outcome {
        self.place.link(Offline::Fail, async |link| self.follow(link).await).await
    }

    async fn follow(&self, link: &mut Link) -> Outcome {
        let call = Call::new(Method::GET, "status").param("max_queues", MAX_QUEUES);
        let mut before = link.fetch(&call).await?;
        let mut looks = interval_at(Instant::now() + self.interval, self.interval);
        looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        for _ in 0..self.count.map_or(u64::MAX, NonZeroU64::get) {
            looks.tick().await;
            let now = link.fetch(&call).await?;
            self.show(&before, &now)?;
            before = now;
        }
        Ok(Exit::Done)
    }
}
