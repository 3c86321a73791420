//! The connectors that are Cargo features, each against its real server.

#[cfg(feature = "amqp")]
mod amqp;
#[cfg(any(feature = "amqp", feature = "mqtt"))]
mod broker;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "mqtt")]
mod mqtt;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(any(feature = "s3", feature = "sftp"))]
mod remote;
pub mod retail;
#[cfg(feature = "s3")]
mod s3;
#[cfg(feature = "sftp")]
mod sftp;

#[test]
fn a_config_is_refused_just_when_it_needs_a_feature_that_is_off() {
    let s3 = "file = 's3://a/b', s3 = { endpoint = 'http://127.0.0.1:9', access_key = 'a', secret_key = 'b' }";
    let sftp = "file = 'sftp://me@127.0.0.1:9/a', sftp.password = 'a'";
    let mysql = "sql = 'mysql://127.0.0.1:9/a', table = 'a'";
    let (amqp, kafka) = ("amqp = 'amqp://127.0.0.1:9'", "kafka = '127.0.0.1:9', topic = 'a'");
    let mqtt = "mqtt = 'mqtt://127.0.0.1:9', topic = 'a'";
    for (feature, is_on, both, of_source, of_sink) in [
        ("amqp", cfg!(feature = "amqp"), amqp, ", queue = 'a'", ", routing_key = 'a'"),
        ("kafka", cfg!(feature = "kafka"), kafka, ", group = 'a'", ""),
        ("mqtt", cfg!(feature = "mqtt"), mqtt, ", client_id = 'a'", ""),
        ("mysql", cfg!(feature = "mysql"), mysql, "", ""),
        ("s3", cfg!(feature = "s3"), s3, "", ""),
        ("sftp", cfg!(feature = "sftp"), sftp, "", ""),
    ] {
        let table = if feature == "mysql" { "loopers" } else { "sources" };
        let source = format!("{table}.in = {{ {both}{of_source}, to = 'q' }}\nqueues.q = {{}}");
        let sink = format!("sinks.out = {{ {both}{of_sink} }}\nqueues.q.to = 'out'");
        for config in [source, sink] {
            let ran = crate::support::Folder::with_config(&config).run(&["check"]);
            assert_eq!(ran.code == Some(0), is_on, "{config}: {ran:?}");
            assert_eq!(ran.stderr.contains(&format!("`--features {feature}`")), !is_on, "{ran:?}");
        }
    }
}
