//! The config's JSON Schema, for editors.
//!
//! It has the keys and their types. Which keys go together, and what names refer to, is left to the
//! reader.

use serde_json::json;

use super::read::{CONFIG, RULE};

/// The JSON Schema of `host.toml`, in draft 7, which editors know best.
pub fn schema() -> String {
    let mut schema = CONFIG.root.schema();
    schema["properties"]["sources"]["additionalProperties"]["required"] = json!(["to"]);
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "A Millrace config".into();
    schema["definitions"] = json!({ "rule": RULE.schema() });
    format!("{schema:#}\n")
}
