//! The signatures here were made from these inputs by each sender's Python library: stripe 17.2,
//! slack_sdk 3.53, standardwebhooks 1.4 and twilio 9.14.

use std::path::Path;

use http::Request;
use jiff::Timestamp;

use crate::config;
use crate::connector::http::source::Head;

const BODY: &str = r#"{"id":"evt_1","note":"café"}"#;
const TIME: i64 = 1_800_000_000;

const STRIPE: &str = "v1=b5e72ce535477a7622d88a19e61762dfe02f10794552a4c5bfa46ca3ddcc73a4";
const SLACK: &str = "v0=e7c805eb1da84772938035e27bea1bdfb2f672e866e46372cc4ffa34ed57ee83";
const STANDARD: &str = "v1,kVWEy7OARapJyCLu7Fcwmt/8CH8ahKefYjm8reljDAo=";
const STANDARD_SECRET: &str = "whsec_bWlsbHJhY2UgdGVzdCBrZXk=";
const GITHUB: &str = "sha256=281cdf5762c8d1b9b69e6464d8f7eb1755fabdb8721f5ba0fc4ebff8f70b5e0b";
const SHOPIFY: &str = "KBzfV2LI0bm2nmRk2PfrF1X6vbhyH1ug/E6/+PcLXgs=";

type Headers<'a> = &'a [(&'a str, &'a str)];

fn verify(hmac: &str, uri: &str, headers: Headers, body: &str, now: i64) -> Result<(), String> {
    let text =
        format!("sources.in = {{ http = '[::1]:1/in/{{t}}', to = [], hmac = {{ {hmac} }} }}");
    let graph = config::parse(&text, "host.toml", Path::new("/"), &|_| Ok(Vec::new())).unwrap();
    let (_, spec) = graph.http_sources().next().unwrap();
    let request =
        headers.iter().fold(Request::post(uri), |it, (name, text)| it.header(*name, *text));
    let (parts, ()) = request.body(()).unwrap().into_parts();
    let (head, now) = (Head::new(spec, &parts).unwrap(), Timestamp::from_second(now).unwrap());
    let verified = spec.guard.signature().unwrap().verify(&head, body.as_bytes(), now);
    verified.map_err(|refusal| format!("{} {}", refusal.0.as_u16(), refusal.1))
}

#[track_caller]
fn assert_refused(verified: Result<(), String>, cause: &str) {
    let error = verified.unwrap_err();
    assert!(error.starts_with("401 ") && error.contains(cause), "{error}");
}

#[test]
fn each_scheme_takes_its_senders_signature_and_needs_every_part_of_it() {
    let stripe = format!("t={TIME},{STRIPE}");
    let time = &*TIME.to_string();
    let standard =
        [("webhook-id", "msg_1"), ("webhook-timestamp", time), ("webhook-signature", STANDARD)];
    let svix = [("svix-id", "msg_1"), ("svix-timestamp", time), ("svix-signature", STANDARD)];
    let cases: [(&str, &str, bool, Headers); _] = [
        ("stripe", "whsec_mill", true, &[("Stripe-Signature", &stripe)]),
        (
            "slack",
            "mill",
            true,
            &[("X-Slack-Signature", SLACK), ("X-Slack-Request-Timestamp", time)],
        ),
        ("standard", STANDARD_SECRET, true, &standard),
        ("standard", "bWlsbHJhY2UgdGVzdCBrZXk", true, &svix),
        ("github", "mill", false, &[("X-Hub-Signature-256", GITHUB)]),
        ("shopify", "mill", false, &[("X-Shopify-Hmac-Sha256", SHOPIFY)]),
    ];
    for (scheme, secret, is_timed, headers) in cases {
        let with = |secrets: &str| format!("scheme = '{scheme}', secret = {secrets}");
        let own = with(&format!("'{secret}'"));
        let at = |now| verify(&own, "/in/a", headers, BODY, now);
        for now in [TIME - 300, TIME, TIME + 300] {
            assert_eq!(at(now), Ok(()), "{scheme}");
        }
        for now in [TIME - 301, TIME + 301] {
            match is_timed {
                true => assert_refused(at(now), "301s from the host's"),
                false => assert_eq!(at(now), Ok(())),
            }
        }
        let rotating = with(&format!("['bmV3', '{secret}']"));
        assert_eq!(verify(&rotating, "/in/a", headers, BODY, TIME), Ok(()));
        assert_refused(verify(&with("'bmV3'"), "/in/a", headers, BODY, TIME), "does not match");
        assert_refused(verify(&own, "/in/a", headers, "{}", TIME), "does not match");
        for left_out in headers {
            let rest = Vec::from_iter(headers.iter().copied().filter(|it| it != left_out));
            assert_refused(verify(&own, "/in/a", &rest, BODY, TIME), "");
        }
    }
}

