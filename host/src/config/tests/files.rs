//! Configs as files: how they are saved, found, damaged and documented.

use super::*;

pub(super) const MANUAL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/config.md");

fn saved(bytes: impl AsRef<[u8]>) -> (tempfile::TempDir, std::path::PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("host.toml");
    std::fs::write(&path, bytes).unwrap();
    (folder, path)
}

fn manual_example() -> String {
    let manual = std::fs::read_to_string(MANUAL).unwrap();
    manual.split_once("```toml\n").unwrap().1.split_once("```").unwrap().0.to_owned()
}

#[test]
fn paths_are_relative_to_the_file() {
    let (folder, path) = saved("[plugins.clean]\npath = 'wasm/clean.wasm'");
    let graph = load(&path, &inspect).unwrap();
    assert_eq!(graph.data, Some(folder.path().join("data")));
    assert_eq!(graph.plugins["clean"].path, folder.path().join("wasm/clean.wasm"));
}

#[test]
fn the_data_folder_is_found_without_plugins_or_other_variables() {
    let (folder, path) =
        saved("data = 'state'\ntoken = '${MILLRACE_UNSET}'\n[plugins.gone]\npath = 'gone.wasm'");
    assert_eq!(locate(&path), Ok(Location { data: folder.path().join("state") }));
    assert_eq!(load(&path, &inspect).unwrap_err().errors.len(), 2);

    let (_folder, path) = saved("data = false");
    assert_eq!(locate(&path).unwrap_err().errors[0].cause, "this config has no data folder");
}

#[test]
fn an_unreadable_file_is_named_with_the_fix() {
    let fix = |path: &Path| {
        let errors = load(path, &inspect).unwrap_err();
        assert!(errors.to_string().contains(path.to_str().unwrap()), "{errors}");
        errors.errors[0].fix.clone()
    };
    let (folder, utf16) = saved(b"\xff\xfed\0");
    assert_eq!(fix(&utf16), "a config is TOML text, saved as UTF-8");
    assert!(fix(&folder.path().join("absent.toml")).starts_with("give the path"));
    let (_folder, huge) = saved(vec![b'\n'; sources::MAX_CONFIG_BYTES + 1]);
    assert_eq!(fix(&huge), "a config is at most 8 MiB");
}

#[test]
fn a_byte_order_mark_and_windows_line_ends_change_nothing() {
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for text in [manual_example().as_str(), "dta = 'x'\n[queues.q]\nto = 'nowhere'\n"] {
        assert_eq!(read_alone(&windows(text)), read_alone(text));
    }
}

#[test]
fn a_column_counts_characters() {
    let errors = read_alone("\nqueues = { 'zoë' = { to = 'x' } }").unwrap_err().errors;
    assert_eq!((errors[0].line, errors[0].column), (Some(2), Some(27)));
}

#[test]
fn damaged_text_never_panics_or_shows_a_variable() {
    let example: Vec<char> = manual_example().chars().collect();
    let noise: Vec<char> = "\"'[]{}=.,#$\\\n\r\t\0 é日-09a".chars().collect();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..1000 {
        let mut text = example.clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..=text.len());
            let end = text.len().min(at + random.choice([0, 1, 1, 9, 999]).unwrap());
            text.splice(at..end, random.choice(&noise).copied());
        }
        let text: String = text.into_iter().collect();
        let shown = read_alone(&text).map_or_else(|e| e.to_string(), |graph| format!("{graph:?}"));
        assert!(!shown.contains(SECRET), "{text}\n{shown}");
    }
}

#[test]
fn deep_nesting_is_refused() {
    let (open, close) = ("{ not = ".repeat(10_000), "}".repeat(10_000));
    for text in [format!("conveyors.c.ready = {open}1{close}"), "a.".repeat(10_000) + "a = 1"] {
        let errors = read_alone(&text).unwrap_err().to_string();
        assert!(errors.contains("recurs"), "{errors}");
    }
}

#[test]
fn a_long_chain_is_read_and_a_flood_of_mistakes_is_cut_short() {
    let chain = |to: &str| -> String {
        (0..10_000).map(|n| format!("[queues.q{n}]\nto = '{to}{}'\n", n + 1)).collect()
    };
    let graph = read_alone(&(chain("q") + "[queues.q10000]")).unwrap();
    assert_eq!(graph.upstream_of("q10000").len(), 10_000);

    let errors = read_alone(&chain("x")).unwrap_err().errors;
    assert_eq!(errors.len(), 101);
    assert_eq!(errors[100].cause, "there are more than 100 mistakes");
}

#[test]
fn the_manual_has_a_valid_example() {
    read_alone(&manual_example()).unwrap_or_else(|errors| panic!("{errors}"));
}
