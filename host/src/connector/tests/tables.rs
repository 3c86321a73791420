use super::*;

const CLEAN: &str = "Order,Item,Price\n7,Thé vert,2.55\n8,\"Cup, \"\"large\"\"\",3\n";
const ROWS: [&str; 2] = [
    r#"{"Order":"7","Item":"Thé vert","Price":"2.55"}"#,
    r#"{"Order":"8","Item":"Cup, \"large\"","Price":"3"}"#,
];

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let separated = |by: &str| CLEAN.replace(',', by).replace(&format!("Cup{by}"), "Cup,");
    let texts = [
        CLEAN.to_owned(),
        separated(";"),
        separated("\t"),
        separated("|"),
        separated(", "),
        format!("sep=;\r\n{}", separated(";")),
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace('\n', "\n\n  \n,,\n"),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace("Order,Item", " Order ,\"Item\""),
        format!("\n\nSales in May\n{CLEAN}"),
        format!("Sales in May,,\r\n,,\r\n{CLEAN}"),
        format!("Sales, May\n{}", separated(";")),
        format!("Order,all\nBy,Accounts\n\n{CLEAN}"),
        CLEAN.replace("\n8", "\nOrder,Item,Price\n8"),
    ];
    let marked = format!("\u{feff}{CLEAN}");
    let encoded = [utf16(&marked, u16::to_le_bytes), utf16(&marked, u16::to_be_bytes)];
    for content in texts.map(String::into_bytes).into_iter().chain(encoded) {
        for (rig, keys) in [(Rig::new(), ["", ""]), (Rig::keyed("Order"), ["7", "8"])] {
            let haul = rig.with("a.CSV", &content).run();
            let seen = (haul.values(), haul.keys(), haul.scrap.len());
            assert_eq!(seen, (ROWS.to_vec(), keys.to_vec(), 0), "{}", content.escape_ascii());
        }
    }
}

#[test]
fn a_bad_row_is_scrap_with_its_file_and_line() {
    let content = "\u{feff}id,note\r\n1,\"two\r\nlines\"\r\n2,one,extra\r\n3\r\n4,last";
    let haul = Rig::keyed("id").with("a.csv", content).run();
    assert_eq!(
        haul.values(),
        [r#"{"id":"1","note":"two\r\nlines"}"#, r#"{"id":"4","note":"last"}"#]
    );
    assert_eq!(haul.places(), ["a.csv:2", "a.csv:6"]);
    assert_eq!(haul.scrap_places(), ["a.csv:4", "a.csv:5"]);
    assert_eq!(haul.scrap[0].messages.get(0).value, b"2,one,extra");
    assert_mentions(&haul.scrap[0].error, &["a.csv:4", "3 cells", "header has 2"]);
}

#[test]
fn a_stray_quote_costs_only_its_own_row() {
    for rest in ["3,c\n", "3,\"c\"\n", "3,\"c\nd\"\n"] {
        let haul = Rig::keyed("id").with("a.csv", format!("id,n\n1,\"a\n2,b\n{rest}")).run();
        assert_eq!((haul.keys(), haul.scrap_places()), (vec!["2", "3"], vec!["a.csv:2".into()]));
    }
}

#[test]
fn quotes_that_never_close_are_searched_once() {
    let haul =
        Rig::new().with("a.csv", "a,b\n1,2\n".to_owned() + &"x\",\"y\n".repeat(30_000)).run();
    assert_eq!((haul.batch.len(), haul.scrap.len()), (1, 30_000));
}

#[test]
fn the_key_and_label_columns_are_found_in_any_case_and_spacing() {
    let mut rig = Rig::keyed("InvoiceNo").with("a.csv", " INVOICE NO ;Type\n 5 ;order\n");
    rig.naming.conveyor_label = Some(FieldPath::new("type"));
    let haul = rig.run();
    assert_eq!((haul.keys(), haul.batch.get(0).label), (vec!["5"], "order"));
}

#[test]
fn a_missing_key_column_lists_the_columns_and_loses_nothing() {
    let mut rig = Rig::keyed("Ordre").with("a.csv", CLEAN);
    assert_mentions(&rig.error(), &["a.csv", "`Ordre`", "`Order`, `Item`, `Price`"]);
    rig.naming.key = Some(FieldPath::new("Order"));
    assert_eq!(rig.run().values(), ROWS);
}

#[test]
fn no_cell_hides_another() {
    let haul = Rig::new().with("a.csv", ",a,a,\n1,2,3,4\n").run();
    assert_eq!(haul.values(), [r#"{"column_1":"1","a":"2","a_3":"3","column_4":"4"}"#]);
}

#[test]
fn a_row_is_not_mistaken_for_the_header() {
    let haul = Rig::new().with("a.csv", "a,b\nx,y,z\np,q,r\ns,t\n").run();
    assert_eq!((haul.values(), haul.scrap.len()), (vec![r#"{"a":"s","b":"t"}"#], 2));
    let haul = Rig::new().with("a.csv", "name\nAda; Bo\nCy\n").run();
    assert_eq!(haul.values(), [r#"{"name":"Ada; Bo"}"#, r#"{"name":"Cy"}"#]);
}

#[test]
fn decimal_commas_need_a_setting() {
    let content = "id;price;host\n1;2,55;10.100.100.100\n2;-1.234,5;a,b\n3;1.234;0.125\n";
    let mut rig = Rig::new().with("a.csv", content);
    assert_mentions(&rig.error(), &["a.csv:2", "`2,55`", "`price`", "decimal_comma"]);
    rig.reading.decimal_comma = Some(true);
    let expected = [
        r#"{"id":"1","price":"2.55","host":"10.100.100.100"}"#,
        r#"{"id":"2","price":"-1234.5","host":"a,b"}"#,
        r#"{"id":"3","price":"1234","host":"0.125"}"#,
    ];
    assert_eq!(rig.run().values(), expected);
    let mut rig = Rig::new().with("a.csv", content);
    rig.reading.decimal_comma = Some(false);
    assert_mentions(rig.run().values()[0], &["2,55"]);
}

#[test]
fn an_unknown_encoding_names_the_setting() {
    let content = b"id,name\n1,Zo\xeb\n";
    assert_mentions(
        &Rig::new().with("a.csv", content).run().scrap[0].error,
        &["a.csv:2", "encoding"],
    );
    let mut rig = Rig::new().with("a.csv", content);
    rig.reading.encoding = Some(encoding_rs::WINDOWS_1252);
    assert_eq!(rig.run().values(), [r#"{"id":"1","name":"Zoë"}"#]);
    for content in [b"n\xba,a\n1,2\n".to_vec(), utf16(CLEAN, u16::to_le_bytes)] {
        assert_mentions(&Rig::new().with("a.csv", content).error(), &["a.csv", "encoding"]);
    }
}

#[test]
fn a_file_without_rows_gives_nothing_until_it_has_some() {
    for (first, second) in [("", "id,n\n1,2\n"), ("id,n\n", "1,2\n"), ("id,n", "\n1,2\n")] {
        let mut rig = Rig::keyed("id").with("a.csv", first);
        let haul = rig.run();
        assert_eq!((haul.batch.len(), haul.scrap.len()), (0, 0));
        append(&rig.path("a.csv"), second);
        assert_eq!(rig.run().keys(), ["1"]);
    }
}
