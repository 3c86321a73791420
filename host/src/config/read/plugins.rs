//! `[plugins.NAME]`, and the settings that name a plugin.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value as Json;
use toml::de::DeValue;

use crate::config::{Allow, Folder, Inspect, PluginSpec};
use crate::engine::roles::Role;
use crate::settings::common::{LIMITS, LIMITS_KEYS};
use crate::settings::error::{closest, did_you_mean, list};
use crate::settings::value::{Table, Value};
use crate::settings::variables::is_variable;
use crate::settings::{Group, Key, Secret, Shape, keys};

keys! { KEYS:
    PATH: () = Key::raw("path", Shape::Text).required(r#"add `path = "NAME.wasm"`"#)
        .doc("The component's file.");
    CONFIG: () = Key::raw("config", Shape::Map(&Shape::Any)).secret().unset("`{}`")
        .doc("A table, which the plugin gets as JSON.");
    ALLOW: () = Key::raw("allow", Shape::Table(GRANTS)).unset("nothing")
        .doc("What it may reach. Builders and predicates get no grants.");
}

keys! { GRANTS:
    HTTP: () = Key::raw("http", Shape::TEXTS).doc("Each `HOST` or `HOST:PORT` that it may send requests to.");
    READ: () = Key::raw("read", Shape::TEXTS).doc("Folders that it may read.");
    WRITE: () = Key::raw("write", Shape::TEXTS).doc("Folders that it may read and write.");
    ENV: () = Key::raw("env", Shape::TEXTS).doc("The names of the environment variables that it may read.");
}

pub(super) fn groups() -> Vec<Group> {
    Group::common(&[KEYS, LIMITS_KEYS])
}

/// These are replayed, so they must give the same answers each time.
const ROLES_WITHOUT_IO: [Role; 4] =
    [Role::Builder, Role::BuilderTimeout, Role::BuilderSnapshot, Role::ReadyPredicate];

#[derive(Default)]
pub(in crate::config) struct Plugins<'a> {
    pub specs: BTreeMap<String, PluginSpec>,
    declared: BTreeMap<&'a str, Declared<'a>>,
}

struct Declared<'a> {
    table: Value<'a>,
    /// Unknown if it did not load.
    roles: Option<Vec<Role>>,
    used_as: Vec<Role>,
    has_grants: bool,
}

impl<'a> Plugins<'a> {
    pub fn read(tables: Vec<Value<'a>>, base: &Path, inspect: Inspect) -> Self {
        let mut plugins = Self::default();
        for table in tables {
            let (spec, scrub) =
                table.document.scrubber(|| table.table(|t| spec(t, base)).flatten());
            let roles = spec.as_ref().and_then(|spec| {
                let refuse = |error| {
                    table.child(PATH.name()).unwrap_or(table).refuse(
                        format!("the plugin `{}` does not load: {}", table.key, scrub(error)),
                        "check its settings, and that the file is a built plugin",
                    )
                };
                inspect(spec).map_or_else(refuse, Some)
            });
            let has_grants = spec.as_ref().is_some_and(|spec| spec.allow != Allow::default());
            let declared = Declared { table, roles, used_as: Vec::new(), has_grants };
            plugins.declared.insert(table.key, declared);
            plugins.specs.extend(spec.map(|spec| (spec.name.clone(), spec)));
        }
        plugins
    }

    pub fn is_declared(&self, name: &str) -> bool {
        self.declared.contains_key(name)
    }

    fn roles(&self, name: &str) -> Option<&[Role]> {
        self.declared.get(name)?.roles.as_deref()
    }

    pub fn exports(&self, name: &str, role: Role) -> bool {
        self.roles(name).is_some_and(|roles| roles.contains(&role))
    }

    /// Whether it loaded, and has none of `wanted`.
    pub fn lacks(&self, name: &str, wanted: &[Role]) -> bool {
        self.roles(name).is_some_and(|roles| !wanted.iter().any(|role| roles.contains(role)))
    }

