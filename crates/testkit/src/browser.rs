//! Headless Chromium, over WebDriver.

use serde_json::{Value, json};

use crate::rest::Rest;
use crate::{eventually, services, until};

pub const ENTER: &str = "\u{e007}";
/// Control-A, and then Backspace.
pub const CLEAR: &str = "\u{e009}a\u{e000}\u{e003}";

/// Elements are named by XPath.
pub struct Browser(Rest);

impl Browser {
    pub async fn open(url: &str) -> Self {
        let mut arguments = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--disable-dev-shm-usage",
            "--window-size=1280,960",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            // Over a pipe, the browser ends with its driver even if a test fails.
            "--remote-debugging-pipe",
        ];
        // Chromium does not start as root with its sandbox on.
        if std::os::unix::fs::MetadataExt::uid(&std::fs::metadata("/proc/self").unwrap()) == 0 {
            arguments.push("--no-sandbox");
        }
        let driver = Rest::new(&services::address("browser"));
        let session = driver.ok("POST /session", json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": arguments}}}})).await;
        let browser = Self(Rest::new(&format!(
            "{}/session/{}",
            driver.url,
            session["value"]["sessionId"].as_str().unwrap()
        )));
        browser.0.ok("POST /url", json!({"url": url})).await;
        browser
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.0
            .ok("POST /execute/sync", json!({"script": format!("return {expression}"), "args": []}))
            .await["value"]
            .take()
    }

    pub async fn until_shown(&self, text: &str) {
        until(text, async || {
            self.evaluate("document.body.innerText").await.as_str().unwrap().contains(text)
        })
        .await;
    }

    /// Focuses the element once it is there, and types.
    pub async fn press(&self, xpath: &str, keys: &str) {
        eventually(xpath, async || {
            let (_, found) =
                self.0.call("POST /element", json!({"using": "xpath", "value": xpath})).await;
            let id = found["value"]["element-6066-11e4-a52e-4f735466cecf"].as_str()?;
            (self.0.call(&format!("POST /element/{id}/value"), json!({"text": keys})).await.0
                == 200)
                .then_some(())
        })
        .await;
    }

    pub async fn set_dark(&self, is_dark: bool) {
        let features = json!([{"name": "prefers-color-scheme", "value": if is_dark { "dark" } else { "light" }}]);
        self.0
            .ok(
                "POST /goog/cdp/execute",
                json!({"cmd": "Emulation.setEmulatedMedia", "params": {"features": features}}),
            )
            .await;
    }

    /// A PNG, in base64.
    pub async fn screenshot(&self) -> String {
        self.0.get("/screenshot").await["value"].as_str().unwrap().into()
    }

    pub async fn close(self) {
        self.0.tell("DELETE ").await;
    }
}
