//! Runs the shell transcripts and example queries in `tests/cases/` and in the manual.
//!
//! In a `console` block, a line that starts with `$ ` is a shell command, and lines that start with `> ` continue it.
//! The lines that follow are the command's standard output, then its standard error, then `[exit N]` if it fails.
//! Set `WIREQL_BLESS=1` to replace the expected output with the actual output.
//!
//! The commands of one page run in the same directory, which contains `demo.pcap`. Each `sql` block is run as a query
//! over that capture, and must succeed.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use wireql_traffic::packets::{demo_traffic, pcap};

use crate::support::command::{BINARY, TestDir};

fn demo_dir() -> TestDir {
    TestDir::with_file("demo.pcap", pcap(&demo_traffic()))
}

/// Runs a shell command with `wireql` on `PATH`, and returns its output in the format of a transcript.
fn run_command(script: &str, dir: &TestDir) -> String {
    let path = format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let output = Command::new("sh")
        .args(["-c", script])
        .current_dir(dir.path(""))
        .env("PATH", path)
        .env_remove("COLUMNS")
        .stdin(Stdio::null())
        .output()
        .unwrap();
    let mut transcript = String::new();
    for line in String::from_utf8([output.stdout, output.stderr].concat()).unwrap().lines() {
        // Omit the summary line, whose elapsed time and worker count differ between runs.
        let is_summary = line.starts_with("wireql: ") && line.contains(" s on ");
        if !is_summary {
            transcript += &format!("{}\n", line.trim_end());
        }
    }
    if !output.status.success() {
        transcript += &format!("[exit {}]\n", output.status.code().unwrap_or(-1));
    }
    transcript
}

/// Runs the commands of a page, and returns the page with their actual output in place of the expected output.
fn replay(page: &str) -> String {
    let dir = demo_dir();
    // Some pages refer to the capture as `target/demo.pcap`.
    dir.shell("ln -s . target");
    let mut replayed = String::new();
    let mut is_in_transcript = false;
    let mut lines = page.lines().peekable();
    while let Some(line) = lines.next() {
        if line.starts_with("```") {
            is_in_transcript = line == "```console";
            replayed += &format!("{line}\n");
        } else if !is_in_transcript {
            replayed += &format!("{line}\n");
        } else if let Some(first_line) = line.strip_prefix("$ ") {
            let mut script = first_line.to_owned();
            replayed += &format!("{line}\n");
            while let Some(continuation) = lines.next_if(|line| line.starts_with("> ")) {
                replayed += &format!("{continuation}\n");
                script += &format!("\n{}", &continuation[2..]);
            }
            replayed += &run_command(&script, &dir);
        }
    }
    replayed
}

fn sql_blocks(page: &str) -> impl Iterator<Item = &str> {
    page.split("```sql\n").skip(1).filter_map(|rest| rest.split("```").next())
}

/// Panics with the lines around the first difference, if the page differs from its replay.
fn assert_page_matches(path: &Path, page: &str, replayed: &str) {
    if page == replayed {
        return;
    }
    let equal_lines = page.lines().zip(replayed.lines()).take_while(|(a, b)| a == b).count();
    let excerpt = |text: &str| text.lines().skip(equal_lines.saturating_sub(3)).take(12).collect::<Vec<_>>().join("\n");
    panic!(
        "{}:{} expects\n{}\n\nbut the actual output is\n{}",
        path.display(),
        equal_lines + 1,
        excerpt(page),
        excerpt(replayed)
    );
}

fn check_pages(paths: Vec<PathBuf>) {
    let mut command_count = 0;
    for path in paths {
        let page = std::fs::read_to_string(&path).unwrap();
        let replayed = replay(&page);
        for query in sql_blocks(&page) {
            demo_dir().run("query -r demo.pcap", &[query]);
        }
        command_count += replayed.matches("\n$ ").count();
        if std::env::var_os("WIREQL_BLESS").is_some() {
            std::fs::write(&path, &replayed).unwrap();
        } else {
            assert_page_matches(&path, &page, &replayed);
        }
    }
    assert!(command_count > 0, "the pages contain no commands");
}

fn repository_path(relative_path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative_path)
}

/// Lists the files of a directory of the repository, except images.
fn pages_in(dir: &str) -> Vec<PathBuf> {
    let paths = repository_path(dir).read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension() != Some("png".as_ref())).collect()
}

#[test]
fn case_transcripts_match_the_actual_output() {
    check_pages(pages_in("tests/cases"));
}

#[test]
fn manual_examples_match_the_actual_output() {
    let mut pages = pages_in("docs");
    pages.push(repository_path("README.md"));
    check_pages(pages);
}
