//! The settings of an HTTP sink.

use std::collections::BTreeMap;

use http::{Method, StatusCode};

use super::{HttpSink, HttpSinkSpec};
use crate::connector::http::call::settings::{BODY, BODY_KEYS, CALL_KEYS, MEANINGS, call, status};
use crate::connector::http::call::{CallSpec, Caller, Meaning};
use crate::connector::{
    Delivery, Destination, ReadCx, Resource, SinkCaps, SinkConfig, SinkCx, SinkType,
};
use crate::engine::roles::Handler;
use crate::net::tls::TLS_KEYS;
use crate::settings::common::{BATCH, BATCH_KEYS};
use crate::settings::value::{Table, Value};
use crate::settings::{Key, Shape, keys};

static METHODS: [(&str, Method); 4] = [
    ("POST", Method::POST),
    ("PUT", Method::PUT),
    ("PATCH", Method::PATCH),
    ("DELETE", Method::DELETE),
];

pub(crate) static SINK: SinkType =
    SinkType { named_by: NAME, keys: &[KEYS, CALL_KEYS, TLS_KEYS, BODY_KEYS, BATCH_KEYS], read };

keys! { NAME:
    URL: () = Key::raw("http", Shape::Text).secret()
        .doc("A URL, which gets [a request for each message](calls.md#sending). Its path and query can hold [templates](calls.md#templates).");
}

keys! { KEYS:
    pub(super) METHOD: Method = Key::choice("method", &METHODS).default("POST")
        .doc(r#"`"POST"`, `"PUT"`, `"PATCH"` or `"DELETE"`."#);
    STATUS: BTreeMap<StatusCode, Meaning> =
        Key::new("status", Shape::Map(&Shape::Choice(&MEANINGS)), |it| status(it, |it| it.choice(&MEANINGS)))
        .doc(r#"A table from a status to `"ok"`, `"retry"`, `"wait"` or `"fail"`, as in `{ 409 = "ok" }`."#);
}

fn read(url: Value, table: &mut Table, cx: &mut ReadCx) -> Option<Destination> {
    let (method, status) = (METHOD.read_or_default(table), STATUS.read(table).unwrap_or_default());
    let (body, batch) = (BODY.read(table), BATCH.read(table));
    let call = call(url, method, table, cx, |text| text.template(cx.zone))?;
    Some(Destination::new(HttpSinkSpec { call: CallSpec { status, body, ..call }, batch }))
}

impl SinkConfig for HttpSinkSpec {
    fn caps(&self) -> SinkCaps {
        SinkCaps { delivery: Delivery::Concurrent, batch: self.batch, one_worker: None }
    }

    fn resources(&self) -> Vec<Resource<'_>> {
        self.call.resources()
    }

    fn build(&self, cx: &SinkCx) -> Result<Box<dyn Handler>, String> {
        let caller = Caller::new(&self.call, (cx.http)()?)?.asking(cx.stand_in.clone());
        Ok(Box::new(HttpSink::with(caller, self.batch)))
    }
}
