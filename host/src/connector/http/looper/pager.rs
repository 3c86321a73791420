//! Fetches one page, and finds in it the items and the way to the next.

use std::sync::LazyLock;

use http::{HeaderMap, header};
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use regex::Regex;
use reqwest::{Client, Url};

use super::HttpLooperSpec;
use crate::connector::http::call::{Caller, Expression};
use crate::engine::roles::Fault;
use crate::message::field::{self, FieldPath};
use crate::message::{Message, Millis};
use crate::template::url_escaped;

/// How the next page is found.
#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    /// In the `Link` header.
    Link,
    /// By a jq expression that yields its URL.
    Url(String),
    /// By a query parameter, whose value a jq expression yields, or else counts up.
    Query { name: String, from: Option<String> },
}

impl Next {
    pub fn counts(&self) -> bool {
        matches!(self, Self::Query { from: None, .. })
    }
}

/// Which page to fetch.
#[derive(Debug, PartialEq)]
pub struct Ask {
    pub cursor: String,
    /// When its listing began.
    pub time: Millis,
    /// The `next` of the page before it.
    pub page: Option<String>,
}

pub struct Page {
    /// The JSON of each.
    pub items: Vec<String>,
    /// What another page's `next` would be if it led here.
    pub own: String,
    /// The value of the query parameter, or a path and query. So it never names a server.
    pub next: Result<Option<String>, String>,
    /// The time by the server's clock.
    pub date: Option<Millis>,
}

pub struct Pager {
    caller: Caller,
    next: Next,
    expression: Option<Expression>,
    each: Option<FieldPath>,
}

impl Pager {
    pub fn new(
        spec: &HttpLooperSpec,
        each: Option<FieldPath>,
        client: Client,
    ) -> Result<Self, String> {
        let expression = match &spec.next {
            Next::Url(code) | Next::Query { from: Some(code), .. } => {
                Some(Expression::start("next", code)?)
            }
            Next::Link | Next::Query { from: None, .. } => None,
        };
        Ok(Self {
            caller: Caller::new(&spec.call, client)?,
            next: spec.next.clone(),
            expression,
            each,
        })
    }

    pub async fn fetch(&self, ask: &Ask) -> Result<Page, Fault> {
        let message = Message { key: &ask.cursor, time: ask.time, ..Message::default() };
        let mut request = self.caller.spec.fill(message)?;
        if let Some(page) = &ask.page {
            self.turn_to(page, &mut request.url);
        }
        let mut exchange = self.caller.send(&request).await?;
        exchange.check_status().await?;
        let answer = exchange.read(message).await?;
        let blame = |fault| exchange.blame(fault, answer.value());
        let json = answer.json_if_possible().map_err(|why| blame(Fault::failed(why)))?;
        let items = items(&json, self.each.as_ref()).map_err(|why| blame(Fault::failed(why)))?;

        let found = match &self.expression {
            Some(it) => token(&it.run(Message { value: &json, ..message }).await.map_err(blame)?),
            None => Ok(None),
        };
        let (own, next) = match &self.next {
            Next::Link => {
                let link = next_link(exchange.headers());
                (path_and_query(&request.url), link.map(|it| follow(&request.url, it)).transpose())
            }
            Next::Url(_) => {
                let next = found.and_then(|it| it.map(|it| follow(&request.url, &it)).transpose());
                (path_and_query(&request.url), next)
            }
            Next::Query { name, from } => {
                let own = request.url.query_pairs().find(|(it, _)| it == name).map(|it| it.1);
                let own = own.unwrap_or_default().into_owned();
                let counted = || own.parse().unwrap_or(1u64).saturating_add(1).to_string();
                let next =
                    if from.is_some() { found } else { Ok((!items.is_empty()).then(counted)) };
                (own, next)
            }
        };
        Ok(Page { items, own, next, date: date(exchange.headers()) })
    }

