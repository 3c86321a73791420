//! How the dashboard's files are served.

use crate::support::{Folder, root};

#[test]
fn every_file_is_served_without_a_token_and_nothing_else_is() {
    let folder = Folder::with_config("listen = '127.0.0.1:0'");
    let host = folder.serve();
    let stranger = host.tcp().token(None);

    let source = root().join("host/dashboard");
    for entry in walkdir::WalkDir::new(&source) {
        let file = entry.unwrap().into_path();
        let path = format!("/dashboard/{}", file.strip_prefix(&source).unwrap().display());
        let (path, media) = match file.extension().and_then(|it| it.to_str()) {
            Some("html") => ("/", "text/html"),
            Some("js") => (&*path, "text/javascript"),
            Some("css") => (&*path, "text/css"),
            Some("svg") => (&*path, "image/svg+xml"),
            _ => {
                stranger.get(&path).is(401);
                continue;
            }
        };
        let reply = stranger.get(path);
        assert_eq!(reply.status, 200, "{path} is not embedded; list it in api/dashboard.rs");
        assert_eq!(reply.body, std::fs::read(&file).unwrap(), "{path}");
        assert!(reply.header("content-type").unwrap().starts_with(media), "{path}");
        let policy = reply.header("content-security-policy").unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
    }

    for path in ["/v1/status", "/metrics", "/openapi.json", "/dashboard/../v1/status", "//"] {
        stranger.get(path).is(401);
    }
    stranger.post("/", "").is(405);
}
