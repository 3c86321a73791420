//! What a review before production asks for.

mod dist;
mod files;
mod scrap;
mod secrets;
mod tls;
mod tokens;
mod traces;

const TRACE: &str = "000000000000000000000000000000a1";
const PARENT: &str = "00-000000000000000000000000000000a1-00000000000000b2-01";
