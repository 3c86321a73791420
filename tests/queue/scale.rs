use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use millrace::runtime::ops::Take;
use parking_lot::Mutex;

use super::BARE;
use crate::support::traffic::*;
use crate::support::{Folder, Simulation};

#[test]
fn ten_thousand_queues_each_keep_their_own() {
    let mut host = Simulation::new(BARE);
    let names = numbers(1..=10_000);
    let mut puts: Vec<_> = names.iter().map(|name| host.host.queue(name).put(name)).collect();
    host.settle();
    assert!(puts.iter_mut().all(|put| matches!(put.try_take(), Some(Ok(_)))));
    crash(&mut host);
    let heads = ask(&mut host, |it| it.queues().take());
    assert_eq!(heads.len(), names.len());
    assert!(heads.iter().all(|(name, head)| head.value() == name.as_bytes()));
    assert!(ask(&mut host, |it| it.queues().list()).iter().all(|queue| queue.size == 0));
}

#[test]
fn the_file_stops_growing_under_steady_put_and_take() {
    let mut host = Simulation::new(BARE);
    let page = vec![vec![b'x'; 1000]; 100];
    (0..10).for_each(|_| put(&mut host, "q", &page));
    let mut largest_in = |rounds| {
        let round = |_| {
            put(&mut host, "q", &page);
            assert_eq!(ask(&mut host, |it| it.queue("q").take_many(100)).unwrap().len(), 100);
            host.folder.path("data/store.redb").metadata().unwrap().len()
        };
        (0..rounds).map(round).max().unwrap()
    };
    let (warm, later) = (largest_in(50), largest_in(300));
    assert!(later <= warm, "it grew from {warm} to {later} bytes");
}

#[tokio::test]
async fn the_heads_of_segments_share_their_pages() {
    let folder = Folder::with_config(BARE);
    let host = folder.setup().start().await.unwrap();
    for _ in 0..200 {
        host.queue("q").put(vec![b'x'; 15_000]).await.unwrap();
    }
    host.stop().await.unwrap();
    let database = redb::Database::open(folder.path("data/store.redb")).unwrap();
    let leaves = database.begin_write().unwrap().stats().unwrap().leaf_pages();
    assert!((200..220).contains(&leaves), "200 segments take {leaves} leaves");
}

#[tokio::test(flavor = "multi_thread")]
async fn parallel_consumers_get_each_producers_messages_once_and_in_order() {
    let folder = Folder::with_config(BARE);
    let host = folder.setup().start().await.unwrap();
    let received = Arc::new(Mutex::new(vec![Vec::new(); 16]));
    let producers = (0..16).map(|producer| {
        let queue = host.queue("made").key(&producer.to_string());
        tokio::spawn(async move {
            for number in numbers(1..=50) {
                queue.put(number).await.unwrap();
            }
        })
    });
    let consumers = (0..4).map(|_| {
        let (queue, received) = (host.queue("made").wait(20 * MILLI), received.clone());
        tokio::spawn(async move {
            while received.lock().iter().any(|each| each.len() < 50) {
                let Some(lease) = queue.receive(5, HOUR).await.unwrap() else { continue };
                for message in lease.messages().iter() {
                    received.lock()[message.key.parse::<usize>().unwrap()]
                        .push(text(message.value));
                }
                lease.acknowledge().await.unwrap();
            }
        })
    });
    tokio::time::timeout(120 * SECOND, try_join_all(producers.chain(consumers)))
        .await
        .unwrap()
        .unwrap();
    assert_eq!(*received.lock(), vec![numbers(1..=50); 16]);
    assert_eq!(host.queue("made").size().await, Ok(0));
}

fn receive(queue: Option<&str>, max: usize) -> Take {
    Take { queue: queue.map(Into::into), max, wait: Some(Duration::ZERO), lease: Some(HOUR) }
}

#[test]
fn the_way_past_a_long_run_of_a_leased_key_takes_several_passes() {
    for queue in [Some("q"), None] {
        let mut host = Simulation::new(BARE);
        put(&mut host, "q", vec![("long", vec![b'x'; 1 << 20]); 30]);
        put(&mut host, "q", [("short", "y")]);
        let handle = host.handle().clone();
        assert_eq!(host.wait(handle.send(receive(queue, 1))).unwrap().len(), 1);
        let mut second = handle.send(receive(queue, 1));
        host.step();
        assert!(second.try_take().is_none());
        assert_eq!(texts(&host.wait(second).unwrap()[0].messages), ["y"]);
        assert!(host.wait(handle.send(receive(queue, 1))).unwrap().is_empty());
    }
}

#[test]
fn a_taker_of_all_queues_gets_a_bounded_share_of_each() {
    let mut host = Simulation::new(BARE);
    for name in numbers(1..=16) {
        put(&mut host, &name, vec![vec![b'x'; 64 << 10]; 64]);
    }
    let taken = host.handle().send(receive(None, 1000));
    let handouts = host.wait(taken).unwrap();
    let bytes: usize = handouts.iter().map(|it| it.messages.value_bytes()).sum();
    assert_eq!(handouts.len(), 16);
    assert!((24 << 20..=32 << 20).contains(&bytes), "{bytes}");
}
