//! What the author of a config does: starts one, tests it, reads its plugins' logs, and reloads it.

mod callers;
mod init;
mod leaks;
mod logs;
mod reload;
mod renames;
mod scripts;
mod stubs;
mod watch;

#[track_caller]
fn assert_says(text: &str, pieces: &[&str]) {
    for piece in pieces {
        assert!(text.contains(piece), "{piece:?} is not in:\n{text}");
    }
}
