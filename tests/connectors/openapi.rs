//! The API's description of itself, as other programs read it.

use std::collections::HashSet;

use boon::{Compiler, Schemas};
use serde_json::Value;

use crate::support::Folder;

/// Every schema of a parameter or a body below `value`, as JSON pointers from `pointer`.
fn schemas(value: &Value, pointer: &str) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(fields) => fields.iter().map(|(name, it)| (name.clone(), it)).collect(),
        Value::Array(items) => (0..).zip(items).map(|(at, it)| (format!("{at}"), it)).collect(),
        _ => Vec::new(),
    };
    let found = children.into_iter().flat_map(|(name, child)| {
        let step = name.replace('/', "~1").replace('{', "%7B").replace('}', "%7D");
        let pointer = format!("{pointer}/{step}");
        if name == "schema" { vec![pointer] } else { schemas(child, &pointer) }
    });
    found.collect()
}

#[test]
fn the_document_is_valid_and_its_schema_fits_a_reply() {
    let folder = Folder::with_config("[queues.q]");
    let host = folder.serve();
    let document = host.socket().get("/openapi.json").is(200).json();
    let spec = oas3::from_json(document.to_string()).unwrap();
    spec.validate_version().unwrap();
    let mut ids = HashSet::new();
    for (path, method, operation) in spec.operations() {
        assert!(ids.insert(operation.operation_id.clone().unwrap()), "{method} {path}");
        for (status, response) in operation.responses(&spec) {
            assert!(response.description.is_some_and(|it| !it.is_empty()), "{path} {status}");
        }
        let parameters = operation.parameters(&spec).unwrap();
        for variable in path.split('/').filter_map(|it| it.strip_prefix('{')?.strip_suffix('}')) {
            let is_declared = |it: &oas3::spec::Parameter| it.name == variable;
            assert_eq!(parameters.iter().filter(|it| is_declared(it)).count(), 1, "{path}");
        }
    }
    assert!(ids.len() > 50);

    // Compiling checks a schema against JSON Schema's own, and follows its references.
    let (mut compiler, mut compiled) = (Compiler::new(), Schemas::new());
    compiler.add_resource("urn:api", document.clone()).unwrap();
    for pointer in schemas(&document["paths"], "urn:api#/paths") {
        compiler.compile(&pointer, &mut compiled).unwrap_or_else(|error| panic!("{error:#}"));
    }
    let status = compiler.compile("urn:api#/components/schemas/Status", &mut compiled).unwrap();
    compiled.validate(&host.socket().get("/v1/status").is(200).json(), status).unwrap();
}
