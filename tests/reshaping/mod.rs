//! Keys, labels, properties, decimals and look-ups.

use crate::support::Folder;

/// Lines of standard input go to the stage `first`, which `stages` defines.
fn flow(stages: &str) -> Folder {
    Folder::with_config(&format!(
        r#"sources.in = {{ stdin = true, key = "id", to = "first" }}
           sinks.out.stdout = true
           sinks.other.file = "other.jsonl"
           {stages}"#
    ))
}

fn with_customers(stages: &str) -> Folder {
    let folder = flow(stages);
    let customers = "CREATE TABLE customer (id integer PRIMARY KEY, country text);
                     INSERT INTO customer VALUES (1, 'Chile'), (2, 'Norway')";
    let database = rusqlite::Connection::open(folder.path("crm.db")).unwrap();
    database.execute_batch(customers).unwrap();
    folder
}

#[test]
fn the_lines_of_an_order_reach_the_next_stage_with_their_own_keys_and_exact_amounts() {
    let folder = flow(
        r#"[stages.first]
           split = ".lines"
           jq = '.amount = (.price | decimal) * .n'
           set_key = ".sku"
           set_label = '"line"'
           set_properties = { "order.id" = "$key" }
           to = "second"
           [stages.second]
           jq = '[$key, $label, $properties["order.id"], .amount, (.amount | decimal) + 0.1]'
           to = "out""#,
    );
    let input = r#"{"id":7,"lines":[{"sku":"a","price":"1.10","n":3},{"sku":2,"price":0.2,"n":1}]}
                   {"id":8,"lines":[{"sku":"c","price":"1","n":1},{"price":"1","n":1}]}
                   {"id":9,"lines":[]}"#;
    let ran = folder.run_with(&["run", "--once"], input).exits(3);
    assert_eq!(ran.lines(), [r#"["a","line","7",3.30,3.40]"#, r#"["2","line","7",0.2,0.3]"#]);
    let scrap = folder.run(&["scrap", "list", "--json"]).json();
    let error = scrap["error"].as_str().unwrap();
    assert!(error.contains("element 2 of 2") && error.contains("`set_key` must yield"), "{error}");
}

#[test]
fn each_event_gets_its_customer_and_a_stranger_goes_aside() {
    let folder = with_customers(
        r#"[stages.first]
           sql = "sqlite:crm.db"
           query = "select country from customer where id = :who"
           into = "customer"
           cache = "1m"
           workers = 4
           to = { default = "out", missing = "other" }"#,
    );
    let event = |id: usize| format!(r#"{{"id":{id},"who":{}}}"#, id % 3);
    let input = Vec::from_iter((0..3000).map(event)).join("\n");
    let ran = folder.run_with(&["run", "--once"], input).ok();
    let found = (0..3000).filter(|id| id % 3 > 0).map(|id| {
        let country = ["Chile", "Norway"][id % 3 - 1];
        event(id).replace('}', &format!(r#","customer":{{"country":"{country}"}}}}"#))
    });
    assert_eq!(ran.lines(), Vec::from_iter(found));
    assert_eq!(folder.lines("other.jsonl"), Vec::from_iter((0..3000).step_by(3).map(event)));
}

#[test]
fn a_host_does_not_start_with_a_query_that_does_not_compile() {
    let folder = with_customers(
        "stages.first = { sql = 'sqlite:crm.db', query = 'select land from customer', to = 'out' }",
    );
    let ran = folder.run_with(&["run", "--once"], "{\"id\":1}\n").exits(2);
    assert!(ran.stderr.contains("no such column: land"), "{}", ran.stderr);
}

#[test]
fn check_says_what_is_wrong_with_a_stage() {
    let sql = "sql = 'sqlite:crm.db'";
    for (settings, expected) in [
        ("set_properties = { 'millrace.scrap' = '1' }", "`millrace.scrap` cannot be set"),
        ("set_properties = { http.status = '1' }", r#"in quotes: `"http.status"`"#),
        ("set_properties = { a = '$nothing' }", "no variable `$nothing`"),
        ("split = '.lines['", "`split` does not compile"),
        (sql, "add `query ="),
        (&format!("{sql}\nquery = 'delete from customer'"), "a stage only reads"),
        (&format!("{sql}\nquery = 'select 1'\nset_key = '.a'"), "a stage that has no `http`"),
        (&format!("{sql}\nquery = 'select 1'\nto.mising = 'other'"), "`default` or `missing`"),
    ] {
        let folder = flow(&format!("[stages.first]\nto.default = 'out'\n{settings}"));
        let stderr = folder.run(&["check"]).exits(2).stderr;
        assert!(stderr.contains(expected), "{stderr}");
    }
}
