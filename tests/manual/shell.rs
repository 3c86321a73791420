//! A reader's terminal: one bash, in a copy of the samples, with the real binary on its `PATH`.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::support::{Folder, ReservedPort, eventually, root};

/// What the pages listen on. In files and commands, each is replaced with a port of the test's own.
const ADDRESSES: [&str; 4] =
    ["127.0.0.1:8080", "127.0.0.1:8081", "127.0.0.1:8082", "127.0.0.1:8640"];

/// What running the samples in the checkout leaves behind.
const LEFT_BEHIND: [&str; 7] = ["data", "out", "done", "error", "shop.db", "books.db", "crm.db"];

pub struct Shell {
    bash: Child,
    folder: Folder,
    /// Each address or URL in the pages, and what stands for it.
    stand_ins: BTreeMap<String, String>,
    _ports: Vec<ReservedPort>,
    commands: usize,
}

/// A command that has been typed, and may still be running in the background.
pub struct Typed {
    pub code: i32,
    files: PathBuf,
}

impl Typed {
    pub fn stdout(&self) -> String {
        std::fs::read_to_string(self.files.with_extension("out")).unwrap_or_default()
    }

    pub fn stderr(&self) -> String {
        std::fs::read_to_string(self.files.with_extension("err")).unwrap_or_default()
    }
}

impl Shell {
    /// `bash` is the command that starts one.
    pub fn open(mut bash: Command) -> Self {
        let folder = Folder::with_config("");
        for name in ["bin", "typed", "checkout/target"] {
            std::fs::create_dir_all(folder.path(name)).unwrap();
        }
        symlink(env!("CARGO_BIN_EXE_host"), folder.path("bin/host")).unwrap();
        symlink(root().join("target/plugins"), folder.path("checkout/target/plugins")).unwrap();
        bash.current_dir(folder.path("checkout")).stdin(Stdio::piped()).process_group(0);
        bash.env_remove("HOST_TOKEN").env_remove("HOST_LOG").env("no_proxy", "*");
        let ports = Vec::from(ADDRESSES.map(|_| ReservedPort::new()));
        let stand_ins =
            ADDRESSES.iter().zip(&ports).map(|(it, port)| (it.to_string(), port.address()));
        let (bash, stand_ins) = (bash.spawn().unwrap(), stand_ins.collect());
        let mut shell = Self { bash, folder, stand_ins, _ports: ports, commands: 0 };
        shell.run(&format!("set -o pipefail; PATH={:?}:$PATH", shell.folder.path("bin")));
        ["docs/examples", "plugins"].into_iter().for_each(|name| shell.copy(name));
        shell
    }

    fn copy(&self, name: &str) {
        let is_kept = |entry: &walkdir::DirEntry| {
            !LEFT_BEHIND.iter().any(|it| entry.file_name().to_string_lossy().starts_with(it))
        };
        let entries = walkdir::WalkDir::new(root().join(name)).into_iter().filter_entry(is_kept);
        for entry in entries.map(Result::unwrap).filter(|entry| entry.file_type().is_file()) {
            let bytes = std::fs::read(entry.path()).unwrap();
            let bytes = str::from_utf8(&bytes).map_or(bytes.clone(), |it| self.localise(it).into());
            let copy = Path::new("checkout").join(entry.path().strip_prefix(root()).unwrap());
            self.folder.write(copy.to_str().unwrap(), bytes);
        }
    }

    pub fn stand_in(&mut self, written: &str, real: String) {
        self.stand_ins.insert(written.into(), real);
    }

    pub fn localise(&self, text: &str) -> String {
        self.stand_ins.iter().fold(text.into(), |text, (written, real)| text.replace(written, real))
    }

    /// Saves a file in the shell's present folder.
    pub fn save(&mut self, name: &str, text: &str) {
        self.run(&format!("cat > {name} <<'THE END'\n{text}THE END"));
    }

    /// Types a line, and waits for the prompt.
    pub fn run(&mut self, line: &str) -> Typed {
        self.commands += 1;
        let files = self.folder.path(&format!("typed/{}", self.commands));
        let [out, err, code] = ["out", "err", "code"].map(|it| files.with_extension(it));
        let line = self.localise(line);
        let input = self.bash.stdin.as_mut().unwrap();
        writeln!(input, "{{ {line}\n}} </dev/null >{out:?} 2>{err:?}; echo $? >{code:?}").unwrap();
        let code = eventually(&line, || {
            assert!(self.bash.try_wait().unwrap().is_none(), "`{line}` ended the shell");
            std::fs::read_to_string(&code).ok()?.trim().parse().ok()
        });
        Typed { code, files }
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        _ = kill_process_group(Pid::from_child(&self.bash), Signal::KILL);
        _ = self.bash.wait();
    }
}
