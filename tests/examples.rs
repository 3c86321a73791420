//! The example configs under plugins/.

use millrace::Setup;

use crate::support::root;

/// Those beside a plugin in another language need its toolchain, and are left to its tests.
#[tokio::test]
async fn every_example_config_loads_and_its_plugins_start() {
    let files = walkdir::WalkDir::new(root().join("plugins")).min_depth(2).max_depth(2);
    let mut checked = 0;
    for path in files.into_iter().map(|entry| entry.unwrap().into_path()) {
        let is_config =
            path.extension().is_some_and(|it| it == "toml") && !path.ends_with("Cargo.toml");
        if is_config && path.with_file_name("Cargo.toml").exists() {
            let setup = Setup::load(&path).unwrap_or_else(|errors| panic!("{errors}"));
            setup.check().await.unwrap_or_else(|error| panic!("{}: {error}", path.display()));
            checked += 1;
        }
    }
    assert!(checked >= 8, "only {checked} were found");
}
