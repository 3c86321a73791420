use super::formats::scrap_keys;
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

/// Each row as `name=cell name=cell`, with `|` between rows. It must have made no scrap.
#[track_caller]
fn rows(mut rig: Rig) -> String {
    let haul = rig.run();
    assert_eq!(haul.scrap, []);
    let row = |value: &str| {
        let members = crate::message::field::members(value.as_bytes()).unwrap();
        let cell = |json| serde_json::from_str::<String>(json).unwrap();
        Vec::from_iter(members.iter().map(|(name, json)| format!("{name}={}", cell(json))))
            .join(" ")
    };
    Vec::from_iter(haul.values().into_iter().map(row)).join("|")
}

fn set(content: &str, header: Option<u32>, columns: &[&str]) -> Rig {
    let mut rig = Rig::new().with("a.csv", content);
    rig.reading.header = header;
    rig.reading.columns = columns.iter().map(|&name| name.to_owned()).collect();
    rig
}

#[test]
fn a_header_is_found_where_nothing_else_could_be_one() {
    for (content, expected) in [
        (",name\nx,Ada\ny,Bo\n", "column_1=x name=Ada|column_1=y name=Bo"),
        (",0,1\n0,5,6\n", "column_1=0 0=5 1=6"),
        ("codes\n1;2\n3;4\n", "codes=1;2|codes=3;4"),
        ("name,city\nAda,Leeds\nBo,Leeds\n", "name=Ada city=Leeds|name=Bo city=Leeds"),
        ("a,b,\nx,y,\n1,2,3\n", "a=x b=y column_3=|a=1 b=2 column_3=3"),
        ("Land,2024,2025\nA,10,11\n", "Land=A 2024=10 2025=11"),
        ("Land,1/22/20\nA,10\n", "Land=A 1/22/20=10"),
        ("By,Us,\n\nOn,2026-01-25,\n\nId,Of,2024,2025,\nA,B,1,2,\n", "Id=A Of=B 2024=1 2025=2"),
        ("By,Us,\nOn,Monday,\nAt,Noon,\n\nid,item,n\n1,Tea,2\n", "id=1 item=Tea n=2"),
        ("By,Us\nOn,Monday\nAt,Noon\n\na,b,c,d\n1,2,3,4\n", "a=1 b=2 c=3 d=4"),
        ("Sales\nid,n\n1,2,\n3,4,\n", "id=1 n=2|id=3 n=4"),
        ("Staff\n\nname;city\nAda;Leeds\n", "name=Ada city=Leeds"),
        ("Staff,,\nname,city,land\nAda,Leeds,UK\n", "name=Ada city=Leeds land=UK"),
    ] {
        assert_eq!(rows(Rig::new().with("a.csv", content)), expected, "{content:?}");
    }
}

#[test]
fn a_file_with_no_header_needs_columns() {
    for content in [
        "03/02/2026,-41.20,GROCER\n03/03/2026,1500.00,SALARY\n",
        "1,2,3\n",
        "1,2,3",
        "A-1;Tea;Leeds\nA-22;Mug;York\n",
        "Ada,ada@example.com,x\nBo,bo@example.com,y\n",
    ] {
        for rig in [Rig::new(), Rig::keyed("id")] {
            let error = rig.with("a.csv", content).error();
            assert_mentions(&error, &["a.csv", "line 1", "`columns = ", "`header = 1`"]);
        }
        let haul = set(content, None, &["a", "b", "c"]).run();
        assert_eq!((haul.batch.len(), haul.batch.get(0).line), (content.lines().count(), 1));
    }
    assert_eq!(rows(set("1;x\n2;y\n", None, &["id", "n"])), "id=1 n=x|id=2 n=y");
    assert_eq!(rows(set("day,1,2\nA,5,6\n", Some(1), &[])), "day=A 1=5 2=6");
}

