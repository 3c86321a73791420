//! Plugins as sources and sinks. The runtime starts them.

use super::{
    AcrossHosts, ConveyorKey, Delivery, Destination, Input, ReadCx, Resource, SinkCaps, SinkConfig,
    SinkCx, SinkType, SourceCaps, SourceConfig, SourceCx, SourceType,
};
use crate::engine::roles::{Handler, Role, Source};
use crate::engine::settings::Memory;
use crate::settings::common::REMEMBER;
use crate::settings::value::Value;
use crate::settings::{Key, Shape, keys};

pub(super) static SOURCE: SourceType =
    SourceType { named_by: SOURCE_NAME, keys: &[], read: |value, _, cx| source(value, None, cx) };

pub(super) static LOOPER: SourceType = SourceType {
    named_by: SOURCE_NAME,
    keys: &[],
    read: |value, table, cx| source(value, Some(REMEMBER.read(table).unwrap_or_default()), cx),
};

pub(super) static SINK: SinkType = SinkType {
    named_by: SINK_NAME,
    keys: &[],
    read: |value, _, cx| {
        let roles = [Role::Stage, Role::ResultConsumer, Role::ScrapConsumer];
        (cx.plugin)(value, &roles).map(|name| Destination::new(PluginSink(name)))
    },
};

keys! { SOURCE_NAME:
    TASK_SOURCE: () = Key::raw("plugin", Shape::Text).doc("A plugin that exports `task-source`.");
}

keys! { SINK_NAME:
    CONSUMER: () = Key::raw("plugin", Shape::Text)
        .doc("A plugin that exports `stage`, or else `result-consumer` for messages and `scrap-consumer` for scrap.");
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct PluginSource {
    pub name: String,
    /// How long a looper knows a task, so that it does not take it again.
    pub remember: Option<Memory>,
}

fn source(value: Value, remember: Option<Memory>, cx: &mut ReadCx) -> Option<Input> {
    (cx.plugin)(value, &[Role::TaskSource]).map(|name| Input::new(PluginSource { name, remember }))
}

impl SourceConfig for PluginSource {
    fn caps(&self) -> SourceCaps {
        SourceCaps {
            endless: None,
            holds_deadlines: false,
            remember: self.remember,
            across_hosts: AcrossHosts::Unknown,
            conveyor_key: ConveyorKey::Unread,
            applies_each: false,
            checked_by_building: true,
        }
    }

    fn resources(&self) -> Vec<Resource<'_>> {
        vec![Resource::Plugin(&self.name)]
    }

    fn identity(&self) -> Option<Vec<String>> {
        Some(vec![self.name.clone()])
    }

    fn build(&self, cx: &SourceCx) -> Result<Box<dyn Source>, String> {
        (cx.plugin)(&self.name)
    }
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct PluginSink(pub String);

impl SinkConfig for PluginSink {
    fn caps(&self) -> SinkCaps {
        SinkCaps { delivery: Delivery::Each, batch: None, one_worker: None }
    }

    fn resources(&self) -> Vec<Resource<'_>> {
        vec![Resource::Plugin(&self.0)]
    }

    fn build(&self, cx: &SinkCx) -> Result<Box<dyn Handler>, String> {
        (cx.plugin)(&self.0)
    }
}
