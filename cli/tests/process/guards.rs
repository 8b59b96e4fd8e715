//! Whom `epl serve` turns away.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use crate::job::{Job, assert_exits, wait_until};
use crate::server::Server;

#[test]
fn a_request_needs_the_token_its_own_host_and_its_own_origin() {
    let job = Job::empty();
    let server = Server::start(&job, "--allow-host epl.test --allow-origin https://Dash.test:443/");
    assert!(server.address.starts_with("127.0.0.1:") && server.token.len() == 64);
    server.ok("PUT /programs/p", "select n from s");
    for name in ["saved", "saved/token", "saved/programs.json", "saved/checkpoints"] {
        assert_eq!(job.path(name).metadata().unwrap().permissions().mode() & 0o077, 0, "{name}");
    }
    let (right, own) = (format!("Bearer {}", server.token), format!("http://{}", server.address));
    for line in [
        "GET /programs",
        "PUT /programs/p",
        "DELETE /programs/p",
        "POST /events",
        "GET /rows",
        "GET /metrics",
        "GET /x",
    ] {
        assert_eq!(server.send(line, &[], b"").status(), 401, "{line}");
        for wrong in [&right[..right.len() - 1], &format!("{right}0"), &server.token, "Bearer "] {
            assert_eq!(server.send(line, &[("authorization", wrong)], b"").status(), 401, "{line}");
        }
    }
    for (header, status) in [
        (("host", "localhost:1"), 200),
        (("host", "[::1]"), 200),
        (("host", "EPL.test"), 200),
        (("host", "other.test"), 403),
        (("host", "localhost.other.test"), 403),
        (("host", "192.0.2.1"), 403),
        (("origin", &own), 200),
        (("origin", "https://dash.test"), 200),
        (("origin", "http://dash.test"), 403),
        (("origin", "http://127.0.0.1:1"), 403),
        (("origin", "null"), 403),
    ] {
        for line in ["GET /programs", "GET /health"] {
            let answer = server.send(line, &[("authorization", &right), header], b"");
            let shared_with = answer.headers().get("access-control-allow-origin").map(|site| site.to_str().unwrap());
            assert_eq!(answer.status(), status, "{header:?}");
            assert_eq!(shared_with, Some(header.1).filter(|&site| site == "https://dash.test"));
        }
    }
    assert_eq!(server.send("GET /health", &[], b"").status(), 200);
    assert_eq!(server.send("OPTIONS /rows", &[("origin", "https://dash.test")], b"").status(), 200);
    assert_eq!(server.send("OPTIONS /rows", &[("origin", "https://other.test")], b"").status(), 403);
    server.assert_refuses("GET /events", "", 405, "POST");
    let second = Server::command(env!("CARGO_BIN_EXE_epl"), &job, "").output().unwrap();
    assert_exits(&second, 1, "another");
    assert!(!job.read("log").contains(&server.token));
}

#[test]
fn a_token_from_the_environment_must_be_long_and_is_not_stored() {
    let (job, token) = (Job::empty(), "a-token-of-some-length");
    let mut command = Server::command(env!("CARGO_BIN_EXE_epl"), &job, "");
    assert_exits(&command.env("EPL_TOKEN", "short").output().unwrap(), 1, "EPL_TOKEN: a token needs at least 16");
    command.env("EPL_TOKEN", token);
    let mut server = Server::spawn(&job, command);
    assert_eq!(std::mem::replace(&mut server.token, token.into()), "");
    server.ok("GET /programs", "");
    assert!(!job.read("log").contains(token));
}

/// Sends `text` on a connection of its own.
fn open(server: &Server<'_>, text: &str) -> TcpStream {
    let mut socket = TcpStream::connect(&server.address).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    socket.write_all(text.as_bytes()).unwrap();
    socket
}

/// All that the server says before it closes the connection.
fn answer(mut socket: TcpStream) -> String {
    let mut said = String::new();
    socket.read_to_string(&mut said).unwrap();
    said
}

#[test]
fn requests_that_are_too_large_too_many_or_too_slow_are_turned_away() {
    let job = Job::empty();
    let server = Server::start(&job, "--max-request 1kB --max-connections 3");
    let head = format!(
        "POST /events HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\nauthorization: Bearer {}\r\n",
        server.token
    );
    let began = Instant::now();
    let slow = ["", &head, &format!("{head}content-length: 9\r\n\r\n{{")].map(|text| open(&server, text));
    let health = || answer(open(&server, "GET /health HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n"));
    assert!(health().contains("503") && health().contains("--max-connections"));
    let [silent, in_head, in_body] = slow.map(answer);
    assert!(silent.is_empty() && in_head.is_empty() && in_body.contains("408"), "{in_body}");
    assert!(began.elapsed() >= Duration::from_secs(10));
    wait_until("a free connection", || health().contains("200"));

    let (blanks, larger) = (" ".repeat(1000), " ".repeat(100_000));
    for (rest, status) in [
        (format!("content-length: 1000\r\n\r\n{blanks}"), "200"),
        ("content-length: 1001\r\n\r\n".into(), "413"),
        (format!("content-length: 100000\r\n\r\n{larger}"), "413"),
        (format!("transfer-encoding: chunked\r\n\r\n3e8\r\n{blanks}\r\n1\r\n \r\n0\r\n\r\n"), "413"),
        (format!("padding: {}\r\n\r\n", "x".repeat(200_000)), "431"),
    ] {
        let mut said = String::new();
        wait_until("a free connection", || {
            said = answer(open(&server, &format!("{head}{rest}")));
            !said.starts_with("HTTP/1.1 503")
        });
        assert!(said.starts_with(&format!("HTTP/1.1 {status}")), "{said}");
    }
}
