//! The names of elements and attributes.

/// The names of open elements are stored with a file's position.
const MAX_NAME_BYTES: usize = 1024;

fn starts_name(c: char) -> bool {
    matches!(c, 'a'..='z' | 'A'..='Z' | '_' | '\u{c0}'..='\u{d6}' | '\u{d8}'..='\u{f6}'
        | '\u{f8}'..='\u{2ff}' | '\u{370}'..='\u{37d}' | '\u{37f}'..='\u{1fff}'
        | '\u{200c}'..='\u{200d}' | '\u{2070}'..='\u{218f}' | '\u{2c00}'..='\u{2fef}'
        | '\u{3001}'..='\u{d7ff}' | '\u{f900}'..='\u{fdcf}' | '\u{fdf0}'..='\u{fffd}'
        | '\u{10000}'..='\u{effff}')
}

fn continues_name(c: char) -> bool {
    starts_name(c)
        || matches!(c, '0'..='9' | '-' | '.' | '\u{b7}' | '\u{300}'..='\u{36f}'
            | '\u{203f}'..='\u{2040}')
}

/// Whether it is a name of XML 1.0, with at most one prefix.
pub fn is_name(name: &str) -> bool {
    let is_part = |part: &str| part.starts_with(starts_name) && part.chars().all(continues_name);
    name.len() <= MAX_NAME_BYTES && prefix(name).is_none_or(is_part) && is_part(local(name))
}

pub fn parse_name(text: &str) -> Result<String, String> {
    let fix = r#"write the name of an element, such as "Order""#;
    is_name(text).then(|| text.to_owned()).ok_or_else(|| fix.to_owned())
}

pub fn prefix(name: &str) -> Option<&str> {
    name.bytes().position(|byte| byte == b':').map(|colon| &name[..colon])
}

pub fn local(name: &str) -> &str {
    prefix(name).map_or(name, |prefix| &name[prefix.len() + 1..])
}

/// What is left of `path` below the element `name`, if that is its first step. A step without a
/// prefix stands for any prefix, and a name can have dots of its own.
pub fn below<'a>(path: &'a str, name: &str) -> Option<&'a str> {
    [name, local(name)].into_iter().find_map(|name| match path.strip_prefix(name)? {
        "" => Some(""),
        rest => rest.strip_prefix('.'),
    })
}
