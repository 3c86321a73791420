use super::assert_says;
use crate::support::Folder;

#[test]
fn the_starter_passes_its_tests_and_runs_as_it_is() {
    let folder = Folder::with_config("");
    folder.run(&["init", "shop"]).ok();
    assert_says(&folder.run(&["test", "shop/host.toml"]).ok().stdout, &["3 tests, 0 failed"]);
    assert!(!folder.path("shop/data").exists());
    let ran = folder.run(&["run", "shop/host.toml", "--once"]).ok();
    assert_eq!(ran.lines().len(), 2);
    assert_says(&ran.stdout, &["kettle", "42.00"]);
}

#[test]
fn nothing_is_written_if_any_file_exists() {
    let folder = Folder::with_config("# mine");
    assert_says(&folder.run(&["init"]).exits(1).stderr, &["host.toml exists"]);
    assert_eq!(folder.lines("host.toml"), ["# mine"]);
    folder.write("shop/in/events.jsonl", "mine");
    folder.run(&["init", "shop"]).exits(1);
    assert_eq!(folder.lines("shop/in/events.jsonl"), ["mine"]);
    assert!(!folder.path("shop/host.toml").exists());
}
