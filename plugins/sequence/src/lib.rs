//! A task source of the numbers from 1 to `config.last`. Each is its task's value, key and cursor.

use millrace_guest::{Page, Progress, Result, ResultExt, TaskSource};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Sequence {
    last: u64,
}

impl TaskSource for Sequence {
    fn fetch(&mut self, cursor: Option<&str>, page: &mut Page) -> Result<Progress> {
        let done: u64 = cursor.unwrap_or("0").parse().context("the cursor is not a number")?;
        let mut rest = (done..self.last).map(|before| (before + 1).to_string());
        for number in rest.by_ref().take(page.limit()) {
            page.push(&number, &number)?.key(&number);
        }
        Ok(if rest.next().is_some() { Progress::More } else { Progress::Done })
    }
}

millrace_guest::export_task_source!(Sequence);

#[cfg(test)]
mod tests {
    use millrace_guest::testing::fetch;

    use super::*;

    #[test]
    fn pages_by_cursor_to_the_last_number() {
        let first = fetch(&mut Sequence { last: 4 }, None, 2).unwrap();
        assert_eq!(first.tasks, ["1", "2"]);
        assert_eq!(first.progress, Progress::More);

        let second = fetch(&mut Sequence { last: 4 }, first.cursor.as_deref(), 2).unwrap();
        assert_eq!(second.tasks, ["3", "4"]);
        assert_eq!(second.progress, Progress::Done);
    }

    #[test]
    fn has_nothing_past_the_last_number() {
        assert!(fetch(&mut Sequence { last: 4 }, Some("9"), 2).unwrap().tasks.is_empty());
    }
}
