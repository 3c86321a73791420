//! What a seed fixes before a run begins: the graph, and each token's key and temper.
//!
//! ```text
//! puts, looper, source -> inbox -> split -> (check | left, right) -> orders -> (outbox) -> door
//!                                    `-> pickup -> leases            ^ parts
//! ```
//! The looper and the source may skip the inbox, and `door` needs the retry `gate`. If `split` has
//! state, it lists there each token that it sees.

use fastrand::Rng;

use super::history::Token;

/// A fault planted around the product, which the checker must catch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    LyingSync,
    ForgottenIds,
    ForgottenState,
    EarlyPosition,
    ReversedOutputs,
}

/// How a worker treats a token, each time that it sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Temper {
    Mild,
    Fails,
    Traps,
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub seed: u64,
    pub bug: Option<Bug>,
    pub config: String,
    /// How many tokens each origin has.
    pub tokens: u32,
    /// How many parts make a build.
    pub parts: usize,
    /// Whether the graph promises to keep the order of each origin's tokens of one key.
    pub keeps_order: bool,
    /// Whether a key can have several builds.
    pub reopens: bool,
    /// Whether the operator replays scrap, which takes it out of its order and reopens its key.
    pub replays: bool,
    /// The origins whose tokens `split` lists in its state. None, if it has no state.
    pub listed: Vec<char>,
    /// One in this many tokens is bad for each worker.
    rarity: u32,
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn work(random: &mut Rng, keeps_order: bool) -> String {
    let order = ["input", "key", "none"][random.usize(..if keeps_order { 2 } else { 3 })];
    format!(
        "workers = {}\nbuffer = {}\norder = '{order}'\n{}\n\
         retry = {{ attempts = 'forever', delay = '20ms', max_delay = '300ms' }}",
        random.u8(1..=3),
        pick(random, &[0, 2, 8, 1000]),
        pick(random, &["", "", "", "rate = '2000/s'"]),
    )
}

/// The same `work`, less the settings that state decides.
fn with_state(work: &str, scope: &str) -> String {
    let is_decided =
        |line: &str| line.starts_with("order") || (scope == "stage" && line.starts_with("workers"));
    let kept = Vec::from_iter(work.lines().filter(|line| !is_decided(line)));
    format!("state = '{scope}'\n{}", kept.join("\n"))
}

fn queue(random: &mut Rng) -> String {
    format!(
        "remember = '1000d'\n{}\n{}",
        pick(random, &["on_failure = 'halt'", "on_failure = 'scrap'"]),
        pick(random, &["", "", "max_messages = 6"]),
    )
}

impl Scenario {
    pub fn new(seed: u64, bug: Option<Bug>) -> Self {
        let random = &mut Rng::with_seed(seed);
        let (keeps_order, reopens, parts) = (random.u8(..4) > 0, random.bool(), random.usize(2..6));
        let [tasks, split, check, right, door] = [(); 5].map(|()| work(random, keeps_order));
        let state = pick(random, &[None, None, Some("key"), Some("stage")]);
        let split = state.map_or(split.clone(), |scope| with_state(&split, scope));
        let (inbox, outbox) = (queue(random), queue(random));
        let stage =
            |name, work| format!("[stages.{name}]\nplugin = 'work'\nto = 'orders'\n{work}\n");
        let (after_split, stages) = match random.u8(..3) {
            0 => ("'orders'", String::new()),
            1 if !keeps_order => {
                ("{ any = ['left', 'right'] }", stage("left", check) + &stage("right", right))
            }
            _ => ("'check'", stage("check", check)),
        };
        let (after_orders, outbox) = match random.u8(..3) {
            0 => ("door", String::new()),
            _ => ("outbox", format!("[queues.outbox]\nto = 'door'\n{outbox}")),
        };
        let [after_tasks, after_feed] =
            [(); 2].map(|()| pick(random, &["inbox", "split", "orders"]));
        let choices: [&[&str]; 6] = [
            &["", "builder = 'join'", "builder = 'join'"],
            &["", "ttl = '300ms'", "ttl = '5s'\npostpone = true", "idle = '200ms'"],
            &["on_timeout = 'scrap'", "on_timeout = 'emit'"],
            &["", "", "", "max_open = 3"],
            &["", "", "order = 'priority'"],
            &[if reopens { "late = 'reopen'" } else { "" }],
        ];
        let orders = choices.map(|choices| pick(random, choices)).join("\n");
        let config = format!(
            "plugins = {{ count.path = 'count', work.path = 'work', join.path = 'join', knock.path = 'knock' }}
[retries.gate]\nplugin = 'knock'\ndelay = '30ms'
[loopers.tasks]\nplugin = 'count'\n{}\nlimit = {}\nidle = '100ms'\nto = '{after_tasks}'\n{tasks}
[sources.feed]\nplugin = 'count'\nto = '{after_feed}'
[queues.inbox]\nto = 'split'\n{inbox}
[stages.split]\nplugin = 'work'\nto = {{ default = {after_split}, aside = 'pickup' }}\n{split}
{stages}[queues.pickup]\n{}
[conveyors.orders]\nready.count = {parts}\nremember = '1000d'\nto = '{after_orders}'\n{orders}
{outbox}
[sinks.door]\nplugin = 'work'\nneeds = 'gate'\n{door}",
            pick(random, &["", "task = 'work'"]),
            random.u8(1..10),
            pick(random, &["", "max_messages = 4"]),
        );
        // Many short runs try more graphs than a few long ones would.
        let tokens = if random.u8(..12) == 0 { random.u32(10..40) } else { random.u32(2..7) };
        let rarity = pick(random, &[12, 50, u32::MAX]);
        let replays = random.u8(..3) == 0;
        let origins = [('p', "inbox"), ('q', "inbox"), ('l', after_tasks), ('s', after_feed)];
        let listed = origins.into_iter().filter(|(_, next)| state.is_some() && *next != "orders");
        let listed = listed.map(|(origin, _)| origin).collect();
        Self { seed, bug, config, tokens, parts, keeps_order, reopens, replays, listed, rarity }
    }

    fn dice(&self, token: Token, purpose: &str) -> Rng {
        let salt = purpose.bytes().fold(token.origin as u64, |salt, it| salt * 31 + u64::from(it));
        Rng::with_seed(self.seed << 40 ^ salt << 8 ^ u64::from(token.number))
    }

    /// Neighbours share keys, across origins. A key that begins with `a` is set aside for pickup.
    pub fn key(&self, token: Token) -> String {
        let mut dice = self.dice(Token { number: token.number / 2, ..token }, "key");
        match dice.u8(..5) {
            0 => format!("a{}", dice.u8(..2)),
            _ => format!("k{}", token.number / 2 + dice.u32(..2) * 100),
        }
    }

    /// A few values are long enough to be stored in pieces.
    pub fn value(&self, token: Token) -> String {
        let padding = if self.dice(token, "size").u32(..600) == 0 { 70_000 } else { 1 };
        format!("{token:?}{}", " ".repeat(padding))
    }

    pub fn temper(&self, token: Token, node: &str) -> Temper {
        match self.dice(token, node).u64(..2 * u64::from(self.rarity)) {
            0 => Temper::Fails,
            1 => Temper::Traps,
            _ => Temper::Mild,
        }
    }
}
