//! Excel workbooks.

use super::convert::convert;
use super::{assert_mentions, read, reader};
use crate::support::workbook::{rows, sheet, workbook, zipped};

#[test]
fn a_cell_is_its_value_whatever_its_format() {
    let in_1900 = [
        ("<c><v>0.30000000000000004</v></c>", "0.3"),
        ("<c><v>1.23456789012345E+17</v></c>", "123456789012345000"),
        ("<c><v>1.234</v></c>", "1.234"),
        ("<c s='4'><v>0.175</v></c>", "0.175"),
        ("<c s='1'><v>45351</v></c>", "2024-02-29"),
        ("<c s='1'><v>59</v></c>", "1900-02-28"),
        ("<c s='1'><v>61</v></c>", "1900-03-01"),
        ("<c s='1'><v>-3</v></c>", "-3"),
        ("<c s='1'><v>9999999</v></c>", "9999999"),
        ("<c s='2'><v>40513.351388888885</v></c>", "2010-12-01T08:26:00"),
        ("<c s='2'><v>0.75</v></c>", "18:00:00"),
        ("<c s='3'><v>1.0625</v></c>", "PT25H30M"),
        ("<c t='b'><v>1</v></c>", "true"),
        ("<c t='s'><v>0</v></c>", "2,55"),
        ("<c t='e'><f>1/0</f><v>#DIV/0!</v></c>", "#DIV/0!"),
        ("<c><f>1+2</f><v>3</v></c>", "3"),
        ("<c t='str'><f>T(1)</f><v></v></c>", ""),
        (" \"007\",\nx,y", r#" \"007\",\nx,y"#),
    ];
    for (is_1904, cases) in
        [(false, &in_1900[..]), (true, &[("<c s='1'><v>43889</v></c>", "2024-02-29")])]
    {
        let cells = cases.iter().map(|(cell, _)| rows(&[&format!("k|{cell}")]));
        let all = rows(&["id|v"]) + &String::from_iter(cells);
        let book = workbook(is_1904, &[("name='A'", &all)]);
        let (values, ran) = read("a.xlsx", "decimal_comma = true", book);
        ran.ok();
        let expected = cases.iter().map(|(_, text)| format!(r#"{{"id":"k","v":"{text}"}}"#));
        assert_eq!(values, Vec::from_iter(expected));
    }
}

#[test]
fn the_header_is_found_as_in_csv_and_places_are_row_numbers() {
    let book =
        sheet(&rows(&["|Prices\nof May", "", "|id|name|n", "|1|a\nb", "", "|2||5", "|Total||5"]));
    for settings in ["key = 'id'", "key = 'id'\nheader = 3"] {
        let (values, ran) = read("a.xlsx", settings, &book);
        assert_mentions(&ran.exits(3).stderr, &["a.xlsx:7: it looks like a row of totals"]);
        assert_eq!(
            values,
            [r#"{"id":"1","name":"a\nb","n":""}"#, r#"{"id":"2","name":"","n":"5"}"#]
        );
    }
    let bare = sheet(&rows(&["1|2", "3|4"]));
    assert_mentions(&read("a.xlsx", "", &bare).1.exits(1).stderr, &["looks like a row"]);
    let (values, _) = convert("decode = 'xlsx', columns = ['a', 'b']", bare);
    assert_eq!(values, [r#"{"a":"1","b":"2"}"#, r#"{"a":"3","b":"4"}"#]);
}

#[test]
fn a_sheet_must_be_named_if_several_show_and_have_cells() {
    let (a, b) = (rows(&["id", "1"]), rows(&["id", "2"]));
    let one =
        workbook(false, &[("name='A' state='hidden'", &a), ("name='E'", ""), ("name='B'", &b)]);
    assert_eq!(read("a.xlsx", "", one).0, [r#"{"id":"2"}"#]);
    let two = workbook(false, &[("name='A'", &a), ("name='B'", &b)]);
    assert_eq!(read("a.xlsx", "sheet = 'b'", &two).0, [r#"{"id":"2"}"#]);
    for settings in ["", "sheet = 'C'"] {
        assert_mentions(&read("a.xlsx", settings, &two).1.exits(1).stderr, &["one of `A`, `B`"]);
    }
}

#[test]
fn a_workbook_that_is_unsound_or_past_a_limit_gives_no_row() {
    let sound = rows(&["id|n", "1|2"]);
    let with = |more: &str| sheet(&(sound.clone() + more));
    let sparse = rows(&["1"]).repeat(20_000) + "<row><c r='XFD1048576'><v>1</v></c></row>";
    for (book, error) in [
        (b"id,n\n1,2\n".to_vec(), "not a sound xlsx workbook"),
        (with("")[..400].to_vec(), "not a sound xlsx workbook"),
        (
            with("<row><c><f>A1</f><v/></c></row>"),
            "cell A3 of `Prices` has a formula that was never",
        ),
        (with("<row><c r='B1'><v>1</v></c></row>"), "cell B1 of `Prices` is out of order"),
        (with("<row><c r='A2000000'><v>1</v></c></row>"), "row number overflow"),
        (with(&sparse), "out to XFD1048576"),
        (zipped([("xl/styles.xml".to_owned(), " ".repeat(17 << 20))]), "limit of 16 MiB"),
    ] {
        let (values, ran) = read("a.xlsx", "", book);
        assert_mentions(&ran.exits(1).stderr, &["a.xlsx: ", error]);
        assert_eq!(values, [""; 0]);
    }
}

#[test]
fn each_row_is_read_once_through_kills() {
    let folder = reader("a.xlsx", "done = { move = 'done' }");
    let text = "x".repeat(200);
    let body = (0..20_000).map(|id| rows(&[&format!("<c><v>{id}</v></c>|{text}")]));
    folder.write("a.xlsx", sheet(&(rows(&["id|n"]) + &String::from_iter(body))));
    super::run_through_kills(&folder);
    let expected = (0..20_000).map(|id| format!(r#"{{"id":"{id}","n":"{text}"}}"#));
    assert!(folder.lines("out.jsonl").into_iter().eq(expected));
    assert_eq!(folder.names("done"), ["a.xlsx"]);
}
