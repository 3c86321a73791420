//! OpenSSH's server, and its `sftp` as another client.
//!
//! `sshd` is started for each connection, as under inetd, since a daemon's sessions would outlive it.

use std::collections::BTreeMap;
use std::fs;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use rustix::process::{getegid, geteuid};
use tempfile::TempDir;
use walkdir::WalkDir;

use crate::support::process::{installed, output_of};

/// Of the user's key.
pub const PASSPHRASE: &str = "hunter2secret";

/// The server knows only this made-up user, by nss_wrapper, and so none of the system's.
pub const USER: &str = "tester";

static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    installed("debian-install", &["sshd", "openssh-server", "openssh-client", "libnss-wrapper"])
});
static NSS_WRAPPER: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut files = WalkDir::new(PROGRAMS.with_file_name("root")).into_iter().flatten();
    files.find(|it| it.file_name() == "libnss_wrapper.so").unwrap().into_path()
});

/// As root the server needs a user and a folder of its own, so root runs it with other ids.
fn other_user() -> Option<u32> {
    geteuid().is_root().then_some(60123)
}

pub fn program(name: &str) -> Command {
    Command::new(PROGRAMS.join(name))
}

/// The open connections, or `None` while the server is down.
type Sessions = Mutex<Option<Vec<(TcpStream, Child)>>>;

pub struct Sshd {
    pub address: SocketAddr,
    sessions: Option<Arc<Sessions>>,
    folder: TempDir,
}

impl Sshd {
    pub fn start() -> Self {
        let (folder, listener) =
            (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let sessions = Arc::new(Mutex::new(Some(Vec::new())));
        let (address, shared) = (listener.local_addr().unwrap(), Arc::downgrade(&sessions));
        let server = Self { address, sessions: Some(sessions), folder };
        server.set_up();
        let folder = server.folder.path().to_owned();
        std::thread::spawn(move || {
            while let (Ok((socket, _)), Some(sessions)) = (listener.accept(), shared.upgrade()) {
                if let Some(sessions) = &mut *sessions.lock() {
                    sessions.push((socket.try_clone().unwrap(), serve(socket, &folder)));
                }
            }
        });
        server
    }

    fn set_up(&self) {
        let keys = [("host", "ed25519"), ("host-ecdsa", "ecdsa"), ("user", "ed25519")];
        for (name, kind) in keys {
            output_of(
                program("ssh-keygen").args(["-N", "", "-t", kind, "-f"]).arg(self.path(name)),
            );
        }
        fs::copy(self.path("user"), self.path("locked")).unwrap();
        let lock = ["-p", "-a", "1", "-P", "", "-N", PASSPHRASE, "-f"];
        output_of(program("ssh-keygen").args(lock).arg(self.path("locked")));
        fs::write(self.path("known_hosts"), self.known_as("host")).unwrap();
        fs::create_dir(self.path("files")).unwrap();
        let own = (geteuid().as_raw(), getegid().as_raw());
        let ((user, group), home) = (other_user().map_or(own, |id| (id, id)), self.path("files"));
        let account = format!("{USER}:x:{user}:{group}::{}:/bin/sh\n", home.display());
        fs::write(self.path("passwd"), account).unwrap();
        fs::write(self.path("group"), format!("{USER}:x:{group}:\n")).unwrap();
        for name in ["", "host", "host-ecdsa", "files"] {
            chown(self.path(name), other_user(), other_user()).unwrap();
        }
    }

    /// A line of `known_hosts`, by which the server has the key called `name`.
    pub fn known_as(&self, name: &str) -> String {
        let key = fs::read_to_string(self.path(&format!("{name}.pub"))).unwrap();
        format!("[127.0.0.1]:{} {key}", self.address.port())
    }

    /// The keys are here, and `files` is the login's own folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn stop(&mut self) {
        let sessions = self.sessions.as_ref().and_then(|it| it.lock().take());
        for (socket, mut sshd) in sessions.into_iter().flatten() {
            _ = socket.shutdown(Shutdown::Both);
            sshd.wait().unwrap();
        }
    }

