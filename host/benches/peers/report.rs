//! Takes medians, and prints them as a Markdown table.

use std::time::{Duration, Instant};

pub const RUNS: usize = 3;

/// A row that others are compared with.
#[derive(Clone, Copy)]
pub struct Figure {
    pub name: &'static str,
    pub per_second: f64,
}

pub fn heading(group: &str) {
    println!(
        "\n### {group}\n\n| Workload | Result | Against | Ratio | Target |\n|---|--:|---|--:|--:|"
    );
}

pub fn timed(work: impl FnOnce()) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}

pub fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

/// The median of the times that `run` reports.
pub fn median_of_runs(mut run: impl FnMut() -> Duration) -> Duration {
    median((0..RUNS).map(|_| run()).collect())
}

/// The median rate of `run`, which does `count` things and reports the time that they took.
pub fn rate(name: &'static str, count: usize, run: impl FnMut() -> Duration) -> Figure {
    Figure { name, per_second: count as f64 / median_of_runs(run).as_secs_f64() }
}

pub fn row(name: &str, result: &str, against: &str, ratio: f64, target: Option<f64>) {
    let verdict =
        |target| if ratio >= target { format!("{target}x") } else { format!("{target}x, missed") };
    println!(
        "| {name} | {result} | {against} | {ratio:.2}x | {} |",
        target.map(verdict).unwrap_or_default()
    );
}

/// With three significant digits, which are as many as repeat from run to run.
pub fn whole(number: f64) -> indicatif::HumanCount {
    let unit = 10f64.powf((number.log10().floor() - 2.0).max(0.0));
    indicatif::HumanCount(((number / unit).round() * unit) as u64)
}

impl Figure {
    fn result(&self) -> String {
        format!("{}/s", whole(self.per_second))
    }

    pub fn show(self) -> Self {
        println!("| {} | {} | | | |", self.name, self.result());
        self
    }

    pub fn against(self, peer: Self, target: impl Into<Option<f64>>) -> Self {
        row(self.name, &self.result(), peer.name, self.per_second / peer.per_second, target.into());
        self
    }
}
