//! The config's JSON Schema, for editors.
//!
//! It has the keys and their types. Which keys go together, and what names refer to, is left to the
//! reader. `tests/manual/schema.rs` holds the two together.

mod shapes;

use serde_json::{Value, json};

use self::shapes::*;
use super::read::{
    MAX_BUFFER, MAX_CONNECTIONS, MAX_COUNT, MAX_FETCH, MAX_PARTITIONS, MAX_QUEUE, MAX_REPLICAS,
};
use crate::engine::settings::MAX_WORKERS;

/// The JSON Schema of `host.toml`, in draft 7, which editors know best.
#[rustfmt::skip]
pub fn schema() -> String {
    let mut schema = table([
        ("data", either([text(), json!({ "const": false })]), "The data folder, or false to store nothing. Default: \"data\"."),
        ("listen", text(), "The IP address and port of the HTTP API and the dashboard, such as \"127.0.0.1:8640\"."),
        ("token", text(), "The API's bearer token. By default one is made, and kept in the data folder."),
        ("zone", text(), "The time zone in which templates write a time, such as \"Europe/London\". Default: UTC."),
        ("plugins", map(plugin()), "WASM components, by name."),
        ("sources", map(source()), "Nodes that read files, standard input, webhooks, NATS or a plugin's tasks."),
        ("stages", map(stage()), "Nodes that turn each message into any number, with a plugin or jq."),
        ("conveyors", map(conveyor()), "Nodes that assemble parts by key into products."),
        ("queues", map(queue()), "Nodes that keep messages in order until they are delivered or taken."),
        ("loopers", map(looper()), "Nodes that pull tasks from a plugin or a table as there is room for them."),
        ("sinks", map(sink()), "Nodes that deliver to files, standard output, HTTP, SQL, NATS or a plugin."),
        ("retries", map(retry()), "Attempts that are made until one succeeds, and that nodes can wait for with `needs`."),
        ("cluster", cluster(), "The hosts that share each node that has `shared = true`."),
    ]);
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "A Millrace config".into();
    schema["definitions"] = json!({ "rule": rule_definition() });
    format!("{schema:#}\n")
}

#[rustfmt::skip]
fn plugin() -> Value {
    let allow = table([
        ("http", list(text()), "Each HOST or HOST:PORT that it may send requests to."),
        ("read", list(text()), "Folders that it may read."),
        ("write", list(text()), "Folders that it may read and write."),
        ("env", list(text()), "The names of the environment variables that it may read."),
    ]);
    requiring(&["path"], table([
        ("path", text(), "The component's file, absolute or from the config's folder."),
        ("config", map(json!({})), "A table, which the plugin gets as JSON."),
        ("limits", limits(), "What each instance may use."),
        ("allow", allow, "What it may reach, by default nothing. Builders and predicates get no grants."),
    ]))
}

#[rustfmt::skip]
fn source() -> Value {
    let hmac = requiring(&["header", "secret"], table([
        ("header", text(), "The header that holds the signature."),
        ("secret", text(), "The key, such as \"${SECRET}\"."),
    ]));
    let dedupe = table([
        ("field", text(), "The field that holds the sender's id."),
        ("header", text(), "The header that holds the sender's id."),
    ]);
    let own = [
        ("file", list(text()), "Paths or globs to read and watch."),
        ("stdin", flag(), "Reads standard input."),
        ("http", text(), "Takes webhooks at this IP address, port and path, such as \"127.0.0.1:8080/orders\"."),
        ("plugin", text(), "A plugin that exports `task-source`."),
        ("format", choice(&["csv", "jsonl", "lines", "whole"]), "What a message is. By default a file's extension decides."),
        ("delimiter", text(), "For CSV: one character, or \"tab\". By default the header decides."),
        ("encoding", text(), "Such as \"windows-1252\". Default: UTF-8, or as a byte order mark says."),
        ("decimal_comma", flag(), "For CSV: true reads 2,55 as 2.55, and false keeps it as written."),
        ("columns", list(text()), "For CSV: the names of the columns. The file then has no header, unless `header` is set."),
        ("header", number(1, u32::MAX.into()), "For CSV: the line that the header is on. By default it is looked for."),
        ("quote", flag(), "For CSV: false takes every quote as text, and true trusts each pair, even around what look like rows."),
        ("token", text(), "For `http`, the bearer token that senders need. For `nats`, the login's token."),
        ("hmac", hmac, "For `http`: senders sign the body with HMAC-SHA256."),
        ("unauthenticated", flag(), "For `http`: lets anyone send."),
        ("dedupe", dedupe, "For `http`: where the sender's id is. By default, in any Idempotency-Key."),
        ("max_body", size(), "For `http`: the largest body, up to 64 MiB. Default: \"10MiB\"."),
        ("max_connections", number(1, MAX_CONNECTIONS), "For `http`: the most connections at its port. Default: 512."),
        ("timeout", duration(), "For `http`: the time for a request's head, and again for its body. Default: \"30s\"."),
        ("wait", duration(), "For `http`: how long a reply waits for the product. `to` must be one conveyor."),
        ("subject", text(), "For `nats`: what to read, with any wildcards. By default, all of `stream`."),
        ("stream", text(), "For `nats`: by default, the one that has `subject`."),
        ("consumer", text(), "For `nats`: the durable consumer, which is made if it does not exist."),
        ("ack_wait", duration(), "For `nats`: when a consumer that is made sends a message again. Default: \"5s\"."),
        remember(),
        needs(),
        singleton(),
    ];
    requiring(&["to"], table(own.into_iter().chain(connection()).chain(naming()).chain(routes())))
}

