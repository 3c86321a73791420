//! The dashboard, in a real browser, against the real binary.

mod browser;
mod cluster;
mod exact;
mod files;
mod mending;
mod proxy;
mod truthful;
mod watching;

use browser::{Browser, ENTER};
use proxy::Proxy;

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
        Self::open_in(Browser::start(), config)
    }

    fn open_in(browser: Browser, config: &str) -> Self {
        let folder = Folder::with_config(&Self::config("127.0.0.1:0", config));
        let host = folder.serve();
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
        desk.sign_in(TOKEN);
        desk
    }

    fn sign_in(&self, token: &str) {
        self.browser.fill("token", &format!("{token}{ENTER}"));
        self.browser.see("Flow");
    }

    /// Signs in again, through a proxy.
    fn proxied(&self) -> Proxy {
        let proxy = Proxy::before(self.host.address());
        self.browser.open(&proxy.url);
        self.sign_in(TOKEN);
        proxy
    }

    /// Opens a page by its address, as in `node?name=outbox`.
    fn go(&self, page: &str) {
        self.browser.run(&format!("location.hash = '#/{page}'"));
    }
}
