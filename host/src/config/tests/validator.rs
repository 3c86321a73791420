//! Checks a config against the schema, as an editor would. The tests of the manual include it too.

use std::sync::LazyLock;

use boon::{Compiler, SchemaIndex, Schemas};

static COMPILED: LazyLock<(Schemas, SchemaIndex)> = LazyLock::new(|| {
    let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
    compiler.add_resource("urn:host", super::schema().parse().unwrap()).unwrap();
    let index = compiler.compile("urn:host", &mut schemas).unwrap();
    (schemas, index)
});

pub fn validate(config: &str) -> Result<(), String> {
    let value = toml::from_str(config.trim_start_matches('\u{feff}')).unwrap();
    let (schemas, index) = &*COMPILED;
    schemas.validate(&value, *index).map_err(|error| format!("{error:#}\nin:\n{config}"))
}
