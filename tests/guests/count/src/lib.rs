//! A stage with the `finish` hook. It counts messages by value, and at the end of input emits
//! `VALUE COUNT` for each value in sorted order, with the value as the key.
//!
//! The value `panic` panics at once. At the end, `finish:panic` panics and `finish:error` fails when
//! its turn comes. With `config.pass`, each message is also passed on.

use std::collections::BTreeMap;

use millrace_guest::{Finish, Message, Output, Progress, Result, Stage};

#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Count {
    pass: bool,
    #[serde(skip)]
    counts: BTreeMap<String, u64>,
}

impl Stage for Count {
    fn process(&mut self, message: &Message, out: &mut Output) -> Result {
        let value = message.text()?;
        assert!(value != "panic", "told to panic");
        *self.counts.entry(value.to_owned()).or_default() += 1;
        if self.pass {
            out.emit(value)?;
        }
        Ok(())
    }
}

impl Finish for Count {
    fn finish(&mut self, out: &mut Output) -> Result<Progress> {
        if let Some((value, count)) = self.counts.pop_first() {
            match value.as_str() {
                "finish:panic" => panic!("told to panic"),
                "finish:error" => return Err("told to error".into()),
                _ => out.emit(format_args!("{value} {count}"))?.key(&value),
            };
        }
        Ok(if self.counts.is_empty() { Progress::Done } else { Progress::More })
    }
}

millrace_guest::export_stage!(Count: Finish);
