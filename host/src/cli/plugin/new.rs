use std::fs;
use std::path::PathBuf;

use super::language::Language;
use super::sdk::{self, Files};
use super::{Exit, Failure, Outcome, output, write};

/// Stands for the plugin's name in a template.
const NAME: &str = "plugin-name";

macro_rules! template {
    ($($piece:literal),+) => {
        include_str!(concat!("templates/", $($piece),+))
    };
}

/// Start a plugin: a folder with its code, a test, a config and sample input
#[derive(clap::Args)]
#[command(after_help = example!("plugin new shout --lang python --role stage"))]
pub struct New {
    /// The folder to make, which also names the plugin
    #[arg(value_name = "NAME")]
    folder: PathBuf,
    #[arg(long, ignore_case = true, default_value = "rust")]
    lang: Language,
    #[arg(long, ignore_case = true, default_value = "stage")]
    role: Role,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Role {
    /// Turns each message into any number of messages
    Stage,
    /// Assembles the parts of one key into a product
    Builder,
    /// Says whether a build is ready
    ReadyPredicate,
    /// Chooses the builds that a command applies to
    KeyFilter,
    /// Takes a conveyor's products
    ResultConsumer,
    /// Is told of scrap
    ScrapConsumer,
    /// Hands out work by cursor
    TaskSource,
    /// Is tried by a named retry until it works
    Attempt,
}

impl New {
    pub fn run(self) -> Outcome {
        let name = self.name()?;
        let folder = self.folder.display();
        if fs::read_dir(&self.folder).is_ok_and(|mut entries| entries.next().is_some()) {
            let cause = format!("`{folder}` already holds files; choose another name");
            return Err(Failure::usage(cause));
        }
        let (project, [set_up, test]) = project(self.lang);
        let (code, config) = example(self.lang, self.role);
        let shared = [("host.toml", config), ("in/orders.jsonl", template!("config/orders.jsonl"))];
        for (path, text) in project.iter().chain(code).chain(&shared) {
            write(&self.folder.join(path), &text.replace(NAME, name))?;
        }
        let ignored = "/*.wasm\n/data\n/target\n/.venv\n/node_modules\n__pycache__\n";
        write(&self.folder.join(".gitignore"), ignored)?;
        sdk::install(self.lang, &self.folder)?;

        // A config's opening comment shows how to run it.
        let run = config.lines().filter_map(|line| line.strip_prefix("#     "));
        let steps: Vec<_> = set_up.lines().chain([test, "host plugin build"]).chain(run).collect();
        let steps = format!("    {}", steps.join("\n    ").replace(NAME, name));
        let readme = template!("README.md").replace(NAME, name).replace("STEPS", &steps);
        write(&self.folder.join("README.md"), &readme)?;
        output::line(format_args!("Made {folder}. To try it, run these there:\n\n{steps}"))?;
        Ok(Exit::Done)
    }

    /// It must do for a crate, an npm package, a file and a table of the config.
    fn name(&self) -> Outcome<&str> {
        let name = self.folder.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let is_allowed = |it: char| it.is_ascii_alphanumeric() || matches!(it, '-' | '_');
        if name.starts_with(|it: char| it.is_ascii_alphabetic()) && name.chars().all(is_allowed) {
            return Ok(name);
        }
        let cause = format!(
            "`{}` cannot name a plugin; use a letter and then letters, digits, `-` or `_`",
            self.folder.display()
        );
        Err(Failure::usage(cause))
    }
}

/// The files that every role has, and the commands that install the tools and run the test.
fn project(language: Language) -> (Files, [&'static str; 2]) {
    match language {
        Language::Rust => (
            &[("Cargo.toml", template!("rust/manifest.toml"))],
            ["rustup target add wasm32-wasip2", "cargo test"],
        ),
        Language::Python => (
            &[
                ("pyproject.toml", template!("python/project.toml")),
                ("requirements.txt", template!("python/requirements.txt")),
            ],
            [
                "python3 -m venv .venv && .venv/bin/pip install -r requirements.txt",
                ".venv/bin/pytest",
            ],
        ),
        Language::Js => {
            (&[("package.json", template!("js/project.json"))], ["npm install", "npm test"])
        }
        Language::C => (
            &[
                ("Makefile", template!("c/Makefile")),
                ("compile_flags.txt", "-I.millrace/sdk/include\n"),
            ],
            ["make tools", "make test"],
        ),
    }
}

/// A role's code and test, and a config that runs it.
fn example(language: Language, role: Role) -> (Files, &'static str) {
    macro_rules! example {
        ($role:literal) => {{
            let code: Files = match language {
                Language::Rust => &[("src/lib.rs", template!("rust/", $role, ".rs"))],
                Language::Python => example!($role, "python", ".py", "_test.py"),
                Language::Js => example!($role, "js", ".js", ".test.js"),
                Language::C => example!($role, "c", ".c", "_test.c"),
            };
            (code, template!("config/", $role, ".toml"))
        }};
        ($role:literal, $folder:literal, $($ending:literal),+) => {
            &[$((concat!("plugin", $ending), template!($folder, "/", $role, "/plugin", $ending))),+]
        };
    }
    match role {
        Role::Stage => example!("stage"),
        Role::Builder => example!("builder"),
        Role::ReadyPredicate => example!("ready-predicate"),
        Role::KeyFilter => example!("key-filter"),
        Role::ResultConsumer => example!("result-consumer"),
        Role::ScrapConsumer => example!("scrap-consumer"),
        Role::TaskSource => example!("task-source"),
        Role::Attempt => example!("attempt"),
    }
}
