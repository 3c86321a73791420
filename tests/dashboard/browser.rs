//! Debian's Chromium or Firefox, without a window, driven through WebDriver as a user would drive it.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::process::installed;
use crate::support::{Http, ReservedPort, Running};

pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";

const TIMEOUT: Duration = Duration::from_secs(90);
/// The name under which WebDriver refers to an element.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    installed("debian-install", &["chromium", "chromium", "chromium-common", "chromium-driver"])
});

static FIREFOX: LazyLock<[PathBuf; 2]> = LazyLock::new(|| {
    let driver = installed("conda-install", &["geckodriver-0.37", "geckodriver=0.37"]);
    [
        driver.join("geckodriver"),
        installed("debian-install", &["firefox", "firefox-esr"]).join("firefox-esr"),
    ]
});

pub struct Browser {
    driver: Http,
    session: String,
    _process: Running,
    _profile: TempDir,
}

/// The XPath of an element that holds `text`.
pub fn having(tag: &str, text: &str) -> String {
    format!("//{tag}[contains(., '{text}')]")
}

impl Browser {
    /// Starts a driver, which prints `ready`, and has it open the browser that `wanted` describes.
    fn drive(driver: &Path, ready: &str, wanted: impl FnOnce(&Path) -> Value) -> Self {
        let profile = tempfile::tempdir().unwrap();
        let mut command = Command::new(driver);
        // With port 0 it picks one for IPv6, and fails if that is taken for IPv4.
        let reserved = ReservedPort::new();
        let address: SocketAddr = reserved.address().parse().unwrap();
        command.arg(format!("--port={}", address.port())).env("HOME", profile.path());
        command.current_dir(&profile).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = Running::start(&mut command);
        process.wait_for_stdout(ready);
        let driver = Http::tcp(address);
        let wanted = json!({ "capabilities": { "alwaysMatch": wanted(profile.path()) } });
        let reply = driver.post("/session", wanted.to_string()).is(200).json();
        let session = format!("/session/{}", reply["value"]["sessionId"].as_str().unwrap());
        Self { driver, session, _process: process, _profile: profile }
    }

    pub fn firefox() -> Self {
        let [driver, binary] = &*FIREFOX;
        let args = ["-headless", "--width=1280", "--height=900"];
        let options = json!({ "moz:firefoxOptions": { "binary": binary, "args": args } });
        Self::drive(driver, "Listening on", |_| options)
    }

    pub fn start() -> Self {
        Self::drive(&PROGRAMS.join("chromedriver"), "started successfully", Self::chromium)
    }

    fn chromium(profile: &Path) -> Value {
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
            --disable-background-networking --disable-component-update --window-size=1280,900";
        let mut args = Vec::from_iter(flags.split_whitespace().map(str::to_owned));
        args.push(format!("--user-data-dir={}", profile.display()));
        // Chromium's sandbox does not start as root.
        args.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".to_owned()));
        json!({
            "goog:chromeOptions": { "binary": PROGRAMS.join("chromium"), "args": args },
            "goog:loggingPrefs": { "browser": "WARNING" },
        })
    }

    fn attempt(&self, command: &str, body: Value) -> Result<Value, String> {
        let reply = self.driver.post(&format!("{}/{command}", self.session), body.to_string());
        let value = reply.json()["value"].take();
        if reply.status == 200 { Ok(value) } else { Err(value["message"].to_string()) }
    }

    /// Runs the body of a function in the page, and gives what it returns.
    #[track_caller]
    pub fn run(&self, script: &str) -> Value {
        self.attempt("execute/sync", json!({ "script": script, "args": [] })).unwrap()
    }

    pub fn open(&self, url: &str) {
        self.attempt("url", json!({ "url": url })).unwrap();
    }

    pub fn reload(&self) {
        self.attempt("refresh", json!({})).unwrap();
    }

    /// Has the page take itself for a phone's.
    pub fn narrow(&self) {
        let screen =
            json!({ "width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        let command = json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": screen });
        self.attempt("goog/cdp/execute", command).unwrap();
    }

