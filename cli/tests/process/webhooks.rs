//! Rows as POSTs.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Output;
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::job::{Job, assert_exits, said};
use crate::service::{ECHO, numbered, numbers};

/// The head and the body of each request.
type Requests = Arc<Mutex<Vec<(String, String)>>>;

/// Answers one request with the next of `statuses`, or with 200 if there is none. For 0 it hangs up.
fn answer(socket: impl Read + Write, statuses: &mut impl Iterator<Item = u16>, requests: &Requests) -> Option<()> {
    let (mut socket, mut head) = (BufReader::new(socket), String::new());
    while !head.ends_with("\r\n\r\n") {
        socket.read_line(&mut head).ok().filter(|&count| count > 0)?;
    }
    let mut body = vec![0; head.split_once("content-length: ")?.1.lines().next()?.parse().ok()?];
    socket.read_exact(&mut body).ok()?;
    requests.lock().unwrap().push((head, String::from_utf8(body).ok()? + "\n"));
    let status = Some(statuses.next().unwrap_or(200)).filter(|&status| status > 0)?;
    write!(
        socket.get_mut(),
        "HTTP/1.1 {status} X\r\nlocation: /moved\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"
    )
    .ok()
}

fn serve(statuses: &[u16], tls: Option<Arc<rustls::ServerConfig>>) -> (String, Requests) {
    let (listener, requests) = (TcpListener::bind("127.0.0.1:0").unwrap(), Requests::default());
    let (result, mut statuses) =
        ((listener.local_addr().unwrap().to_string(), requests.clone()), Vec::from(statuses).into_iter());
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            match tls.clone().map(|tls| rustls::ServerConnection::new(tls).unwrap()) {
                Some(tls) => answer(rustls::StreamOwned::new(tls, socket), &mut statuses, &requests),
                None => answer(socket, &mut statuses, &requests),
            };
        }
    });
    result
}

fn run(job: &Job, options: &str) -> Output {
    job.write("p.epl", ECHO);
    job.write("s.jsonl", numbered(1..=3));
    let setting = "export NO_PROXY=127.0.0.1 SSL_CERT_FILE=trusted.pem";
    let output = job.command_under(setting, &format!("p.epl -i s.jsonl {options}")).output().unwrap();
    assert!(!said(&output).contains("s3cret"), "{}", said(&output));
    output
}

fn bodies(requests: &Requests) -> Vec<u64> {
    requests.lock().unwrap().iter().flat_map(|request| numbers(&request.1)).collect()
}

#[test]
fn a_failed_post_is_sent_again_with_the_same_key_and_a_refused_row_is_kept() {
    let (job, (address, requests)) = (Job::empty(), serve(&[503, 0, 429, 200, 422], None));
    job.write("headers", "X-Token: s3cret\r\n");
    let output =
        run(&job, &format!("-o http://ann:s3cret@{address}/s3cret?key=s3cret --header @headers --rejects kept"));
    assert_exits(&output, 3, "it answers 422");
    assert_eq!(bodies(&requests), [1, 1, 1, 1, 2, 3]);
    let requests = requests.lock().unwrap();
    assert!(requests[1..4].iter().all(|again| *again == requests[0]));
    let key = format!("idempotency-key: \"{}\"", &requests[0].1[9..41]);
    for part in ["POST /s3cret?key=s3cret ", "x-token: s3cret", "authorization: Basic YW5uOnMzY3JldA==", &key] {
        assert!(requests[0].0.contains(part), "{}", requests[0].0);
    }
    assert!(job.read("kept").contains(r#"\"n\":2"#) && !job.read("kept").contains("s3cret"));
}

#[test]
fn an_answer_that_every_row_would_get_stops_the_run_and_loses_none() {
    for (status, retries) in [(401, ""), (302, ""), (500, "--retries 0")] {
        let (job, (address, requests)) = (Job::empty(), serve(&[200, status], None));
        let options = format!("-o http://{address}/s3cret --checkpoint saved {retries}");
        assert_exits(&run(&job, &options), 1, &format!("it answers {status}"));
        assert_exits(&run(&job, &options), 0, "");
        assert!(bodies(&requests).starts_with(&[1, 2]) && bodies(&requests).ends_with(&[2, 3]));
    }
}

#[test]
#[allow(deprecated, reason = "it is the provider that epl has")]
fn https_needs_a_certificate_that_is_trusted() {
    let job = Job::empty();
    let (Some(()), Some(())) = (job.make_certificate("own"), job.make_certificate("trusted")) else { return };
    let chain = vec![CertificateDer::from_pem_file(job.path("own.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(job.path("own.key")).unwrap();
    let tls = rustls::ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key).unwrap();
    let (address, requests) = serve(&[], Some(tls.into()));
    assert_exits(&run(&job, &format!("-o https://{address}/s3cret")), 1, "certificate");
    job.write("trusted.pem", job.read("own.pem"));
    assert_exits(&run(&job, &format!("-o https://{address}/s3cret")), 0, "");
    assert_eq!(bodies(&requests), [1, 2, 3]);
}
