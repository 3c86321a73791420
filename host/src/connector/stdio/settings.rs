//! The settings of standard input and output.

use super::{StdinSource, StdoutSink};
use crate::codec::{Format, READING_KEYS, Reading};
use crate::connector::{
    AcrossHosts, ConveyorKey, Delivery, Destination, Input, Resource, SinkCaps, SinkConfig, SinkCx,
    SinkType, SourceCaps, SourceConfig, SourceCx, SourceType,
};
use crate::engine::roles::{Handler, Source};
use crate::settings::{Key, keys};

pub(crate) static SOURCE: SourceType = SourceType {
    named_by: SOURCE_NAME,
    keys: &[READING_KEYS],
    read: |_, table, _| {
        STDIN.read(table).map(|_| Input::new(Stdin(Reading::read(table, Some(Format::Lines)))))
    },
};

pub(crate) static SINK: SinkType = SinkType {
    named_by: SINK_NAME,
    keys: &[],
    read: |_, table, _| STDOUT.read(table).map(|_| Destination::new(Stdout)),
};

keys! { SOURCE_NAME:
    STDIN: bool = Key::flag("stdin").doc("`true` reads standard input.");
}

keys! { SINK_NAME:
    STDOUT: bool = Key::flag("stdout").doc("`true` writes to standard output.");
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Stdin(pub Reading);

impl SourceConfig for Stdin {
    fn caps(&self) -> SourceCaps {
        SourceCaps {
            endless: None,
            holds_deadlines: true,
            remember: None,
            across_hosts: AcrossHosts::Apart,
            conveyor_key: ConveyorKey::Read,
            applies_each: false,
            checked_by_building: false,
        }
    }

    fn resources(&self) -> Vec<Resource<'_>> {
        vec![Resource::Stdin]
    }

    fn identity(&self) -> Option<Vec<String>> {
        None
    }

    fn build(&self, cx: &SourceCx) -> Result<Box<dyn Source>, String> {
        Ok(Box::new(StdinSource::reading(std::io::stdin(), cx.node, &self.0, cx.naming)))
    }

    fn reading(&self) -> Option<&Reading> {
        Some(&self.0)
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Stdout;

impl SinkConfig for Stdout {
    fn caps(&self) -> SinkCaps {
        SinkCaps {
            delivery: Delivery::Bulk,
            batch: None,
            one_worker: Some("it writes to standard output"),
        }
    }

    fn resources(&self) -> Vec<Resource<'_>> {
        vec![Resource::Stdout]
    }

    fn build(&self, _: &SinkCx) -> Result<Box<dyn Handler>, String> {
        Ok(Box::new(StdoutSink::writing(crate::terminal::Stdout)))
    }
}
