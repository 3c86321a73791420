//! `host conveyor`.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{Method, StatusCode};
use serde_json::value::RawValue;

use super::call::{Call, Fault, parse};
use super::input::{Input, all_of_stdin};
use super::link::{HostArgs, Link, Offline};
use super::send::{Resend, Sender};
use super::terminal::{note, printable};
use super::{Exit, Failure, Outcome, output};
use crate::ConsumerLists;
use crate::api::commands::{MAX_MEMENTO_BYTES, Matched, PeekView};
use crate::api::form::Form;
use crate::api::params::{
    Applied, Builder, ChainEdit, Family, Key, Labelled, Precondition, Priority, Properties, Times,
    Wait,
};

/// How much of a listing is gathered for one write.
const PRINT_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub struct Named {
    /// The conveyor
    name: String,
}

/// A conveyor, and one of its builds.
#[derive(clap::Args)]
pub struct Build {
    #[command(flatten)]
    conveyor: Named,
    #[command(flatten)]
    key: Key,
}

/// A conveyor, and one of its builds or a family of them.
#[derive(clap::Args)]
pub struct Builds {
    #[command(flatten)]
    build: Build,
    #[command(flatten)]
    family: Family,
}

/// Builds that a command is to end.
#[derive(clap::Args)]
pub struct Ended {
    #[command(flatten)]
    builds: Builds,
    #[command(flatten)]
    shown: Precondition,
}

