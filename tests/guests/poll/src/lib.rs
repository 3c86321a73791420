//! A task source that leaves each page to a server. It posts `CURSOR LIMIT` to `config.url`, with `-`
//! for no cursor, and each line of the answer is a task: `KEY CURSOR`. Any status but 200 is an error.

use millrace_guest::{Page, Progress, Result, TaskSource, http};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Poll {
    url: String,
}

impl TaskSource for Poll {
    fn fetch(&mut self, cursor: Option<&str>, page: &mut Page) -> Result<Progress> {
        let asked = format!("{} {}", cursor.unwrap_or("-"), page.limit());
        let response = http::send(http::Request::post(&self.url).body(asked.as_str())?)?;
        if response.status() != 200 {
            return Err(format!("the server answered {}", response.status()).into());
        }
        for task in str::from_utf8(response.body())?.lines() {
            let (key, cursor) = task.split_once(' ').ok_or("a task is `KEY CURSOR`")?;
            page.push(cursor, task)?.key(key);
        }
        Ok(Progress::More)
    }
}

millrace_guest::export_task_source!(Poll);
