//! Drives headless Chromium over WebDriver, inside the test's network namespace.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::command::{ChildGuard, TestDir, has_program, wait_until};
use super::namespace::Namespace;

const DRIVER_ADDRESS: &str = "127.0.0.1:9515";

/// `--no-sandbox` is required because creating a namespace needs root, and Chromium's sandbox does not run as root.
const CHROMIUM_FLAGS: &str = "--headless --no-sandbox --disable-gpu --disable-quic --disable-dev-shm-usage \
    --no-first-run --disable-background-networking --disable-component-update --disable-sync --window-size=1360,900";

/// A `chromedriver` process with one browser session.
pub struct Browser {
    driver: ChildGuard,
    /// The WebDriver path of the session, `/session/ID`.
    session_path: String,
    /// The browser's home and download directory.
    pub dir: TestDir,
}

/// Sends a WebDriver request, asserts that it succeeded, and returns the `value` of the response.
fn post(path: &str, body: Value) -> Value {
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
    let mut response = agent.post(format!("http://{DRIVER_ADDRESS}{path}")).send(body.to_string()).unwrap();
    let text = response.body_mut().read_to_string().unwrap();
    assert!(response.status().is_success(), "{path} {body}: {text}");
    serde_json::from_str::<Value>(&text).unwrap()["value"].take()
}

impl Browser {
    /// Starts the browser, or returns `None` if `chromedriver` is not installed.
    /// The driver listens on a fixed port, so the caller must be in a private namespace.
    pub fn start(_: &Namespace) -> Option<Browser> {
        if !has_program("chromedriver") {
            return None;
        }
        let dir = TestDir::new();
        let mut command = Command::new("chromedriver");
        command
            .arg("--port=9515")
            .env("HOME", dir.path(""))
            .env("TMPDIR", dir.path(""))
            .process_group(0)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let driver = ChildGuard(command.spawn().unwrap());
        wait_until("chromedriver to listen", || std::net::TcpStream::connect(DRIVER_ADDRESS).is_ok());

        let options = json!({
            "args": Vec::from_iter(CHROMIUM_FLAGS.split_whitespace()),
            "prefs": {"download.default_directory": dir.path("")},
        });
        let capabilities = json!({"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}});
        let session = post("/session", json!({"capabilities": {"alwaysMatch": capabilities}}));
        let session_path = format!("/session/{}", session["sessionId"].as_str().unwrap());
        Some(Browser { driver, session_path, dir })
    }

    fn send_command(&self, path: &str, body: Value) -> Value {
        post(&format!("{}/{path}", self.session_path), body)
    }

    pub fn open(&self, url: &str) {
        self.send_command("url", json!({"url": url}));
    }

    /// Evaluates a JavaScript expression in the page.
    pub fn eval(&self, expression: &str) -> Value {
        self.send_command("execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// Waits until an element that matches `selector` contains `text`.
    pub fn wait_for_text(&self, selector: &str, text: &str) {
        let script =
            format!("[...document.querySelectorAll({selector:?})].map((node) => node.innerText ?? node.textContent)");
        wait_until(&format!("{text:?} in {selector}"), || {
            let contents = self.eval(&script);
            contents.as_array().unwrap().iter().any(|content| content.as_str().unwrap().contains(text))
        });
    }

    /// Clicks the first element that matches `selector` and contains `text`.
    pub fn click(&self, selector: &str, text: &str) {
        self.wait_for_text(selector, text);
        // The page redraws every second, so one script must both find the element and click it.
        self.eval(&format!(
            "[...document.querySelectorAll({selector:?})].find((node) => node.textContent.includes({text:?})).click()"
        ));
    }

    /// Replaces the contents of an input field by typing `text`.
    pub fn type_into(&self, selector: &str, text: &str) {
        self.wait_for_text(selector, "");
        let element = self.send_command("element", json!({"using": "css selector", "value": selector}));
        let id = element.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.send_command(&format!("element/{id}/clear"), json!({}));
        self.send_command(&format!("element/{id}/value"), json!({"text": text}));
    }

    /// The browser's log entries for script exceptions and Content Security Policy violations.
    pub fn logged_errors(&self) -> Vec<Value> {
        let Value::Array(log) = self.send_command("se/log", json!({"type": "browser"})) else {
            panic!("the browser log is not an array");
        };
        log.into_iter().filter(|entry| entry["source"] != "network" && entry["level"] != "DEBUG").collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Kill the driver's process group, which includes the browser's processes.
        let _ = Command::new("sh").args(["-c", &format!("kill -s KILL -- -{}", self.driver.0.id())]).status();
    }
}
