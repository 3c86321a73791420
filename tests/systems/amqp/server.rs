//! RabbitMQ on loopback, and a plain client of it.

use std::fs;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use futures_util::future::join_all;
use lapin::options::{BasicGetOptions, BasicPublishOptions, QueueDeclareOptions};
use lapin::types::FieldTable;
use lapin::{BasicProperties, Channel, Confirmation, Connection};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::support::ReservedPort;
use crate::support::process::{Process, installed, output_of};

pub const LOGIN: &str = "test:hunter2secret";
const COOKIE: &str = "only-for-tests";

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// The folder that has Erlang and RabbitMQ.
static LIBRARIES: LazyLock<PathBuf> = LazyLock::new(|| {
    installed("debian-install", &["rabbitmq", "rabbitmq-server", "erlang-base"])
        .with_file_name("root/usr/lib")
});

/// Debian's own scripts expect to be installed. A server in a static is never dropped, so this one
/// also ends its process group when the tests have ended.
const SCRIPT: &str = r#"
export ROOTDIR="$0/erlang" BINDIR=$(echo "$0"/erlang/erts-*/bin) EMU=beam PROGNAME=erl
export RABBITMQ_HOME=$(echo "$0"/rabbitmq/lib/rabbitmq_server-*)
export ERL_LIBS="$RABBITMQ_HOME/plugins"
"$BINDIR/epmd" -address 127.0.0.1 &
(while kill -0 $PPID; do sleep 1; done; rm -rf "$RABBITMQ_MNESIA_BASE"; kill -9 0) &
exec "$BINDIR/erlexec" -noinput -s rabbit boot -boot start_sasl -setcookie "$1" \
    +sbwt none +sbwtdcpu none +sbwtdio none -start_epmd false \
    -kernel inet_dist_use_interface '{127,0,0,1}' -syslog logger '[]' -syslog syslog_error_logger false
"#;

pub struct Rabbit {
    process: Option<Process>,
    /// For AMQP, for Erlang's port mapper, and for its distribution.
    ports: [ReservedPort; 3],
    folder: TempDir,
}

fn number(port: &ReservedPort) -> String {
    port.address().rsplit(':').next().unwrap().to_owned()
}

impl Rabbit {
    /// `settings` is given the server's folder, and returns more lines of its config.
    pub fn start(settings: impl FnOnce(&Path) -> String) -> Self {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let ports = [(); 3].map(|()| ReservedPort::new());
        let (user, password) = LOGIN.split_once(':').unwrap();
        let config = format!(
            "listeners.tcp.1 = {}\ndefault_user = {user}\ndefault_pass = {password}\n{}\n",
            ports[0].address(),
            settings(folder.path())
        );
        fs::write(folder.path().join("rabbitmq.conf"), config).unwrap();
        fs::write(folder.path().join("plugins"), "[rabbitmq_auth_mechanism_ssl].").unwrap();
        let mut rabbit = Self { process: None, ports, folder };
        rabbit.restart();
        rabbit
    }

    /// With `kill -9`.
    pub fn restart(&mut self) {
        if self.process.is_some() {
            // RabbitMQ answers a declaration before it is on disk, and a kill would lose a new queue.
            self.evaluate("mnesia:sync_log().");
        }
        self.process = None;
        let mut command = Command::new("sh");
        command.args(["-c", SCRIPT]).arg(&*LIBRARIES).arg(COOKIE).current_dir(self.folder());
        let paths = [
            ("HOME", ""),
            ("RABBITMQ_CONFIG_FILE", "rabbitmq.conf"),
            ("RABBITMQ_CONF_ENV_FILE", "none"),
            ("RABBITMQ_ENABLED_PLUGINS_FILE", "plugins"),
            ("RABBITMQ_MNESIA_BASE", "data"),
            ("RABBITMQ_LOG_BASE", ""),
        ];
        command.envs(paths.map(|(name, path)| (name, self.folder().join(path))));
        command.envs([("RABBITMQ_LOGS", "-"), ("RABBITMQ_NODENAME", "rabbit@localhost")]);
        command.env("ERL_EPMD_PORT", number(&self.ports[1]));
        command.env("RABBITMQ_DIST_PORT", number(&self.ports[2]));
        let log = self.folder().join("log");
        fs::write(&log, "").unwrap();
        let process = self.process.insert(Process::start(&mut command, &log));
        process.await_ready(|| fs::read_to_string(&log).unwrap().contains("startup complete"));
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn address(&self) -> String {
        self.ports[0].address()
    }

    pub fn url(&self) -> String {
        format!("amqp://{LOGIN}@{}", self.address())
    }

    /// Evaluates Erlang in the server, as `rabbitmqctl eval` does.
    pub fn evaluate(&self, expression: &str) {
        let mut input = tempfile::tempfile().unwrap();
        writeln!(input, "{expression}").and_then(|()| input.rewind()).unwrap();
        let mut command = Command::new(LIBRARIES.join("erlang/bin/erl_call"));
        command.args(["-address", &self.ports[2].address(), "-c", COOKIE, "-e"]);
        let answer = output_of(command.stdin(input));
        assert!(answer.starts_with("{ok, ok}"), "{answer}");
    }

    /// The client library cannot publish an id that is not UTF-8, so the server does it.
    pub fn publish_with_id(&self, queue: &str, body: &str, id: &[u8]) {
        let [queue, body, id] =
            [queue.as_bytes(), body.as_bytes(), id].map(|it| format!("list_to_binary({it:?})"));
        let exchange = r#"{resource, <<"/">>, exchange, <<>>}"#;
        self.evaluate(&format!(
            "rabbit_basic:publish({exchange}, {queue}, [{{message_id, {id}}}], {body})."
        ));
    }

    pub fn client(&self) -> Client {
        RUNTIME.block_on(async {
            let connection = Connection::connect(&self.url(), Default::default()).await.unwrap();
            let channel = connection.create_channel().await.unwrap();
            channel.confirm_select(Default::default()).await.unwrap();
            Client(channel)
        })
    }
}

pub struct Client(pub Channel);

impl Client {
    /// Makes a durable queue if there is none, and returns how many messages it has ready.
    pub fn declare(&self, queue: &str, arguments: FieldTable) -> usize {
        let declared =
            self.0.queue_declare(queue.into(), QueueDeclareOptions::durable(), arguments);
        RUNTIME.block_on(declared).unwrap().message_count() as usize
    }

    /// Publishes them as persistent, and waits for their confirms.
    pub fn publish(&self, queue: &str, messages: &[(impl AsRef<[u8]>, BasicProperties)]) {
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        for window in messages.chunks(4096) {
            let sent = window.iter().map(|(body, properties)| {
                let properties = properties.clone().with_delivery_mode(2);
                self.0.basic_publish("".into(), queue.into(), options, body.as_ref(), properties)
            });
            RUNTIME.block_on(async {
                for confirm in join_all(sent).await {
                    assert_eq!(confirm.unwrap().await.unwrap(), Confirmation::Ack(None));
                }
            });
        }
    }

    /// Takes all that a queue has.
    pub fn take(&self, queue: &str) -> Vec<lapin::message::Delivery> {
        let get = || self.0.basic_get(queue.into(), BasicGetOptions { no_ack: true });
        std::iter::from_fn(|| RUNTIME.block_on(get()).unwrap()).map(|it| it.delivery).collect()
    }
}
