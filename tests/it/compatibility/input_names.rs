//! Checks the released names that users type: commands, flags, config keys, GSQL names, shipped sets and script paths.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Output;

use wireql_traffic::packets::pcap;

use super::fixtures::wireql;
use super::names::{Names, assert_accepts_released};
use crate::support::command::TestDir;

const STREAMS: [&str; 14] =
    ["PKT", "IP", "IPV4", "IPV6", "TCP", "UDP", "ICMP", "CONN", "DNS", "TLS", "HTTP", "FLOW", "TRAFFIC", "STATS"];

fn output_in(directory: &TestDir, arguments: &[&str]) -> Output {
    wireql().args(arguments).current_dir(directory.path("")).output().unwrap()
}

/// Returns what a command prints. A command that fails prints nothing, so its names are then reported as missing.
fn stdout_in(directory: &TestDir, arguments: &[&str]) -> String {
    String::from_utf8(output_in(directory, arguments).stdout).unwrap()
}

/// Returns the word after `marker` in `text`.
fn word_after<'a>(text: &'a str, marker: &str) -> Option<&'a str> {
    text.split_once(marker)?.1.split([' ', '"', ';']).next()
}

/// The completion script for fish lists hidden flags too, and pairs each short flag with its long form.
#[test]
fn commands_and_flags_are_kept() {
    let mut names = Names::default();
    for line in stdout_in(&TestDir::new(), &["completions", "fish"]).lines() {
        // A line has the form: complete -c wireql -n "CONDITION" -s r -l read -d 'HELP' -r
        let Some((condition, definition)) = line.strip_prefix("complete ").and_then(|line| line.split_once("\" "))
        else {
            continue;
        };
        let mut command = String::from("wireql");
        for marker in ["_using_subcommand ", "and __fish_seen_subcommand_from "] {
            if let Some(word) = word_after(condition, marker) {
                command = format!("{command} {word}");
            }
        }
        let words = format!(" {}", definition.split("-d '").next().unwrap());
        if let Some(subcommand) = word_after(&words, " -a \"") {
            names.add(format!("{command} {subcommand}"));
        }
        if let Some(long) = word_after(&words, " -l ") {
            let takes_value = definition.contains("' -r");
            names.add(format!("{command} --{long}{}", if takes_value { " VALUE" } else { "" }));
            if let Some(short) = word_after(&words, " -s ") {
                names.add(format!("{command} -{short} is --{long}"));
            }
        }
    }
    names.assert_contains_released("commands.txt");
}

/// The values are parsed before `--help` is reached, and `--help` then ends the command before it opens anything.
#[test]
fn enumerated_flag_values_are_kept() {
    assert_accepts_released("flag-values.txt", "run --format no_such_format", |line| {
        wireql().args(line.split(' ')).arg("--help").output().unwrap().status.success()
    });
}

/// `wireql alerts` parses the whole config file and uses none of it but the state directory.
#[test]
fn config_keys_are_kept() {
    let directory = TestDir::new();
    std::fs::create_dir_all(directory.path("state/requests")).unwrap();
    assert_accepts_released("config-keys.txt", "no-such-key = 1", |line| {
        directory.write("wireql.toml", line);
        output_in(&directory, &["alerts", "-c", "wireql.toml", "--state", "state"]).status.success()
    });
}

/// Adds the columns in the CSV header that a command prints for an empty capture.
fn add_columns(names: &mut Names, directory: &TestDir, prefix: &str, command: &[&str]) {
    let csv = stdout_in(directory, &[command, &["-r", "empty.pcap", "--format", "csv", "--threads", "1"]].concat());
    for column in csv.lines().next().unwrap_or_default().split(',') {
        names.add(format!("{prefix} {column}"));
    }
}

#[test]
fn streams_and_their_fields_are_kept() {
    let directory = TestDir::with_file("empty.pcap", pcap(&[]));
    let mut names = Names::default();
    for stream in STREAMS {
        add_columns(&mut names, &directory, stream, &["query", &format!("SELECT * FROM {stream}")]);
    }
    names.assert_contains_released("fields.txt");
}

#[test]
fn field_aliases_and_query_options_are_kept() {
    let directory = TestDir::new();
    assert_accepts_released("statements.txt", "SELECT no_such_field FROM IP", |statement| {
        directory.write("q.gsql", statement);
        output_in(&directory, &["check", "q.gsql"]).status.success()
    });
}

/// A function exists if a call without arguments gives anything but the error for an unknown function.
#[test]
fn functions_are_kept() {
    const UNKNOWN: &str = "no_such_function";
    let directory = TestDir::new();
    let error_headline = |function: &str| {
        directory.write("q.gsql", format!("SELECT {function}() FROM IP"));
        let stderr = output_in(&directory, &["check", "q.gsql"]).stderr;
        String::from_utf8(stderr).unwrap().lines().next().unwrap_or_default().to_owned()
    };
    let unknown_error = error_headline(UNKNOWN);
    // The invalid name is close to a real one, so a suggestion in the headline would be noticed.
    assert_accepts_released("functions.txt", "coalescee", |function| {
        error_headline(function) != unknown_error.replace(UNKNOWN, function)
    });
}

#[test]
fn shipped_sets_keep_their_parameters_tables_and_columns() {
    let directory = TestDir::with_file("empty.pcap", pcap(&[]));
    let mut names = Names::default();
    for line in stdout_in(&directory, &["list"]).lines() {
        let Some(set) = line.split_whitespace().next() else { continue };
        names.add(set);
        // `detectors` is the union of the other sets.
        if set == "detectors" {
            continue;
        }
        for statement in stdout_in(&directory, &["show", set]).lines() {
            let Some((keyword @ ("PARAM" | "TABLE" | "QUERY" | "ALERT"), rest)) = statement.split_once(' ') else {
                continue;
            };
            let name = rest.split([' ', ':']).next().unwrap();
            let prefix = format!("{set} {keyword} {name}");
            match keyword {
                "PARAM" => {}
                "TABLE" => {
                    for column in rest.split(['(', ')']).nth(1).unwrap_or_default().split(',') {
                        names.add(format!("{prefix} {}", column.split_whitespace().next().unwrap_or_default()));
                    }
                }
                _ => add_columns(&mut names, &directory, &prefix, &["run", set, "--select", name]),
            }
            names.add(prefix);
        }
    }
    names.assert_contains_released("shipped-sets.txt");
}

#[test]
fn scripts_are_kept() {
    assert_accepts_released("scripts.txt", "scripts/no-such-script", |script| {
        let metadata = Path::new(env!("CARGO_MANIFEST_DIR")).join(script).metadata();
        metadata.is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
    });
}
