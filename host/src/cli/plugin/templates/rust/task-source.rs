use millrace_guest::{Page, Progress, Result};

fn tables(cursor: Option<&str>, page: &mut Page) -> Result<Progress> {
    for table in cursor.unwrap_or("0").parse::<u32>()? + 1..=3 {
        page.push(&table.to_string(), format_args!("lay table {table}"))?;
    }
    Ok(Progress::Done)
}

millrace_guest::export_task_source!(fn tables);

#[test]
fn goes_on_from_the_cursor() {
    let page = millrace_guest::testing::fetch(&mut tables, Some("2"), 10).unwrap();
    assert_eq!(page.tasks, ["lay table 3"]);
}
