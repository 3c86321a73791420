//! The MQTT source and sink, beside a plain client of Mosquitto.

use std::time::Duration;

use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::{Packet, PublishProperties};
use rumqttc::v5::{AsyncClient, Event, EventLoop, MqttOptions};

use crate::assembly::{lines, part};
use crate::host::{Job, block_on};
use crate::plain::SyncedFile;
use crate::report::{rate, timed};

#[expect(dead_code, reason = "the tests use more of it")]
#[path = "../../../tests/systems/mqtt/server.rs"]
mod server;

use server::{Mosquitto, PASSWORD, USER};

const COUNT: usize = 200_000;
/// The source's own default.
const PREFETCH: u16 = 2000;
const TOPIC: &str = "lines";
const READER: &str = "reader";

/// A new server, which keeps the topic's messages for the reader.
fn with_session() -> Mosquitto {
    let server = Mosquitto::start(|_| String::new());
    server.add_session(READER, TOPIC);
    server
}

fn client(server: &Mosquitto, id: &str) -> (AsyncClient, EventLoop) {
    let mut options = MqttOptions::new(id, "127.0.0.1", server.port());
    options.set_credentials(USER, PASSWORD).set_clean_start(id != READER).set_manual_acks(true);
    options.set_receive_maximum(Some(PREFETCH));
    let mut network = rumqttc::NetworkOptions::new();
    network.set_tcp_nodelay(true);
    options.set_network_options(network);
    AsyncClient::new(options, COUNT)
}

async fn publish(server: &Mosquitto, values: &[String]) {
    let ((client, mut events), mut file) = (client(server, "writer"), SyncedFile::new());
    for (id, value) in values.iter().enumerate() {
        file.push(value.as_bytes());
        let user_properties = vec![("Millrace-Id".to_owned(), id.to_string())];
        let properties = PublishProperties { user_properties, ..Default::default() };
        let (qos, value) = (QoS::AtLeastOnce, value.clone());
        client.try_publish_with_properties(TOPIC, qos, false, value, properties).unwrap();
    }
    file.sync();
    let mut answers = 0;
    while answers < COUNT {
        let event = events.poll().await.unwrap();
        answers += usize::from(matches!(event, Event::Incoming(Packet::PubAck(_))));
    }
}

async fn consume(server: &Mosquitto) {
    let ((client, mut events), mut file) = (client(server, READER), SyncedFile::new());
    let mut unsynced = Vec::new();
    while file.count < COUNT {
        let Event::Incoming(Packet::Publish(message)) = events.poll().await.unwrap() else {
            continue;
        };
        file.push(&message.payload);
        unsynced.push(message);
        if unsynced.len() == usize::from(PREFETCH / 2) || file.count == COUNT {
            file.sync();
            unsynced.drain(..).for_each(|message| client.try_ack(&message).unwrap());
        }
    }
    client.try_disconnect().unwrap();
    while events.poll().await.unwrap() != Event::Outgoing(rumqttc::Outgoing::Disconnect) {}
}

pub fn rates() {
    let values = Vec::from_iter((0..COUNT).map(|number| part(number % 1000, number / 1000)));
    // Each run of a publisher fills the session for a run of a subscriber.
    let mut reads = Vec::<Duration>::new();
    let plain = || {
        let server = with_session();
        let sent = timed(|| block_on(publish(&server, &values)));
        reads.push(timed(|| block_on(consume(&server))));
        sent
    };
    let publisher = rate("A plain MQTT publisher", COUNT, plain).show();
    let subscriber = rate("A plain MQTT subscriber", COUNT, || reads.pop().unwrap()).show();

    let host = || {
        let server = with_session();
        let settings = format!("mqtt = '{}', topic = '{TOPIC}'", server.url());
        let job = Job::new(&format!(
            "sources.in = {{ file = 'in.jsonl', to = 'out' }}\nsinks.out = {{ {settings} }}"
        ));
        std::fs::write(job.path("in.jsonl"), lines(&values)).unwrap();
        let sent = job.run_once();
        let job = Job::new(&format!(
            "sources.in = {{ {settings}, client_id = '{READER}', to = 'out' }}
            sinks.out.file = 'out.jsonl'"
        ));
        reads.push(job.run_once());
        assert_eq!(std::fs::read_to_string(job.path("out.jsonl")).unwrap().lines().count(), COUNT);
        sent
    };
    rate("A file to an MQTT sink", COUNT, host).against(publisher, 0.8);
    rate("An MQTT source to a file", COUNT, || reads.pop().unwrap()).against(subscriber, 0.8);
}
