//! One rule of many is replaced while events pour in, and the others must not notice.
//!
//! `EPL=target/release/epl cargo test -p epl-cli --test process replacing -- --ignored --nocapture` times it.

use std::fmt::Write as _;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crate::job::{Job, wait_until};
use crate::server::Server;

const STREAM: &str = "CREATE STREAM e (ts BIGINT, id STRING, kind STRING, value DOUBLE) TIME ts;\n";
const START: usize = 1_700_000_000_000;

struct Load {
    rules: usize,
    posts: usize,
    events_in_post: usize,
    events_in_millisecond: usize,
    replacements: usize,
}

/// Every fifth is a timeout, which a pause must not set off.
fn rule(number: usize, rules: usize, least: usize) -> String {
    let (select, pattern) = if number % 5 == 4 { ("a.value", "a;!b") } else { ("b.value", "a;b") };
    format!(
        "CREATE QUERY r{number} SELECT a.id AS id, {select} AS value FROM e a, e b PATTERN {pattern} WHERE a.id = b.id \
         AND a.kind = 't{number}' AND a.value > {least} AND b.kind = 't{}' WITHIN 5000;\n",
        (7 * number + 1) % rules
    )
}

impl Load {
    fn bodies(&self) -> Vec<String> {
        let mut rng = fastrand::Rng::with_seed(1);
        let body = |post: usize| {
            let mut body = String::new();
            for at in post * self.events_in_post..(post + 1) * self.events_in_post {
                let (ts, id) = (START + at / self.events_in_millisecond, rng.u16(..1000));
                let (kind, value) = (rng.usize(..self.rules), rng.u8(..100));
                writeln!(body, r#"{{"ts":{ts},"id":"k{id}","kind":"t{kind}","value":{value}}}"#).unwrap();
            }
            body
        };
        (0..self.posts).map(body).collect()
    }

    /// Returns how long each replacement took, and each post.
    fn run(&self, binary: &str) -> (Vec<Duration>, Vec<Duration>) {
        let (job, bodies) = (Job::empty(), self.bodies());
        let others: String = (1..self.rules).map(|number| rule(number, self.rules, number % 50)).collect();
        job.write("others.epl", format!("{STREAM}{others}"));
        let arguments = "others.epl --output served.jsonl --lateness 0 --idle off";
        let server = Server::spawn(&job, Server::command(binary, &job, arguments));
        let timed = |line: &str, body: &str| {
            let began = Instant::now();
            (server.ok(line, body), began.elapsed())
        };
        server.ok("PUT /programs/one", rule(0, self.rules, 0));
        let posted = AtomicUsize::new(0);
        let post = |body: &String| (timed("POST /events/e", body).1, posted.fetch_add(1, Ordering::SeqCst)).0;
        let times = thread::scope(|scope| {
            let sender = scope.spawn(|| bodies.iter().map(post).collect());
            let replace = |count: usize| {
                let due = count * self.posts / (self.replacements + 2);
                wait_until("the load", || posted.load(Ordering::SeqCst) >= due || sender.is_finished());
                let (answer, time) = timed("PUT /programs/one", &rule(0, self.rules, count));
                assert_eq!(answer["started"], serde_json::json!(["r0"]));
                time
            };
            ((1..=self.replacements).map(replace).collect(), sender.join().unwrap())
        });
        // The rows of the last events are final once a later one has come.
        let last = START + (self.posts * self.events_in_post - 1) / self.events_in_millisecond;
        server.ok("POST /events/e", format!(r#"{{"ts":{}}}"#, last + 1));
        assert_eq!(server.stop(), Some(0));

        job.write("e.jsonl", bodies.concat());
        let arguments = "run others.epl --input e.jsonl --output undisturbed.jsonl".split(' ');
        assert!(Command::new(binary).args(arguments).current_dir(job.path("")).output().unwrap().status.success());
        let (served, expected) = (job.read("served.jsonl"), job.read("undisturbed.jsonl"));
        let (of_replaced, of_others): (Vec<_>, Vec<_>) = served.lines().partition(|row| row.contains(r#""r0""#));
        assert!(!of_replaced.is_empty() && of_others.len() > 10 * self.rules);
        assert_eq!(of_others.iter().zip(expected.lines()).find(|(found, expected)| *found != expected), None);
        assert_eq!(of_others.len(), expected.lines().count());
        println!("the {} rows of the other rules are those of an undisturbed run", of_others.len());
        times
    }
}

#[test]
fn replacing_a_rule_changes_no_row_of_the_others() {
    Load { rules: 20, posts: 100, events_in_post: 400, events_in_millisecond: 1, replacements: 4 }
        .run(env!("CARGO_BIN_EXE_epl"));
}

#[test]
#[ignore = "it times the release build that EPL names"]
fn replacing_one_rule_of_a_thousand_takes_under_a_second() {
    let load = Load { rules: 1000, posts: 600, events_in_post: 10_000, events_in_millisecond: 100, replacements: 10 };
    // Tests run in the folder of their crate.
    let binary = std::path::Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/..")).join(std::env::var("EPL").unwrap());
    let (mut replacements, mut posts) = load.run(binary.to_str().unwrap());
    let rate = (load.posts * load.events_in_post) as f64 / posts.iter().sum::<Duration>().as_secs_f64();
    replacements.sort();
    posts.sort();
    println!(
        "{rate:.0} events a second; a post took {:.1?}, and at most {:.1?}",
        posts[load.posts / 2],
        posts[load.posts - 1]
    );
    println!("replacements took {replacements:.0?}");
    assert!(replacements.iter().all(|&time| time < Duration::from_secs(1)));
}