    /// Reads the name of a plugin that has one of the `wanted` roles.
    pub fn named(&mut self, value: Value, wanted: &[Role]) -> Option<String> {
        let (name, written) = (value.text()?, value.written());
        let Some(plugin) = self.declared.get_mut(name.as_str()) else {
            if value.document.is_full() {
                return None;
            }
            let names: Vec<&str> = self.declared.keys().copied().collect();
            let declare = || "declare it as `[plugins.NAME]` with a `path`, and use NAME".into();
            let fix = closest(&name, &names).map_or_else(declare, did_you_mean);
            return value.refuse(format!("no plugin is named `{written}`"), fix);
        };
        plugin.used_as.extend(wanted);
        if self.lacks(&name, wanted) {
            let fix = match self.roles(&name).unwrap_or_default() {
                [] => "use another plugin; this one has no role".to_owned(),
                roles => format!("use another plugin; this one exports {}", list(roles, "and")),
            };
            let wanted = list(wanted, "or");
            return value.refuse(format!("the plugin `{written}` does not export {wanted}"), fix);
        }
        Some(name)
    }

    /// Refuses grants that no use of the plugin would get.
    pub fn check_grants(&self) {
        for (name, plugin) in self.declared.iter().filter(|(_, plugin)| plugin.has_grants) {
            let roles = match &plugin.used_as[..] {
                [] => plugin.roles.as_deref().unwrap_or_default(),
                used_as => used_as,
            };
            if !roles.is_empty() && roles.iter().all(|role| ROLES_WITHOUT_IO.contains(role)) {
                plugin.table.child(ALLOW.name()).unwrap_or(plugin.table).report_key(
                    format!("`{name}` is only a builder or predicate, and those get no grants"),
                    "do the I/O in a stage before the conveyor, and pass values in `config`",
                );
            }
        }
    }
}

/// Is `None` if the plugin could not be started as the config means it to be.
fn spec(table: &mut Table, base: &Path) -> Option<PluginSpec> {
    groups().into_iter().for_each(|group| table.allow(group.keys));
    let path = PATH.get(table).and_then(|value| value.path(base));
    let config = match CONFIG.get(table) {
        None => Some(Json::Object(Default::default())),
        Some(value) if value.raw().is_table() => json(value),
        Some(value) => value.mistyped(r#"a table, such as `{ currency = "GBP" }`"#),
    };
    let limits = LIMITS.read(table).unwrap_or_default();
    let allow = ALLOW.get(table).and_then(|it| it.settings(GRANTS, |it| allow(it, base)));
    let allow = allow.unwrap_or_default();
    let name = table.value.key.to_owned();
    Some(PluginSpec { name, path: path?, config: Secret(config?.to_string()), limits, allow })
}

fn allow(table: &mut Table, base: &Path) -> Allow {
    let folder = |value: Value| value.text().map(|name| Folder { path: base.join(&name), name });
    let variable = |name: &str| match is_variable(name) {
        true => Ok(name.to_owned()),
        false => Err(r#"write a variable's bare name, such as "REGION""#.to_owned()),
    };
    Allow {
        http: HTTP.items(table).into_iter().filter_map(host).collect(),
        read: READ.items(table).into_iter().filter_map(folder).collect(),
        write: WRITE.items(table).into_iter().filter_map(folder).collect(),
        env: ENV.items(table).into_iter().filter_map(|value| value.parsed(variable)).collect(),
    }
}

fn host(value: Value) -> Option<String> {
    if value.written().contains(['@', '?']) {
        value.hide();
    }
    let text = value.text()?;
    let valid = text.parse::<http::uri::Authority>().is_ok_and(|authority| {
        !authority.host().is_empty() && (authority.host() == text || authority.port().is_some())
    });
    if !valid || text.contains(['@', '*']) {
        return value.invalid("write HOST or HOST:PORT, with no scheme, path, user or wildcard");
    }
    Some(text)
}

pub(in crate::config) fn json(value: Value) -> Option<Json> {
    // All are read before any failure counts, so that each is reported.
    let children: Vec<_> = value.children().into_iter().map(|v| Some((v.key, json(v)?))).collect();
    let children = children.into_iter().collect::<Option<Vec<_>>>()?.into_iter();
    let number = match value.raw() {
        DeValue::Table(_) => return Some(children.collect()),
        DeValue::Array(_) => return Some(children.map(|(_, item)| item).collect()),
        DeValue::String(_) => return value.text_or_empty().map(Json::from),
        DeValue::Boolean(flag) => return Some(Json::from(*flag)),
        DeValue::Datetime(time) => return Some(Json::from(time.to_string())),
        DeValue::Integer(n) => i64::from_str_radix(n.as_str(), n.radix()).ok().map(Into::into),
        DeValue::Float(n) => n.as_str().parse().ok().and_then(serde_json::Number::from_f64),
    };
    number
        .map(Json::Number)
        .or_else(|| value.invalid("write a finite 64-bit number, or use quotes"))
}
