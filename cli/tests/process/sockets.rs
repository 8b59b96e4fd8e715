//! TCP, in and out, and from one `epl` to another.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use crate::job::{Job, assert_exits, said};
use crate::service::{ECHO, Service, TIMEOUT, event, free_address, gather, now, numbered, numbers, rest, send};

fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

#[test]
fn the_lines_of_many_senders_stay_whole() {
    let job = Job::empty();
    let run = Service::start(&job, "run", ECHO, "-i tcp://127.0.0.1:0 --idle off --lateness 1hour -w 2");
    let senders: Vec<_> = (0..20).map(|_| run.connect()).collect();
    rest(100);
    let texts: Vec<_> = (0..20).map(|first| numbered((first..1000).step_by(20).chain([9000]))).collect();
    for part in 0..texts.iter().map(String::len).max().unwrap().div_ceil(97) {
        for (mut sender, text) in senders.iter().zip(&texts) {
            sender.write_all(text.as_bytes().chunks(97).nth(part).unwrap_or_default()).unwrap();
        }
    }
    run.expect(0..1000);
}

#[test]
fn a_bad_sender_costs_only_its_own_rows() {
    let job = Job::empty();
    let run =
        Service::start(&job, "run", ECHO, "-i tcp://127.0.0.1:0 --idle off --lateness 0 --limit line-length=1KiB");
    send(&run.connect(), &format!("POST / HTTP/1.1\r\n\r\n{}", numbered([5])));
    run.wait_to_say("it speaks HTTP");
    let long = format!("{{\"n\":\"{}\"}}\n", "x".repeat(600_000));
    send(&run.connect(), &["\u{feff}", &numbered([1]), &long, "rubbish\n", numbered([2, 3]).trim_end()].concat());
    run.expect([1, 2]);
    ["a line is longer than", ":2: it is not a JSON object", ":3: it is not a JSON object"]
        .into_iter()
        .for_each(|words| run.wait_to_say(words));
    assert_exits(&job.run(&format!("run.epl -i tcp://{}", run.address())), 1, "cannot listen");
}

#[test]
fn a_plain_reader_is_waited_for_and_may_come_back() {
    let (job, address) = (Job::empty(), free_address());
    let mut run = Service::start(&job, "run", ECHO, &format!("-i - --lateness 0 -o tcp://{address}"));
    let mut input = run.child.stdin.take().unwrap();
    input.write_all(numbered([1, 2]).as_bytes()).unwrap();
    run.wait_to_say("the run waits, and tries again");
    let (listener, mut row) = (TcpListener::bind(&address).unwrap(), String::new());
    BufReader::new(listener.accept().unwrap().0).read_line(&mut row).unwrap();
    assert_eq!(numbers(&row), [1]);
    input.write_all(numbered([3]).as_bytes()).unwrap();
    drop(input);
    let second = listener.accept().unwrap().0;
    second.shutdown(Shutdown::Write).unwrap();
    assert_eq!(numbers(&io::read_to_string(second).unwrap()), [2, 3]);
    run.exits(0);
}

#[test]
fn a_reader_that_never_comes_stops_a_run_that_has_few_retries_and_nothing_is_lost() {
    let (job, (listener, address)) = (Job::empty(), listen());
    job.write("p.epl", ECHO);
    job.write("s.jsonl", numbered(1..=3));
    let run =
        |address: &str| job.run(&format!("p.epl -i s.jsonl -o tcp://{address}?plain --retries 1 --checkpoint saved"));
    assert_exits(&run(&free_address()), 1, "cannot connect");
    assert_exits(&run(&address), 0, "");
    let rows = io::read_to_string(listener.accept().unwrap().0).unwrap();
    assert!(rows.starts_with('{') && numbers(&rows) == [1, 2, 3], "{rows}");
}

#[test]
fn an_address_from_the_events_must_be_allowed() {
    let (job, (allowed, port), (other, other_port)) = (Job::empty(), listen(), listen());
    let (rows, dead) = (gather(allowed), free_address());
    let targets = [&port, &other_port, &dead, "127.0.0.1/x:1", &port].map(|address| address.split_once(':').unwrap());
    let lines = targets.iter().zip(1..).map(|((host, port), n)| format!("{n},{host},{port},{n}\n"));
    job.write("s.csv", lines.fold("ts,host,port,n\n".to_owned(), |text, line| text + &line));
    job.write("p.epl", "CREATE QUERY q SELECT a.host, a.port, a.n FROM s a PATTERN a");
    let line = "p.epl -i s.csv -o q=tcp://?{host}:?{port}?plain --rejects kept --retries 1";
    assert_exits(&job.run(line), 2, "--allow");
    assert_exits(&job.run(&format!("{} --allow {port}", line.replace("{host}", "{hots}"))), 2, "no column `hots`");
    let output = job.run(&format!("{line} --allow {port},{dead}"));
    for words in ["--allow does not list", "cannot connect", "is not a host and a port", "3 rows rejected"] {
        assert_exits(&output, 3, words);
    }
    crate::job::wait_until("rows", || numbers(&rows.lock().unwrap()) == [1, 5]);
    assert_eq!(job.read("kept").lines().count(), 3);
    other.set_nonblocking(true).unwrap();
    assert!(other.accept().is_err());
}

