//! What can stand in braces, and its value for a message.

use std::borrow::Cow;

use jiff::Timestamp;
use jiff::fmt::strtime;
use jiff::tz::TimeZone;

use super::LITERAL_BRACES;
use crate::message::field::FieldPath;
use crate::message::{Message, Millis, field};

/// Servers drop or refuse an address or a header that is much longer.
pub(super) const MAX_VALUE_BYTES: usize = 16 << 10;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Placeholder {
    Key,
    Label,
    Id,
    Field(FieldPath),
    Property(String),
    Time { format: String, zone: TimeZone },
    Cursor,
}

impl Placeholder {
    /// `name` is what stands between the braces.
    pub fn parse(name: &str, zone: &TimeZone) -> Result<Self, String> {
        let after = |mark| name.strip_prefix(mark).filter(|rest: &&str| !rest.is_empty());
        if let Some(path) = after(".") {
            return Ok(Self::Field(FieldPath::new(path)));
        }
        if let Some(property) = after("$") {
            return Ok(Self::Property(property.to_owned()));
        }
        if let Some(format) = after("time:") {
            format_time(0, format, zone).map_err(|_| {
                "write the time with the codes of strftime, as in `{time:%Y-%m-%d}`".to_owned()
            })?;
            return Ok(Self::Time { format: format.to_owned(), zone: zone.clone() });
        }
        match name {
            "key" => Ok(Self::Key),
            "label" => Ok(Self::Label),
            "id" => Ok(Self::Id),
            _ => Err(format!(
                "a placeholder is `{{key}}`, `{{label}}`, `{{id}}`, `{{.FIELD}}`, `{{$PROPERTY}}` \
                 or `{{time:FORMAT}}`; {LITERAL_BRACES}"
            )),
        }
    }

    pub fn parse_for_looper(name: &str, zone: &TimeZone) -> Result<Self, String> {
        match name {
            "cursor" => Ok(Self::Cursor),
            _ if name.starts_with("time:") => Self::parse(name, zone),
            _ => Err(format!(
                "a looper's placeholder is `{{cursor}}` or `{{time:FORMAT}}`; {LITERAL_BRACES}"
            )),
        }
    }

    pub fn value<'a>(&self, message: Message<'a>) -> Result<Cow<'a, str>, String> {
        let value = match self {
            Self::Key if message.key.is_empty() => return Err("the message has no key".into()),
            Self::Label if message.label.is_empty() => {
                return Err("the message has no label".into());
            }
            Self::Key | Self::Cursor => message.key.into(),
            Self::Label => message.label.into(),
            Self::Id => message.id.to_string().into(),
            Self::Field(path) => field_text(message.value, path)?,
            Self::Property(name) => {
                let missing = || format!("the message has no property `{name}`");
                message.properties.get(name).ok_or_else(missing)?.into()
            }
            Self::Time { format, zone } => format_time(message.time, format, zone)
                .map_err(|error| format!("the message's time cannot be written: {error}"))?
                .into(),
        };
        if value.len() > MAX_VALUE_BYTES {
            return Err(format!("a placeholder's value is over {} KiB", MAX_VALUE_BYTES >> 10));
        }
        Ok(value)
    }
}

fn format_time(time: Millis, format: &str, zone: &TimeZone) -> Result<String, jiff::Error> {
    strtime::format(format, &Timestamp::from_millisecond(time)?.to_zoned_datetime(zone.clone()))
}

/// Unlike a key, it may be empty, `true` or `false`, and a number stays as it is written.
fn field_text<'a>(value: &'a [u8], path: &FieldPath) -> Result<Cow<'a, str>, String> {
    let unreadable = |error| format!("the field `{path}` cannot be read: {error}");
    match field::find(value, path).map_err(unreadable)? {
        None => Err(format!("the value has no field `{path}`")),
        Some("null") => Err(format!("the field `{path}` is null")),
        Some(json) if json.starts_with(['{', '[']) => {
            Err(format!("the field `{path}` is an object or a list"))
        }
        Some(json) => field::text(json).map_err(unreadable),
    }
}