/// What a loader sends along with its control operation.
#[derive(clap::Args)]
pub struct Terms {
    #[command(flatten)]
    times: Times,
    #[command(flatten)]
    priority: Priority,
    #[command(flatten)]
    properties: Properties,
}

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Place a part, or each line of standard input; with --wait, print the product of its build
    #[command(after_help = example!("conveyor part orders --id 7 --label payment 19.90", "conveyor part orders < parts.jsonl"))]
    Part {
        #[command(flatten)]
        builds: Builds,
        #[command(flatten)]
        input: Input,
        #[command(flatten)]
        label: Labelled,
        #[command(flatten)]
        terms: Terms,
        #[command(flatten)]
        applied: Applied,
        #[command(flatten)]
        wait: Wait,
        #[command(flatten)]
        resend: Resend,
    },
    /// Set or delete the part that every new build gets under a label, before its first
    #[command(after_help = example!("conveyor static-part orders --label rate 1.17", "conveyor static-part orders --label rate --delete"))]
    StaticPart {
        #[command(flatten)]
        conveyor: Named,
        #[command(flatten)]
        input: Input,
        #[command(flatten)]
        label: Labelled,
        #[command(flatten)]
        priority: Priority,
        #[command(flatten)]
        properties: Properties,
        /// Delete it
        #[arg(long, conflicts_with_all = ["value", "whole", "property"])]
        delete: bool,
    },
    /// Open a build, even of a closed key; with --wait, print its product
    #[command(after_help = example!("conveyor create orders --id 7 --ttl 15m"))]
    Create {
        #[command(flatten)]
        build: Build,
        #[command(flatten)]
        builder: Builder,
        #[command(flatten)]
        terms: Terms,
        #[command(flatten)]
        wait: Wait,
        #[command(flatten)]
        resend: Resend,
        /// Wait its turn among the parts, as --priority, --property, --wait and --idempotency-key also do
        #[arg(long)]
        in_turn: bool,
    },
    /// Wait for a build's product and print it, opening the build if its key is new
    #[command(after_help = example!("conveyor wait orders --id 7 --wait 30s"))]
    Wait {
        #[command(flatten)]
        build: Build,
        #[command(flatten)]
        terms: Terms,
        #[command(flatten)]
        wait: Wait,
    },
    /// Make scrap of builds
    #[command(after_help = example!("conveyor cancel orders --match 'test-*'"))]
    Cancel(Ended),
    /// Have the time of builds run out now
    #[command(after_help = example!("conveyor timeout orders --id 7"))]
    Timeout(Ended),
    /// Give builds a new deadline or creation time; with neither, they have no deadline any more
    #[command(after_help = example!("conveyor reschedule orders --all --ttl 1h"))]
    Reschedule {
        #[command(flatten)]
        builds: Builds,
        #[command(flatten)]
        times: Times,
    },
    /// Have no limit end builds before --expires, or within --ttl from now; it never shortens
    #[command(after_help = example!("conveyor extend orders --id 7 --ttl 6h"))]
    Extend {
        #[command(flatten)]
        builds: Builds,
        #[command(flatten)]
        times: Times,
    },
    /// Fail if an open build would not take this part; nothing is added
    #[command(after_help = example!("conveyor check-part orders --id 7 --label payment 19.90"))]
    CheckPart {
        #[command(flatten)]
        build: Build,
        #[command(flatten)]
        input: Input,
        #[command(flatten)]
        label: Labelled,
    },
    /// Print whether a build is open, and exit 4 if it is not
    #[command(after_help = example!("conveyor check orders --id 7"))]
    Check(Build),
    /// End a build with this product, ready or not
    #[command(after_help = example!("conveyor complete orders --id 7 '{\"total\":0}'"))]
    Complete {
        #[command(flatten)]
        build: Build,
        #[command(flatten)]
        shown: Precondition,
        #[command(flatten)]
        input: Input,
    },
    /// Make scrap of builds, with this error
    #[command(after_help = example!("conveyor fail orders --id 7 'the customer withdrew'"))]
    Fail {
        #[command(flatten)]
        ended: Ended,
        /// Why
        error: Option<String>,
    },
    /// Add properties to builds, and so to their products
    #[command(after_help = example!("conveyor property orders --id 7 region=eu"))]
    Property {
        #[command(flatten)]
        builds: Builds,
        /// The properties
        #[arg(value_name = "NAME=VALUE", required = true)]
        property: Vec<String>,
    },
    /// Print the product so far of each build; --json adds its counts, properties and times
    #[command(after_help = example!("conveyor peek orders --id 7 --json"))]
    Peek(Builds),
    /// Print the keys of the open builds, oldest first
    #[command(after_help = example!("conveyor ids orders --match 'eu-*'"))]
    Ids(Builds),
    /// Print a copy of each build, which restores on any host
    #[command(after_help = example!("conveyor memento orders --all > builds.jsonl"))]
    Memento(Builds),
    /// Put back the copies that memento printed, in place of any open builds of their keys
    #[command(after_help = example!("conveyor restore orders < builds.jsonl"))]
    Restore {
        #[command(flatten)]
        build: Build,
        /// What memento printed [default: standard input]
        memento: Option<String>,
    },
    /// Store parts without applying them, and let nothing expire
    #[command(after_help = example!("conveyor suspend orders"))]
    Suspend(Named),
    /// Go on after a suspension
    #[command(after_help = example!("conveyor resume orders"))]
    Resume(Named),
    /// Print or set where products go: those of new builds, of one build, or of a family
    #[command(after_help = example!("conveyor results orders audit outbox", "conveyor results orders --id 7 --then review"))]
    Results {
        #[command(flatten)]
        builds: Builds,
        #[command(flatten)]
        chain: ChainEdit,
        #[command(flatten)]
        terms: Terms,
    },
    /// Print or set who is told of scrap
    #[command(after_help = example!("conveyor scraps orders --then alerts"))]
    Scraps {
        #[command(flatten)]
        conveyor: Named,
        #[command(flatten)]
        chain: ChainEdit,
    },
}

/// What a verb is aimed at.
trait Aim {
    fn call(&self, method: Method, verb: &str) -> Call;

    fn get(&self, verb: &str) -> Call {
        self.call(Method::GET, verb)
    }

    fn post(&self, verb: &str) -> Call {
        self.call(Method::POST, verb)
    }
}

impl Aim for Named {
    fn call(&self, method: Method, verb: &str) -> Call {
        Call::node(method, "conveyors", &self.name, verb)
    }
}

impl Aim for Build {
    fn call(&self, method: Method, verb: &str) -> Call {
        self.conveyor.call(method, verb).with(&self.key)
    }
}

impl Aim for Builds {
    fn call(&self, method: Method, verb: &str) -> Call {
        self.build.call(method, verb).with(&self.family)
    }
}

impl Terms {
    fn add_to(&self, call: Call) -> Call {
        call.with(&self.times).with(&self.priority).with(&self.properties)
    }
}

impl Verb {
    pub async fn run(self, place: &HostArgs) -> Outcome {
        let json = place.json;
        place.link(Offline::Fail, async |link| Session { link, json }.run(self).await).await
    }
}

