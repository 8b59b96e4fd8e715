//! Runs every example, and shows how to pin a plan.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

fn start(arguments: &[&str]) -> Child {
    Command::new(env!("CARGO_BIN_EXE_dataflow-examples")).args(arguments).stdout(Stdio::piped()).spawn().unwrap()
}

/// What they print, sorted, since workers print in any order.
fn printed(processes: impl IntoIterator<Item = Child>) -> Vec<String> {
    let mut lines = Vec::new();
    for output in processes.into_iter().map(|process| process.wait_with_output().unwrap()) {
        assert!(output.status.success());
        lines.extend(String::from_utf8(output.stdout).unwrap().lines().map(str::to_owned));
    }
    lines.sort();
    lines
}

/// A change in how the program runs, such as a key that is lost, shows up as a difference in this text.
#[test]
fn plan() {
    insta::assert_snapshot!(timely_epl::compile(dataflow_examples::pipeline::PROGRAM).unwrap().plan);
}

#[test]
fn output() {
    let names = ["pipeline", "workers", "processes", "table", "retraction", "functions"];
    insta::assert_snapshot!(
        names.map(|name| format!("# {name}\n{}", printed([start(&[name])]).join("\n"))).join("\n\n")
    );
}

#[test]
fn two_processes_print_what_one_does() {
    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let hosts = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&hosts, listeners.map(|listener| format!("{}\n", listener.local_addr().unwrap())).concat()).unwrap();
    let hosts = hosts.path().to_str().unwrap();
    let mut lines =
        printed(["0", "1"].map(|process| start(&["processes", "-n", "2", "-w", "2", "-p", process, "-h", hosts])));
    // Timely says so when it has to wait for a peer.
    lines.retain(|line| line.starts_with("sensor"));
    assert_eq!(lines, printed([start(&["processes"])]));
}
