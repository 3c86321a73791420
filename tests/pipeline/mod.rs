//! Sources, stages, pipes and sinks.

mod ends;
mod finish;
mod order;
mod pipes;
mod threads;

/// The config of a file, a stage with these settings, and a file.
fn through(plugin: &str, settings: &str) -> String {
    format!(
        r#"
        sources.lines = {{ file = "in.txt", to = "step" }}
        sinks.out.file = "out.txt"
        [plugins.it]
        path = "@{plugin}"
        limits.time = "1s"
        [stages.step]
        plugin = "it"
        to = "out"
        {settings}
    "#
    )
}
