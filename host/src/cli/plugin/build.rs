use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use super::language::{BuildScript, Language, MARKS};
use super::{Exit, Failure, Outcome, cannot_write, output, sdk};

/// Where pip and npm put a project's own tools.
const TOOL_FOLDERS: [&str; 2] = [".venv/bin", "node_modules/.bin"];

/// Build a plugin's folder into a component, and print the component's path
#[derive(clap::Args)]
#[command(after_help = example!("plugin build shout"))]
pub struct Build {
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// Where to write the component [default: in the folder, under the folder's name]
    #[arg(long, short, value_name = "WASM")]
    out: Option<PathBuf>,
}

impl Build {
    pub fn run(self) -> Outcome {
        let (Ok(folder), Some(language)) = (self.folder.canonicalize(), Language::of(&self.folder))
        else {
            let (folder, marks) = (self.folder.display(), MARKS.map(|(file, _)| file).join(", "));
            let cause = format!(
                "`{folder}` is not a plugin's folder, as it has none of {marks}; name one that \
                 is, or start one with `host plugin new`"
            );
            return Err(Failure::usage(cause));
        };
        let name = Path::new(folder.file_name().unwrap_or("plugin".as_ref()));
        let out = self.out.unwrap_or_else(|| self.folder.join(name.with_added_extension("wasm")));

        // A host that watches the file must never see half of one, nor lose it to a failed build.
        let beside = out.parent().unwrap_or(&folder);
        let work = fs::create_dir_all(beside)
            .and_then(|()| tempfile::tempdir_in(beside))
            .map_err(|error| cannot_write(&out, &error))?;
        let built = work.path().join("plugin.wasm");
        compile(language, &folder, &built)?;
        fs::rename(built, &out).map_err(|error| cannot_write(&out, &error))?;
        output::line(out.display())?;
        Ok(Exit::Done)
    }
}

fn compile(language: Language, folder: &Path, built: &Path) -> Outcome<()> {
    let BuildScript { file, interpreter, package } = language.build_script();
    let mut command = Command::new(interpreter);
    command.arg(sdk::install(language, folder)?.join(file)).args([folder, built]);
    command.env("PATH", search_path(folder)).stdin(Stdio::null()).stdout(io::stderr());
    let cause = match command.status() {
        Ok(status) if status.success() => return Ok(()),
        Ok(_) => format!("{} did not build, for the reason above", folder.display()),
        Err(error) if error.kind() == ErrorKind::NotFound => format!(
            "{interpreter} is missing; install it, as with `sudo apt install {package}` or \
             `brew install {interpreter}`"
        ),
        Err(error) => format!("cannot run {interpreter}: {error}"),
    };
    Err(Failure::failed(cause))
}

fn search_path(folder: &Path) -> OsString {
    let inherited = env::var_os("PATH").unwrap_or_default();
    let own = TOOL_FOLDERS.iter().map(|tools| folder.join(tools));
    env::join_paths(own.chain(env::split_paths(&inherited))).unwrap_or(inherited)
}
