//! The bearer tokens, one of which every request over TCP needs.

use std::io::{self, Write};
use std::path::Path;

use axum::http::{HeaderMap, StatusCode, header};
use subtle::ConstantTimeEq;

use super::access::Role;
use super::refusal::{Refusal, Replied};
use crate::message::Id;
use crate::settings::Secret;
use crate::{Client, Error};

const FILE_NAME: &str = "token";

pub struct Guard {
    host: Client,
    /// The token in the data folder, which holds unless the config has one.
    kept: Option<Secret>,
}

impl Guard {
    pub fn new(host: &Client) -> Result<Self, Error> {
        let graph = host.handle().graph();
        let folder = graph.data.as_ref().filter(|_| graph.token.is_none());
        let kept = folder.map(|folder| {
            read_or_make(folder).map_err(|error| {
                let path = folder.join(FILE_NAME);
                Error::failed(format!("cannot keep the API's token in {}: {error}", path.display()))
            })
        });
        Ok(Self { host: host.clone(), kept: kept.transpose()? })
    }

    pub fn check(&self, headers: &HeaderMap) -> Replied<Role> {
        let graph = self.host.handle().graph();
        // The least role goes first, in case the config repeats the token of the data folder.
        let tokens = [
            (Role::Metrics, graph.tokens.metrics.as_ref()),
            (Role::Read, graph.tokens.read.as_ref()),
            (Role::Admin, graph.token.as_ref().or(self.kept.as_ref())),
        ];
        let given = headers.get(header::AUTHORIZATION).and_then(|value| {
            let (scheme, token) = value.as_bytes().split_at_checked("Bearer ".len())?;
            scheme.eq_ignore_ascii_case(b"Bearer ").then_some(token.trim_ascii())
        });
        let is_given =
            |token: &Secret| given.is_some_and(|it| it.ct_eq(token.0.trim().as_bytes()).into());
        let cause = match tokens.into_iter().find(|(_, token)| token.is_some_and(is_given)) {
            Some((role, _)) => return Ok(role),
            None if given.is_some() => "the token is wrong",
            None => "the request has no `Authorization: Bearer TOKEN`",
        };
        let fix = "the token is the config's, or else in the file `token` in the data folder";
        Err(Refusal::new(StatusCode::UNAUTHORIZED, format!("{cause}; {fix}")))
    }
}

fn read_or_make(folder: &Path) -> io::Result<Secret> {
    let path = folder.join(FILE_NAME);
    match std::fs::read_to_string(&path) {
        Ok(token) if !token.trim().is_empty() => return Ok(Secret(token)),
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let token = format!("{}{}", Id::random(), Id::random());
    // A temporary file has mode 0600 from the start.
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(file, "{token}")?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    tracing::info!("made a token for the API, in {}", path.display());
    Ok(Secret(token))
}
