//! A sender's requests, through the whole host.

use std::io::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::write::GzEncoder;
use ring::hmac;
use serde_json::{Value, json};

use super::{client, duplicates};
use crate::support::{Folder, Running, eventually};

#[test]
fn a_signed_gzipped_list_is_taken_once_across_a_kill_and_a_change_of_secret() {
    let config = |secrets: &str| {
        format!(
            "conveyors.orders = {{ label = 'kind', ready.count = 4, to = 'out' }}
             sinks.out.file = 'out.jsonl'
             [sources.in]\nhttp = '127.0.0.1:0/shop/{{tenant}}'\nto = 'orders'
             hmac = {{ scheme = 'shopify', secret = {secrets} }}
             each = 'lines'\nkey.path = 'tenant'\nas.header = 'X-Shopify-Topic'"
        )
    };
    let body = br#"{"lines":[1,2]}"#;
    let send = |host: &Running, secret: &str, id: &str| {
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), body);
        let mut gzip = GzEncoder::new(Vec::new(), flate2::Compression::default());
        gzip.write_all(body).unwrap();
        (client(host).request("POST", "/shop/acme"))
            .header("X-Shopify-Hmac-Sha256", &BASE64_STANDARD.encode(tag))
            .header("X-Shopify-Webhook-Id", id)
            .header("X-Shopify-Topic", &format!("topic-{id}"))
            .header("Content-Encoding", "gzip")
            .body(gzip.finish().unwrap())
            .send()
    };
    let folder = Folder::with_config(&config("'old'"));
    let host = folder.serve();
    send(&host, "new", "a").is(401);
    assert_eq!(send(&host, "old", "a").is(202).json()["accepted"], 2);
    assert!(host.kill().stderr.contains("/shop/{tenant}"));

    folder.configure(&config("['new', 'old']"));
    let host = folder.serve();
    assert_eq!(send(&host, "new", "a").is(202).json()["duplicates"], 2);
    send(&host, "old", "b").is(202);
    let product = eventually("the product", || folder.lines("out.jsonl").pop());
    let parts = json!({ "topic-a": [1, 2], "topic-b": [1, 2] });
    let product: Value = serde_json::from_str(&product).unwrap();
    assert_eq!(product, json!({ "key": "acme", "parts": parts }));
    assert_eq!(duplicates(&folder, "in"), 2);
}