#[test]
fn one_signature_of_several_is_enough_but_only_with_its_own_time_and_version() {
    let hmac = "scheme = 'stripe', secret = 'whsec_mill', tolerance = '1h'";
    let stripe =
        |it: String| verify(hmac, "/in/a", &[("Stripe-Signature", &it)], BODY, TIME + 3600);
    let other = "0".repeat(64);
    assert_eq!(stripe(format!("t={TIME},v1={other},v1=junk,{STRIPE},v0={other}")), Ok(()));
    assert_refused(stripe(format!("t={},{STRIPE}", TIME + 1)), "does not match");
    assert_refused(stripe(format!("t={TIME},{}", STRIPE.replace("v1", "v0"))), "no signature");
    assert_refused(stripe(format!("t={},{STRIPE}", u64::MAX)), "time");
    assert_refused(stripe(format!("t={},{STRIPE}", i64::MIN)), "does not match");

    let hmac = format!("scheme = 'standard', secret = '{STANDARD_SECRET}'");
    let (time, several) = (TIME.to_string(), format!("v1,{SHOPIFY} v2a,abc {STANDARD}"));
    let headers =
        [("webhook-id", "msg_1"), ("webhook-timestamp", &time), ("webhook-signature", &several)];
    assert_eq!(verify(&hmac, "/in/a", &headers, BODY, TIME), Ok(()));
}

#[test]
fn twilio_signs_the_public_url_and_the_sorted_fields() {
    const FORM: &str = "To=%2B4420&Media=b&Body=caf%C3%A9+%26+tea&Empty=&Media=a";
    const HMAC: &str = "scheme = 'twilio', secret = 'mill'";
    let send = |hmac: &str, host, uri, signature, body| {
        verify(hmac, uri, &[("Host", host), ("X-Twilio-Signature", signature)], body, TIME)
    };
    let (host, uri) = ("hooks.example.com", "/in/a%20b?x=1");
    let (plain, with_port) = ("1imJklPNMTba57OCZVcqILacPrY=", "fTIGoEbXUd22gnhAfbx6opfyoFI=");
    assert_eq!(send(HMAC, host, uri, plain, FORM), Ok(()));
    assert_eq!(send(HMAC, host, uri, with_port, FORM), Ok(()));
    assert_eq!(send(HMAC, "hooks.example.com:8443", uri, plain, FORM), Ok(()));
    assert_refused(send(HMAC, host, "/in/a%20b?x=2", plain, FORM), "`hmac.url`");
    assert_refused(send(HMAC, host, uri, plain, "To=%2B4420"), "does not match");

    // A proxy has changed the host and the path.
    let public = "4szGwsPgOZnZIS1SXLJJid9sTpM=";
    let proxied = format!("{HMAC}, url = 'https://example.com/public/{{t}}/sms'");
    assert_eq!(send(&proxied, "localhost", uri, public, FORM), Ok(()));
    assert_refused(send(HMAC, "localhost", uri, public, FORM), "`hmac.url`");
    assert_refused(send(&proxied, host, uri, plain, FORM), "does not match");

    let hashed =
        "/in/a?bodySHA256=6a6acf9f8d93c1280840b68caae514bfc5f5f237382969921907b4637a57e183";
    assert_eq!(send(HMAC, host, hashed, "qIObQpZIEC5myu5VMQs1xPOvEFg=", BODY), Ok(()));
    assert_refused(send(HMAC, host, hashed, "qIObQpZIEC5myu5VMQs1xPOvEFg=", "{}"), "`bodySHA256`");
    assert_eq!(send(HMAC, host, "/in/a?Body=hi", "1RwCk5WxUuCSr9gA75UGfkOyab4=", ""), Ok(()));
    assert_refused(
        send(HMAC, host, "/in/a?Body=hi", "1RwCk5WxUuCSr9gA75UGfkOyab4=", BODY),
        "match",
    );

    let headers = [
        ("Host", host),
        ("X-Twilio-Signature", "z4PXYImZ/nMeJ3H7L3x07AhCtDcQyr0++bsEUSrK/4U="),
        ("X-Twilio-Webhooks-Signature-Settings", "key=k1,algorithm=HMAC_SHA256"),
    ];
    assert_eq!(verify(HMAC, uri, &headers, FORM, TIME), Ok(()));
}
