//! Finds the files that a source's globs match.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use walkdir::{DirEntry, WalkDir};

use super::position::Stamp;

/// The host's own sink files and folders and its data folder, which a glob must never read.
#[derive(Clone, Debug, Default)]
pub struct OwnFiles {
    pub paths: Vec<PathBuf>,
}

/// A file that matched.
#[derive(Clone, Debug)]
pub struct Found {
    pub path: PathBuf,
    /// Its path from the folder that all the globs share.
    pub key: String,
    pub stamp: Stamp,
}

pub struct Patterns {
    base: PathBuf,
    patterns: Vec<Pattern>,
    own: OwnFiles,
}

struct Pattern {
    written: String,
    /// The part before the first wildcard.
    root: PathBuf,
    /// For paths below `root`.
    matcher: GlobMatcher,
    depth: usize,
    takes_hidden: bool,
}

impl Pattern {
    fn new(base: &Path, written: &str) -> Result<Self, String> {
        let parts = Path::new(written).components().filter(|part| *part != Component::CurDir);
        let parts: Vec<_> = parts.map(|part| part.as_os_str().to_string_lossy()).collect();
        // A name such as `report [1].csv` means itself, if there is such a file or folder.
        let is_literal = |len: usize| {
            !parts[len - 1].contains(['*', '?', '[', '{'])
                || base.join(parts[..len].iter().map(|part| &**part).collect::<PathBuf>()).exists()
        };
        let literal = (1..=parts.len()).take_while(|&len| is_literal(len)).count();
        let rest = if literal == parts.len() { "*".to_owned() } else { parts[literal..].join("/") };
        let glob = GlobBuilder::new(&rest).literal_separator(true).build();
        let glob = glob.map_err(|error| format!("`{written}` is not a glob: {}", error.kind()))?;
        Ok(Self {
            written: written.to_owned(),
            root: parts[..literal].iter().map(|part| &**part).collect(),
            matcher: glob.compile_matcher(),
            depth: if rest.contains("**") { usize::MAX } else { rest.split('/').count() },
            takes_hidden: rest.starts_with('.') || rest.contains("/."),
        })
    }
}

impl Patterns {
    pub fn new(base: &Path, globs: &[String], own: OwnFiles) -> Result<Self, String> {
        let base = if base.as_os_str().is_empty() { Path::new(".") } else { base };
        let patterns = globs.iter().map(|glob| Pattern::new(base, glob));
        Ok(Self { base: base.to_owned(), patterns: patterns.collect::<Result<_, _>>()?, own })
    }

    /// The files that match now, by their names as the globs spell them.
    pub fn scan(&self) -> Result<BTreeMap<String, Found>, String> {
        let own: Vec<_> = self.own.paths.iter().filter_map(|p| p.canonicalize().ok()).collect();
        let shared = self.shared_folder();
        let mut found = BTreeMap::new();
        for pattern in &self.patterns {
            let root = self.base.join(&pattern.root).components().collect::<PathBuf>();
            let real_root = root.canonicalize().unwrap_or_else(|_| root.clone());
            let below = |path: &Path| path.strip_prefix(&root).unwrap_or(path).to_owned();
            // The real path of each folder on the way down, which saves resolving every file.
            let mut real = vec![real_root];
            let is_wanted = |entry: &DirEntry| {
                if entry.depth() > 0 {
                    real.truncate(entry.depth());
                    let path = real[entry.depth() - 1].join(entry.file_name());
                    let target = entry.path_is_symlink().then(|| path.canonicalize().ok());
                    real.push(target.flatten().unwrap_or(path));
                }
                let is_skipped = entry.depth() > 0 && is_hidden(entry) && !pattern.takes_hidden;
                !is_skipped && !own.iter().any(|own| real[entry.depth()].starts_with(own))
            };
            let walk = WalkDir::new(&root).follow_links(true).max_depth(pattern.depth);
            for entry in walk.into_iter().filter_entry(is_wanted) {
                let matched = match entry {
                    Ok(entry) if entry.file_type().is_file() => {
                        let below = below(entry.path());
                        if entry.depth() > 0 && !pattern.matcher.is_match(&below) {
                            continue;
                        }
                        fs::metadata(entry.path()).map(|metadata| {
                            let name: PathBuf = pattern.root.iter().chain(&below).collect();
                            let key = text_of(name.strip_prefix(&shared).unwrap_or(&name));
                            let (path, stamp) = (entry.into_path(), Stamp::of(&metadata));
                            found.insert(text_of(&name), Found { path, key, stamp });
                        })
                    }
                    Ok(_) => continue,
                    // A loop of links has no cause in I/O, and holds nothing new.
                    Err(error) => error.into_io_error().map_or(Ok(()), Err),
                };
                // Nor does a dead link, or a file that has just gone.
                if let Some(error) = matched.err().filter(|e| e.kind() != ErrorKind::NotFound) {
                    return Err(format!("cannot list `{}`: {error}", pattern.written));
                }
            }
        }
        Ok(found)
    }

    fn shared_folder(&self) -> PathBuf {
        let folders = self.patterns.iter().map(|Pattern { root, .. }| {
            let is_file = self.base.join(root).is_file();
            root.parent().filter(|_| is_file).unwrap_or(root).to_owned()
        });
        let shared = |a: PathBuf, b: PathBuf| {
            a.iter().zip(&b).take_while(|(a, b)| a == b).map(|(part, _)| part).collect()
        };
        folders.reduce(shared).unwrap_or_default()
    }

    /// The error for globs that match nothing.
    pub fn no_match(&self) -> String {
        let globs: Vec<_> = self.patterns.iter().map(|p| format!("`{}`", p.written)).collect();
        let base = std::path::absolute(&self.base).unwrap_or_else(|_| self.base.clone());
        format!(
            "no file matches {} from {}: check the path (the host's own output and data are never \
             read)",
            globs.join(" or "),
            base.display()
        )
    }
}

/// Whether it is a dot file, as uploads in progress often are, or an office program's lock file.
fn is_hidden(entry: &DirEntry) -> bool {
    matches!(entry.file_name().as_encoded_bytes(), [b'.', ..] | [b'~', b'$', ..])
}

/// A path as text, which differs for any two paths.
fn text_of(path: &Path) -> String {
    let escaped = || path.as_os_str().as_encoded_bytes().escape_ascii().to_string();
    path.to_str().map_or_else(escaped, str::to_owned)
}
