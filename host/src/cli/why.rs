//! `host why`.

use http::Method;

use super::call::{Call, parse};
use super::inspect::{or_dash, value_of};
use super::link::{HostArgs, Offline};
use super::table::{self, counted};
use super::terminal::{cut_to, printable};
use super::{Exit, Outcome, output};
use crate::api::params::{BuildChoice, PageSize};
use crate::{BuildPage, BuildView, Holding, KeyState, Side, Whereabouts};

/// How much of a part's value is shown.
const VALUE_CHARS: usize = 200;

/// Say what has become of a key, or without one, list the oldest open builds
#[derive(clap::Args)]
#[command(after_help = example!("why invoices 536365", "why invoices --missing payment"))]
pub struct Why {
    /// Its name in the config
    conveyor: String,
    /// The key of the build
    #[arg(allow_negative_numbers = true, conflicts_with_all = ["contains", "missing", "from", "max"])]
    key: Option<String>,
    #[command(flatten)]
    choice: BuildChoice,
    #[command(flatten)]
    size: PageSize,
    #[command(flatten)]
    place: HostArgs,
}

impl Why {
    pub async fn run(self) -> Outcome {
        let call = |verb| Call::node(Method::GET, "conveyors", &self.conveyor, verb);
        let ask = async |call| self.place.ask(Offline::Fail, &call).await;
        let (body, text, is_nothing) = if let Some(key) = &self.key {
            let body = ask(call("why").param("id", key)).await?;
            let why: crate::Why = parse(&body)?;
            (
                body,
                describe(&why, &self.place),
                why.state == KeyState::Unknown && why.places.is_empty(),
            )
        } else {
            let body = ask(call("builds").with(&self.choice).with(&self.size)).await?;
            let page: BuildPage = parse(&body)?;
            (body, list(&page), page.builds.is_empty())
        };
        if self.place.json { output::value(&body) } else { output::line(text) }?;
        Ok(if is_nothing { Exit::NothingThere } else { Exit::Done })
    }
}

fn list(BuildPage { builds, matched, next }: &BuildPage) -> String {
    let all = counted(*matched as u64, "open build");
    if builds.is_empty() {
        return all;
    }
    let rows = builds.iter().map(|build| {
        let (key, parts, opened) = (build.key.clone(), build.parts, build.created.clone());
        let deadline = build.deadline.as_deref().unwrap_or("-").to_owned();
        vec![key, parts.to_string(), or_dash(&build.missing.join(", ")).into(), opened, deadline]
    });
    let next = next.map(|from| format!("; `--from {from}` shows the next")).unwrap_or_default();
    let table = table::render(&["key", "parts", "missing", "opened", "deadline"], rows);
    format!("{table}\n{all}{next}")
}

/// A time, and how far that is from now.
fn moment(time: &str) -> String {
    let Ok(then) = time.parse::<jiff::Timestamp>() else { return time.to_owned() };
    let ahead = then.duration_since(jiff::Timestamp::now());
    match table::age(ahead.unsigned_abs()) {
        span if ahead.is_negative() => format!("{time}, {span} ago"),
        span => format!("{time}, in {span}"),
    }
}

/// Each line with its heading.
type Lines = Vec<(&'static str, String)>;

fn of_build(BuildView { brief, ready, counts, seen, .. }: &BuildView) -> Lines {
    let deadline = brief.deadline.as_ref().zip(brief.limit);
    let deadline = deadline.map(|(time, limit)| format!("{} ({})", moment(time), limit.as_str()));
    let labels = Vec::from_iter(counts.iter().map(|(label, count)| format!("{count} {label}")));
    let mut lines = vec![
        ("opened", moment(&brief.created)),
        ("deadline", deadline.unwrap_or_else(|| "none".into())),
        ("version", brief.version.clone()),
        ("ready", format!("when {ready}")),
        ("parts", if labels.is_empty() { "none".into() } else { labels.join(", ") }),
    ];
    lines.extend(seen.iter().map(|part| {
        let (time, value) = (part.time.as_deref().unwrap_or_default(), value_of(part));
        ("", format!("{time}  {}  {}", part.label, cut_to(VALUE_CHARS, value)))
    }));
    let more = (counts.values().sum::<u32>() as usize).saturating_sub(seen.len());
    lines.extend((more > 0).then(|| ("", format!("and {more} more"))));
    lines
}

fn of_place(found: &Whereabouts, place: &HostArgs) -> Lines {
    let Whereabouts { node, kind, count, .. } = found;
    let heading = match found.side {
        Side::Before => "before",
        Side::Here => "here",
        Side::After => "after",
    };
    let what = match found.holds {
        Holding::Messages => counted(*count, "message"),
        Holding::Build => format!("an open build of {}", counted(*count, "part")),
        Holding::Scrap => format!("{} of scrap", counted(*count, "piece")),
    };
    let problem = found.problem.as_ref().map(|it| format!(": {it}")).unwrap_or_default();
    let mut lines = vec![(heading, format!("the {kind} `{node}` has {what}{problem}"))];
    let see = found.scrap.as_ref().map(|scrap| format!("host scrap show {}", scrap.id));
    lines.extend(see.map(|see| ("", format!("see:  {}", place.aim(&see)))));
    lines.extend(found.mend.as_ref().map(|mend| ("", format!("mend: {}", place.aim(mend)))));
    lines
}

fn describe(why: &crate::Why, place: &HostArgs) -> String {
    let places = why.places.iter().flat_map(|found| of_place(found, place));
    let lines = why.build.iter().flat_map(of_build).chain(places);
    let lines = lines.map(|(heading, text)| format!("  {heading:10}{text}"));
    let head = format!("`{}` at `{}`: {}", why.key, why.conveyor, why.summary);
    Vec::from_iter([head].into_iter().chain(lines).map(|line| printable(&line))).join("\n")
}
