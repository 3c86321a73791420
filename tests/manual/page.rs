//! The pages of the manual, cut into prose and fenced blocks.

use std::path::PathBuf;

use crate::support::root;

/// What may follow a fence, so that no block escapes its test by a slip.
const FENCES: &[&str] = &[
    "sh",
    "sh tools",
    "console",
    "console tools",
    "toml",
    "toml fragment",
    "toml part",
    "toml tests",
    "text",
    "json",
    "yaml",
    "rust",
    "c",
    "js",
    "ts",
    "python",
];

/// A page with this comment is a collection of examples that do not build on each other.
const APART: &str = "<!-- each section starts in an empty folder -->";

pub struct Page {
    /// Its path in the checkout.
    pub name: String,
    pub prose: String,
    pub blocks: Vec<Block>,
}

pub struct Block {
    /// The page and line, for errors.
    pub place: String,
    /// How many headings come before it.
    section: usize,
    pub language: String,
    /// The word after the language, or nothing.
    pub mark: String,
    /// Whether a comment `<!-- not run: REASON -->` is on the line before it.
    pub is_excused: bool,
    pub text: String,
}

/// A line of a shell block.
pub struct Step {
    pub command: String,
    /// In a `console` block, the lines that it prints.
    pub shown: Option<String>,
}

impl Page {
    pub fn all() -> Vec<Self> {
        let docs = walkdir::WalkDir::new(root().join("docs")).sort_by_file_name();
        let paths = docs.into_iter().map(|entry| entry.unwrap().into_path());
        let paths = paths.filter(|path| path.extension().is_some_and(|it| it == "md"));
        let names = paths.map(|path| path.strip_prefix(root()).unwrap().display().to_string());
        ["README.md".into(), "CHANGELOG.md".into()]
            .into_iter()
            .chain(names)
            .map(Self::read)
            .collect()
    }

    fn read(name: String) -> Self {
        let text = std::fs::read_to_string(root().join(&name)).unwrap();
        let mut page = Self { name, prose: String::new(), blocks: Vec::new() };
        let mut lines = text.lines().zip(1..);
        while let Some((line, number)) = lines.next() {
            if let Some(fence) = line.trim_start().strip_prefix("```") {
                let place = format!("{}:{number}", page.name);
                assert!(FENCES.contains(&fence), "{place}: a fence is one of {FENCES:?}");
                let (language, mark) = fence.split_once(' ').unwrap_or((fence, ""));
                let inside =
                    lines.by_ref().map(|(line, _)| line).take_while(|it| it.trim() != "```");
                page.blocks.push(Block {
                    place,
                    section: page.anchors().count(),
                    language: language.into(),
                    mark: mark.into(),
                    is_excused: page
                        .prose
                        .lines()
                        .last()
                        .is_some_and(|it| it.starts_with("<!-- not run: ")),
                    text: inside.flat_map(|line| [line, "\n"]).collect(),
                });
            }
            page.prose.extend([if line.contains("```") { "" } else { line }, "\n"]);
        }
        page
    }

    pub fn path(&self) -> PathBuf {
        root().join(&self.name)
    }

    pub fn has_sections_apart(&self) -> bool {
        self.prose.contains(APART)
    }

    /// The runs of blocks that a reader follows in one terminal.
    pub fn sessions(&self) -> impl Iterator<Item = &[Block]> {
        let is_whole = !self.has_sections_apart();
        self.blocks.chunk_by(move |a, b| is_whole || a.section == b.section)
    }

    /// What stands between backticks in the prose.
    pub fn spans(&self) -> impl Iterator<Item = &str> {
        self.prose.split('`').skip(1).step_by(2)
    }

    pub fn links(&self) -> impl Iterator<Item = &str> {
        self.prose.split("](").skip(1).map(|rest| rest.split(')').next().unwrap())
    }

    /// Those of its headings, as GitHub makes them.
    pub fn anchors(&self) -> impl Iterator<Item = String> {
        self.prose.lines().filter(|line| line.starts_with('#')).map(|line| {
            let title = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            title.replace(|char: char| !char.is_alphanumeric() && !"-_".contains(char), "")
        })
    }
}

impl Block {
    /// None, unless it is a shell block.
    pub fn steps(&self) -> Vec<Step> {
        let mut steps: Vec<Step> = Vec::new();
        for line in self.text.lines() {
            match (self.language.as_str(), line.strip_prefix("$ ")) {
                ("sh", _) if !line.is_empty() => {
                    steps.push(Step { command: line.into(), shown: None })
                }
                ("console", Some(command)) => {
                    steps.push(Step { command: command.into(), shown: Some(String::new()) });
                }
                ("console", None) => {
                    let shown = steps.last_mut().and_then(|step| step.shown.as_mut());
                    shown.expect("a console block starts with `$ `").extend([line, "\n"]);
                }
                _ => {}
            }
        }
        steps
    }

    /// The file that a config's first line names, as in `# host.toml`.
    pub fn file_name(&self) -> Option<&str> {
        let name = self.text.lines().next()?.strip_prefix("# ")?;
        (self.language == "toml" && name.ends_with(".toml") && !name.contains(' ')).then_some(name)
    }
}
