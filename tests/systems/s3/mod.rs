//! S3, against MinIO. Each config names a server on loopback, and none sets `instance_role`.

mod server;

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;

use self::server::{ACCESS_KEY, Minio, SECRET_KEY};
use super::remote::{self, Server, output, reader, remote_suite, run_once};
use crate::support::traffic::assert_says;
use crate::support::{Folder, ReservedPort, Running};

remote_suite!(
    #[ignore = "installs and starts MinIO"]
    Minio
);

/// Passes connections on to `server`, and first shows `watch` what the client sends. Returns its address.
fn relay(server: String, watch: impl Fn(&str) + Send + Sync + 'static) -> String {
    let (listener, watch) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(watch));
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let (mut server, watch) = (TcpStream::connect(&server).unwrap(), watch.clone());
            let mut answers = (server.try_clone().unwrap(), client.try_clone().unwrap());
            std::thread::spawn(move || io::copy(&mut answers.0, &mut answers.1));
            std::thread::spawn(move || {
                let mut buffer = vec![0; 1 << 16];
                while let Ok(len @ 1..) = client.read(&mut buffer) {
                    watch(&String::from_utf8_lossy(&buffer[..len]));
                    server.write_all(&buffer[..len]).unwrap();
                }
                server.shutdown(Shutdown::Both)
            });
        }
    });
    address
}

#[test]
#[ignore = "installs and starts MinIO"]
fn an_object_that_is_replaced_just_before_a_request_loses_nothing() {
    let server = Arc::new(Minio::start());
    // Before it is fetched, before it is looked at again, and before it is copied.
    for (name, method, expected) in
        [("a", "GET", &["new"][..]), ("b", "HEAD", &["old", "new"]), ("c", "PUT", &["old", "new"])]
    {
        let path = format!("{name}/1.txt");
        server.put(&path, "old\n");
        let (far_end, is_replaced) = (Arc::downgrade(&server), AtomicBool::new(false));
        let address = relay(server.address(), move |request| {
            let is_due = request.starts_with(method) && request.contains("1.txt HTTP");
            if is_due && !is_replaced.swap(true, SeqCst) {
                far_end.upgrade().unwrap().put(&path, "new\n");
            }
        });
        let login = Minio::login_at(&address);
        let folder =
            reader(&format!("file = 's3://bucket/{name}/', done.move = 'done{name}', {login}"));
        run_once(&folder);
        assert_eq!(output(&folder), expected);
        assert_eq!(server.names(name), [""; 0]);
        assert_eq!(server.files(&format!("done{name}"))["1.txt"], b"new\n");
    }
}

#[test]
#[ignore = "installs and starts MinIO"]
fn a_small_object_costs_few_requests_and_is_deleted_only_as_it_was_read() {
    let (server, requests) = (Minio::start(), Arc::new(Mutex::new(Vec::new())));
    server.put("in/day-1.csv", "id\n1\n");
    let seen = requests.clone();
    let login =
        Minio::login_at(&relay(server.address(), move |it| seen.lock().push(it.to_owned())));
    run_once(&reader(&format!("file = 's3://bucket/in/day-*.csv', done = 'delete', {login}")));
    let requests = requests.lock();
    let methods = requests.iter().map(|it| it.split(' ').next().unwrap());
    assert_eq!(Vec::from_iter(methods), ["GET", "GET", "HEAD", "DELETE"]);
    assert_says(&requests[0], "prefix=in%2Fday-");
    assert_says(&requests[3], "if-match: \"");
}

/// A command that has none of the `AWS_` variables of whoever runs the tests.
fn isolated(folder: &Folder, arguments: &[&str]) -> Command {
    let mut command = folder.command(arguments);
    for (name, _) in std::env::vars_os().filter(|it| it.0.as_encoded_bytes().starts_with(b"AWS_")) {
        command.env_remove(name);
    }
    command
}

#[test]
#[ignore = "installs and starts MinIO"]
fn keys_come_from_the_variables_and_a_wrong_one_is_not_shown() {
    let server = Minio::start();
    server.put("in/a.txt", "a\n");
    let endpoint = format!("s3.endpoint = 'http://{}'", server.address());
    let folder = reader(&format!("file = 's3://bucket/in/', {endpoint}"));
    let run = |folder: &Folder, secret: &str| {
        let mut command = isolated(folder, &["run", "--once"]);
        command.env("AWS_ACCESS_KEY_ID", ACCESS_KEY).env("AWS_SECRET_ACCESS_KEY", secret);
        Running::start(command.env("HOST_LOG", "trace")).wait()
    };
    let error = run(&folder, "wrong-secret").exits(1).stderr;
    assert_says(&error, "403 Forbidden: SignatureDoesNotMatch");
    assert!(!error.contains("wrong-secret") && !error.contains(ACCESS_KEY), "{error}");
    run(&folder, SECRET_KEY).ok();
    assert_eq!(output(&folder), ["a"]);

    let missing = reader(&format!("file = 's3://missing/in/', {endpoint}"));
    assert_says(&run(&missing, SECRET_KEY).exits(1).stderr, "NoSuchBucket");
}

/// `host check` makes no request.
#[test]
#[ignore = "needs the feature `s3`"]
fn mistakes_are_refused_before_any_request() {
    let port = ReservedPort::new();
    let (address, login) = (port.address(), Minio::login_at(&port.address()));
    for (settings, expected) in [
        (
            format!("file = 's3://b/*', s3.endpoint = 'http://{address}'"),
            "there is no login for S3",
        ),
        (format!("file = 's3://b', {login}"), "add a path"),
        (format!("file = 's3://id:{SECRET_KEY}@b/*', {login}"), "write `s3://BUCKET/PATH`"),
        (format!("file = 's3://b/in//*', {login}"), "without `//`"),
        (format!("file = ['s3://b/*', 'in/*'], {login}"), "keep to the bucket"),
        (format!("file = 's3://b/in/*', done.move = 's3://c/', {login}"), "keep to the bucket"),
        (format!("file = 'in/*', {login}"), "`s3` is only for an `s3://` file"),
    ] {
        let error = Running::start(&mut isolated(&reader(&settings), &["check"])).wait().exits(2);
        assert_says(&error.stderr, expected);
        assert!(!error.stderr.contains(SECRET_KEY), "{error:?}");
    }
}
