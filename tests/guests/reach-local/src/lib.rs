//! A stage and a builder that use WASI, but import no `wasi:http`. They call its bindings directly,
//! so that they are the same on every WASM target.
//!
//! The stage takes each value as a command, and fails the message if that does not work:
//!
//! | Command | Emits |
//! |---|---|
//! | `read PATH` | the file's contents; PATH begins with a granted folder, as `folders` names it |
//! | `write PATH TEXT`, `append PATH TEXT` | `ok` |
//! | `folders` | the granted folders, with commas between |
//! | `env NAME` | the variable's value; fails if it is not set |
//! | `env` | the names of all variables, with commas between |
//! | `sleep MS` | `ok`, after that long |
//! | `stdout TEXT`, `stderr TEXT` | `ok`, after printing a line |
//! | `crash TEXT` | nothing: it prints a line to stderr, and traps |
//! | `exit`, `exit 0` | nothing: it exits with failure, or with success |
//! | `needs` | the `needs.*` settings as a JSON object, such as `{"erp-up":"200"}` |
//! | `setting NAME` | that setting |
//! | `clock`, `random` | the wall clock in milliseconds; a random number |
//!
//! With `config.batch` it asks for batches of that size.
//!
//! The builder's product has an entry for each part: `[{"clock":MS,"random":"N"},…]`.

mod stage;

use millrace_guest::{Builder, Context, Json, Message, NoConfig, Result, Value, json, serde_json};

#[derive(Default)]
struct Readings(Vec<serde_json::Value>);

impl Builder for Readings {
    type Config = NoConfig;

    fn accept(&mut self, _: &Message, _: &Context) -> Result {
        self.0.push(json!({ "clock": stage::clock_ms(), "random": stage::random() }));
        Ok(())
    }

    fn build(&self, _: &Context) -> Result<impl Value> {
        Ok(Json(&self.0))
    }
}

millrace_guest::export_stage!(stage::Local);
millrace_guest::export_builder!(Readings);