#[test]
fn rows_above_the_header_are_never_skipped_by_a_guess() {
    for (content, expected) in [
        ("7,Tea\nid,item\n8,Mug\n", "id=7 item=Tea|id=8 item=Mug"),
        ("7,Tea\n8,Mug\nid,item\n", "id=7 item=Tea|id=8 item=Mug"),
        ("a,Tea\n\nid,item\nz,Mug\n", "id=a item=Tea|id=z item=Mug"),
        ("7,\nid,item\n8,Mug\n", "id=7 item=|id=8 item=Mug"),
    ] {
        let error = Rig::keyed("id").with("a.csv", content).error();
        assert_mentions(&error, &["line 1 may be a row", "`header = ", "`columns`"]);
        assert_eq!(rows(set(content, None, &["id", "item"])), expected);
    }
    assert_eq!(rows(set("7,Tea\r\n\r\nid,item\r\n8,Mug\r\n", Some(3), &[])), "id=8 item=Mug");
}

#[test]
fn of_two_lines_that_could_be_the_header_the_setting_chooses() {
    let column = "name\nAda; Bo\nCy; Di\n";
    assert_mentions(&Rig::new().with("a.csv", column).error(), &["line 1 or line 2", "`header`"]);
    assert_eq!(rows(set(column, Some(1), &[])), "name=Ada; Bo|name=Cy; Di");
    assert_eq!(rows(Rig::keyed("name").with("a.csv", column)), "name=Ada; Bo|name=Cy; Di");
    let notes = "By,Us\n\nid,n\n1,2\n";
    assert_mentions(&Rig::new().with("a.csv", notes).error(), &["line 1 or line 3"]);
    assert_eq!(rows(set(notes, Some(3), &[])), "id=1 n=2");
}

#[test]
fn columns_rename_a_stated_header_and_must_fit_it() {
    let content = "Nr,Menge\n1,2\nMenge,Nr\n4,3\n";
    assert_eq!(rows(set(content, Some(1), &["id", "n"])), "id=1 n=2|n=4 id=3");
    assert_mentions(&set(content, Some(1), &["id"]).error(), &["2 columns", "`columns` has 1"]);
    for line in [2, 9] {
        assert_mentions(&set("a\n\nb\n", Some(line), &[]).error(), &["no header on line"]);
    }
}

#[test]
fn rows_follow_a_second_header() {
    for (second, expected) in [
        ("n,item,id\n4,Mug,8\n", "n=4 item=Mug id=8"),
        ("ID,N,Item\n8,4,Mug\n", "id=8 n=4 item=Mug"),
        ("new,id,item,n\nx,8,Mug,4\n", "new=x id=8 item=Mug n=4"),
        ("n,id\n4,8\n", "n=4 id=8"),
    ] {
        let mut rig = Rig::keyed("id").with("a.csv", format!("id,item,n\n7,Tea,2\n{second}"));
        assert_eq!(rig.run().keys(), ["7", "8"]);
        rig.stored.clear();
        (rig.limit, rig.restarts) = (1, true);
        assert_eq!(rows(rig), format!("id=7 item=Tea n=2|{expected}"));
    }
    let error = Rig::new().with("a.csv", "id,item,n\n7,Tea,2\nn,id,price\n1,8,3\n").error();
    assert_mentions(&error, &["a.csv:3", "another table"]);
}

#[test]
fn a_quote_that_does_not_enclose_a_cell_is_text() {
    for cell in [r#""Blue" teapot"#, r#"Pipe 12""#, r#""He said "hi"""#, r#"""x"#, r#"a""b"#] {
        let rig = Rig::new().with("a.csv", format!("id,t,n\n1,{cell},2\n"));
        assert_eq!(rows(rig), format!("id=1 t={cell} n=2"));
    }
    assert_eq!(rows(Rig::new().with("a.csv", "id,t\n1,\"a,\"\"\" \n")), "id=1 t=a,\"");
}

