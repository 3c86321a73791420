//! PgBouncer from Debian, which hands one server session to each transaction in turn.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Child, Stdio};

use tokio_postgres::SimpleQueryMessage;

use super::*;

struct PgBouncer {
    process: Child,
    url: String,
}

impl PgBouncer {
    fn start(server: &Server) -> Self {
        let program =
            super::installed("debian-install", &["pgbouncer", "pgbouncer"]).join("pgbouncer");
        server.put("users", &format!(r#""test" "{}""#, server::PASSWORD));
        // Another test may take the port first.
        let mut tries = (0..5).filter_map(|_| {
            let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            let settings = format!(
                "[databases]\npostgres = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
                 listen_port = {port}\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\n\
                 pool_mode = transaction\ndefault_pool_size = 1\n",
                server.port
            );
            server.put("pgbouncer.ini", &settings);
            let mut command = server.command(&program);
            let process = command.arg("pgbouncer.ini").stderr(Stdio::piped()).spawn().unwrap();
            let url = server.url().replace(&format!(":{}/", server.port), &format!(":{port}/"));
            let mut this = Self { process, url };
            let log = BufReader::new(this.process.stderr.as_mut().unwrap());
            log.lines().any(|line| line.unwrap().contains("process up")).then_some(this)
        });
        tries.next().expect("PgBouncer does not start")
    }

    /// What another program finds set in the session.
    fn settings(&self) -> Vec<String> {
        let sql = "SELECT name || '=' || setting FROM pg_settings \
                   UNION ALL SELECT statement FROM pg_prepared_statements";
        let answers = RUNTIME.block_on(async {
            let (client, io) = tokio_postgres::connect(&self.url, tokio_postgres::NoTls).await?;
            tokio::spawn(io);
            client.simple_query(sql).await
        });
        let settings = answers.unwrap().into_iter().filter_map(|answer| match answer {
            SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
            _ => None,
        });
        settings.filter(|setting| !setting.starts_with("application_name=")).collect()
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

#[test]
#[ignore = "installs PostgreSQL and PgBouncer"]
fn both_ends_work_through_pgbouncer_and_leave_its_session_as_it_was() {
    let db = Db::postgres();
    db.run("CREATE TABLE t (id integer PRIMARY KEY, at timestamptz, x float8)");
    let pooler = PgBouncer::start(db.server.as_ref().unwrap());
    let before = pooler.settings();
    assert!(before.contains(&"statement_timeout=0".to_owned()));
    let database = Database::parse(&pooler.url, Path::new(""), None).unwrap();

    let mut sink =
        SqlSink::new(&SqlSinkSpec { database: database.clone(), ..db.sink_spec("t", &[]) });
    sink.open(None, false).unwrap();
    let row = r#"{"id":1,"at":"2026-03-01T10:00:00+00:00","x":0.30000000000000004}"#;
    let faults = write(&mut sink, &[row, r#"{"id":"x"}"#]);
    assert_eq!((faults.len(), faults[0].0, faults[0].1.kind), (1, 1, FaultKind::Failed));
    let mut looper = Looper::new(SqlSourceSpec { database, ..db.spec("t", &["at"]) });
    assert_eq!(looper.drain(0), [row]);
    let many = Vec::from_iter((0..1000).map(|id| format!(r#"{{"id":{id}}}"#)));
    let faults = write(&mut sink, &Vec::from_iter(many.iter().map(String::as_str)));
    assert_eq!((faults.len(), faults[0].0, faults[0].1.kind), (1, 1, FaultKind::Failed));
    assert_eq!(pooler.settings(), before);
}
