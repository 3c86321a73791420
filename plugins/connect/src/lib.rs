//! An attempt that gets `config.url`, and fails until it answers with success. Nodes that need it
//! get the response's body.

use millrace_guest::http::{self, Response};
use millrace_guest::{Attempt, Error, Result};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Connect {
    url: String,
}

impl Attempt for Connect {
    fn attempt(&mut self, _: u32) -> Result<String> {
        body_of(&http::get(&self.url)?)
    }
}

fn body_of(response: &Response<Vec<u8>>) -> Result<String> {
    match response.status() {
        status if status.is_success() => Ok(String::from_utf8_lossy(response.body()).into_owned()),
        status => Err(Error::retry(format_args!("the server answered {status}"))),
    }
}

millrace_guest::export_attempt!(Connect);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_success_ends_the_attempts() {
        let answer = |status: u16| {
            body_of(&Response::builder().status(status).body(b"up".to_vec()).unwrap())
        };
        assert_eq!(answer(200).unwrap(), "up");
        assert_eq!(answer(503), Err(Error::retry("the server answered 503 Service Unavailable")));
    }
}
