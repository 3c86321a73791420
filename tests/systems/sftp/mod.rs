//! SFTP, against OpenSSH.
