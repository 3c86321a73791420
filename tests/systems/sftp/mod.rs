//! SFTP, against OpenSSH.

mod passwords;
mod server;

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use self::server::{Sshd, USER, program};
use super::remote::{
    self, Server, assert_read_anew, long_lines, output, reader, remote_suite, run_once,
    serve_stalled, set_stalled, text,
};
use crate::conformance::scrap;
use crate::support::process::output_of;
use crate::support::traffic::assert_says;
use crate::support::{Running, eventually};

remote_suite!(
    #[ignore = "installs and starts OpenSSH"]
    Sshd
);

#[test]
#[ignore = "installs and starts OpenSSH"]
fn only_a_known_key_is_trusted() {
    let server = Sshd::start();
    server.put("in/a.txt", "a\n");
    let path = server.path("files/in/*.txt");
    let url = format!("sftp://{USER}@{}{}", server.address, path.display());
    let folder = reader(&format!(
        "file = '{url}', sftp = {{ identity = {:?}, settle = '1ms' }}",
        server.path("user")
    ));
    let run =
        || Running::start(folder.command(&["run", "--once"]).env("HOME", folder.root())).wait();
    let listed = output_of(program("ssh-keygen").arg("-lf").arg(server.path("host.pub")));
    let (fingerprint, known) = (listed.split(' ').nth(1).unwrap(), server.known_as("host"));
    for (known_hosts, expected) in [
        (String::new(), format!("ssh-keyscan -p {} 127.0.0.1", server.address.port())),
        (known.replace("127.0.0.1", "127.0.0.2"), "is not in".into()),
        (server.known_as("user"), "differs from the one in".into()),
        (format!("{known}@revoked {known}"), "is revoked".into()),
    ] {
        folder.write(".ssh/known_hosts", known_hosts);
        let error = run().exits(1).stderr;
        assert_says(&error, fingerprint);
        assert_says(&error, &expected);
        assert_eq!(output(&folder), [""; 0]);
    }

    // By a hashed name, and by a key that is not the client's first choice.
    folder.write(".ssh/known_hosts", server.known_as("host-ecdsa"));
    output_of(program("ssh-keygen").arg("-Hf").arg(folder.path(".ssh/known_hosts")));
    run().ok();
    assert_eq!(output(&folder), ["a"]);

    fs::copy(server.path("host.pub"), server.path("user.pub")).unwrap();
    assert_says(run().exits(1).stderr, "the server refuses the login");
}

#[test]
#[ignore = "installs and starts OpenSSH"]
fn an_upload_under_way_is_not_cut_short() {
    let server = Sshd::start();
    server.put("in/slow.txt", "start");
    let settings = server.settings("in/*.txt").replace("'1ms'", "'2s'");
    let folder = reader(&format!("{settings}, done = 'delete'"));
    server.put("in/whole.txt", "whole\n");
    let mut upload = File::options().append(true).open(server.path("files/in/slow.txt")).unwrap();
    let (host, mut line) = (folder.spawn(&["run", "--once"]), "start".to_owned());
    eventually("the file that has settled to be deleted", || {
        upload.write_all(b".").unwrap();
        line.push('.');
        (!server.path("files/in/whole.txt").exists()).then_some(())
    });
    upload.write_all(b"end\n").unwrap();
    host.wait().ok();
    assert_eq!(output(&folder), ["whole".to_owned(), line + "end"]);
    assert_eq!(server.names("in"), [""; 0]);
}

#[test]
#[ignore = "installs and starts OpenSSH"]
fn two_versions_are_not_mixed_when_an_upload_writes_over_an_open_file() {
    let (server, old, new) = (Sshd::start(), long_lines("old"), long_lines("newer"));
    server.put("in/a.txt", text(&old));
    let folder = reader(&(server.settings("in/*.txt") + ", done = 'delete'"));
    let host = serve_stalled(&folder);
    fs::write(server.path("files/in/a.txt"), text(&new)).unwrap();
    set_stalled(&folder, false);
    eventually("the file to be done", || (!server.path("files/in/a.txt").exists()).then_some(()));
    crate::conformance::await_node(&host, "out", |node| node["held"] == 0);
    assert_read_anew(&folder, &old, &new);
}

#[test]
#[ignore = "installs and starts OpenSSH"]
fn a_file_that_cannot_be_read_or_moved_stays_and_its_next_version_is_read() {
    let server = Sshd::start();
    let set_mode = |mode| {
        fs::set_permissions(server.path("files/in/a.txt"), fs::Permissions::from_mode(mode))
            .unwrap()
    };
    for (path, content) in [("in/a.txt", "a\n"), ("in/b.txt", "old\n"), ("done", "no folder")] {
        server.put(path, content);
    }
    set_mode(0);
    let folder = reader(&(server.settings("in/*.txt") + ", done.move = 'done'"));
    let mut host = folder.serve();
    host.wait_for_stderr("cannot move");
    assert_says(scrap(&folder).concat(), "Permission denied");
    server.put("in/b.txt", "newer\n");
    eventually("the next version", || (output(&folder) == ["old", "newer"]).then_some(()));
    host.kill();

    set_mode(0o644);
    server.run("rm done");
    run_once(&folder);
    assert_eq!(output(&folder), ["old", "newer", "a"]);
    assert_eq!(Vec::from_iter(server.files("done").into_values()), [&b"a\n"[..], b"newer\n"]);
    assert_eq!((server.names("in"), scrap(&folder)), Default::default());
}
