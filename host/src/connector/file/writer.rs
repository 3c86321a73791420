//! Tells whether any process has a file open for writing.

use std::fs::File;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writer {
    Open,
    Closed,
    Unknown,
}

#[cfg(target_os = "linux")]
pub use linux::{is_local, probe};

#[cfg(target_os = "linux")]
mod linux {
    use std::io;
    use std::os::fd::AsRawFd;

    use super::{File, Writer};

    /// From the kernel's `fcntl.h`. The `libc` crate has it for only some targets.
    const F_SETSIG: libc::c_int = 10;

    /// The `statfs` types whose files can be written where this kernel does not see it.
    const REMOTE_TYPES: [u32; 14] = [
        0x0000_6969, // NFS
        0x0000_517b, // SMB
        0xff53_4d42, // CIFS
        0xfe53_4d42, // SMB2
        0x6573_5546, // FUSE and virtiofs
        0x0102_1997, // 9P
        0x00c3_6400, // Ceph
        0x5346_414f, // OpenAFS
        0x6b41_4653, // kAFS
        0x0116_1970, // GFS2
        0x7461_636f, // OCFS2
        0x0bd0_0bd0, // Lustre
        0x4750_4653, // GPFS
        0x786f_4256, // VirtualBox shared folders
    ];

    /// Whether this kernel sees every write to the file, or to the files in the folder.
    pub fn is_local(file: &File) -> bool {
        rustix::fs::fstatfs(file).is_ok_and(|it| !REMOTE_TYPES.contains(&(it.f_type as u32)))
    }

    /// Asks for a read lease, which the kernel refuses while the file is open for writing. Only the
    /// file's owner may ask, or a process with `CAP_LEASE`. `file` must be open only for reading.
    #[allow(unsafe_code, reason = "rustix has no call for leases")]
    pub fn probe(file: &File) -> Writer {
        let control = |command: libc::c_int, argument: libc::c_int| {
            // SAFETY: the descriptor is open, and these commands take an integer.
            match unsafe { libc::fcntl(file.as_raw_fd(), command, argument) } {
                -1 => Err(io::Error::last_os_error()),
                _ => Ok(()),
            }
        };
        // A writer that comes during the lease raises a signal. The usual one would end the host,
        // and this one is ignored.
        if !is_local(file) || control(F_SETSIG, libc::SIGURG).is_err() {
            return Writer::Unknown;
        }
        let leased = control(libc::F_SETLEASE, libc::F_RDLCK);
        match leased.and_then(|()| control(libc::F_SETLEASE, libc::F_UNLCK)) {
            Ok(()) => Writer::Closed,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Writer::Open,
            Err(_) => Writer::Unknown,
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub fn is_local(_: &File) -> bool {
    false
}

#[cfg(not(target_os = "linux"))]
pub fn probe(_: &File) -> Writer {
    Writer::Unknown
}