#[rustfmt::skip]
fn stage() -> Value {
    let own = [
        ("plugin", text(), "A plugin that exports `stage`."),
        ("jq", text(), "In place of a plugin: a jq expression that yields a message's outputs."),
        ("route", text(), "A jq expression that yields the name of the output that each leaves by."),
        ("limits", limits(), "What the jq expressions may use."),
    ];
    requiring(&["to"], table(own.into_iter().chain(work()).chain(routes())))
}

#[rustfmt::skip]
fn sink() -> Value {
    let own = [
        ("file", text(), "One file, a value a line. With {key} or {id} in the path, a file for each message."),
        ("guard_formulas", flag(), "For a CSV or TSV `file`: puts ' before text that a spreadsheet would run. Default: true."),
        ("stdout", flag(), "Writes to standard output."),
        ("http", text(), "A URL, which gets a request for each message. {key}, {.field} and the like are filled in."),
        ("sql", text(), "\"sqlite:FILE\" or \"postgres://…\", which gets a row for each message."),
        ("plugin", text(), "A plugin that exports `stage`, `result-consumer` or `scrap-consumer`."),
        ("method", choice(&["POST", "PUT", "PATCH", "DELETE"]), "For `http`. Default: \"POST\"."),
        ("headers", map(text()), "For `http`: headers to send."),
        ("timeout", duration(), "For `http`: the time for a request. Default: \"30s\"."),
        ("status", map(choice(&["ok", "retry", "wait", "fail"])), "For `http`: what a status means, as in { 409 = \"ok\" }."),
        ("success", text(), "For `http`: a jq expression that must be true of a 2xx answer."),
        ("table", text(), "For `sql`: the table to write."),
        ("upsert", list(text()), "For `sql`: the columns of a unique key. A row that matches is updated."),
        ("mark", flag(), "For `sql` without `upsert`: records each transaction in `millrace_marks`, so that a crash inserts no row twice. Default: true."),
        ("subject", text(), "For `nats`: where to publish. {key} and {label} are filled in."),
        nats_token(),
        scrap(),
        was(),
    ];
    table(own.into_iter().chain(connection()).chain(work()))
}

#[rustfmt::skip]
fn conveyor() -> Value {
    let own = [
        ("key", text(), "The field that holds the key. It comes before a key that an earlier node gave, and after a caller's."),
        ("label", text(), "The field that holds the label, for parts that come without one."),
        ("builder", text(), "A plugin that exports `builder`. Without one, the parts are collected."),
        ("ready", either([rule()]), "When a build is ready. Default: at the builder's word, and with no `ttl`, `idle` or `shared`, at the end of input, which a host that watches files refuses."),
        ("ttl", duration(), "A build times out this long after it opens."),
        ("idle", duration(), "A build times out this long after its last part."),
        ("postpone", flag(), "Each later part moves the deadline."),
        ("on_timeout", choice(&["scrap", "emit"]), "What becomes of a build that times out. Default: \"scrap\"."),
        ("late", choice(&["scrap", "reopen"]), "What a part for a closed key does. Default: \"scrap\"."),
        ("order", choice(&["fifo", "priority"]), "The order in which parts are applied. Default: \"fifo\"."),
        ("max_open", number(1, MAX_COUNT), "The most open builds. Default: 10,000,000."),
        ("max_parts", number(1, MAX_COUNT), "The most parts in a build. Default: 10,000,000."),
        ("max_bytes", size(), "The most bytes of parts in a build. Default, and at most: \"1GiB\"."),
        remember(),
        shared(),
    ];
    table(own.into_iter().chain(routes()))
}

