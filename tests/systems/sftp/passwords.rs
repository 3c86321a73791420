//! Logins by password. OpenSSH prompts for one only through the system's PAM, so russh plays the server.

use std::sync::Arc;

use russh::server::{Auth, Config, Handler, Response};
use tokio::net::TcpListener;

use super::remote::reader;
use super::server::Sshd;
use crate::conformance::SECRET;
use crate::support::Running;
use crate::support::traffic::assert_says;

/// It takes a login, and then refuses all else.
#[derive(Clone)]
struct Logins {
    prompts: bool,
    accepted: std::sync::mpsc::Sender<String>,
}

impl Logins {
    fn judge(&self, user: &str, password: &[u8]) -> Auth {
        if password != SECRET.as_bytes() {
            return Auth::reject();
        }
        _ = self.accepted.send(user.to_owned());
        Auth::Accept
    }
}

impl Handler for Logins {
    type Error = russh::Error;

    async fn auth_password(&mut self, user: &str, password: &str) -> Result<Auth, Self::Error> {
        Ok(if self.prompts { Auth::reject() } else { self.judge(user, password.as_bytes()) })
    }

    async fn auth_keyboard_interactive<'a>(
        &'a mut self,
        user: &str,
        _: &str,
        response: Option<Response<'a>>,
    ) -> Result<Auth, Self::Error> {
        Ok(match response.and_then(|mut it| it.next()) {
            _ if !self.prompts => Auth::reject(),
            Some(password) => self.judge(user, &password),
            None => {
                let prompts = vec![("Password:".into(), false)].into();
                Auth::Partial { name: "".into(), instructions: "".into(), prompts }
            }
        })
    }
}

#[test]
#[ignore = "installs OpenSSH"]
fn a_password_logs_in_and_is_never_shown() {
    let (keys, runtime) = (Sshd::start(), tokio::runtime::Runtime::new().unwrap());
    let key = russh::keys::load_secret_key(keys.path("host"), None).unwrap();
    let mut config = Config::default();
    (config.keys, config.auth_rejection_time) = (vec![key], std::time::Duration::ZERO);
    let config = Arc::new(config);
    for prompts in [false, true] {
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (address, (accepted, logged_in)) =
            (listener.local_addr().unwrap(), std::sync::mpsc::channel());
        let (config, handler) = (config.clone(), Logins { prompts, accepted });
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                _ = russh::server::run_stream(config.clone(), socket, handler.clone()).await;
            }
        });
        let run = |password: &str| {
            let login = format!("sftp = {{ password = '{password}', known_hosts = 'known' }}");
            let folder = reader(&format!("file = 'sftp://me@example@{address}/*', {login}"));
            let key = std::fs::read_to_string(keys.path("host.pub")).unwrap();
            folder.write("known", format!("[127.0.0.*]:{} {key}", address.port()));
            let mut host = Running::start(folder.command(&["run"]).env("HOST_LOG", "trace"));
            host.wait_for_stderr("cannot list");
            let log = host.kill().stderr;
            assert!(!log.contains(password), "{log}");
            log
        };
        assert_says(run("wrong-password"), "the server refuses the login of `me@example`");
        assert!(!run(SECRET).contains("refuses the login"));
        assert_eq!(logged_in.try_recv().unwrap(), "me@example");
    }

    let folder = reader(&format!("file = 'sftp://me:{SECRET}@{}/*'", keys.address));
    let error = folder.run(&["check"]).exits(2).stderr;
    assert_says(&error, "move the password");
    assert!(!error.contains(SECRET), "{error}");
}
