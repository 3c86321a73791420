//! XML that comes in pieces, and what its scrap is known by.

use super::*;

fn rig() -> Rig {
    let mut rig = Rig::keyed("@id");
    rig.naming.each = Some(FieldPath::new("a.b"));
    rig
}

const DOCUMENT: &str = "<?xml version='1.0'?>\r\n<!DOCTYPE a [<!ENTITY e '>'>]><a>é<!-- <b/> -->\r\n\
                        <b id='1>'>é&amp;<![CDATA[</b>]]></b>\r\n<h><b/></h>\r<b id='2'/></a>";

#[test]
fn a_document_that_grows_a_byte_at_a_time_gives_each_element_once() {
    let mut rig = Rig { watch: true, restarts: true, ..rig() };
    let mut haul = Haul::default();
    for byte in DOCUMENT.bytes() {
        append(&rig.path("a.xml"), [byte]);
        let more = rig.run_after(10);
        assert_eq!(more.scrap, []);
        haul.batch.extend(more.batch.iter());
    }
    assert_eq!(haul.values(), [r##"{"@id":"1>","#text":"é&</b>"}"##, r#"{"@id":"2"}"#]);
    assert_eq!(haul.places(), ["a.xml:3", "a.xml:5"]);
    assert_eq!(haul.keys(), ["1>", "2"]);
}

#[test]
fn packed_or_transcoded_text_is_resumed_with_the_same_ids() {
    let marked = format!("\u{feff}{DOCUMENT}");
    for (name, content) in
        [("a.xml.gz", gzip(DOCUMENT)), ("a.xml", utf16(&marked, u16::to_le_bytes))]
    {
        let mut rig = rig().with(name, content);
        let whole = rig.run();
        (rig.stored, rig.limit, rig.restarts) = (BTreeMap::new(), 1, true);
        assert_eq!(whole.keys(), ["1>", "2"]);
        assert_eq!(rig.run().batch, whole.batch);
    }
}

#[test]
fn scrap_lists_the_key_that_can_still_be_read() {
    let haul = rig().with("a.xml", "<a><b id='1'>&</b><b id='&'/><b id='3'>").run();
    let keys = haul.scrap.iter().map(|it| it.messages.get(0).properties.get(KEYS_PROPERTY));
    assert_eq!(Vec::from_iter(keys.flatten()), [r#"{"@id":["1"]}"#, "{}", "{}"]);
}
