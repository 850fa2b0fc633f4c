//! Steps in the console's page that several browser tests take.

use crate::support::browser::{Browser, CONTROL, ENTER};
use crate::support::command::{RunningCommand, TestDir};

pub const CONSOLE_URL: &str = "http://127.0.0.1:9477/";
pub const TOKEN: &str = "0123456789abcdef";
/// An expression for the root of the query editor's elements.
pub const EDITOR: &str = "document.querySelector('.editor').shadowRoot";

/// Runs wireql with a console until it has read its input.
pub fn serve_file(dir: &TestDir, flags: &str) -> RunningCommand {
    dir.write("token", TOKEN);
    let mut wireql = dir.start(&format!("{flags} --listen 9477 --token-file token"), &[]);
    wireql.stderr.wait_for("the console stays up");
    wireql
}

/// Opens the console with the token, and then goes to a view.
pub fn sign_in(browser: &Browser, url: &str, fragment: &str) {
    browser.open(&format!("{url}#token={TOKEN}"));
    browser.wait_for_text("#toolbar", "UTC");
    go_to(browser, fragment);
}

pub fn go_to(browser: &Browser, fragment: &str) {
    browser.eval(&format!("location.hash = {fragment:?}"));
}

/// Replaces the text in the editor of the Ask view.
pub fn type_query(browser: &Browser, query: &str) {
    browser.wait_for("Boolean(document.querySelector('.editor[data-ready]'))");
    browser.eval(&format!("{EDITOR}.querySelector('.cm-content').focus()"));
    browser.press(&format!("{CONTROL}a"));
    browser.press(query);
}

pub fn editor_text(browser: &Browser) -> String {
    browser.eval(&format!("{EDITOR}.querySelector('.cm-content').innerText")).as_str().unwrap().into()
}

pub fn run_ad_hoc_query(browser: &Browser, query: &str) {
    browser.click("nav a", "Ask");
    type_query(browser, query);
    browser.press(&format!("{CONTROL}{ENTER}"));
}

/// Returns the lines `KEY,BYTES,PACKETS` of a table of traffic, with the exact figures that its cells show as tooltips.
pub fn traffic_table(browser: &Browser, panel: &str) -> Vec<String> {
    let rows = format!("{panel} .top-table tbody tr");
    browser.wait_for_text(&rows, "");
    let line = "(row) => [row.querySelector('a, span').textContent, ...[...row.querySelectorAll('.number span')].map((it) => it.title)].join()";
    serde_json::from_value(browser.eval(&format!("[...document.querySelectorAll({rows:?})].map({line})"))).unwrap()
}
