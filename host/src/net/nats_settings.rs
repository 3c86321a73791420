//! The settings by which a source, a sink or the cluster reaches NATS.

use std::path::{Path, PathBuf};

use super::nats_client::{Login, NatsSpec, parse_url};
use super::tls::{Tls, readable_file};
use crate::settings::value::{Table, Value};
use crate::settings::{Key, Secret, Shape, keys};

keys! { pub(crate) CONNECTION_KEYS:
    USER: String = Key::text("user").doc("The login's name. A URL may hold `USER:PASSWORD@` instead.");
    PASSWORD: String = Key::text("password").secret().doc("The password of `user`.");
    TOKEN: String = Key::text("token").secret()
        .doc("In place of `user`: the login's token. A URL may hold `TOKEN@` instead.");
    // The secret itself may be put in place of its path.
    CREDENTIALS: () = Key::raw("credentials", Shape::Text).secret()
        .doc("In place of `user`: the path of a `.creds` file.");
}

impl NatsSpec {
    /// The files that a connection reads.
    pub(crate) fn files(&self) -> impl Iterator<Item = &Path> {
        let login = if let Login::Credentials(path) = &self.login { Some(path) } else { None };
        self.tls.iter().flat_map(Tls::files).chain(login.map(PathBuf::as_path))
    }
}

pub(crate) fn connection(servers: Option<Value>, table: &mut Table, base: &Path) -> NatsSpec {
    let (login, tls) = (login(table, base), Tls::read(table, base));
    let mut spec = NatsSpec { servers: Vec::new(), login, tls };
    for item in servers.into_iter().flat_map(Value::some_items) {
        // NATS's own tools take several URLs in one text, so `NATS_URL` may hold that.
        let urls =
            item.parsed(|text| text.split(',').map(parse_url).collect::<Result<Vec<_>, _>>());
        for (server, login) in urls.unwrap_or_default() {
            spec.servers.push(server);
            if spec.login == Login::Anonymous {
                spec.login = login;
            } else if login != Login::Anonymous && login != spec.login {
                item.report("this URL has a second login", "give one, which serves every server");
            }
        }
    }
    spec
}

fn login(table: &mut Table, base: &Path) -> Login {
    let chosen = table.at_most_one(&[USER.name(), TOKEN.name(), CREDENTIALS.name()]);
    if let Some(password) = PASSWORD.get(table).filter(|_| USER.get(table).is_none()) {
        password.report_key("`password` is only for a `user`", "remove it");
    }
    let login = chosen.and_then(|value| {
        if value.key == USER.name() {
            table.require(PASSWORD.name(), r#"add `password = "${NATS_PASSWORD}"`"#);
            let (user, password) = USER.read(table).zip(PASSWORD.read(table))?;
            Some(Login::Password { user, password: Secret(password) })
        } else if value.key == TOKEN.name() {
            TOKEN.read(table).map(|token| Login::Token(Secret(token)))
        } else {
            readable_file(value, base).map(Login::Credentials)
        }
    });
    login.unwrap_or_default()
}
