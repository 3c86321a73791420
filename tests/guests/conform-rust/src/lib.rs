//! Every role and hook, as tests/languages/conformance.rs expects them.

use std::time::Duration;

use millrace_guest::*;

#[inline(never)]
fn explode(value: &[u8]) {
    assert!(value.is_empty(), "told to explode");
}

struct Configured {
    greeting: String,
    about: String,
    held: u32,
}

impl Start for Configured {
    fn start(settings: &mut Settings) -> Result<Self> {
        let config: serde_json::Value = settings.config()?;
        let greeting = config["greeting"].as_str().ok_or("`greeting` is missing")?.to_owned();
        let [node, need] =
            [settings.get("node"), settings.need("login")].map(|it| it.unwrap_or(""));
        let about = format!("{greeting}|{node}|{need}");
        settings.ask_for_batches(100);
        Ok(Self { greeting, about, held: 0 })
    }
}

impl Stage for Configured {
    fn process(&mut self, message: &Message, out: &mut Output) -> Result {
        match message.bytes() {
            b"drop" => {}
            b"twice" => ["1", "2"].iter().try_for_each(|it| out.emit(it).map(drop))?,
            b"route" => _ = out.emit("routed")?.key("").label("new").property("q", "é").to("other"),
            b"describe" => {
                let (key, label, id) = (message.key(), message.label(), message.id());
                let (time, property) = (message.time(), message.property("p").unwrap_or(""));
                out.emit(format_args!("{key}|{label}|{id}|{time}|{property}"))?;
            }
            b"settings" => _ = out.emit(&self.about)?,
            b"json" => _ = out.emit(json!({ "key": message.key() }))?,
            b"fail" => {
                out.emit("lost")?;
                return Err(Error::failed("told to fail"));
            }
            b"retry" => return Err(Error::retry("told to retry").after(Duration::from_millis(250))),
            b"unavailable" => return Err(Error::unavailable("told to wait")),
            b"bug" => explode(std::hint::black_box(message.bytes())),
            b"log" => {
                warn!("noted");
                info!("printed");
            }
            b"hold" => self.held += 1,
            value => _ = out.emit(value)?,
        }
        Ok(())
    }
}

impl Finish for Configured {
    fn finish(&mut self, out: &mut Output) -> Result<Progress> {
        if self.held == 0 {
            return Ok(Progress::Done);
        }
        out.emit(format_args!("held {}", self.held))?;
        self.held -= 1;
        Ok(Progress::More)
    }
}

impl Attempt for Configured {
    fn attempt(&mut self, number: u32) -> Result<String> {
        match number {
            1 => Err("not yet".into()),
            2 => Err(Error::failed("never")),
            _ => Ok(self.greeting.clone()),
        }
    }
}

#[derive(Default)]
struct Join {
    text: String,
    ready: bool,
    deadline: Option<i64>,
}

impl Join {
    fn note(&mut self, what: &str) -> Result {
        self.text += &format!("[{what}]");
        Ok(())
    }

    fn unspoiled(&self) -> Result<&str> {
        if self.text == "spoil" { Err("told to spoil".into()) } else { Ok(&self.text) }
    }
}

impl Builder for Join {
    type Config = Configured;

    fn accept(&mut self, part: &Message, _: &Context<Configured>) -> Result {
        match part.text()? {
            "refuse" => return Err(Error::refuse("told to refuse")),
            "fail" => return Err(Error::failed("told to fail")),
            "bug" => explode(std::hint::black_box(part.bytes())),
            "ready" => self.ready = true,
            "deadline" => self.deadline = Some(part.time() + 5),
            text => self.text += text,
        }
        Ok(())
    }

    fn accept_static(&mut self, part: &Message, _: &Context<Configured>) -> Result {
        self.note(part.text()?)
    }

    fn create(&mut self, _: &Message, _: &Context<Configured>) -> Result {
        self.note("created")
    }

    fn add_properties(&mut self, event: &Message, _: &Context<Configured>) -> Result {
        self.note(event.property("p").unwrap_or(""))
    }

    fn is_ready(&self, _: &Context<Configured>) -> bool {
        self.ready
    }

    fn deadline(&self, _: &Context<Configured>) -> Option<i64> {
        self.deadline
    }

    fn build(&self, context: &Context<Configured>) -> Result<impl Value> {
        Ok(format!("{} {}={}", context.config.greeting, context.key, self.unspoiled()?))
    }
}

impl Timeout for Join {
    fn on_timeout(&mut self, now: i64, _: &Context<Configured>) -> Result<Decision> {
        Ok(match self.unspoiled()? {
            "finish" => Decision::Finish,
            "extend" => Decision::Extend(now + 10),
            _ => Decision::Expire,
        })
    }
}

impl Snapshot for Join {
    fn save(&self) -> Result<Vec<u8>> {
        Ok(self.text.clone().into())
    }

    fn load(state: &[u8]) -> Result<Self> {
        Ok(Self { text: str::from_utf8(state)?.into(), ..Self::default() })
    }
}

fn is_ready(build: &BuildState) -> Result<bool> {
    if build.property("p") == Some("fail") {
        return Err(format!("told to fail {}", build.key).into());
    }
    Ok(match build.count("a") {
        1 => build.product()? == b"yes",
        count => (count, build.created, build.updated, build.deadline) == (2, 1, 2, Some(3)),
    })
}

fn matches(key: &str) -> Result<bool> {
    if key == "bad" { Err("told to fail".into()) } else { Ok(key.starts_with('é')) }
}

fn consume(product: &Message) -> Result {
    match product.text()? {
        "ok" => Ok(()),
        text => Err(Error::retry(format!("{}={text}", product.key()))),
    }
}

#[derive(serde::Deserialize)]
struct Callback {}

impl ScrapConsumer for Callback {
    fn consume_scrap(&mut self, scrap: &Scrap) -> Result {
        match scrap {
            Scrap { attempts: 0, node, key, reason, error, .. } => {
                Err(format!("{node}|{key}|{reason}|{error}").into())
            }
            _ => Ok(()),
        }
    }

    fn cancels(&mut self, failure: &Scrap) -> bool {
        failure.attempts >= 2
    }
}

fn fetch(cursor: Option<&str>, page: &mut Page) -> Result<Progress> {
    if cursor == Some("down") {
        return Err(Error::unavailable("told to wait"));
    }
    for n in cursor.unwrap_or("0").parse::<u32>()? + 1..=5 {
        let task = page.push(&n.to_string(), format_args!("task {n}"))?;
        task.key(&format!("k{n}")).label("job").property("p", "v");
    }
    Ok(Progress::Done)
}

export_stage!(Configured: Finish);
export_builder!(Join: Timeout + Snapshot);
export_ready_predicate!(fn is_ready);
export_key_filter!(fn matches);
export_result_consumer!(fn consume);
export_scrap_consumer!(Callback);
export_task_source!(fn fetch);
export_attempt!(Configured);
