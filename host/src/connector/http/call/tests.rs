use std::io::Write;

use super::answer::Media;
use super::*;

fn decode(content_type: &str, body: &[u8]) -> Result<String, String> {
    let mut headers = HeaderMap::new();
    let (content_type, coding) = content_type.split_once('|').unwrap_or((content_type, "identity"));
    headers.insert(header::CONTENT_TYPE, content_type.parse().unwrap());
    headers.insert(header::CONTENT_ENCODING, coding.parse().unwrap());
    let answer = Media::of(&headers).decode(body, 100)?;
    Ok(String::from_utf8(answer.json()?.into_owned()).unwrap())
}

fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn an_answer_is_read_by_its_content_type() {
    for (content_type, body, json) in [
        ("application/json", &b"\xef\xbb\xbf{\"a\":\r\n1.50}\n"[..], r#"{"a":  1.50}"#),
        ("Application/Problem+JSON; Charset=\"UTF-16LE\"", b"1\x00", "1"),
        ("application/json", b"", "null"),
        ("application/json|gzip", &gzip(b"[1]"), "[1]"),
        ("application/x-ndjson", b"1\r\n\n{}", "[1,{}]"),
        (
            "application/x-www-form-urlencoded",
            b"a=1+2&b=%C3%A9&b=\n",
            r#"{"a":"1 2","b":["é",""]}"#,
        ),
        (
            "text/csv; charset=windows-1252",
            b"id,name\n1,\"\xe9, a\"",
            r#"[{"id":"1","name":"é, a"}]"#,
        ),
        ("text/csv", b"id,name\n", "[]"),
        ("text/csv", b"", "[]"),
        ("text/plain", b"123", r#""123""#),
        ("text/xml;charset=iso-8859-1", b"<a>\xe9</a>", r#""<a>é</a>""#),
        ("", b"123", "123"),
        ("", b"OK", r#""OK""#),
    ] {
        assert_eq!(decode(content_type, body).as_deref(), Ok(json), "{content_type}");
    }
}

#[test]
fn an_answer_that_is_not_what_it_says_is_refused() {
    for (content_type, body, why) in [
        ("application/json", &b"<html>"[..], "the answer is not JSON"),
        ("application/x-ndjson", b"1\n{\n2", "line 2 of the answer"),
        ("text/csv", b"id,name\n1,a\n2,b,c\n3,d\n", "line 3 of the answer"),
        ("text/plain; charset=utf-8", b"\xe9", "not UTF-8"),
        ("text/plain; charset=klingon", b"a", "not known"),
        ("image/png", b"\xff\xfea\x00", "not text"),
        ("text/plain|br", b"a", "cannot be read"),
        ("text/plain|gzip", b"a", "not gzip"),
        ("text/plain|gzip", &gzip(&[b'a'; 101]), "`max_answer`"),
    ] {
        let error = decode(content_type, body).unwrap_err();
        assert!(error.contains(why), "{content_type}: {error}");
    }
}
