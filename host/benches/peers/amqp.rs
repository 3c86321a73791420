//! The AMQP source and sink, beside a plain client of RabbitMQ.

use futures_util::StreamExt;
use lapin::BasicProperties;
use lapin::options::BasicAckOptions;

use crate::assembly::{lines, part};
use crate::host::Job;
use crate::plain::SyncedFile;
use crate::report::{rate, timed};

#[expect(dead_code, reason = "the tests use more of it")]
#[path = "../../../tests/systems/amqp/server.rs"]
mod server;

use server::{Client, RUNTIME, Rabbit};

const COUNT: usize = 50_000;
/// The source's own default.
const PREFETCH: u16 = 2000;
const QUEUE: &str = "lines";

fn publish(client: &Client, values: &[String]) {
    let with_id = |id: usize| BasicProperties::default().with_message_id(id.to_string().into());
    client.publish(QUEUE, &Vec::from_iter(values.iter().zip((0..).map(with_id))));
}

async fn consume(Client(channel): &Client) {
    channel.basic_qos(PREFETCH, Default::default()).await.unwrap();
    let (options, arguments) = Default::default();
    let consumer = channel.basic_consume(QUEUE.into(), "".into(), options, arguments).await;
    let (mut pages, mut file) =
        (consumer.unwrap().ready_chunks(PREFETCH.into()), SyncedFile::new());
    while file.count < COUNT {
        let mut last = 0;
        for delivery in pages.next().await.unwrap() {
            let delivery = delivery.unwrap();
            file.push(&delivery.data);
            last = delivery.delivery_tag;
        }
        file.sync();
        channel.basic_ack(last, BasicAckOptions { multiple: true }).await.unwrap();
    }
}

pub fn rates() {
    let values = Vec::from_iter((0..COUNT).map(|number| part(number % 1000, number / 1000)));
    let rabbit = Rabbit::start(|_| String::new());
    let (client, url) = (rabbit.client(), rabbit.url());
    let held = || client.declare(QUEUE, Default::default());
    assert_eq!(held(), 0);

    // Each run of a publisher fills the queue for a run of a consumer.
    let mut reads = Vec::new();
    let plain = || {
        let sent = timed(|| {
            let mut file = SyncedFile::new();
            values.iter().for_each(|value| file.push(value.as_bytes()));
            file.sync();
            publish(&rabbit.client(), &values);
        });
        assert_eq!(held(), COUNT);
        let reader = rabbit.client();
        reads.push(timed(|| RUNTIME.block_on(consume(&reader))));
        RUNTIME.block_on(reader.0.close(200, "".into())).unwrap();
        sent
    };
    let publisher = rate("A plain AMQP publisher", COUNT, plain).show();
    let consumer = rate("A plain AMQP consumer", COUNT, || reads.pop().unwrap()).show();

    let host = || {
        let job = Job::new(&format!(
            "sources.in = {{ file = 'in.jsonl', to = 'out' }}
            sinks.out = {{ amqp = '{url}', routing_key = '{QUEUE}' }}"
        ));
        std::fs::write(job.path("in.jsonl"), lines(&values)).unwrap();
        let sent = job.run_once();
        assert_eq!(held(), COUNT);
        let job = Job::new(&format!(
            "sources.in = {{ amqp = '{url}', queue = '{QUEUE}', to = 'out' }}
            sinks.out.file = 'out.jsonl'"
        ));
        reads.push(job.run_once());
        assert_eq!(std::fs::read_to_string(job.path("out.jsonl")).unwrap().lines().count(), COUNT);
        sent
    };
    rate("A file to an AMQP sink", COUNT, host).against(publisher, 0.8);
    rate("An AMQP source to a file", COUNT, || reads.pop().unwrap()).against(consumer, 0.8);
}
