use std::path::{Path, PathBuf};

use millrace::Setup;
use tempfile::TempDir;

/// A user's folder, with a `host.toml`.
pub struct Folder(TempDir);

impl Folder {
    /// In `config`, `"@NAME"` stands for the path of that plugin.
    pub fn with_config(config: &str) -> Self {
        super::enable_jq();
        let folder = Self(tempfile::tempdir().unwrap());
        folder.configure(config);
        folder
    }

    pub fn configure(&self, config: &str) {
        let mut pieces = config.split("\"@");
        let mut text = pieces.next().unwrap().to_owned();
        for (name, rest) in pieces.map(|piece| piece.split_once('"').unwrap()) {
            text += &format!("{:?}{rest}", super::plugin(name));
        }
        self.write("host.toml", text);
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    /// A file's lines, or none if it does not exist.
    pub fn lines(&self, name: &str) -> Vec<String> {
        std::fs::read_to_string(self.path(name))
            .unwrap_or_default()
            .lines()
            .map(str::to_owned)
            .collect()
    }

    /// The names in a subfolder, hidden ones too, in order.
    pub fn names(&self, path: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.path(path)).into_iter().flatten();
        let mut names =
            Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()));
        names.sort();
        names
    }

    pub fn setup(&self) -> Setup {
        Setup::load(self.path("host.toml")).unwrap_or_else(|errors| panic!("{errors}"))
    }
}
