//! Runs a real rsyslog in the test's network namespace. The daemon writes each message's fields as a line of JSON.

use std::process::{Command, Stdio};

use serde_json::Value;

use super::command::{ChildGuard, TestDir, has_program, skip, wait_until};
use super::namespace::Namespace;

/// The daemon's config file. `TEST_DIR` is replaced by the path of its directory.
const CONFIG_TEMPLATE: &str = r#"
global(DefaultNetstreamDriverCAFile="TEST_DIR/ca.pem" DefaultNetstreamDriverCertFile="TEST_DIR/server.pem"
       DefaultNetstreamDriverKeyFile="TEST_DIR/server.key" maxMessageSize="64k")
main_queue(queue.workerThreads="1")
module(load="imudp")
module(load="imptcp")
module(load="imtcp" StreamDriver.Name="gtls" StreamDriver.Mode="1" StreamDriver.AuthMode="x509/certvalid")
module(load="imuxsock" SysSock.Use="off")
module(load="mmpstrucdata")
input(type="imudp" address="127.0.0.1" port="514")
input(type="imptcp" address="127.0.0.1" port="514")
input(type="imtcp" address="127.0.0.1" port="6514")
input(type="imuxsock" Socket="TEST_DIR/log")
template(name="fields" type="list" option.jsonf="on") {
    property(outname="app" name="programname" format="jsonf")
    property(outname="id" name="msgid" format="jsonf")
    property(outname="facility" name="syslogfacility-text" format="jsonf")
    property(outname="severity" name="syslogseverity-text" format="jsonf")
    property(outname="time" name="timereported" dateFormat="rfc3339" format="jsonf")
    property(outname="data" name="$!rfc5424-sd" format="jsonf")
    property(outname="text" name="msg" format="jsonf")
}
action(type="mmpstrucdata" sd_name.lowercase="off")
if $programname == "wireql" then action(type="omfile" file="TEST_DIR/messages" template="fields")
"#;

/// A shell script that creates two certificate authorities, `ca` and `other`. It then uses `ca` to sign the
/// certificates `server` and `client`, both for 127.0.0.1.
pub const CERTIFICATES: &str = "
make() { name=$1; shift; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=$name -keyout $name.key -out $name.pem \"$@\"; }
make ca; make other
for name in server client; do
    make $name -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1
done";

/// An rsyslog daemon that listens on UDP and TCP port 514, TLS port 6514, and the Unix socket `log`.
pub struct Rsyslog {
    /// Holds the daemon's config file, certificates, Unix socket and output.
    pub dir: TestDir,
    /// `None` while the daemon is stopped.
    process: Option<ChildGuard>,
}

/// Returns whether the daemon has bound all of its ports in this thread's network namespace.
fn are_ports_bound() -> bool {
    let has_socket = |protocol: &str, entry: &str| {
        std::fs::read_to_string(format!("/proc/thread-self/net/{protocol}")).unwrap().contains(entry)
    };
    // The tables are in hexadecimal: 0202 is port 514, 1972 is port 6514, and state 0A is LISTEN.
    has_socket("udp", ":0202 ")
        && has_socket("tcp", ":0202 00000000:0000 0A")
        && has_socket("tcp", ":1972 00000000:0000 0A")
}

impl Rsyslog {
    /// Starts the daemon, or returns `None` if rsyslog or OpenSSL is not installed.
    pub fn start(_: &Namespace) -> Option<Rsyslog> {
        if !has_program("openssl") {
            return None;
        }
        let dir = TestDir::new();
        dir.shell(CERTIFICATES);
        dir.write("conf", CONFIG_TEMPLATE.replace("TEST_DIR", dir.path("").to_str().unwrap()));
        let mut rsyslog = Rsyslog { dir, process: None };
        rsyslog.resume().then_some(rsyslog)
    }

    /// Starts the stopped daemon and waits until it is listening. Returns false if rsyslog is not installed.
    pub fn resume(&mut self) -> bool {
        let dir = &self.dir;
        let spawn = |program: &str| {
            let mut command = Command::new(program);
            command.arg("-n").arg("-f").arg(dir.path("conf")).arg("-i").arg(dir.path("pid"));
            command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()
        };
        let Ok(child) = spawn("rsyslogd").or_else(|_| spawn("/usr/sbin/rsyslogd")) else {
            skip("rsyslog is not installed");
            return false;
        };
        self.process = Some(ChildGuard(child));
        wait_until("rsyslog to listen", || are_ports_bound() && dir.path("log").exists());
        true
    }

    pub fn stop(&mut self) {
        let mut process = self.process.take().unwrap();
        process.signal("TERM");
        process.0.wait().unwrap();
    }

    /// Waits for at least `count` messages and returns them all. The `data` field holds the parsed structured data.
    pub fn messages(&self, count: usize) -> Vec<Value> {
        let read_output = || std::fs::read_to_string(self.dir.path("messages")).unwrap_or_default();
        wait_until("rsyslog to write the messages", || read_output().matches('\n').count() >= count);
        let parse_message = |line: &str| {
            let mut message: Value = serde_json::from_str(line).unwrap();
            message["data"] = serde_json::from_str(message["data"].as_str().unwrap()).unwrap_or_default();
            message
        };
        read_output().split_inclusive('\n').filter(|line| line.ends_with('\n')).map(parse_message).collect()
    }

    /// The query string of a `tls://` URL that trusts the authority in `ca_file` and presents the client certificate.
    pub fn tls_options(&self, ca_file: &str) -> String {
        let [ca, cert, key] =
            [ca_file, "client.pem", "client.key"].map(|name| self.dir.path(name).display().to_string());
        format!("ca={ca}&cert={cert}&key={key}")
    }
}