fn rule() -> Value {
    json!({ "$ref": "#/definitions/rule" })
}

#[rustfmt::skip]
fn rule_definition() -> Value {
    let conditions = table([
        ("labels", list(text()), "Ready with a part under each of these labels."),
        ("end_label", text(), "Ready with a part under this label."),
        ("count", number(1, MAX_COUNT), "Ready with exactly this many parts."),
        ("counts", map(number(0, MAX_COUNT)), "Ready with exactly this many parts under each label."),
        ("count_from", text(), "Ready with as many parts as this field says, in the latest part that has it."),
        ("plugin", text(), "Ready when this `ready-predicate` says so."),
        ("all", list(rule()), "Ready when all of these rules hold."),
        ("any", list(rule()), "Ready when any of these rules holds."),
        ("not", either([rule()]), "Ready when this rule does not hold."),
    ]);
    either([choice(&["end-of-file", "end-of-input", "builder", "always", "never"]), conditions])
}

#[rustfmt::skip]
fn queue() -> Value {
    let own = [
        ("workers", workers(), "Goes to the stages and sinks that it feeds, unless they set their own. Order holds for each key."),
        ("on_failure", choice(&["halt", "scrap"]), "When a delivery fails for good. Default: \"halt\", which holds its key until that is resolved."),
        ("max_messages", number(1, MAX_QUEUE), "The count at which producers must wait."),
        ("max_bytes", size(), "The size at which producers must wait."),
        remember(),
        shared(),
    ];
    table(own.into_iter().chain(naming()).chain(routes()))
}

#[rustfmt::skip]
fn looper() -> Value {
    let own = [
        ("plugin", text(), "A plugin that exports `task-source`."),
        ("sql", text(), "\"sqlite:FILE\" or \"postgres://…\", to poll."),
        ("table", text(), "For `sql`: a table or view."),
        ("cursor", list(text()), "For `sql`: the columns that grow as rows are added or changed. Default: the primary key, if it is one number or begins with a time."),
        ("look_back", duration(), "For `sql`: how late a row may commit behind the cursor. Default: \"1m\"."),
        ("task", either([text(), json!({ "const": false })]), "A plugin that exports `stage`, to work on each task, or false. Required if `plugin` exports one."),
        ("limit", number(1, MAX_FETCH), "The most tasks in a fetch. Default: 100."),
        ("idle", duration(), "The sleep after an empty page or an error. Default: \"1s\"."),
        ("on_failure", choice(&["scrap", "ignore"]), "What becomes of a task that has failed for good. Default: \"scrap\"."),
        remember(),
        singleton(),
    ];
    table(own.into_iter().chain(naming()).chain(work()).chain(routes()))
}

#[rustfmt::skip]
fn retry() -> Value {
    requiring(&["plugin"], table([
        ("plugin", text(), "A plugin that exports `attempt`."),
        ("attempts", attempts(), "The most tries. Default: \"forever\"."),
        ("delay", duration(), "The wait after a failure. Default: \"1s\"."),
        ("max_delay", duration(), "The wait doubles up to this. Default: `delay`."),
        ("on_error", text(), "A `scrap-consumer` plugin that is told of each failure, and may cancel."),
        needs(),
        was(),
    ]))
}

