//! `host status`.

use http::Method;

use super::call::{Call, parse};
use super::link::{HostArgs, Offline};
use super::table::counted;
use super::terminal::printable;
use super::{Exit, Outcome, output, table};
use crate::api::params::QueueChoice;
use crate::runtime::host_command;
use crate::{ClusterStatus, NodeState, NodeStatus, PartitionState, PartitionStatus};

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
        place
            .link(Offline::Open, async |link| {
                let body = link.finish(&Call::new(Method::GET, "status").with(&queues)).await?;
                if place.json {
                    return output::if_json(&body, true);
                }
                output::line(describe(&parse(&body)?, &place)).map(|()| Exit::Done)
            })
            .await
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
    let mut rows = vec![["host", "state", "partitions", "lag"].map(str::to_owned).to_vec()];
    for host in hosts {
        let state = match host.answers {
            true if host.name == cluster.host => "this one",
            true => "running",
            false => "unreachable",
        };
        rows.push(vec![
            host.name.clone(),
            state.into(),
            host.partitions.to_string(),
            host.lag.to_string(),
        ]);
    }
    let problems =
        others.into_iter().map(|PartitionStatus { number, state, lag, problem, .. }| {
            let state = format!("{state:?}").to_lowercase();
            let problem = problem.as_ref().map(|it| format!(": {it}")).unwrap_or_default();
            format!("partition {number} is {state}, with a lag of {lag}{problem}")
        });
    let mut lines =
        vec![format!("\ncluster `{name}`: {count} of {all} working"), table::render(&rows)];
    let runners = hosts.iter().filter(|host| !host.sources.is_empty());
    lines.extend(
        runners.map(|it| printable(&format!("{} runs {}", it.name, it.sources.join(", ")))),
    );
    lines.extend(problems.chain(cluster.problem.clone()).map(|line| printable(&line)));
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
