//! `[cluster]`.

use std::path::Path;
use std::time::Duration;

use crate::config::ClusterSpec;
use crate::net::nats_client::is_plain;
use crate::net::nats_settings::{CONNECTION_KEYS, connection};
use crate::net::tls::TLS_KEYS;
use crate::settings::units::parse_interval;
use crate::settings::value::Table;
use crate::settings::{Group, Key, Shape, keys};

const MAX_CLUSTER_NAME_BYTES: usize = 64;
const LEASES: std::ops::RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_secs(3600);

keys! { KEYS:
    SERVERS: () = Key::raw("nats", Shape::TEXTS).secret()
        .required(r#"add `nats = "nats://HOST:4222"`, or a list of URLs"#)
        .doc("The URLs of [NATS servers](#connections-to-nats).");
    NAME: String = Key::parsed("name", parse_cluster_name)
        .required(r#"add `name = "orders"`; hosts of one name work together"#)
        .doc("Hosts of one name work together. Up to 64 ASCII letters, digits, `-` and `_`.");
    HOST: String = Key::parsed("host", parse_host).unset("its address and its process's id")
        .doc("This host's name in `host status`.");
    LEASE: Duration = Key::new("lease", Shape::Duration, |it| it.parsed(parse_lease)).default("10s")
        .doc("How long a silent host keeps its partitions, from 1 second to 1 hour.");
    // Five is JetStream's own limit.
    REPLICAS: usize = Key::number("replicas", 1, 5).unset("3, or as many servers as there are")
        .doc("How many servers keep each message, up to 5.");
    PARTITIONS: u32 = Key::number("partitions", 1, 1024).default("16")
        .doc("What the keys are spread over, up to 1,024. It cannot change later.");
}

pub(super) fn groups() -> Vec<Group> {
    Group::common(&[KEYS, CONNECTION_KEYS, TLS_KEYS])
}

pub(super) fn read(table: &mut Table, base: &Path) -> ClusterSpec {
    groups().into_iter().for_each(|group| table.allow(group.keys));
    ClusterSpec {
        nats: connection(SERVERS.get(table), table, base),
        name: NAME.read(table).unwrap_or_default(),
        host: HOST.read(table),
        lease: LEASE.read_or_default(table),
        replicas: REPLICAS.read(table),
        partitions: PARTITIONS.read_or_default(table),
    }
}

fn parse_cluster_name(name: &str) -> Result<String, String> {
    (name.len() <= MAX_CLUSTER_NAME_BYTES && name.bytes().all(is_plain))
        .then(|| name.to_owned())
        .ok_or_else(|| {
            format!("use at most {MAX_CLUSTER_NAME_BYTES} ASCII letters, digits, `-` and `_`")
        })
}

fn parse_host(name: &str) -> Result<String, String> {
    super::is_name(name).then(|| name.to_owned()).ok_or_else(super::name_rule)
}

fn parse_lease(text: &str) -> Result<Duration, String> {
    Some(parse_interval(text)?)
        .filter(|lease| LEASES.contains(lease))
        .ok_or_else(|| r#"write a duration from "1s" to "1h""#.to_owned())
}
