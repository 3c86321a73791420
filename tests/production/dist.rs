//! What `make dist` builds, from the tests' own binary.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::support::process::{installed, output_of};
use crate::support::{Folder, plugin, root};

/// It needs the compile cache, a time zone, and a second process for jq.
const JOB: &str = r#"
    zone = "Europe/London"
    plugins.invoice.path = "invoice.wasm"
    sources.lines = { file = "*.csv", to = "invoices" }
    conveyors.invoices = { key = "InvoiceNo", builder = "invoice", ready = "end-of-file", to = "total" }
    stages.total = { jq = ".total", to = "out" }
    sinks.out.stdout = true
"#;
const TOTALS: &str = "\"7.50\"\n";

fn built(folder: &Folder, ending: &str) -> PathBuf {
    folder
        .path("dist")
        .join(folder.names("dist").into_iter().find(|it| it.ends_with(ending)).unwrap())
}

fn unpack(archive: &Path, into: &Path) {
    std::fs::create_dir(into).unwrap();
    output_of(Command::new("tar").arg("-xf").arg(archive).arg("-C").arg(into));
}

#[test]
#[ignore = "needs Python, umoci and bubblewrap"]
fn the_archive_and_the_image_each_run_a_job() {
    let folder = Folder::with_config("");
    folder.write("job/host.toml", JOB);
    folder.write("job/lines.csv", "InvoiceNo,Quantity,UnitPrice\n1,2,1.25\n1,1,5.00\n");
    std::fs::copy(plugin("invoice"), folder.path("job/invoice.wasm")).unwrap();
    let mut dist = Command::new("python3");
    dist.arg(root().join("scripts/dist.py"))
        .arg(env!("CARGO_BIN_EXE_host"))
        .arg(folder.path("dist"));
    output_of(&mut dist);

    unpack(&built(&folder, ".tar.gz"), &folder.path("archive"));
    let top = format!("archive/{}", folder.names("archive")[0]);
    let expected = ["completions", "host", "licences", "millrace.service"];
    assert_eq!(folder.names(&top), expected);
    assert!(
        folder
            .lines(&format!("{top}/licences/THIRD-PARTY.txt"))
            .iter()
            .any(|it| it.contains("wasmtime"))
    );
    let mut run = Command::new(folder.path(&top).join("host"));
    run.args(["run", "job/host.toml", "--once", "--data=state"]).current_dir(folder.root());
    assert_eq!(output_of(&mut run), TOTALS);

    // umoci checks each digest, and makes a runtime's config of the image's.
    unpack(&built(&folder, ".oci.tar"), &folder.path("image"));
    let mut umoci = Command::new(installed("debian-install", &["umoci", "umoci"]).join("umoci"));
    let image = format!("image:{}", env!("CARGO_PKG_VERSION"));
    umoci.args(["unpack", "--rootless", "--image", &image, "bundle"]).current_dir(folder.root());
    output_of(&mut umoci);
    let config: Value = serde_json::from_str(&folder.lines("bundle/config.json").concat()).unwrap();
    let words = |name: &str| {
        config["process"][name].as_array().unwrap().iter().map(|it| it.as_str().unwrap())
    };
    let user = config["process"]["user"]["uid"].to_string();
    assert_ne!(user, "0");

    let mut container =
        Command::new(installed("conda-install", &["bubblewrap", "bubblewrap"]).join("bwrap"));
    std::fs::create_dir(folder.path("volume")).unwrap();
    container.current_dir(folder.root()).args(["--unshare-user", "--uid", &user, "--clearenv"]);
    container.args(["--ro-bind", "bundle/rootfs", "/", "--proc", "/proc", "--dev", "/dev"]);
    container.args(["--ro-bind", "job", "/etc/millrace", "--bind", "volume", "/var/lib/millrace"]);
    container.args(["--chdir", config["process"]["cwd"].as_str().unwrap()]);
    for (name, value) in words("env").map(|it| it.split_once('=').unwrap()) {
        container.args(["--setenv", name, value]);
    }
    assert_eq!(output_of(container.args(words("args")).arg("--once")), TOTALS);
    assert!(folder.path("volume/store.redb").exists());
    assert!(!folder.names("volume/cache/millrace/compiled").is_empty());
    assert_eq!(
        folder.path("bundle/rootfs/var/lib/millrace").metadata().unwrap().mode() & 0o777,
        0o700
    );
}
