use super::placeholder::MAX_VALUE_BYTES;
use super::*;
use crate::message::{Id, PropertiesBuf};

fn parse(text: &str) -> Result<Template, String> {
    Template::parse(&[Piece::Written(text)], &TimeZone::fixed(jiff::tz::offset(-5)))
}

fn plain(text: &str, message: Message<'_>) -> Result<String, String> {
    parse(text).unwrap().fill(message, |value, text| text.push_str(value))
}

fn url(text: &str, value: &str) -> Result<String, String> {
    let value = serde_json::json!({ "v": value }).to_string();
    let message = Message { value: value.as_bytes(), ..Message::default() };
    UrlTemplate::new(parse(text).unwrap()).unwrap().fill(message).map(String::from)
}

#[test]
fn each_placeholder_has_its_value() {
    let properties = PropertiesBuf::from_iter([("file.name", "a.csv")]);
    let message = Message {
        id: Id::from(0xab),
        key: "k",
        label: "l",
        time: 3_600_000,
        value: br#"{"a":{"b":"\u00e9"},"c.d":1.50,"yes":true,"none":"","n":1,"n":2}"#,
        properties: properties.view(),
        ..Message::default()
    };
    for (text, filled) in [
        ("{key}-{label}-{id}", "k-l-000000000000000000000000000000ab"),
        ("{.a.b} {.c.d} {.yes} [{.none}] {.n}", "é 1.50 true [] 2"),
        ("{$file.name}", "a.csv"),
        ("{time:%Y-%m-%d %H:%M}", "1969-12-31 20:00"),
        (r#"{{key}} {{"n":{.n}}} {{a} }"#, r#"{key} {"n":2} {a} }"#),
    ] {
        assert_eq!(plain(text, message).unwrap(), filled);
    }
}

#[test]
fn what_a_message_lacks_is_named() {
    let value =
        format!(r#"{{"null":null,"list":[],"long":"{}"}}"#, "x".repeat(MAX_VALUE_BYTES + 1));
    let message = Message { value: value.as_bytes(), time: i64::MAX, ..Message::default() };
    for (text, why) in [
        ("{key}", "has no key"),
        ("{label}", "has no label"),
        ("{$p}", "no property `p`"),
        ("{.list.a}", "no field `list.a`"),
        ("{.null}", "is null"),
        ("{.list}", "an object or a list"),
        ("{.long}", "over 16 KiB"),
        ("{time:%Y}", "time cannot be written"),
    ] {
        let error = plain(text, message).unwrap_err();
        assert!(error.contains(why), "{text}: {error}");
    }
    let error = plain("{.a}", Message { value: b"{a", ..message }).unwrap_err();
    assert!(error.contains("not JSON"), "{error}");
}

#[test]
fn a_mistake_is_refused_without_being_quoted() {
    for (text, fix) in [
        ("{hunter2}", "`{{`"),
        ("{hunter2", "`{{`"),
        ("{}", "`{{`"),
        ("{.}", "`{{`"),
        ("{time}", "`{time:FORMAT}`"),
        ("{time:hunter2%}", "strftime"),
    ] {
        let error = parse(text).unwrap_err();
        assert!(error.contains(fix) && !error.contains("hunter2"), "{text}: {error}");
    }
}

#[test]
fn a_value_stays_in_its_place_in_a_url() {
    assert_eq!(
        url("http://a.test/x/{.v}?q={.v}", "../é b?c=1&d#%2F+\\").unwrap(),
        "http://a.test/x/..%2F%C3%A9%20b%3Fc%3D1%26d%23%252F%2B%5C\
         ?q=..%2F%C3%A9%20b%3Fc%3D1%26d%23%252F%2B%5C"
    );
    for value in ["", ".", ".."] {
        for path in ["/{.v}", "/x/{.v}", "/{.v}/x", "/x/{.v}/?q", "//{.v}//"] {
            let error = url(&format!("http://a.test{path}"), value).unwrap_err();
            assert!(error.contains("empty, `.` or `..`"), "{path} {value}: {error}");
        }
        let filled = url("http://a.test/x{.v}?q={.v}", value).unwrap();
        assert_eq!(filled, format!("http://a.test/x{value}?q={value}"));
    }
    assert!(url("http://a.test/x/.{.v}", ".").is_err());
}

#[test]
fn a_message_cannot_choose_the_server() {
    for text in [
        "{.url}",
        "{key}://a.test/",
        "http://{key}/",
        "http:///{key}",
        "http://a.test{key}",
        "http://0{key}",
        "http://10.0.0.0{key}/",
        "http://a.{key}.test/",
        "http://a.test:{key}/",
        "http://a.test:8{key}/",
        "http://user:{key}@a.test/",
    ] {
        let error = UrlTemplate::new(parse(text).unwrap()).unwrap_err();
        assert!(error.contains("only in its path or query"), "{text}: {error}");
    }
    assert_eq!(url("http://a.test?q={.v}", "1").unwrap(), "http://a.test/?q=1");
}

#[test]
fn a_value_adds_no_header() {
    let header = HeaderTemplate::new(parse("for {key}\n").unwrap()).unwrap();
    let filled = header.fill(Message { key: "Zoë, 5%\r\nX-Other: 1", ..Message::default() });
    assert_eq!(filled.unwrap(), "for Zo%C3%AB, 5%%0D%0AX-Other: 1");
    assert_eq!(HeaderTemplate::new(parse("a\n{key}").unwrap()), None);
}
