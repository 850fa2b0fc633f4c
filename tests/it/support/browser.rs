//! Drives headless Chromium over WebDriver, inside the test's network namespace.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::command::{ChildGuard, TestDir, has_program, wait_until};
use super::namespace::Namespace;

const DRIVER_ADDRESS: &str = "127.0.0.1:9515";

/// `--no-sandbox` is required because creating a namespace needs root, and Chromium's sandbox does not run as root.
const CHROMIUM_FLAGS: &str = "--headless --no-sandbox --disable-gpu --disable-quic --disable-dev-shm-usage \
    --no-first-run --disable-background-networking --disable-component-update --disable-sync --window-size=1280,900";

/// A `chromedriver` process with one browser session.
pub struct Browser {
    driver: ChildGuard,
    /// The WebDriver path of the session, `/session/ID`.
    session_path: String,
    /// The browser's home and download directory.
    pub dir: TestDir,
}

/// WebDriver's codes for some keys.
pub const CONTROL: char = '\u{e009}';
pub const ENTER: &str = "\u{e007}";
pub const TAB: &str = "\u{e004}";
pub const HOME: &str = "\u{e011}";

/// Prints the page and its errors if the test fails while this guard exists.
struct PageReport<'a>(&'a Browser);

impl Drop for PageReport<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "{} shows {:?}\n{:?}",
                self.0.eval("location.href"),
                self.0.texts("body"),
                self.0.logged_errors()
            );
        }
    }
}

/// Returns an expression for the visible elements that match a selector.
fn visible(selector: &str) -> String {
    format!("[...document.querySelectorAll({selector:?})].filter((node) => node.checkVisibility())")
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
            "prefs": {"download.default_directory": dir.path(""), "profile.default_content_setting_values.automatic_downloads": 1},
        });
        let capabilities = json!({"acceptInsecureCerts": true, "goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}});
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

    /// Returns the text of each visible element that matches `selector`, with single spaces between its words.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let script = format!(
            "{}.map((node) => (node.innerText ?? node.textContent).replace(/\\s+/g, ' ').trim())",
            visible(selector)
        );
        serde_json::from_value(self.eval(&script)).unwrap()
    }

    /// Waits until a visible element that matches `selector` contains `text`.
    pub fn wait_for_text(&self, selector: &str, text: &str) {
        let _report = PageReport(self);
        wait_until(&format!("{text:?} in {selector}"), || {
            self.texts(selector).iter().any(|found| found.contains(text))
        });
    }

    /// Waits until a JavaScript expression is true.
    pub fn wait_for(&self, expression: &str) {
        let _report = PageReport(self);
        wait_until(expression, || self.eval(expression) == true);
    }

    /// Chooses the option with this value in a drop-down list.
    pub fn choose(&self, label: &str, value: &str) {
        let selector = format!("select[aria-label={label:?}]");
        self.wait_for(&format!(
            "[...document.querySelector({selector:?})?.options ?? []].some((it) => it.value === {value:?})"
        ));
        self.eval(&format!(
            "((list) => (list.value = {value:?}, list.dispatchEvent(new Event('change'))))(document.querySelector({selector:?}))"
        ));
    }

    /// Presses keys in the focused element. [`CONTROL`] stays down until the end of `keys`.
    pub fn press(&self, keys: &str) {
        let event = |kind: &str, key: char| json!({"type": kind, "value": key});
        let mut actions = Vec::new();
        for key in keys.chars() {
            actions.push(event("keyDown", key));
            actions.extend((key != CONTROL).then(|| event("keyUp", key)));
        }
        actions.push(event("keyUp", CONTROL));
        self.send_command("actions", json!({"actions": [{"type": "key", "id": "keyboard", "actions": actions}]}));
    }

    /// Presses a `mouse` or a `touch` pointer on the first visible chart, and releases it. The positions are fractions of the
    /// chart's time range. Equal positions make a click or a tap.
    pub fn drag_on_chart(&self, pointer: &str, from: f64, to: f64) {
        self.wait_for_text(".u-over", "");
        let area = self.eval(&format!(
            "((it) => (it.scrollIntoView({{block: 'center'}}), it.getBoundingClientRect()))({}[0])",
            visible(".u-over")
        ));
        let [x, y, width] = ["x", "y", "width"].map(|name| area[name].as_f64().unwrap());
        let move_to = |share: f64| json!({"type": "pointerMove", "x": (x + share * width) as i64, "y": y as i64 + 40});
        let actions = json!([move_to(from), {"type": "pointerDown", "button": 0}, move_to(to), {"type": "pointerUp", "button": 0}]);
        let source =
            json!({"type": "pointer", "id": pointer, "parameters": {"pointerType": pointer}, "actions": actions});
        self.send_command("actions", json!({"actions": [source]}));
    }

    /// Makes the browser act as a phone that is 390 px wide and has a dark theme.
    pub fn emulate_dark_phone(&self) {
        let emulate = |name: &str, params| {
            self.send_command("goog/cdp/execute", json!({"cmd": format!("Emulation.{name}"), "params": params}))
        };
        emulate(
            "setDeviceMetricsOverride",
            json!({"width": 390, "height": 844, "deviceScaleFactor": 1, "mobile": true}),
        );
        emulate("setEmulatedMedia", json!({"features": [{"name": "prefers-color-scheme", "value": "dark"}]}));
    }

    /// Waits for a download, and returns its content and deletes it.
    pub fn take_download(&self, name: &str) -> Vec<u8> {
        let read = || std::fs::read(self.dir.path(name)).unwrap_or_default();
        wait_until(&format!("the download of {name}"), || !read().is_empty());
        let content = read();
        std::fs::remove_file(self.dir.path(name)).unwrap();
        content
    }

    /// Clicks the first visible element that matches `selector` and contains `text`.
    pub fn click(&self, selector: &str, text: &str) {
        // The page redraws every second, so one script must both find the element and click it.
        let element = format!("{}.find((node) => node.textContent.includes({text:?}))", visible(selector));
        self.wait_for(&format!("((node) => (node?.click(), Boolean(node)))({element})"));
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
