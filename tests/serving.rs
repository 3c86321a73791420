//! The real binary, reached each way that it can be.

use crate::support::Folder;

#[test]
fn the_socket_tcp_and_commands_reach_one_queue_across_a_kill() {
    let folder = Folder::with_config(r#"listen = "127.0.0.1:0""#);
    folder.run_with(&["queue", "put", "q"], "1\n").ok();

    let host = folder.serve();
    let mut listener = host.socket().request("GET", "/v1/queues/q/watch").stream().unwrap();
    assert_eq!(listener.next_json().unwrap()["value"], 1);
    host.socket().post("/v1/queues/q/messages", "2").is(200);
    host.tcp().post("/v1/queues/q/messages", "3").is(200);
    host.tcp().token(Some("wrong")).post("/v1/queues/q/messages", "refused").is(401);
    host.kill();

    let host = folder.serve();
    assert_eq!(folder.run(&["queue", "drain", "q"]).ok().lines(), ["1", "2", "3"]);
    host.stop().ok();
}
