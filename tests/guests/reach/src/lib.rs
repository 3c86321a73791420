//! The stage of `reach-local`, with these commands besides. It imports `wasi:http`, so it loads only
//! where `allow.http` is granted.
//!
//! | Command | Emits |
//! |---|---|
//! | `get URL` | `STATUS BODY`; no response, a denial or a 5xx status asks for a retry |
//! | `post URL BODY` | the same |

#[path = "../../reach-local/src/stage.rs"]
mod stage;

use millrace_guest::{Error, Message, Output, Result, ResultExt, Settings, Stage, Start, http};

struct Reach(stage::Local);

impl Start for Reach {
    fn start(settings: &mut Settings) -> Result<Self> {
        stage::Local::start(settings).map(Self)
    }
}

impl Stage for Reach {
    fn process(&mut self, message: &Message, out: &mut Output) -> Result {
        let response = match stage::words(message.text()?)[..] {
            ["get", url] => http::get(url).or_retry()?,
            ["post", url, body] => http::send(http::Request::post(url).body(body)?).or_retry()?,
            _ => return self.0.process(message, out),
        };
        let reply =
            format!("{} {}", response.status().as_u16(), String::from_utf8_lossy(response.body()));
        if response.status().is_server_error() {
            return Err(Error::retry(reply));
        }
        out.emit(reply).map(drop)
    }
}

millrace_guest::export_stage!(Reach);
