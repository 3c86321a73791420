//! Every config in the pages and the samples, through the real reader and the schema.

use std::path::Path;

use millrace::config::{self, PluginSpec};
use millrace::engine::roles::Role;
use millrace::settings::ConfigErrors;

use super::page::{Block, Page};
use super::{assert_none, validator};
use crate::support::{Folder, root};

/// The environment of the pages' configs.
const VARIABLES: [(&str, &str); 9] = [
    ("DB_PASSWORD", "secret"),
    ("KAFKA_PASSWORD", "secret"),
    ("DATABASE_URL", "postgres://127.0.0.1/shop"),
    ("NATS_URL", "nats://127.0.0.1:4222"),
    ("HOST_TOKEN", "token"),
    ("ERP_TOKEN", "token"),
    ("SHOP_TOKEN", "token"),
    ("PAYMENTS_SECRET", "secret"),
    ("SECRET", "secret"),
];

/// A sample plugin has its own roles, and one that a page makes up has all of them.
fn inspect(spec: &PluginSpec) -> Result<Vec<Role>, String> {
    Ok(match spec.path.file_stem().unwrap().to_str().unwrap() {
        "uppercase" | "thumbnail" => vec![Role::Stage],
        "invoice" => vec![Role::Builder],
        "paid" => vec![Role::ReadyPredicate],
        "audit" => vec![Role::ResultConsumer, Role::ScrapConsumer],
        "sequence" => vec![Role::TaskSource],
        "connect" => vec![Role::Attempt],
        _ => Role::ALL.into_iter().filter(|role| *role != Role::Finish).collect(),
    })
}

pub fn read(text: &str) -> Result<(), ConfigErrors> {
    let fill = |text: String, (name, value)| text.replace(&format!("${{{name}}}"), value);
    let text = VARIABLES.into_iter().fold(text.to_owned(), fill);
    crate::support::enable_jq();
    config::parse(&text, "host.toml", root(), &inspect).map(drop)
}

/// Declares the nodes and plugins that a fragment names and leaves out.
fn completed(fragment: &str) -> String {
    let errors = read(fragment).err().into_iter().flat_map(|errors| errors.errors);
    let declarations = errors.filter_map(|error| match error.cause.split_once(" is named `")? {
        ("no node", name) => Some(format!("[queues.{}]\n", name.trim_end_matches('`'))),
        ("no plugin", name) => {
            Some(format!("[plugins.{0}]\npath = '{0}.wasm'\n", name.trim_end_matches('`')))
        }
        _ => None,
    });
    let declarations = std::collections::BTreeSet::from_iter(declarations);
    format!("{fragment}{}", String::from_iter(declarations))
}

fn check(text: &str) -> Result<(), String> {
    read(text).map_err(|errors| errors.to_string())?;
    validator::validate(text)
}

/// A page's tests are for the config of `host init`.
fn check_tests(text: &str) -> Result<(), String> {
    let folder = Folder::with_config("");
    folder.run(&["init", "shop"]).ok();
    let [config, tests] =
        ["shop/host.toml", "shop/host.test.toml"].map(|name| folder.lines(name).join("\n"));
    let retry = "[plugins.connect]\npath = \"@connect\"\nconfig.url = 'http://erp.test/'\n\
                 allow.http = 'erp.test'\n[retries.erp-up]\nplugin = 'connect'";
    let retry = if text.contains("[retries]") { retry } else { "" };
    folder.configure(&format!("{}\n{retry}", config.replace("\"in/", "\"shop/in/")));
    folder.write("host.test.toml", format!("{}\n{text}", tests.replace("\"in/", "\"shop/in/")));
    let ran = folder.run(&["test"]);
    if ran.code == Some(0) { Ok(()) } else { Err(ran.stdout + &ran.stderr) }
}

#[test]
fn every_config_in_the_pages_is_valid() {
    let check = |block: &Block| match block.mark.as_str() {
        // A page runs the tests that it saves.
        "tests" if block.file_name().is_some() => Ok(()),
        "tests" => check_tests(&block.text),
        // It needs the files beside it, so the page's own commands read it.
        "part" => validator::validate(&block.text),
        "fragment" => check(&completed(&block.text)),
        _ => check(&block.text),
    };
    let blocks = Page::all().into_iter().flat_map(|page| page.blocks);
    // Tests that a page saves are run by its own `host test`.
    let is_config = |it: &Block| it.language == "toml" && it.file_name() != Some("host.test.toml");
    let configs = Vec::from_iter(blocks.filter(is_config));
    assert!(configs.len() > 20, "only {} were found", configs.len());
    assert_none(
        configs.iter().filter_map(|it| Some(format!("{}: {}", it.place, check(it).err()?))),
    );
}

#[test]
fn every_config_among_the_samples_is_valid() {
    let folders = [
        "docs/examples",
        "plugins",
        "host/src/cli/starter",
        "host/src/cli/plugin/templates/config",
    ];
    let files =
        folders.into_iter().flat_map(|it| walkdir::WalkDir::new(root().join(it)).max_depth(2));
    let is_config = |path: &Path| {
        let name = path.file_name().unwrap().to_str().unwrap();
        name.ends_with(".toml") && !["Cargo.toml", "host.test.toml"].contains(&name)
    };
    let paths =
        Vec::from_iter(files.map(|entry| entry.unwrap().into_path()).filter(|it| is_config(it)));
    assert!(paths.len() > 20, "only {} were found", paths.len());
    assert_none(paths.iter().filter_map(|path| {
        let fault = check(&std::fs::read_to_string(path).unwrap()).err()?;
        Some(format!("{}: {fault}", path.display()))
    }));
}