#[rustfmt::skip]
fn cluster() -> Value {
    let own = [
        ("name", text(), "Hosts of one name work together. Up to 64 ASCII letters, digits, `-` and `_`."),
        ("host", text(), "This host's name in `host status`."),
        ("lease", duration(), "How long a silent host keeps its partitions, from \"1s\" to \"1h\". Default: \"10s\"."),
        ("replicas", number(1, MAX_REPLICAS), "How many servers keep each message. Default: 3, or as many as there are."),
        ("partitions", number(1, MAX_PARTITIONS), "How many pieces the shared work is cut into. Default: 16."),
        nats_token(),
    ];
    requiring(&["nats", "name"], table(own.into_iter().chain(connection())))
}

/// All but `token`, which means more on a source.
#[rustfmt::skip]
fn connection() -> [Setting; 5] {
    let files = table([
        ("ca", text(), "A PEM file of the authorities to trust, in place of the system's."),
        ("cert", text(), "A PEM file of the client's certificate."),
        ("key", text(), "A PEM file of the client's key."),
    ]);
    [
        ("nats", list(text()), "The NATS servers, as \"nats://HOST:4222\" or \"tls://HOST:4222\"."),
        ("user", text(), "For `nats`: the login's name."),
        ("password", text(), "For `nats`: the password of `user`."),
        ("credentials", text(), "For `nats`: the path of a .creds file."),
        ("tls", either([flag(), files]), "For `nats`: true, or a table of files, refuses a server without TLS."),
    ]
}

fn nats_token() -> Setting {
    ("token", text(), "For `nats`: the login's token.")
}

#[rustfmt::skip]
fn work() -> [Setting; 6] {
    let policy = table([
        ("attempts", attempts(), "The most tries. Default: 20."),
        ("delay", duration(), "The wait after the first failure. Default: \"100ms\"."),
        ("max_delay", duration(), "The wait doubles up to this. Default: \"1m\"."),
    ]);
    [
        ("workers", workers(), "How many work at once. Default: 1, or those of the queue that feeds it."),
        ("buffer", number(0, MAX_BUFFER), "How many messages may wait. Default: 8,192, or 1,000 for a looper."),
        ("order", choice(&["input", "key", "none"]), "Which messages leave in the order that they came. Default: \"input\", or \"none\" for a sink."),
        ("retry", policy, "When a message that has failed is tried again."),
        ("rate", text(), "The most messages in a period, such as \"20/s\" or \"5/10s\"."),
        needs(),
    ]
}

fn workers() -> Value {
    number(1, MAX_WORKERS as u64)
}

fn attempts() -> Value {
    either([number(1, MAX_COUNT), json!({ "const": "forever" })])
}

#[rustfmt::skip]
fn limits() -> Value {
    table([
        ("memory", size(), "For each instance, from 1 MiB to 4 GiB. Default: \"256MiB\"."),
        ("time", duration(), "For each call, sleeping included. Default: \"10s\"."),
    ])
}

#[rustfmt::skip]
fn remember() -> Setting {
    let both = table([
        ("time", duration(), "For how long. Default: \"24h\"."),
        ("count", number(1, MAX_COUNT), "Up to how many. Default: 10,000,000."),
    ]);
    ("remember", either([duration(), both]), "How long ids and closed keys are kept, to know what comes again. Default: \"24h\".")
}

fn naming() -> [Setting; 2] {
    [
        ("key", text(), "The field that holds a message's key, with dots if it is nested."),
        ("as", text(), "A label for every message."),
    ]
}

#[rustfmt::skip]
fn routes() -> [Setting; 3] {
    let any = table([("any", list(text()), "One of these nodes gets the message.")]);
    let route = either([list(text()), requiring(&["any"], any)]);
    let meaning = "The nodes that get its messages, in turn; `{ any = [...] }` for one of them; or a table of routes by output.";
    [("to", either([route.clone(), map(route)]), meaning), scrap(), was()]
}

fn scrap() -> Setting {
    ("scrap", list(text()), "The nodes that are told of its scrap, which is stored either way.")
}

fn was() -> Setting {
    ("was", text(), "The name that it had before. It takes over what that name held.")
}

fn needs() -> Setting {
    ("needs", list(text()), "The retries that must succeed before it starts.")
}

fn shared() -> Setting {
    ("shared", flag(), "It is one node for all the hosts of the `[cluster]`.")
}

#[rustfmt::skip]
fn singleton() -> Setting {
    ("shared", flag(), "One host of the `[cluster]` runs it at a time. Default: true for PostgreSQL. Files, SQLite and plugins must say.")
}
