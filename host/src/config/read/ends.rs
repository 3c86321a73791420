//! Sources and sinks, and which connector each has.

use super::Reader;
use super::naming::source_naming;
use crate::config::{SinkSpec, SourceSpec};
use crate::connector::{
    ConnectorType, Destination, Input, LOOPERS, PluginSink, PluginSource, ReadCx, Resource,
    SCHEDULE_KEYS, SCHEDULE_NAME, SINKS, SOURCES, Schedule,
};
use crate::engine::roles::Role;
use crate::engine::settings::{Order, WorkSettings};
use crate::settings::Group;
use crate::settings::error::list;
use crate::settings::key::{is_same_list, names};
use crate::settings::value::{Table, Value};

impl<'a> Reader<'a> {
    pub(super) fn source(&mut self, table: &mut Table<'a>) -> SourceSpec {
        let fix = r#"say what it reads, as in `file = "in/*.csv"` or `stdin = true`"#;
        let has_any = |keys| names(keys).any(|name| table.value.child(name).is_some());
        let mut types = SOURCES.to_vec();
        // Beside the name of another connector, a schedule is no source of its own.
        let is_scheduled =
            has_any(SCHEDULE_NAME) && types.iter().filter(|it| has_any(it.named_by)).count() > 1;
        types.retain(|it| !is_scheduled || !is_same_list(it.named_by, SCHEDULE_NAME));
        let mut input = self.connector(table, &types, "source", fix).unwrap_or_else(mistaken_input);
        let naming = source_naming(table, &input);
        if is_scheduled {
            input = self.scheduled(table, input, false);
        }
        SourceSpec { naming, input, needs: self.needs(table) }
    }

    /// What a looper reads.
    pub(super) fn looper_input(&mut self, table: &mut Table<'a>) -> Input {
        let fix = "name a plugin that exports `task-source`, an API in `http`, or a database: \
                   `sql = \"sqlite:shop.db\"`";
        let input = self.connector(table, LOOPERS, "looper", fix).unwrap_or_else(mistaken_input);
        self.scheduled(table, input, true)
    }

    /// `input`, to be read only at the times of the table's schedule if it has one.
    fn scheduled(&self, table: &mut Table, input: Input, is_looper: bool) -> Input {
        table.allow(SCHEDULE_KEYS);
        let Some(when) = table.at_most_one(&Vec::from_iter(names(SCHEDULE_NAME))) else {
            names(SCHEDULE_KEYS).for_each(|key| table.only_for("a `schedule` or `every`", key));
            return input;
        };
        let reads_files =
            input.resources().iter().any(|it| matches!(it, Resource::ReadFiles { .. }));
        match Schedule::read(when, table, &self.zone).filter(|_| input != mistaken_input()) {
            Some(schedule) if is_looper || reads_files => {
                return schedule.apply_to(input, is_looper);
            }
            Some(_) => when.report_key(
                format!(
                    "`{}` is only for a looper, a `file` source, or a source of its own",
                    when.key
                ),
                "remove it",
            ),
            None => {}
        }
        input
    }

    pub(super) fn sink(&mut self, table: &mut Table<'a>) -> SinkSpec {
        let fix = r#"say where it writes, as in `file = "out.jsonl"` or `stdout = true`"#;
        let destination = self.connector(table, SINKS, "sink", fix);
        let destination = destination.unwrap_or_else(|| Destination::new(PluginSink::default()));
        let alone = match destination.resources()[..] {
            [Resource::Plugin(plugin)] => self.holds_state(plugin),
            _ => destination.caps().one_worker,
        };
        let mut default = WorkSettings { order: Order::None, ..WorkSettings::default() };
        // A full buffer ends a batch early, so it has room for one and for the next.
        default.buffer = default.buffer.max(destination.caps().batch.map_or(0, |it| 2 * it.count));
        SinkSpec { work: self.work(table, default, alone), destination }
    }

    /// Reads the one of `types` that the table names, and refuses the keys of the others.
    pub(super) fn connector<C>(
        &mut self,
        table: &mut Table,
        types: &[&ConnectorType<C>],
        noun: &str,
        fix: &str,
    ) -> Option<C> {
        let choices = Vec::from_iter(types.iter().flat_map(|it| names(it.named_by)));
        let keys_of = |it: &ConnectorType<C>| it.keys.iter().copied().flat_map(names);
        let all_keys = types.iter().flat_map(|it| keys_of(it));
        let Some(value) = table.one_of(&choices, fix) else {
            // Any of these may be right, once the connector is named.
            all_keys.for_each(|key| _ = table.get(key));
            return None;
        };
        let chosen = types.iter().find(|it| names(it.named_by).any(|name| name == value.key))?;
        for name in choices.iter().filter(|name| !names(chosen.named_by).any(|it| it == **name)) {
            table.withdraw(name);
        }
        for key in all_keys.filter(|key| !keys_of(chosen).any(|own| own == *key)) {
            let owners = types.iter().filter(|it| keys_of(it).any(|own| own == key));
            let owners = Vec::from_iter(owners.flat_map(|it| names(it.named_by)));
            table.only_for(&format!("{} {} {noun}", article(owners[0]), list(&owners, "or")), key);
        }
        chosen.keys.iter().for_each(|keys| table.allow(keys));
        let plugin = &mut |value: Value<'_>, roles: &[Role]| self.plugins.named(value, roles);
        let (base, zone, logins) = (self.base, &self.zone, &self.logins);
        (chosen.read)(value, table, &mut ReadCx { base, zone, logins, plugin })
    }
}

/// The keys of all of `types`.
pub(super) fn groups<C>(types: &[&ConnectorType<C>]) -> Vec<Group> {
    let groups = types.iter().flat_map(|it| {
        let connector = names(it.named_by).next();
        [&it.named_by].into_iter().chain(it.keys).map(move |&keys| Group { connector, keys })
    });
    groups.collect()
}

/// Stands for an input that could not be read, so that the rest of the config is still checked.
pub(super) fn mistaken_input() -> Input {
    Input::new(PluginSource::default())
}

/// A name without vowels is spelt out, as `http` and `sql` are.
fn article(name: &str) -> &'static str {
    if name.find(['a', 'e', 'i', 'o', 'u']).is_none_or(|at| at == 0) { "an" } else { "a" }
}
