//! The manual: README.md, docs/, `--help` and the config's schema, each held to the real host.
//! docs/testing.md says how a page marks its blocks.

mod commands;
mod configs;
mod page;
mod schema;
mod service;
mod sessions;
mod shell;
#[path = "../../host/src/config/tests/validator.rs"]
mod validator;

use millrace::config::schema;

use self::page::Page;

#[test]
fn every_link_leads_somewhere_and_the_readme_leads_to_every_page() {
    let pages = Page::all();
    let (mut broken, mut listed) = (Vec::new(), Vec::new());
    for page in &pages {
        for link in page.links().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let path = if file.is_empty() { page.path() } else { page.path().with_file_name(file) };
            let path = path.canonicalize();
            let target = pages
                .iter()
                .find(|it| it.path().canonicalize().ok().as_ref() == path.as_ref().ok());
            let has_anchor = target.is_some_and(|it| it.anchors().any(|it| it == anchor));
            if path.is_err() || !(anchor.is_empty() || has_anchor) {
                broken.push(format!("{}: {link}", page.name));
            }
            listed.extend(target.filter(|_| page.name == "README.md").map(|it| &it.name));
        }
    }
    let unlisted =
        pages.iter().filter(|it| it.name.starts_with("docs/") && !listed.contains(&&it.name));
    broken.extend(unlisted.map(|page| format!("README.md has no link to {}", page.name)));
    assert_none(broken);
}

/// Shows all the faults at once.
#[track_caller]
fn assert_none(faults: impl IntoIterator<Item = String>) {
    let faults = Vec::from_iter(faults);
    assert!(faults.is_empty(), "\n{}", faults.join("\n\n"));
}
