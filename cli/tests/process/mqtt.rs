//! MQTT, against a mosquitto that each test starts on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use crate::job::{Job, assert_exits, said, signal, wait_until};
use crate::service::{ECHO, Service, TIMEOUT, event, free_address, now, numbered, rest, tool};

const OPEN: &str = "allow_anonymous true\npersistence true";

struct Broker {
    child: Child,
    address: String,
}

impl Broker {
    fn start(job: &Job, address: &str, settings: &str) -> Option<Self> {
        let ((host, port), _clients) = (address.split_once(':')?, tool("mosquitto_pub")?);
        // Started by root, it would become a user that cannot read the job's folder.
        job.write("broker.conf", format!("user root\nmax_queued_messages 0\nlistener {port} {host}\n{settings}\n"));
        let child =
            tool("mosquitto")?.args(["-c", "broker.conf"]).current_dir(job.path("")).stderr(Stdio::null()).spawn();
        let broker = Self { child: child.unwrap(), address: address.into() };
        wait_until("the broker", || TcpStream::connect(address).is_ok());
        Some(broker)
    }

    fn open(job: &Job) -> Option<Self> {
        Self::start(job, &free_address(), OPEN)
    }

    fn client(&self, name: &str, topic: &str) -> Command {
        let (mut command, (host, port)) = (Command::new(name), self.address.split_once(':').unwrap());
        command.args(["-h", host, "-p", port, "-q", "1", "-t", topic]);
        command
    }

    /// `how` is `-l` for a message of each line, or `-s` for one of them all.
    fn publish(&self, how: &[&str], text: &str) {
        let mut child = self.client("mosquitto_pub", "plant/a").args(how).stdin(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
        assert!(child.wait().unwrap().success());
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        signal(&self.child, "TERM");
        _ = self.child.wait();
    }
}

#[test]
fn a_start_with_no_end_raises_its_timeout_with_no_further_input() {
    let job = Job::empty();
    let Some(broker) = Broker::open(&job) else { return };
    let run = Service::start(&job, "run", TIMEOUT, &format!("-i mqtt://{}/plant/#", broker.address));
    run.wait_to_say("subscribed");
    broker.publish(&["-s"], &[event(now(), "start", 1), event(now() + 9, "end", 1)].concat());
    broker.publish(&["-s"], "{\n  \"kind\": \"start\",\n  \"n\": 2\n}");
    run.expect([2]);
}

#[test]
fn the_clock_stands_still_while_the_broker_is_away() {
    let job = Job::empty();
    let Some(broker) = Broker::open(&job) else { return };
    let run = Service::start(&job, "run", TIMEOUT, &format!("-i mqtt://{}/plant/+ --idle 1500", broker.address));
    run.wait_to_say("subscribed");
    let began = now();
    broker.publish(&["-s"], &[event(began, "start", 1), event(began, "start", 2)].concat());
    // Its connection stays open, as when a cable is pulled.
    signal(&broker.child, "STOP");
    rest(3000);
    signal(&broker.child, "CONT");
    let address = broker.address.clone();
    drop(broker);
    run.wait_to_say("trying again");
    let broker = Broker::start(&job, &address, OPEN).unwrap();
    broker.publish(&["-s"], &event(began + 400, "end", 1));
    run.expect([2]);
}

#[test]
fn each_message_counts_once_through_crashes_and_rows_are_published() {
    const MESSAGES: u64 = 3000;
    let job = Job::empty();
    let Some(broker) = Broker::open(&job) else { return };
    let address = format!("mqtt://{}", broker.address);
    let options =
        format!("-i {address}/plant/a -o rows --idle off --lateness 0 --checkpoint saved --checkpoint-every 50");
    broker.publish(&["-s", "-r"], &numbered([0]));
    Service::start(&job, "run", ECHO, &options).wait_to_say("subscribed");
    job.write("s.jsonl", numbered(1..=MESSAGES));
    assert_exits(&job.run(&format!("run.epl -i s.jsonl -o {address}/plant/a")), 0, "");
    for round in 1..=5 {
        let run = Service::start(&job, "run", ECHO, &options);
        run.wait_for("rows", || job.read("rows").lines().count() >= round * 400);
    }
    let mut run = Service::start(&job, "run", ECHO, &options);
    run.wait_to_say("subscribed");
    run.expect_in("rows", 0..MESSAGES);
    run.stop(0);
}

#[test]
fn a_password_goes_over_tls_and_nowhere_else() {
    let (job, address) = (Job::empty(), free_address());
    let Some((mut passwd, ())) = tool("mosquitto_passwd").zip(job.make_certificate("own")) else { return };
    assert!(passwd.args(["-b", "-c", "users", "ann", "s3cret/"]).current_dir(job.path("")).status().unwrap().success());
    let _broker = Broker::start(&job, &address, "password_file users\ncertfile own.pem\nkeyfile own.key");
    job.write("p.epl", ECHO);
    job.write("s.jsonl", numbered([1, 2, 9]));
    let start = |options: String| job.command_under("export SSL_CERT_FILE=own.pem", &format!("p.epl {options}"));
    let wrong = start(format!("-i mqtts://ann:s3cret@{address}/a")).output().unwrap();
    assert_exits(&wrong, 1, "refuses this user or password");

    let right = format!("mqtts://ann:s3cret%2F@{address}/a");
    let mut reader = start(format!("-i {right} --lineage --until 1700000003000 --checkpoint saved")).spawn().unwrap();
    let mut messages = BufReader::new(reader.stderr.take().unwrap());
    messages.read_line(&mut String::new()).unwrap();
    assert_exits(&start(format!("-i s.jsonl -o {right}")).output().unwrap(), 0, "");
    let rows = String::from_utf8(reader.wait_with_output().unwrap().stdout).unwrap();
    assert!(rows.contains(&format!("mqtts://{address}/a:2")), "{rows}");
    let found = Command::new("grep").args(["-r", "s3cret", "saved"]).current_dir(job.path("")).status().unwrap();
    assert!(found.code() == Some(1) && !(rows + &said(&wrong)).contains("s3cret"));
}
