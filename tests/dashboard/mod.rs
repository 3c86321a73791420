//! The dashboard, in a real browser, against the real binary.

mod browser;
mod cluster;
mod files;
mod mending;
mod watching;

use browser::{Browser, ENTER};

use crate::support::{Folder, Http, Running};

const TOKEN: &str = "sesame";

/// A host, and a browser that has its dashboard open.
struct Desk {
    browser: Browser,
    api: Http,
    host: Running,
    folder: Folder,
}

impl Desk {
    fn open(config: &str) -> Self {
        let folder = Folder::with_config(&Self::config("127.0.0.1:0", config));
        let (host, browser) = (folder.serve(), Browser::start());
        // After a restart, it must be where the browser looks for it.
        folder.configure(&Self::config(&host.address().to_string(), config));
        browser.open(&format!("http://{}/", host.address()));
        Self { browser, api: host.socket(), host, folder }
    }

    fn config(address: &str, rest: &str) -> String {
        format!("listen = '{address}'\ntoken = '{TOKEN}'\n{rest}")
    }

    fn signed_in(config: &str) -> Self {
        let desk = Self::open(config);
        desk.browser.fill("token", &format!("{TOKEN}{ENTER}"));
        desk.browser.see("Flow");
        desk
    }
}
