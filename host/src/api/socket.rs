//! The socket in the data folder, by which commands find a running host.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tokio::net::{UnixListener, UnixStream};

const FILE_NAME: &str = "host.sock";
/// The longest socket path that every system takes.
const MAX_PATH_BYTES: usize = 103;

/// A short path of the socket, however deep its folder is, and what must outlive its use.
fn short_path(folder: &Path) -> io::Result<(PathBuf, Option<Box<dyn Send>>)> {
    let path = folder.join(FILE_NAME);
    if path.as_os_str().len() <= MAX_PATH_BYTES {
        Ok((path, None))
    } else if cfg!(target_os = "linux") {
        let folder = File::open(folder)?;
        Ok((
            format!("/proc/self/fd/{}/{FILE_NAME}", folder.as_raw_fd()).into(),
            Some(Box::new(folder)),
        ))
    } else {
        let links = tempfile::tempdir_in("/tmp")?;
        let link = links.path().join("data");
        std::os::unix::fs::symlink(folder.canonicalize()?, &link)?;
        Ok((link.join(FILE_NAME), Some(Box::new(links))))
    }
}

/// A connection to the host of this folder, if one is running.
pub async fn connect(folder: &Path) -> io::Result<Option<UnixStream>> {
    let connect = async {
        let (path, _kept) = short_path(folder)?;
        UnixStream::connect(path).await
    };
    // A host that dies as it is called resets the connection.
    use io::ErrorKind::{ConnectionRefused, ConnectionReset, NotFound};
    match connect.await {
        Err(error) if matches!(error.kind(), NotFound | ConnectionRefused | ConnectionReset) => {
            Ok(None)
        }
        connected => connected.map(Some),
    }
}

/// The socket's entry in its folder. Dropping it removes that, unless a later host has replaced it.
pub struct Entry {
    path: PathBuf,
    inode: u64,
}

/// Only the holder of the folder's store may call this. Any socket there is then a dead host's.
pub fn bind(folder: &Path) -> io::Result<(UnixListener, Entry)> {
    let path = std::path::absolute(folder.join(FILE_NAME))?;
    match fs::remove_file(&path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let (short, _kept) = short_path(folder)?;
    let listener = UnixListener::bind(short)?;
    fs::set_permissions(&path, Permissions::from_mode(0o600))?;
    Ok((listener, Entry { inode: fs::metadata(&path)?.ino(), path }))
}

/// Whether the peer is this user or root. It covers the moment before the socket has its mode.
pub fn is_owner(stream: &UnixStream) -> bool {
    let own = rustix::process::geteuid().as_raw();
    stream.peer_cred().is_ok_and(|peer| [own, 0].contains(&peer.uid()))
}

impl Drop for Entry {
    fn drop(&mut self) {
        if fs::metadata(&self.path).is_ok_and(|found| found.ino() == self.inode) {
            _ = fs::remove_file(&self.path);
        }
    }
}
