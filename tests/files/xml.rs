//! XML, read from files and values, and written.

use super::convert::convert;
use super::{assert_mentions, assert_refused, read, reader, reader_config};
use crate::support::Folder;

const EACH: &str = "each = 'Orders.Order'";

#[test]
fn elements_become_json() {
    let soap = "<s:E xmlns:s='u' xmlns='v'><s:B s:n='1'>x</s:B></s:E>";
    let cases: [(_, _, &[&str]); _] = [
        ("", "<a/>", &[r#"{"a":""}"#]),
        ("", " \n", &[]),
        ("", "<a>1</a>\n<a>2</a>", &[r#"{"a":"1"}"#, r#"{"a":"2"}"#]),
        (
            "",
            "<?xml version='1.0'?><!DOCTYPE a SYSTEM 'a.dtd'><a id='0\n7&#10;'>\r\n <b> 1\r\n</b>\
             <c u='kg'>2<!-- x -->0</c><b>&lt;&#xe9;<![CDATA[&amp;<]]></b><id/></a>",
            &[
                r##"{"a":{"@id":"0 7\n","b":[" 1\n","<é&amp;<"],"c":{"@u":"kg","#text":"20"},"id":""}}"##,
            ],
        ),
        (
            "lists = ['b']",
            "<a b='1'>x<p:b/>y</a>",
            &[r##"{"a":{"@b":"1","b":[""],"#text":"xy"}}"##],
        ),
        ("", soap, &[r##"{"E":{"B":{"@n":"1","#text":"x"}}}"##]),
        (
            "namespaces = true",
            soap,
            &[r##"{"s:E":{"@xmlns:s":"u","@xmlns":"v","s:B":{"@s:n":"1","#text":"x"}}}"##],
        ),
        (
            EACH,
            "<p:Orders><Head><Order>0</Order></Head><p:Order>1</p:Order>\
             <Order><Order>2</Order></Order></p:Orders>",
            &[r#""1""#, r#"{"Order":"2"}"#],
        ),
        (
            "each = 'a.b.c.d'",
            "<a><b.c><d>1</d></b.c><b.c><d>2</d></b.c></a>",
            &[r#""1""#, r#""2""#],
        ),
        ("each = 'a.Orders.Order'", "<a><Head/><Orders/><Tail/></a>", &[]),
    ];
    for (settings, document, expected) in cases {
        let (values, ran) = read("a.xml", settings, document);
        ran.ok();
        assert_eq!(values, expected, "{document}");
    }
}

#[test]
fn the_declared_encoding_holds_unless_one_is_set() {
    let declared = |name: &str, text: &[u8]| {
        [format!("<?xml version='1.0' encoding='{name}'?><a>").as_bytes(), text, b"</a>"].concat()
    };
    let utf16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_be_bytes));
    for (settings, document) in [
        ("", declared("ISO-8859-1", b"\xe9")),
        ("", declared("utf-16", "é".as_bytes())),
        ("encoding = 'utf-8'", declared("ISO-8859-1", "é".as_bytes())),
        ("", utf16("\u{feff}<a>é</a>")),
        ("", utf16("<?xml version='1.0' encoding='UTF-16'?><a>é</a>")),
    ] {
        assert_eq!(read("a.xml", settings, &document).0, [r#"{"a":"é"}"#]);
        assert_eq!(
            convert(format!("decode = 'xml', {settings}").trim_end_matches(", "), document).0,
            [r#"{"a":"é"}"#]
        );
    }
}

#[test]
fn a_bad_element_is_scrap_with_its_place_and_the_rest_goes_on() {
    let cases: [(&[u8], _); _] = [
        (b"<Order>\n<n>AT&T</n></Order>", "at line 4, column 6, an `&` is not written as"),
        (b"<Order>&e;</Order>", "at line 3, column 8, `&e;` is neither"),
        (b"<Order n='&e;'/>", "`n` has an `&`"),
        (b"<Order>\xe9</Order>", "column 8, the text is not UTF-8"),
        (b"<Order n='1' n='2'/>", "the attribute `n` twice"),
        (b"<Order><id/><g:id/></Order>", "set `namespaces = true`"),
    ];
    for (bad, error) in cases {
        let start = b"<!DOCTYPE Orders [<!ENTITY e 'x'>]>\n<Orders><Order>1</Order>\n";
        let (values, ran) =
            read("a.xml", EACH, [start, bad, b"<Order>3</Order></Orders>"].concat());
        assert_mentions(&ran.exits(3).stderr, &["a.xml:3: ", error]);
        assert_eq!(values, [r#""1""#, r#""3""#]);
    }
}

#[test]
fn a_document_that_is_cut_short_is_scrap() {
    for (document, error) in [
        ("<Orders><Order>1</Order>", "before `<Orders>` does"),
        ("<Orders><Order>1</Order><Order>2", "before the markup at column 25"),
        ("<?xml version='1.0'?>\n", "before the root element starts"),
    ] {
        assert_mentions(&read("a.xml", EACH, document).1.exits(3).stderr, &[error]);
    }
}

#[test]
fn broken_structure_stops_the_file_at_its_line_and_column() {
    let deep = format!("<Orders><Order>{}", "<a>".repeat(60));
    let long = format!("<Orders><Order>{}", "a".repeat(65 << 20));
    for (document, error) in [
        ("id,name\n", "a.xml:1:1: there is text outside the root"),
        ("<Orders>\r\n<Order>é < 2</Order></Orders>", "a.xml:2:10: no name follows"),
        ("<Orders><Order n=1/></Orders>", "a.xml:1:9: `<Order>` has a broken attribute"),
        ("<Sales/>", "the root is `Sales`"),
        ("<?xml version='1.0' encoding='x'?><Orders/>", "`x` is no known encoding"),
        (&deep, "deeper than the limit of 60"),
        (&long, "a.xml:1:9: this does not end within the limit of 64 MiB"),
    ] {
        assert_mentions(&read("a.xml", EACH, document).1.exits(1).stderr, &[error]);
    }
}

#[test]
fn reading_goes_on_once_the_setting_or_the_file_is_corrected() {
    let folder = reader("a.xml", "each = 'Orders.Ordr'");
    folder.write("a.xml", "<Orders><Order>1</Order></Orders>");
    let ran = folder.run(&["run", "--once"]);
    assert_mentions(&ran.exits(1).stderr, &["no `Orders.Ordr`, but has `Orders.Order`"]);
    folder.configure(&reader_config("a.xml", EACH));
    folder.write("a.xml", "<Orders><Order>1</Order><Order><a>2</b></Order></Orders>");
    let ran = folder.run(&["run", "--once"]);
    assert_mentions(&ran.exits(1).stderr, &["a.xml:1:36: `</b>` comes where `<a>` is open"]);
    folder.write("a.xml", "<Orders><Order>1</Order><Order><a>2</a></Order></Orders>");
    folder.run(&["run", "--once"]).ok();
    assert_eq!(folder.lines("out.jsonl"), [r#""1""#, r#"{"a":"2"}"#]);
}

#[test]
fn each_element_is_read_once_through_kills() {
    let folder = reader("a.xml", &format!("{EACH}\ndone = {{ move = 'done' }}"));
    let orders = (0..150_000).map(|id| format!("<Order id='{id}'><n>é</n></Order>"));
    folder.write("a.xml", format!("<Orders>{}</Orders>", String::from_iter(orders)));
    super::run_through_kills(&folder);
    let expected = (0..150_000).map(|id| format!(r#"{{"@id":"{id}","n":"é"}}"#));
    assert!(folder.lines("out.jsonl").into_iter().eq(expected));
    assert_eq!(folder.names("done"), ["a.xml"]);
}

#[test]
fn written_text_is_read_back_as_it_was() {
    let value =
        r##"{"p:a":{"@xmlns:p":"u","@q":"\"'\t\n<","b":["</b>]]>&amp;\r\n",""],"#text":"é"}}"##;
    let (documents, ran) = convert("encode = 'xml'", value);
    ran.ok();
    assert_eq!(convert("decode = 'xml', namespaces = true", &documents[0]).0, [value]);
}

#[test]
fn what_xml_cannot_hold_fails_the_message() {
    for (value, error) in [
        (r#"{"a":1,"b":2}"#, "set `root`"),
        (r#"{"a":[1,2]}"#, "set `root`"),
        (r#"{"a":{"unit price":1}}"#, "`unit price` cannot be a name"),
        (r#"{"a":{"@x='' y":1}}"#, "cannot be a name"),
        (r#"{"a":{"b":{"@xmlns:p":"u"},"p:c":1}}"#, "`@xmlns:p`"),
        (r#"{"a":{"b":[[1]]}}"#, "`b` holds a list"),
        (r#"{"a":{"@b":{}}}"#, "the text of `b`"),
        (r#"{"a":"\u0000"}"#, "U+0000"),
    ] {
        let (values, ran) = convert("encode = 'xml'", value);
        assert_mentions(&ran.exits(3).stderr, &[error]);
        assert_eq!(values, [""; 0]);
    }
}

#[test]
fn a_sink_writes_xml_only_with_a_root_and_a_whole_file_is_untouched() {
    let folder = Folder::with_config(
        "sources.in = { file = 'in/*.xml', format = 'whole', to = ['same', 'wrapped'] }
         sinks.same.file = 'same/{key}.xml'
         sinks.wrapped = { file = 'wrapped/{key}.xml', root = 'Order' }",
    );
    let (object, document) = (r#"{"@id":7,"n":[1.50,null],"@x":null}"#, "<a> &x; </a>");
    folder.write("in/a.xml", object);
    folder.write("in/b.xml", document);
    folder.run(&["run", "--once"]).ok();
    let written =
        r#"<?xml version="1.0" encoding="UTF-8"?><Order id="7"><n>1.50</n><n></n></Order>"#;
    assert_eq!(folder.lines("wrapped/a.xml.xml"), [written]);
    assert_eq!(folder.lines("wrapped/b.xml.xml"), [document]);
    assert_eq!(folder.lines("same/a.xml.xml"), [object]);
}

#[test]
fn options_that_would_do_nothing_are_refused() {
    assert_refused("sinks.a = { file = 'a.xml', root = 'a' }", &["only for an XML file for each"]);
    assert_refused("stages.a = { encode = 'xml', root = 'a b', to = [] }", &["name of an element"]);
    assert_refused(&reader_config("a", "format = 'csv'\nlists = ['a']"), &["only for XML"]);
}
