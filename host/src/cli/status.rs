//! `host status`.

use http::Method;

use super::call::Call;
use super::link::{HostArgs, Offline};
use super::table::counted;
use super::terminal::printable;
use super::{Outcome, output, table};
use crate::api::params::QueueChoice;
use crate::client::requests::host_command;
use crate::{ClusterStatus, HostStatus, NodeState, NodeStatus, PartitionState, PartitionStatus};

/// How many of the queues that puts have made are shown to people.
const QUEUES_SHOWN: usize = 100;

/// Show each node's books and state, and the command that mends what is halted
#[derive(clap::Args)]
#[command(after_help = example!("status", "status --url http://127.0.0.1:8640 --json"))]
pub struct Status {
    #[command(flatten)]
    queues: QueueChoice,
    #[command(flatten)]
    place: HostArgs,
}

impl Status {
    pub async fn run(self) -> Outcome {
        let Self { mut queues, place } = self;
        queues.max_queues = queues.max_queues.or((!place.json).then_some(QUEUES_SHOWN));
        let body =
            place.ask(Offline::Open, &Call::new(Method::GET, "status").with(&queues)).await?;
        output::reply(&body, place.json, |status| describe(&status, &place))
    }
}

fn describe(status: &crate::Status, place: &HostArgs) -> String {
    let mut lines = vec![table::books(&status.nodes, true)];
    if status.queues_left_out > 0 {
        let more = counted(status.queues_left_out as u64, "more queue");
        lines.push(format!("and {more}; `--max-queues` or `--contains` shows them"));
    }
    for node in &status.nodes {
        lines.extend(advice(node, place).iter().map(|line| printable(line)));
    }
    let pieces = status.nodes.iter().map(|node| node.scrap).sum();
    if pieces > 0 {
        let see = place.aim("host scrap summary");
        lines.push(printable(&format!("{} of scrap: see `{see}`", counted(pieces, "piece"))));
    }
    lines.extend(status.cluster.iter().flat_map(cluster));
    lines.extend(status.disk.filter(|disk| disk.full).map(|disk| disk.problem()));
    lines.join("\n")
}

/// A row for each host, and a line for each partition that is not working.
fn cluster(cluster: &ClusterStatus) -> Vec<String> {
    let ClusterStatus { name, hosts, partitions, .. } = cluster;
    let is_working = |it: &&PartitionStatus| it.state == PartitionState::Working;
    let (working, others): (Vec<_>, Vec<_>) = partitions.iter().partition(is_working);
    let (count, all) = (working.len(), counted(partitions.len() as u64, "partition"));
    let rows = hosts.iter().map(|HostStatus { name, answers, partitions, lag, .. }| {
        let state = match answers {
            true if *name == cluster.host => "this one",
            true => "running",
            false => "unreachable",
        };
        vec![name.clone(), state.into(), partitions.to_string(), lag.to_string()]
    });
    let table = table::render(&["host", "state", "partitions", "lag"], rows);
    let problems =
        others.into_iter().map(|PartitionStatus { number, state, lag, problem, .. }| {
            let state = format!("{state:?}").to_lowercase();
            let problem = problem.as_ref().map(|it| format!(": {it}")).unwrap_or_default();
            format!("partition {number} is {state}, with a lag of {lag}{problem}")
        });
    let mut lines = vec![format!("\ncluster `{name}`: {count} of {all} working"), table];
    let runners = hosts.iter().filter(|host| !host.sources.is_empty());
    let runners = runners.map(|it| format!("{} runs {}", it.name, it.sources.join(", ")));
    lines.extend(runners.chain(problems).chain(cluster.problem.clone()).map(|it| printable(&it)));
    lines
}

/// A node's problem, how to look at it, and how to mend it.
fn advice(node: &NodeStatus, place: &HostArgs) -> Vec<String> {
    let suspended = (node.state == NodeState::Suspended)
        .then(|| format!("{} `{}`: a command has suspended it", node.kind, node.name));
    let see = (node.halted + node.failing > 0).then(|| {
        format!("  see:  {}", place.aim(&host_command("messages", &node.name, " --failing")))
    });
    let mend = node.mend.as_ref().map(|mend| format!("  mend: {}", place.aim(mend)));
    match table::problem(node).or(suspended) {
        Some(problem) => [problem].into_iter().chain(see).chain(mend).collect(),
        None => Vec::new(),
    }
}
