//! What a plugin's file says of itself.

use std::fmt;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::bindings;
use super::compile::{Code, HTTP_IMPORTS, sends_requests};

/// The imports that reach outside the sandbox, and what opens each.
const GRANTS: [(&str, &str); 4] = [
    (HTTP_IMPORTS[0], "allow.http"),
    (HTTP_IMPORTS[1], "allow.http"),
    ("wasi:filesystem/preopens", "allow.read or allow.write"),
    ("wasi:cli/environment", "allow.env"),
];

#[derive(Clone, Debug, Serialize)]
pub struct Inspection {
    pub path: PathBuf,
    pub bytes: u64,
    pub sha256: String,
    /// The version of `millrace:plugin` that it was built for.
    pub wit_version: String,
    pub roles: Vec<&'static str>,
    pub hooks: Vec<&'static str>,
    pub imports: Vec<Import>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Import {
    pub name: String,
    /// The setting without which it reaches nothing.
    pub grant: Option<&'static str>,
    /// Whether the plugin is refused without that setting.
    pub required: bool,
}

impl Inspection {
    pub(super) fn new(path: &Path, wasm: &[u8], code: &Code) -> Self {
        let names = |hooks: bool| {
            let chosen = code.roles.iter().filter(|&&r| bindings::owner(r).is_some() == hooks);
            chosen.map(|role| role.as_str()).collect()
        };
        let import = |name: &String| Import {
            name: name.clone(),
            grant: GRANTS.iter().find(|(start, _)| name.starts_with(start)).map(|pair| pair.1),
            required: sends_requests(name),
        };
        Self {
            path: path.to_owned(),
            bytes: wasm.len() as u64,
            sha256: format!("{:x}", Sha256::digest(wasm)),
            wit_version: code.wit_version.clone(),
            roles: names(false),
            hooks: names(true),
            imports: code.imports.iter().map(import).collect(),
        }
    }
}

impl fmt::Display for Inspection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |names: &[&str]| if names.is_empty() { "none".into() } else { names.join(", ") };
        writeln!(f, "file     {}", self.path.display())?;
        writeln!(f, "size     {}", ByteSize(self.bytes))?;
        writeln!(f, "sha256   {}", self.sha256)?;
        writeln!(f, "wit      millrace:plugin@{}", self.wit_version)?;
        writeln!(f, "roles    {}", list(&self.roles))?;
        writeln!(f, "hooks    {}", list(&self.hooks))?;
        let required = self.imports.iter().filter(|import| import.required);
        write!(
            f,
            "needs    {}",
            required.filter_map(|it| it.grant).next().unwrap_or("no grant to load")
        )?;
        for (index, Import { name, grant, required }) in self.imports.iter().enumerate() {
            write!(f, "\n{:9}{name}", if index == 0 { "imports" } else { "" })?;
            match grant {
                Some(grant) if *required => write!(f, " (needs {grant})")?,
                Some(grant) => write!(f, " (optional: it sees nothing without {grant})")?,
                None if name.starts_with("wasi:sockets/") => write!(f, " (never granted)")?,
                None => {}
            }
        }
        Ok(())
    }
}