/// The item on a line of a JSON array, as the API lays one out. The last line has none.
fn array_item(line: &[u8]) -> Option<&[u8]> {
    line.trim_ascii_end().get(1..).filter(|item| !item.is_empty() && *item != b"]")
}

struct Session<'a> {
    link: &'a mut Link,
    json: bool,
}

impl Session<'_> {
    async fn run(mut self, verb: Verb) -> Outcome {
        match verb {
            Verb::Part { builds, input, label, terms, applied, wait, resend } => {
                let call =
                    resend.mark(terms.add_to(builds.post("parts")).with(&label).with(&applied));
                if wait.time().is_some() {
                    return self.product(call.with(&wait).body(input.one()?)).await;
                }
                Sender::new(self.link, call, Duration::ZERO)
                    .send_all(input.messages(false)?, self.json)
                    .await
            }
            Verb::StaticPart { conveyor, input, label, priority, properties, delete } => {
                let call = match delete {
                    true => conveyor.call(Method::DELETE, "static-parts"),
                    false => conveyor.post("static-parts").with(&properties).body(input.one()?),
                };
                self.plain(call.with(&label).with(&priority)).await
            }
            Verb::Create { build, builder, terms, wait, resend, in_turn } => {
                let waits = wait.time().is_some();
                let has_terms =
                    terms.priority.priority.is_some() || !terms.properties.property.is_empty();
                let in_turn = in_turn || has_terms || waits || resend.idempotency_key.is_some();
                let call = build.post(if in_turn { "builds" } else { "create" });
                let call = resend.mark(terms.add_to(call).with(&builder).with(&wait));
                if waits { self.product(call).await } else { self.plain(call).await }
            }
            Verb::Wait { build, terms, wait } => {
                self.product(terms.add_to(build.post("wait")).with(&wait)).await
            }
            Verb::Cancel(Ended { builds, shown }) => {
                self.command(&builds, builds.post("cancel").with(&shown)).await
            }
            Verb::Timeout(Ended { builds, shown }) => {
                self.command(&builds, builds.post("timeout").with(&shown)).await
            }
            Verb::Reschedule { builds, times } => {
                self.command(&builds, builds.post("reschedule").with(&times)).await
            }
            Verb::Extend { builds, times } => {
                self.command(&builds, builds.post("extend").with(&times)).await
            }
            Verb::CheckPart { build, input, label } => {
                self.plain(build.post("check-part").with(&label).body(input.one()?)).await
            }
            Verb::Fail { ended: Ended { builds, shown }, error } => {
                let call = builds.post("fail").with(&shown).body(error.unwrap_or_default());
                self.command(&builds, call).await
            }
            Verb::Property { builds, property } => {
                self.command(&builds, builds.post("property").with(&Properties { property })).await
            }
            Verb::Check(build) => {
                let found: Matched = self.link.fetch(&build.get("check")).await?;
                output::report(&found, self.json, found.matched > 0)?;
                Ok(if found.matched > 0 { Exit::Done } else { Exit::NothingThere })
            }
            Verb::Complete { build, shown, input } => {
                self.plain(build.post("complete").with(&shown).body(input.one()?)).await
            }
            Verb::Peek(builds) => self.peek(builds.get("peek")).await,
            Verb::Ids(builds) => self.ids(builds.get("ids")).await,
            Verb::Memento(builds) => {
                self.print_lines(&builds.get("memento"), |line, out| {
                    out.extend(line);
                    Ok(())
                })
                .await
            }
            Verb::Restore { build, memento } => self.restore(&build, memento).await,
            Verb::Suspend(conveyor) => self.plain(conveyor.post("suspend")).await,
            Verb::Resume(conveyor) => self.plain(conveyor.post("resume")).await,
            Verb::Results { builds, chain, terms } => {
                let is_aimed = builds.build.key.id.is_some() || builds.family != Family::default();
                if chain == ChainEdit::default() && !is_aimed {
                    return self.chain(&builds.build.conveyor, |lists| lists.results).await;
                }
                self.plain(terms.add_to(builds.post("results")).with(&chain)).await
            }
            Verb::Scraps { conveyor, chain } if chain == ChainEdit::default() => {
                self.chain(&conveyor, |lists| lists.scraps).await
            }
            Verb::Scraps { conveyor, chain } => {
                self.plain(conveyor.post("scraps").with(&chain)).await
            }
        }
    }

    async fn plain(&mut self, call: Call) -> Outcome {
        output::if_json(&self.link.finish(&call).await?, self.json)
    }

    /// For a family, it prints how many builds that was.
    async fn command(&mut self, builds: &Builds, call: Call) -> Outcome {
        if self.json || builds.build.key.id.is_some() {
            return self.plain(call).await;
        }
        output::line(self.link.fetch::<Matched>(&call).await?.matched).map(|()| Exit::Done)
    }

    async fn product(&mut self, call: Call) -> Outcome {
        let form = if self.json { Form::Json } else { Form::Raw };
        let reply = self.link.send(&call.param("form", form)).await?;
        if reply.status == StatusCode::ACCEPTED {
            let cause = "no product came in time; what was sent is stored";
            return Err(Failure::new(Exit::NothingThere, cause));
        }
        output::value(&reply.bytes().await?).map(|()| Exit::Done)
    }

    /// Prints what `show` makes of each line of the reply, as it comes.
    async fn print_lines(
        &mut self,
        call: &Call,
        show: impl Fn(&[u8], &mut Vec<u8>) -> Outcome<()>,
    ) -> Outcome {
        let (mut reply, mut out) = (self.link.send(call).await?, Vec::new());
        let broken = |fault| Failure::from(fault).note("the listing is not complete");
        while let Some(line) = reply.line().await.map_err(broken)? {
            show(&line, &mut out)?;
            if out.len() >= PRINT_BYTES {
                output::bytes(&out)?;
                out.clear();
            }
        }
        output::bytes(&out).map(|()| Exit::Done)
    }

    async fn peek(&mut self, call: Call) -> Outcome {
        let json = self.json;
        let call = if json { call } else { call.param("form", Form::Base64) };
        let show = |line: &[u8], out: &mut Vec<u8>| {
            let Some(build) = array_item(line) else { return Ok(()) };
            if json {
                out.extend(build);
            } else {
                let PeekView { key, value_base64, error, .. } = parse(build)?;
                let Some(value) = value_base64 else {
                    note(format!("`{key}` has no product yet: {}", error.unwrap_or_default()));
                    return Ok(());
                };
                BASE64_STANDARD.decode_vec(value, out).map_err(Fault::failed)?;
            }
            out.push(b'\n');
            Ok(())
        };
        self.print_lines(&call, show).await
    }

    async fn ids(&mut self, call: Call) -> Outcome {
        let json = self.json;
        let show = |line: &[u8], out: &mut Vec<u8>| {
            match array_item(line) {
                Some(_) if json => out.extend(line.trim_ascii_end()),
                None if json => out.extend(line),
                Some(key) => out.extend((printable(&parse::<String>(key)?) + "\n").as_bytes()),
                None => {}
            }
            Ok(())
        };
        self.print_lines(&call, show).await
    }

    async fn chain(&mut self, conveyor: &Named, pick: fn(ConsumerLists) -> Vec<String>) -> Outcome {
        let lists = self.link.fetch(&conveyor.get("consumers")).await?;
        self.names(&pick(lists))
    }

    fn names(&self, names: &[String]) -> Outcome {
        let lines = || String::from_iter(names.iter().map(|name| printable(name) + "\n"));
        if self.json { output::json(&names) } else { output::bytes(lines().as_bytes()) }?;
        Ok(Exit::Done)
    }

    async fn restore(&mut self, build: &Build, given: Option<String>) -> Outcome {
        let text = given.map_or_else(|| all_of_stdin(MAX_MEMENTO_BYTES), |text| Ok(text.into()))?;
        let values = serde_json::Deserializer::from_slice(&text).into_iter();
        let mementos: Vec<&RawValue> = Result::from_iter(values)
            .map_err(|why| Failure::usage(format!("this is not what `memento` printed: {why}")))?;
        if mementos.is_empty() {
            return Err(Failure::new(Exit::NothingThere, "standard input has no memento"));
        } else if mementos.len() > 1 && build.key.id.is_some() {
            return Err(Failure::usage("`--id` is for one memento, and there are several"));
        }
        for (done, memento) in mementos.iter().enumerate() {
            let call = build.post("restore").body(memento.get().to_owned());
            self.link.send(&call).await.map_err(|fault| match done {
                0 => fault.into(),
                _ => Failure::from(fault).note(format!("the first {done} mementos are restored")),
            })?;
        }
        output::if_json(format!(r#"{{"matched":{}}}"#, mementos.len()).as_bytes(), self.json)
    }
}
