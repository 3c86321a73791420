//! Finds the remote files that a source's globs match.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use super::store::{File, Scope, Store, Version};
use crate::connector::file::pattern::{Pattern, shared_start};

/// Each has a position in memory.
const MAX_FILES: usize = 1_000_000;
const WILDCARDS: [char; 5] = ['*', '?', '[', '{', '\\'];

pub struct Globs {
    /// The start of each file's URL, up to its path.
    pub root: String,
    patterns: Vec<Pattern>,
    /// The path that all the patterns start with.
    shared: PathBuf,
    /// The folders that the host's own sinks write to.
    own: Vec<PathBuf>,
}

#[derive(Default)]
pub struct Listing {
    /// By their URLs, which are their names.
    pub files: BTreeMap<String, File>,
    /// How many files were looked at.
    pub entries: usize,
}

impl Globs {
    pub fn new(root: &str, urls: &[String], own: &[PathBuf]) -> Result<Self, String> {
        let pattern = |url: &String| {
            let all = if url.ends_with('/') { "*" } else { "" };
            Pattern::new(&format!("{}{all}", &url[root.len()..]), |_| false)
        };
        let patterns = urls.iter().map(pattern).collect::<Result<Vec<_>, _>>()?;
        let own = own.iter().filter_map(|path| Some(path.strip_prefix(root).ok()?.to_owned()));
        let shared = shared_start(patterns.iter().map(|it| it.root.clone()));
        Ok(Self { root: root.to_owned(), patterns, shared, own: own.collect() })
    }

    pub async fn list(&self, store: &dyn Store) -> io::Result<Listing> {
        let mut listing = Listing::default();
        let mut found = |path: &str, version: Version| {
            listing.entries += 1;
            if self.matches(path) {
                let file = File { path: path.to_owned(), version };
                listing.files.insert(format!("{}{path}", self.root), file);
            }
            if listing.files.len() > MAX_FILES {
                let fix = "narrow the glob, or take some away";
                return Err(io::Error::other(format!("over {MAX_FILES} files match: {fix}")));
            }
            Ok(())
        };
        for pattern in &self.patterns {
            store.list(&scope(pattern), &mut found).await?;
        }
        Ok(listing)
    }

    pub fn matches(&self, path: &str) -> bool {
        let path = Path::new(path);
        self.patterns.iter().any(|pattern| {
            let Ok(below) = path.strip_prefix(&pattern.root) else { return false };
            let is_own = |own: &PathBuf| path.starts_with(own) && !pattern.root.starts_with(own);
            pattern.matches(below)
                && !below.iter().any(|name| pattern.skips(name))
                && !self.own.iter().any(is_own)
        })
    }

    /// A file's path from the folder that all the globs share.
    pub fn key<'a>(&self, path: &'a str) -> &'a str {
        let below = Path::new(path).strip_prefix(&self.shared).ok().and_then(Path::to_str);
        below.filter(|it| !it.is_empty()).or(path.rsplit('/').next()).unwrap_or(path)
    }

    /// The globs, for an error.
    pub fn describe(&self) -> String {
        let urls = self.patterns.iter().map(|it| format!("`{}{}`", self.root, it.written));
        Vec::from_iter(urls).join(" or ")
    }
}

fn scope(pattern: &Pattern) -> Scope {
    let Pattern { written, takes_hidden: has_hidden, .. } = pattern;
    let fixed = written.split(WILDCARDS).next().unwrap_or_default();
    // A name without wildcards can be a file's or a folder's.
    let depth = pattern.depth.saturating_add(usize::from(pattern.root == Path::new(written)));
    Scope { prefix: fixed.to_owned(), depth, has_hidden: *has_hidden }
}