    pub fn resume(&mut self) {
        self.sessions.as_ref().unwrap().lock().get_or_insert_default();
    }

    pub fn url(&self, path: &str) -> String {
        format!("sftp://{USER}@{}/~/{path}", self.address)
    }

    /// A node's settings.
    pub fn login(&self) -> String {
        let (key, known_hosts) = (self.path("locked"), self.path("known_hosts"));
        format!(
            "sftp = {{ identity = {key:?}, passphrase = '{PASSPHRASE}', \
             known_hosts = {known_hosts:?}, settle = '1ms' }}"
        )
    }

    /// The client, which will run the commands in the file `batch`.
    pub fn client(&self, batch: &Path) -> Command {
        let mut sftp = program("sftp");
        sftp.arg("-S").arg(PROGRAMS.join("ssh")).arg("-b").arg(batch);
        sftp.args(["-F", "none", "-o", "IdentitiesOnly=yes", "-o", "IdentityAgent=none"]);
        sftp.args(["-o", "KexAlgorithms=curve25519-sha256", "-c", "aes256-gcm@openssh.com"]);
        sftp.arg(format!("-oUserKnownHostsFile={}", self.path("known_hosts").display()));
        sftp.arg("-i").arg(self.path("user")).arg(format!("-P{}", self.address.port()));
        sftp.arg(format!("{USER}@127.0.0.1"));
        sftp
    }

    pub fn run(&self, commands: &str) {
        let batch = tempfile::NamedTempFile::new().unwrap();
        fs::write(&batch, commands).unwrap();
        output_of(&mut self.client(batch.path()));
    }

    /// Each is uploaded under another name, and then renamed.
    pub fn put_all(&self, files: &[(String, Vec<u8>)]) {
        let (folder, mut commands) = (tempfile::tempdir().unwrap(), String::new());
        for (number, (path, content)) in files.iter().enumerate() {
            let local = folder.path().join(number.to_string());
            fs::write(&local, content).unwrap();
            for (end, _) in path.match_indices('/') {
                commands += &format!("-mkdir {}\n", &path[..end]);
            }
            commands += &format!("put {local:?} upload\nrename upload \"{path}\"\n");
        }
        self.run(&commands);
    }

    /// By their paths below `folder`, the hidden ones too.
    pub fn files(&self, folder: &str) -> BTreeMap<String, Vec<u8>> {
        let folder = self.path("files").join(folder);
        let read = |path: &Path| {
            Some((path.strip_prefix(&folder).ok()?.to_str()?.to_owned(), fs::read(path).ok()?))
        };
        WalkDir::new(&folder).into_iter().flatten().filter_map(|it| read(it.path())).collect()
    }
}

fn serve(socket: TcpStream, folder: &Path) -> Child {
    socket.set_nodelay(true).unwrap();
    let mut sshd = program("sshd");
    sshd.args(["-i", "-E", "log", "-f", "/dev/null"]).current_dir(folder);
    sshd.env("LD_PRELOAD", &*NSS_WRAPPER).env("NSS_WRAPPER_PASSWD", folder.join("passwd"));
    sshd.env("NSS_WRAPPER_GROUP", folder.join("group"));
    let folder = folder.display();
    for option in [
        &format!("HostKey={folder}/host"),
        &format!("HostKey={folder}/host-ecdsa"),
        &format!("AuthorizedKeysFile={folder}/user.pub"),
        "Subsystem=sftp internal-sftp",
        "StrictModes=no",
        "UsePAM=no",
        "PasswordAuthentication=no",
        "KbdInteractiveAuthentication=no",
    ] {
        sshd.args(["-o", option]);
    }
    if let Some(user) = other_user() {
        sshd.uid(user).gid(user);
    }
    let [input, output] = [socket.try_clone().unwrap(), socket].map(OwnedFd::from);
    sshd.stdin(input).stdout(output).spawn().unwrap()
}

impl Drop for Sshd {
    fn drop(&mut self) {
        self.stop();
        self.sessions = None;
        // This wakes the thread that listens, which then ends.
        _ = TcpStream::connect(self.address);
    }
}
