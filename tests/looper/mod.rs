//! The looper.

mod fetching;
mod tuning;

/// A looper with these settings, which puts the numbers from 1 to `last` on the queue `out`.
fn counting_to(last: usize, settings: &str) -> String {
    format!(
        r#"
        plugins.sequence = {{ path = "@sequence", config.last = {last} }}
        plugins.echo.path = "@echo"
        plugins.picky = {{ path = "@unruly", config.fail_on.value = "3" }}
        queues.out = {{}}
        [loopers.it]
        plugin = "sequence"
        to = "out"
        {settings}
    "#
    )
}
