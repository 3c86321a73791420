//! What a request's path, query and headers say of its messages.

use std::borrow::Cow;

use http::request::Parts;
use http::{HeaderMap, Method, Uri};
use percent_encoding::percent_decode_str;

use super::{HttpSourceSpec, Part, Refusal, form};
use crate::message::{PropertiesBuf, trace};

/// In a source's path, it stands for any one segment.
pub const WILDCARD: &str = "{}";

/// The parameters that senders put credentials in.
const SECRET_PARAMETERS: [&str; 8] = [
    "access_token",
    "api_key",
    "apikey",
    "client_secret",
    "password",
    "secret",
    "signature",
    "token",
];

pub struct Head<'a> {
    pub method: &'a Method,
    pub uri: &'a Uri,
    pub headers: &'a HeaderMap,
    pub segments: Vec<Segment<'a>>,
    query: Vec<(String, String)>,
}

/// What a request has in place of a `{name}` of its source's path.
pub struct Segment<'a> {
    name: &'a str,
    encoded: &'a str,
    pub text: Cow<'a, str>,
}

pub fn is_secret_parameter(name: &str) -> bool {
    SECRET_PARAMETERS.iter().any(|secret| secret.eq_ignore_ascii_case(name))
}

impl HttpSourceSpec {
    pub fn has_path(&self, path: &str) -> bool {
        let mut given = path.trim_end_matches('/').split('/');
        let matches = |own| {
            given.next().is_some_and(|it| if own == WILDCARD { !it.is_empty() } else { it == own })
        };
        self.path.split('/').all(matches) && given.next().is_none()
    }

    /// Of the sources that have a request's path, the least by this takes it: `/a/b` before `/a/{x}`.
    pub fn precedence(&self) -> Vec<bool> {
        self.path.split('/').map(|segment| segment == WILDCARD).collect()
    }

    /// The path as the config has it.
    pub fn written_path(&self) -> String {
        let name = |path: String, name| path.replacen(WILDCARD, &format!("{{{name}}}"), 1);
        self.segment_names.iter().fold(self.path.clone(), name)
    }
}

impl<'a> Head<'a> {
    /// The request must have the source's path.
    pub fn new(spec: &'a HttpSourceSpec, parts: &'a Parts) -> Result<Self, Refusal> {
        let Parts { method, uri, headers, .. } = parts;
        let pairs = spec.path.split('/').zip(uri.path().split('/'));
        let given = pairs.filter(|(own, _)| *own == WILDCARD).map(|(_, given)| given);
        let segments = spec.segment_names.iter().zip(given).map(|(name, encoded)| {
            let text = percent_decode_str(encoded).decode_utf8();
            let text =
                text.map_err(|_| Refusal::bad(format!("`{name}` in the path is not UTF-8")))?;
            Ok(Segment { name, encoded, text })
        });
        let segments = segments.collect::<Result<_, Refusal>>()?;
        let query = form::fields(uri.query().unwrap_or_default().as_bytes())?;
        Ok(Self { method, uri, headers, segments, query })
    }

    /// Of two with one name, the later.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query.iter().rfind(|(found, _)| found == name).map(|(_, value)| &**value)
    }

    /// Several with one name are joined, as HTTP has it.
    fn header(&self, name: &str) -> Option<String> {
        let values = self.headers.get_all(name).iter();
        let values = Vec::from_iter(values.map(|it| String::from_utf8_lossy(it.as_bytes())));
        (!values.is_empty()).then(|| values.join(", "))
    }

    /// The text of `part`, unless that belongs to one event and not to the request.
    pub fn text_of(&self, part: &Part) -> Option<String> {
        match part {
            Part::Header(name) => self.header(name),
            Part::Segment(name) => {
                Some(self.segments.iter().find(|it| it.name == name)?.text.to_string())
            }
            Part::Parameter(name) => self.parameter(name).map(str::to_owned),
            Part::Attribute(_) => None,
        }
    }

    /// `url` with the request's segments in place of their names.
    pub fn fill(&self, url: &str) -> String {
        let fill = |part: &'_ str| {
            let name = part.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
            let segment = self.segments.iter().find(|it| Some(it.name) == name);
            segment.map_or(part, |it| it.encoded).to_owned()
        };
        Vec::from_iter(url.split('/').map(fill)).join("/")
    }

    pub fn properties(&self, spec: &HttpSourceSpec) -> PropertiesBuf {
        let path =
            self.segments.iter().map(|it| (format!("http.path.{}", it.name), it.text.to_string()));
        let query = self.query.iter().filter(|(name, _)| !is_secret_parameter(name));
        let query = query.map(|(name, value)| (format!("http.query.{name}"), value.clone()));
        let kept = spec.keep_headers.iter().filter(|name| !spec.guard.is_credential(name));
        let kept =
            kept.filter_map(|name| Some((format!("http.header.{name}"), self.header(name)?)));
        let method = spec.keeps_method.then(|| ("http.method".into(), self.method.to_string()));
        let context =
            trace::context(|name| self.header(name)).map(|(name, value)| (name.into(), value));
        path.chain(query).chain(kept).chain(method).chain(context).collect()
    }
}
