//! What a config is read from: its file, those that it includes, the files of its secrets, and the
//! environment.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::env::VarError;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::read::{CONFIG, INCLUDE};
use crate::connector::glob;
use crate::settings::document;
use crate::settings::texts::Texts;
use crate::settings::value::Value;
use crate::settings::variables::{Environment, Variable};
use crate::settings::{ConfigError, ConfigErrors};

/// For all of a config's files together.
pub(super) const MAX_CONFIG_BYTES: usize = 8 << 20;
const MAX_SECRET_BYTES: usize = 1 << 20;
/// The most names that one pattern is tried on.
const MAX_SEARCHED: usize = 100_000;

pub(super) struct Sources {
    /// The name and text of the config's own file.
    pub main: (String, String),
    /// The folder that paths are relative to.
    pub base: PathBuf,
    /// Every other file that has been looked for, and each folder that was searched for some.
    pub touched: RefCell<BTreeSet<PathBuf>>,
}

impl Sources {
    pub fn new(text: String, name: String, base: PathBuf) -> Self {
        Self { main: (name, text), base, touched: RefCell::default() }
    }

    pub fn open(path: &Path) -> Result<Self, ConfigErrors> {
        let opened = read_text(path, MAX_CONFIG_BYTES).and_then(|text| {
            let mut base = std::path::absolute(path)?;
            base.pop();
            Ok(Self::new(text, path.to_string_lossy().into_owned(), base))
        });
        opened.map_err(|error| {
            let error = ConfigError::new(format!("cannot read the config: {error}"), fix(&error));
            ConfigError { file: Some(path.to_string_lossy().into_owned()), ..error }.into()
        })
    }

    pub fn variable(&self, variable: Variable) -> io::Result<String> {
        match variable {
            Variable::Named(name) => std::env::var(name).map_err(|error| match error {
                VarError::NotPresent => ErrorKind::NotFound.into(),
                VarError::NotUnicode(_) => ErrorKind::InvalidData.into(),
            }),
            Variable::File(path) => {
                let text = self.read(&self.base.join(path), MAX_SECRET_BYTES)?;
                let line = text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(&text);
                Ok(line.trim_start_matches('\u{feff}').to_owned())
            }
        }
    }

    fn read(&self, path: &Path, most: usize) -> io::Result<String> {
        self.touched.borrow_mut().insert(path.to_owned());
        read_text(path, most)
    }

    /// Hands `reader` the root table of the config's own file, without those that it includes.
    pub fn read_main<T>(
        &self,
        environment: Environment,
        reader: impl FnOnce(Value) -> T,
    ) -> Result<T, ConfigErrors> {
        document::read(&self.main.1, &self.main.0, &CONFIG, environment, reader)
    }

    /// The name and text of each file that the config includes.
    pub fn included(
        &self,
        environment: Environment,
    ) -> Result<Vec<(String, String)>, ConfigErrors> {
        self.read_main(environment, |root| {
            let (mut files, mut room) =
                (Vec::new(), MAX_CONFIG_BYTES.saturating_sub(self.main.1.len()));
            let main = Path::new(&self.main.0);
            let own = main.file_name().and_then(|name| self.base.join(name).canonicalize().ok());
            let mut seen = BTreeSet::from_iter(own);
            for pattern in root.child(INCLUDE.name()).into_iter().flat_map(Value::items) {
                for path in self.matching(pattern).unwrap_or_default() {
                    if path.canonicalize().is_ok_and(|real| !seen.insert(real)) {
                        continue;
                    }
                    let name = main.with_file_name(path.strip_prefix(&self.base).unwrap_or(&path));
                    match self.read(&path, room) {
                        Ok(text) => {
                            room -= text.len();
                            files.push((name.to_string_lossy().into_owned(), text));
                        }
                        Err(error) => {
                            pattern.report(
                                format!("cannot read {}: {error}", name.display()),
                                fix(&error),
                            );
                        }
                    }
                }
            }
            files
        })
    }

    /// Hands `reader` the root table of all the files.
    pub fn read_with<T>(
        &self,
        included: &[(String, String)],
        environment: Environment,
        reader: impl FnOnce(Value) -> T,
    ) -> Result<T, ConfigErrors> {
        let files = [&self.main].into_iter().chain(included).map(|(name, text)| (&**name, &**text));
        document::read_all(Texts::new(files), &CONFIG, environment, reader)
    }

    /// The files of an item of `include`, in the order of their names. Hidden names are passed
    /// over, as editors and Kubernetes keep copies under those.
    fn matching(&self, pattern: Value) -> Option<Vec<PathBuf>> {
        let text = pattern.text()?;
        let Some(wildcard) = text.find(['*', '?', '[', '{']) else {
            return Some(vec![self.base.join(text)]);
        };
        let (folder, rest) = text.split_at(text[..wildcard].rfind('/').map_or(0, |at| at + 1));
        let Ok(matcher) = glob(rest).map(|it| it.compile_matcher()) else {
            return pattern.invalid(r#"write a path, or a glob such as "flows/*.toml""#);
        };
        let folder = self.base.join(folder);
        self.touched.borrow_mut().insert(folder.clone());
        let depth = if rest.contains("**") { usize::MAX } else { rest.split('/').count() };
        let walk = WalkDir::new(&folder).max_depth(depth).follow_links(true).sort_by_file_name();
        let is_hidden = |path: &Path| {
            path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."))
        };
        let is_shown = |entry: &walkdir::DirEntry| entry.depth() == 0 || !is_hidden(entry.path());
        let is_wanted = |path: &Path| {
            !is_hidden(path) && path.strip_prefix(&folder).is_ok_and(|it| matcher.is_match(it))
        };
        let mut found = Vec::new();
        for (count, entry) in walk.into_iter().filter_entry(is_shown).enumerate() {
            match entry {
                _ if count == MAX_SEARCHED => {
                    return pattern
                        .invalid(format!("use a folder with at most {MAX_SEARCHED} files"));
                }
                Ok(entry) if !entry.file_type().is_dir() => {
                    found.extend(Some(entry.into_path()).filter(|path| is_wanted(path)));
                }
                Ok(entry) if entry.depth() < depth => {
                    self.touched.borrow_mut().insert(entry.into_path());
                }
                Ok(_) => {}
                // A link that leads nowhere matters only if it has a name that is wanted.
                Err(error)
                    if error.depth() > 0
                        && error.path().is_some_and(|it| !it.exists() && !is_wanted(it)) => {}
                Err(error) => {
                    let fix = "name a folder that you can read, absolute or from the config's";
                    let place = error.path().unwrap_or(&folder).display();
                    let cause = error
                        .io_error()
                        .map_or("links go in a circle".into(), io::Error::to_string);
                    return pattern.refuse(format!("cannot look in {place}: {cause}"), fix);
                }
            }
        }
        Some(found)
    }
}

fn read_text(path: &Path, most: usize) -> io::Result<String> {
    let mut text = String::new();
    if File::open(path)?.take(most as u64 + 1).read_to_string(&mut text)? > most {
        return Err(ErrorKind::FileTooLarge.into());
    }
    Ok(text)
}

fn fix(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::InvalidData => "a config is TOML text, saved as UTF-8".to_owned(),
        ErrorKind::FileTooLarge => format!("a config is at most {} MiB", MAX_CONFIG_BYTES >> 20),
        _ => "give the path of a config file that you can read".to_owned(),
    }
}