    fn turn_to(&self, page: &str, url: &mut Url) {
        if let Next::Query { name, .. } = &self.next {
            let name_of = |pair: &&str| {
                let name = pair.split('=').next().unwrap_or_default();
                percent_decode_str(name).decode_utf8_lossy().into_owned()
            };
            let own = format!("{}={}", url_escaped(name), url_escaped(page));
            let others = url.query().unwrap_or_default().split('&');
            let others = others.filter(|pair| !pair.is_empty() && name_of(pair) != *name);
            let query = Vec::from_iter(others.chain([&*own])).join("&");
            url.set_query(Some(&query));
        } else {
            let (path, query) =
                page.split_once('?').map_or((page, None), |(path, it)| (path, Some(it)));
            url.set_path(path);
            url.set_query(query);
        }
    }
}

/// The elements of the list at `each`. With no `each`, an answer that is no list is one item.
fn items(answer: &[u8], each: Option<&FieldPath>) -> Result<Vec<String>, String> {
    let whole = str::from_utf8(answer).map_err(|why| why.to_string())?;
    let list = match each.filter(|path| path.as_str() != ".") {
        None => whole,
        Some(path) => match field::find(answer, path) {
            Ok(Some(list)) => list,
            // Some servers leave out an empty list. In any other answer, taking its absence for
            // the end would move the cursor past the pages after it.
            _ if whole == "null" || field::members(answer).is_ok_and(|it| it.is_empty()) => "null",
            _ => return Err(format!("it has no field `{path}` for `each`")),
        },
    };
    match field::elements(list.as_bytes()) {
        Some(items) => Ok(items.map(|item| String::from_utf8_lossy(item).into_owned()).collect()),
        None if list == "null" => Ok(Vec::new()),
        None if each.is_none() => Ok(vec![list.to_owned()]),
        None => Err("`each` does not name a list in it".to_owned()),
    }
}

/// What `next` has yielded, as text. Nothing, `null`, `false` and `""` mean the last page.
fn token(results: &[String]) -> Result<Option<String>, String> {
    match results {
        [] => Ok(None),
        [json] if matches!(json.as_str(), "null" | "false" | "\"\"") => Ok(None),
        [json] if json.starts_with('"') => {
            Ok(Some(field::unquote(json).map_err(|why| why.to_string())?.into_owned()))
        }
        [json] if json.parse::<f64>().is_ok() => Ok(Some(json.clone())),
        _ => Err("`next` must yield one string or number, or null on the last page".to_owned()),
    }
}

/// Another server would get the login and the headers, so a link to one is not followed.
fn follow(from: &Url, link: &str) -> Result<String, String> {
    let url = from.join(link).map_err(|why| format!("the next page's URL is not valid: {why}"))?;
    if url.origin() != from.origin() {
        return Err(format!(
            "the next page is at another origin, {}, which gets no request; correct `http`, or \
             page by `next.query`",
            url.origin().ascii_serialization()
        ));
    }
    Ok(path_and_query(&url))
}

fn path_and_query(url: &Url) -> String {
    url.query().map_or_else(|| url.path().to_owned(), |query| format!("{}?{query}", url.path()))
}

/// The target of the first link whose relation is `next` (RFC 8288, section 3).
pub(super) fn next_link(headers: &HeaderMap) -> Option<&str> {
    static LINK: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"<([^>]*)>((?:"(?:[^"\\]|\\.)*"|[^,"<])*)"#).expect("the pattern is valid")
    });
    static PARAMETER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#";\s*([^\s=;]+)\s*=\s*("(?:[^"\\]|\\.)*"|[^\s;]*)"#)
            .expect("the pattern is valid")
    });
    let is_next = |parameters: &str| {
        let mut parameters = PARAMETER.captures_iter(parameters).map(|it| it.extract().1);
        parameters.find(|[name, _]| name.eq_ignore_ascii_case("rel")).is_some_and(
            |[_, relations]| {
                relations
                    .trim_matches('"')
                    .split_whitespace()
                    .any(|it| it.eq_ignore_ascii_case("next"))
            },
        )
    };
    let values =
        headers.get_all(header::LINK).into_iter().flat_map(|it| str::from_utf8(it.as_bytes()));
    let mut links = values.flat_map(|value| LINK.captures_iter(value)).map(|it| it.extract().1);
    links.find(|[_, parameters]| is_next(parameters)).map(|[target, _]| target)
}

fn date(headers: &HeaderMap) -> Option<Millis> {
    let date = httpdate::parse_http_date(headers.get(header::DATE)?.to_str().ok()?).ok()?;
    Some(Timestamp::try_from(date).ok()?.as_millisecond())
}