#[test]
fn no_message_shows_a_password() {
    let job = Job::empty();
    job.write("p.epl", ECHO);
    job.write("s.jsonl", numbered([1]));
    let address = free_address();
    for secret in
        ["ftp://ann:s3cret@HERE", "tcp://ann:s3cret@HERE", "tcp://ann:s3cret/@HERE", "tcp://HERE?s3cret=s3cret"]
    {
        for line in ["p.epl -i X", "p.epl -i s.jsonl -o X", "p.epl -i s.jsonl --rejects X", "X -i s.jsonl"] {
            let output = job.run(&line.replace('X', &secret.replace("HERE", &address)));
            assert!(!output.status.success() && !said(&output).contains("s3cret"), "{}", said(&output));
        }
    }
}

#[test]
fn the_clock_of_one_epl_moves_that_of_the_next() {
    let job = Job::empty();
    let second = Service::start(&job, "second", TIMEOUT, "-i tcp://127.0.0.1:0 --idle off");
    let starts = "CREATE QUERY q SELECT a.kind, a.n FROM s a PATTERN a WHERE a.kind = 'start'";
    let first = Service::start(&job, "first", starts, &format!("-i - --idle 100 -o tcp://{}", second.address()));
    first.child.stdin.as_ref().unwrap().write_all(event(now(), "start", 1).as_bytes()).unwrap();
    second.expect([1]);
}

/// Passes connections on to `target`, and cuts each after some bytes in either direction.
fn cut_now_and_then(listener: TcpListener, target: String) {
    let mut random = fastrand::Rng::with_seed(9);
    for near in listener.incoming().flatten() {
        let Ok(far) = TcpStream::connect(&target) else { continue };
        for (from, to, bytes) in [(&near, &far, random.u64(5_000..40_000)), (&far, &near, random.u64(100..800))] {
            let (from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
            thread::spawn(move || {
                _ = io::copy(&mut (&from).take(bytes), &mut to);
                _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
            });
        }
    }
}

#[test]
fn rows_between_two_epls_come_once_through_cuts_and_crashes_of_both() {
    const ROWS: u64 = 3000;
    let (job, (relay, relay_address), address) = (Job::empty(), listen(), free_address());
    // Times tie, so that a time alone does not tell which rows have come.
    job.write("s.jsonl", (0..ROWS).map(|n| event(1_700_000_000_000 + n / 7, "tick", n)).collect::<String>());
    let options = "--checkpoint-every 300 --workers 1";
    let sending = format!("-i s.jsonl --batch-size 30 -o epl://{relay_address} --checkpoint first {options}");
    let receiving = format!("-i tcp://{address} -o rows --checkpoint second {options}");
    let start_second = || Service::start(&job, "second", ECHO, &receiving);
    let mut second = start_second();
    let target = second.address();
    thread::spawn(move || cut_now_and_then(relay, target));
    for round in 1..=3 {
        let first = Service::start(&job, "first", ECHO, &sending);
        first.wait_for("rows", || job.read("rows").lines().count() >= round * 700);
        drop(second);
        second = start_second();
        rest(100);
    }
    Service::start(&job, "first", ECHO, &sending).exits(0);
    second.address();
    second.expect_in("rows", 0..ROWS);
    second.stop(0);
}

#[test]
fn a_model_opens_its_sockets_unless_it_is_given_an_input() {
    let (job, (listener, address)) = (Job::empty(), listen());
    let model = format!(
        "<GraphModelData>
           <inputAdaptors><inputAdaptorClassName>SocketInputAdaptor</inputAdaptorClassName>
             <adaptorParams>s</adaptorParams><adaptorParams>0</adaptorParams></inputAdaptors>
           <SODSQLs>{ECHO}</SODSQLs>
           <outputAdaptors><outputAdaptorClassName>socket.AddressVarySocketOutputAdaptor</outputAdaptorClassName>
             <adaptorParams>{address}</adaptorParams><adaptorParams>2</adaptorParams><queryName>q</queryName>
           </outputAdaptors>
         </GraphModelData>"
    );
    let (rows, run) = (gather(listener), Service::start(&job, "run", &model, "--idle off"));
    job.write("s.jsonl", numbered([7]));
    let replay = job.run("run.epl -i s.jsonl");
    assert_exits(&replay, 0, "a model's sockets are not used");
    assert_eq!(numbers(&String::from_utf8_lossy(&replay.stdout)), [7]);
    send(&run.connect(), &numbered([1, 2, 9]));
    run.wait_for("rows", || numbers(&rows.lock().unwrap()) == [1, 2]);
}
