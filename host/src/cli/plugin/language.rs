//! The languages that have an SDK.

use std::path::Path;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Language {
    Rust,
    #[value(alias = "py")]
    Python,
    #[value(aliases = ["javascript", "typescript", "ts"])]
    Js,
    C,
}

/// The files that mark a folder as a plugin's.
pub const MARKS: [(&str, Language); 5] = [
    ("Cargo.toml", Language::Rust),
    ("plugin.py", Language::Python),
    ("plugin.js", Language::Js),
    ("plugin.ts", Language::Js),
    ("plugin.c", Language::C),
];

/// The script in an SDK that takes a plugin's folder and an output, and finds its own tools.
pub struct BuildScript {
    pub file: &'static str,
    pub interpreter: &'static str,
    /// The Debian package that has the interpreter.
    pub package: &'static str,
}

impl Language {
    pub fn of(folder: &Path) -> Option<Self> {
        MARKS.iter().find(|(file, _)| folder.join(file).exists()).map(|&(_, language)| language)
    }

    pub fn build_script(self) -> BuildScript {
        let (file, interpreter, package) = match self {
            Self::Rust | Self::C => ("build.sh", "sh", "dash"),
            Self::Python => ("build.py", "python3", "python3-venv"),
            Self::Js => ("build.js", "node", "npm"),
        };
        BuildScript { file, interpreter, package }
    }
}
