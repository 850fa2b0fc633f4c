//! Tests config files: the examples in `configs/`, a config key for every flag, and the precedence of flags.

use std::process::Command;

use wireql_traffic::packets::{heavy_flow_traffic, pcap};

use crate::support::command::{BINARY, TestDir};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn assert_config_is_valid(config: &std::path::Path) {
    let output = Command::new(BINARY).args(["check", "-c"]).arg(config).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn example_configs_are_valid() {
    let examples: Vec<_> =
        std::fs::read_dir(format!("{ROOT}/configs")).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(examples.len() >= 2);
    for example in &examples {
        assert_config_is_valid(example);
    }
}

/// Uncomments a line of the example if it is a disabled config key. Unlike prose, such a line has no space after `#`.
fn uncomment(line: &str) -> &str {
    line.strip_prefix('#').filter(|rest| !rest.starts_with(' ')).unwrap_or(line)
}

/// Returns the long flags in a help text, except for `--help` and `--config`, which have no config key.
fn configurable_flags(help: &str) -> Vec<&str> {
    help.lines()
        .filter(|line| line.trim().starts_with('-'))
        .filter_map(|line| line.split("--").nth(1)?.split(' ').next())
        .filter(|flag| !["help", "config"].contains(flag))
        .collect()
}

const SELF_SIGNED_CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----
MIIBfDCCASGgAwIBAgIUNOuEE+pwJG6YZeDFPQQWsArwRP4wCgYIKoZIzj0EAwIw
EjEQMA4GA1UEAwwHZXhhbXBsZTAgFw0yNjEyMzEwNjE1NTJaGA8yMTI2MTIwNzA2
MTU1MlowEjEQMA4GA1UEAwwHZXhhbXBsZTBZMBMGByqGSM49AgEGCCqGSM49AwEH
A0IABA8pPTiGF+qIY4CXfAu4MRvWkELftWKpAXRLHdn13ycWNS8qyRgomtX7sP+f
h1WBliOEWl9dvtFXngHk+WRRhWajUzBRMB0GA1UdDgQWBBQwMi93CR/n8X1nvzRR
9JOIA5CsljAfBgNVHSMEGDAWgBQwMi93CR/n8X1nvzRR9JOIA5CsljAPBgNVHRMB
Af8EBTADAQH/MAoGCCqGSM49BAMCA0kAMEYCIQDoBo5VWelg8YOFp3/2/U2r8OLQ
B0TyOZz0hPQRxuQCzgIhAIouoDEGQ9TAt3r8oz7p2Bm//kl7WIQop9SzMi1ffqjp
-----END CERTIFICATE-----
";

#[test]
fn full_example_has_a_valid_config_key_for_every_flag() {
    let example = std::fs::read_to_string(format!("{ROOT}/configs/wireql.toml")).unwrap();
    let mut lines: Vec<&str> = example.lines().map(uncomment).collect();
    let help = String::from_utf8(Command::new(BINARY).args(["run", "--help"]).output().unwrap().stdout).unwrap();
    let flags = configurable_flags(&help);
    assert!(flags.len() > 20, "{help}");
    for flag in flags {
        let has_key = lines.iter().any(|line| line.starts_with(&format!("{flag} = ")) || *line == format!("[{flag}]"));
        assert!(has_key, "the example has no config key for --{flag}");
    }

    // Some keys cannot be enabled here. The first four conflict with live capture, `prefilter` conflicts with tunnel
    // decapsulation, and the cores, the user, the models and the TLS certificate depend on the machine.
    let excluded_keys = ["read", "since", "until", "time-column", "cores", "prefilter", "user", "models", "tls-"];
    lines.retain(|line| !excluded_keys.iter().any(|key| line.starts_with(key)));
    // `write` requires a query that selects packets.
    let config = lines
        .join("\n")
        .replace("queries = [", "queries = [\"few.gsql\", ")
        .replace("select = [", "select = [\"few\", ");
    let dir = TestDir::with_file("all.toml", config);
    dir.write("few.gsql", "SELECT len FROM ICMP WHERE srcIP IN customers");
    dir.write("customers.csv", "192.0.2.0/24,one,0,0");
    for name in ["home.csv", "never.csv"] {
        dir.write(name, "192.0.2.0/24");
    }
    for name in ["token", "bgp.password"] {
        dir.write(name, "sixteen-characters");
    }
    dir.write("ticket.json", "{{ event }}");
    dir.write("ca.pem", SELF_SIGNED_CERTIFICATE);
    for name in ["GeoLite2-ASN.mmdb", "GeoLite2-Country.mmdb"] {
        dir.write(name, crate::engine::lookup_tables::maxmind_database(&[]));
    }
    assert_config_is_valid(&dir.path("all.toml"));
}

#[test]
fn flags_override_the_config_file_and_its_paths_are_relative_to_it() {
    let config_dir = TestDir::with_file("in.pcap", pcap(&heavy_flow_traffic()));
    config_dir
        .write("q.gsql", "PARAM low = 1; PARAM high = 2; SELECT $low AS low, $high AS high, count(*) AS n FROM PKT");
    config_dir.write(
        "w.toml",
        "queries = 'q.gsql'\nread = 'in.pcap'\nformat = 'csv'\nthreads = 3\ncount = 9\n[param]\nlow = 10\nhigh = 20",
    );
    let output = TestDir::new().run("run --count 5 --param high=30 -c", &[config_dir.path("w.toml").to_str().unwrap()]);
    assert_eq!(output.stdout, "low,high,n\n10,30,5\n");
    assert_eq!(output.packets_per_worker().len(), 3);
}