#[test]
fn stray_quotes_never_join_rows_in_silence() {
    for (by, last) in [("\t", "\n"), (",", "\r\n"), (",", "")] {
        let content = format!("id,t,n\n1,\"a,5\n2,b,6\n3,c\",7{last}").replace(',', by);
        let read = |quote| {
            let mut rig = Rig::keyed("id").with("a.csv", &content);
            rig.reading.quote = quote;
            rig
        };
        let haul = read(None).run();
        let keys = Vec::from_iter(haul.scrap.iter().map(|scrap| &scrap.key));
        assert_eq!((haul.batch.len(), format!("{keys:?}")), (0, r#"["1", "2", "3"]"#.to_owned()));
        assert_mentions(&haul.scrap[2].error, &["a.csv:4", "`quote = false`"]);
        assert_eq!(rows(read(Some(false))), "id=1 t=\"a n=5|id=2 t=b n=6|id=3 t=c\" n=7");
        assert_eq!(read(Some(true)).run().batch.len(), 1);
    }
    let haul = Rig::keyed("id").with("a.csv", "id,t,n\n1,\"a,5\n2,b,6\n3,c,7\"\n").run();
    assert_eq!((haul.keys(), haul.scrap_places()), (vec!["2", "3"], vec!["a.csv:2".into()]));
    let many = format!("id,t\n1,\"a\n{}3,c\"\n", "2,b\n".repeat(100));
    assert_mentions(&Rig::new().with("a.csv", many).error(), &["a.csv:2", "remove the two quotes"]);
    let prose = "to,text\nAda,\"Hello\nyes, thanks\nno, sorry\"\n7,\"a\nb,c\"\n";
    assert_eq!(Rig::keyed("to").with("a.csv", prose).run().keys(), ["Ada", "7"]);
}

#[test]
fn a_broken_row_has_the_keys_that_can_be_counted_from_either_end() {
    let cases: [(&[u8], _); 8] = [
        (b"7,Lamp,c1,5", r#"{"Customer":["c1","Lamp"],"id":["7"]}"#),
        (b"7,Lamp, large,c1,5,UK", r#"{"Customer":["c1","large"],"id":["7"],"land":["UK"]}"#),
        (b"7,c1,5,UK", r#"{"Customer":["5","c1"],"id":["7"],"land":["UK"]}"#),
        (b"7,\"Lamp,c1,5,UK", r#"{"Customer":["c1"],"id":["7"],"land":["UK"]}"#),
        (b"\"7,\"A, B\",c1,5,UK", r#"{"Customer":["c1"],"id":["7"],"land":["UK"]}"#),
        (b"7,Th\xe9,c\xe9,5,UK", r#"{"id":["7"],"land":["UK"]}"#),
        (b"7;Big lamp;c1;5;UK", r#"{"Customer":["c1"],"id":["7"],"land":["UK"]}"#),
        (b"7,Lamp,,,,", r#"{"id":["7"]}"#),
    ];
    for (row, keys) in cases {
        let content = [b"id,item,customer,n,land\n1,a,b,2,c\n", row, b"\n3,a,b,2,c\n"].concat();
        let mut rig = Rig::keyed("id").with("a.csv", content);
        rig.naming.downstream_keys = ["Customer", "land", "other"].map(FieldPath::new).into();
        let haul = rig.run();
        assert_eq!(scrap_keys(&haul), [("7", Some(keys))], "{}", row.escape_ascii());
        assert_eq!(haul.keys(), ["1", "3"]);
        assert_mentions(&haul.scrap[0].error, &["host scrap replay ID --value"]);
    }
}

#[test]
fn a_stray_line_has_no_key_and_a_row_without_one_says_so() {
    let strays =
        ["End of report", "# checked, twice", "Total,12", "Rows:,2", "-----", "Total,,,12"];
    for key in ["id", "customer"] {
        for line in strays.iter().take(if key == "id" { 6 } else { 5 }) {
            let content = format!("id,item,customer,n\n1,a,b,2\n{line}\n");
            let haul = Rig::keyed(key).with("a.csv", content).run();
            assert_eq!(scrap_keys(&haul), [("", None)], "{line}");
        }
    }
    let haul = Rig::keyed("customer").with("a.csv", "id,item,customer,n\n1,a,b,2\n2\n").run();
    assert_eq!(scrap_keys(&haul), [("", Some("{}"))]);
}

#[test]
fn an_export_with_only_known_notes_is_empty() {
    let mut rig = Rig::keyed("id")
        .with("a.csv", "Sales report,,\nMade 2026-01-09,,\n\nid,item,n\n1,a,2\nEnd of report\n");
    assert_eq!(rig.run().keys(), ["1"]);
    rig.write("b.csv", "Sales report\nMade 2026-01-10\n\nEnd of report\n");
    let haul = rig.run();
    assert_eq!((haul.batch.len(), haul.scrap.len()), (0, 0));
    rig.write("c.csv", "Sales report\nAccess denied\n");
    assert_mentions(&rig.error(), &["c.csv", "`id`"]);
}