    /// The text that a user can see.
    pub fn text(&self) -> String {
        self.run("return document.body.innerText").as_str().unwrap().to_owned()
    }

    #[track_caller]
    fn retry(&self, mut step: impl FnMut() -> Result<(), String>) {
        let began = Instant::now();
        while let Err(cause) = step() {
            assert!(began.elapsed() < TIMEOUT, "{cause}\nThe page says:\n{}", self.text());
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    #[track_caller]
    pub fn see(&self, text: &str) {
        self.retry(|| self.text().contains(text).then_some(()).ok_or(format!("no {text:?}")));
    }

    #[track_caller]
    pub fn see_no(&self, text: &str) {
        self.retry(|| (!self.text().contains(text)).then_some(()).ok_or(format!("still {text:?}")));
    }

    #[track_caller]
    fn on(&self, xpath: &str, command: &str, body: Value) {
        self.retry(|| {
            let found = self.attempt("element", json!({ "using": "xpath", "value": xpath }))?;
            let element = found[ELEMENT].as_str().unwrap();
            self.attempt(&format!("element/{element}/{command}"), body.clone()).map(drop)
        });
    }

    #[track_caller]
    pub fn click(&self, xpath: &str) {
        self.on(xpath, "click", json!({}));
    }

    #[track_caller]
    pub fn follow(&self, link: &str) {
        self.click(&having("a", link));
    }

    #[track_caller]
    pub fn press(&self, button: &str) {
        self.click(&format!("//button[. = '{button}']"));
    }

    /// Clicks the first button of this text, and after `pause`, whatever is then in its place.
    #[track_caller]
    pub fn press_twice(&self, button: &str, pause: Duration) {
        self.see(button);
        let xpath = json!({ "using": "xpath", "value": format!("//button[. = '{button}']") });
        let origin = self.attempt("element", xpath).unwrap();
        let [down, up] = ["pointerDown", "pointerUp"].map(|it| json!({ "type": it, "button": 0 }));
        let pause = json!({ "type": "pause", "duration": pause.as_millis() as u64 });
        let aim = json!({ "type": "pointerMove", "origin": origin, "x": 0, "y": 0 });
        let mouse = json!({ "type": "pointer", "id": "mouse", "actions": [aim, down, up, pause, down, up] });
        self.attempt("actions", json!({ "actions": [mouse] })).unwrap();
    }

    /// Presses the button that confirms the open dialog.
    #[track_caller]
    pub fn confirm(&self, button: &str) {
        self.click(&format!("//dialog//button[. = '{button}']"));
    }

    /// Types in place of what the field of this name holds.
    #[track_caller]
    pub fn fill(&self, name: &str, text: &str) {
        let field = format!("//*[@name = '{name}']");
        self.on(&field, "clear", json!({}));
        self.on(&field, "value", json!({ "text": text }));
    }

    /// Types wherever the focus is.
    pub fn keys(&self, text: &str) {
        let strokes = text.chars().flat_map(|key| {
            ["keyDown", "keyUp"].map(|stroke| json!({ "type": stroke, "value": key }))
        });
        let keyboard = json!({ "type": "key", "id": "keys", "actions": Vec::from_iter(strokes) });
        self.attempt("actions", json!({ "actions": [keyboard] })).unwrap();
    }

    /// No script has failed, no file was missing, and nothing has broken the security policy.
    #[track_caller]
    pub fn assert_no_complaints(&self) {
        let log = self.attempt("se/log", json!({ "type": "browser" })).unwrap();
        let is_of_api =
            |it: &&Value| it["source"] == "network" && it["message"].to_string().contains("/v1/");
        let complaints = Vec::from_iter(log.as_array().unwrap().iter().filter(|it| !is_of_api(it)));
        assert!(complaints.is_empty(), "{complaints:#?}");
    }
}

impl Drop for Browser {
    /// Chromium would outlive its driver.
    fn drop(&mut self) {
        _ = self.driver.request("DELETE", &self.session).try_send();
    }
}
