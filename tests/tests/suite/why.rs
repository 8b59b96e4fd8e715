//! `epl run --why` names the clause that has stopped a match, and no other.

use epl_cli::Status;
use epl_tests::model::{random_case, seeds};
use epl_tests::{Case, Sandbox, json_lines};

const LOGINS: &str = "\
time,user,result,tries
0,ann,failed,3
5000,bob,ok,1
10000,cy,ok,1
30000,ann,ok,1
";

const RETRY: &str = "CREATE QUERY q SELECT a.user FROM logins a, logins b PATTERN a;b
WHERE a.user = b.user AND a.result = 'failed' AND b.result = 'ok' AND a.tries >= 3
WITHIN 1 min";

struct Report(String);

fn why_with(program: &str, events: &str, options: &str) -> Report {
    let name = if events.starts_with('{') { "e.jsonl" } else { "e.csv" };
    let sandbox = Sandbox::with(&[("p.epl", program), (name, events)]);
    let run = |workers| {
        let finished = sandbox.epl(&format!("run @p.epl -i @{name} --why q -w {workers} {options}"));
        Report::of(&finished.exits(Status::Success).stdout)
    };
    let report = run(1);
    assert_eq!(report.0, run(3).0);
    report
}

fn why(program: &str, events: &str) -> Report {
    why_with(program, events, "")
}

/// Checks that the report offers `cure` and nothing more, and that the program and options `cured` give more rows.
#[track_caller]
fn cures((program, options): (&str, &str), events: &str, cure: &str, cured: (&str, &str)) -> Report {
    let [before, after] = [(program, options), cured].map(|(program, options)| why_with(program, events, options));
    assert!(after.rows() > before.rows(), "{}\n{}", before.0, after.0);
    before.says(&format!("cure: {cure}\n"))
}

/// The same, where the cure is to write it in place of `fault`.
#[track_caller]
fn replacing(program: &str, events: &str, fault: &str, cure: &str) -> Report {
    cures((program, ""), events, cure, (&program.replace(fault, cure), ""))
}

impl Report {
    fn rows(&self) -> u64 {
        self.0.split(' ').nth(1).and_then(|rows| rows.parse().ok()).expect("it starts with the number of rows")
    }

    /// Leaves the folders out of the names of files.
    fn of(text: &str) -> Self {
        let word = |word: &str| match word.find('/').zip(word.rfind('/')).filter(|ends| ends.0 < ends.1) {
            Some((first, last)) => format!("{}{}", &word[..first], &word[last + 1..]),
            None => word.to_owned(),
        };
        assert!(!text.contains("was not tried"), "{text}");
        Self(text.split(' ').map(word).collect::<Vec<_>>().join(" "))
    }

    /// The titles of the causes that are near.
    fn causes(&self) -> Vec<&str> {
        let headings = self.0.lines().filter(|line| !line.starts_with([' ']) && !line.starts_with("note:"));
        headings.filter_map(|line| line.split_once(" stopped ")?.0.split(" (p.epl").next()).collect()
    }

    #[track_caller]
    fn blames(self, causes: &[&str]) -> Self {
        assert_eq!(self.causes(), causes, "{}", self.0);
        self
    }

    #[track_caller]
    fn says(self, text: &str) -> Self {
        assert!(self.0.contains(text), "expected `{text}` in:\n{}", self.0);
        self
    }
}

#[test]
fn a_rule_that_fires_is_blamed_for_nothing() {
    why(RETRY, LOGINS).says("q: 1 row").blames(&[]);
}

#[test]
fn names_what_has_dropped_a_duplicate() {
    let stream = "CREATE STREAM logins (time BIGINT, user STRING, result STRING, tries BIGINT)
                  TIME time WATERMARK 1 min DEDUPLICATE BY user;";
    let program = format!("{stream} {RETRY}");
    cures((&program, ""), LOGINS, "take it out, if that is another event", (RETRY, ""))
        .blames(&["DEDUPLICATE BY user"])
        .says("e.csv:5 was dropped as a duplicate")
        .says("`logins` has dropped 1 duplicate");
    why_with(&program, LOGINS, "--event 5").blames(&["DEDUPLICATE BY user"]).says("has dropped e.csv:5");
    let cascade = program.replace("QUERY q", "QUERY p") + "; @name('q') select user from p";
    why(&cascade, LOGINS).says("upstream, p").blames(&["DEDUPLICATE BY user"; 2]);
    let once = "CREATE QUERY p SELECT a.result FROM logins a PATTERN a INTO results WATERMARK 0;
        CREATE QUERY q SELECT r.result FROM results r PATTERN r";
    why(once, &LOGINS.replace("10000", "5000")).blames(&["the WATERMARK of INTO results"]).says("e.csv:4 was dropped");
}

#[test]
fn names_until() {
    cures((RETRY, "--until 20000"), LOGINS, "--until 30000", (RETRY, "--until 30000"))
        .blames(&["--until"])
        .says("--until has left out the events after 20s");
    let dated = "time,user,result,tries\n2025-03-03 09:00:00,ann,failed,3\n2025-03-03 09:00:30,ann,ok,1\n";
    let later = "--until 2025-03-03T09:00:30Z";
    cures((RETRY, "--until 2025-03-03T09:00:10Z"), dated, later, (RETRY, later)).blames(&["--until"]);
    // A timeout that a later event would cancel is not waiting for the clock.
    let silence = "CREATE QUERY q SELECT a.user FROM logins a, logins x PATTERN a;!x
        WHERE a.result = 'failed' AND x.user = a.user WITHIN 1 min";
    assert!(!why_with(silence, LOGINS, "--until 20000").0.contains("at 0s"));
    let silence = &silence.replace("x.user = a.user", "x.tries = 9");
    cures((silence, "--until 20000"), LOGINS, "--until 60000", (silence, "--until 60000"));
}

#[test]
fn names_the_event_that_ended_a_per() {
    let reminder = "CREATE QUERY q SELECT a.user FROM logins a, logins b, logins c PATTERN Per(a, 8 sec, b)
        WHERE a.result = 'failed' AND b.result = 'ok' WITHIN 20 sec";
    let cure = "if no such event should count, narrow the conditions on b";
    let unused = reminder.replace(", logins c", "");
    cures((&unused, ""), LOGINS, cure, (&unused.replace("'ok'", "'ok' AND b.user = a.user"), ""))
        .blames(&["the event that ends Per(a, 8 sec, b)"])
        .says("stopped 2 matches, such as:\n  - b on e.csv:3 has ended it\n      a  e.csv:2 at 0s\n      b  e.csv:3 at 5s\n    cure");
    let inner = reminder.replace("WHERE", "WHERE c.user = 'cy' AND");
    for pattern in ["Per(a, 8 sec, b); c", "Seq(Per(a, 8 sec, b), c)", "c & Per(a, 8 sec, b)"] {
        why(&inner.replace("Per(a, 8 sec, b)", pattern), LOGINS).blames(&["the event that ends Per(a, 8 sec, b)"]);
    }
    for end in ["b | c", "b; c"] {
        let rule = inner.replace("8 sec, b", &format!("15 sec, {end}"));
        why(&rule, LOGINS).blames(&[&format!("the event that ends Per(a, 15 sec, {end})")]).says("on e.csv:3");
    }
    why(&unused.replace("8 sec", "40 sec").replace("20 sec", "1 min"), LOGINS)
        .blames(&["the event that ends Per(a, 40 sec, b)"])
        .says("the row is due only with --until +10sec");
}

#[test]
fn a_wider_limit_is_just_wide_enough() {
    replacing(&RETRY.replace("1 min", "20 sec"), LOGINS, "WITHIN 20 sec", "WITHIN 30 sec");
    let delayed = RETRY.replace("a;b", "Rel(a;b, 1 sec)").replace("1 min", "20 sec");
    replacing(&delayed, &format!("{LOGINS}90000,dee,ok,1\n"), "WITHIN 20 sec", "WITHIN 30 sec");
    let list = "CREATE QUERY q SELECT b.user FROM logins k, logins b PATTERN k^+;b WHERE k.user = b.user WITHIN 20 sec";
    replacing(list, LOGINS, "WITHIN 20 sec", "WITHIN 30 sec").says("these span 30 sec");
    // Esper's limits end just before the time that they name.
    for (statement, name) in [
        ("select user from logins#time(30 sec) group by user having count(*) = 2", "#time"),
        (
            "select a.user from pattern [every a=logins -> logins(user = a.user) where timer:within(30 sec)]",
            "timer:within",
        ),
    ] {
        let program = format!("@name('q') {statement}");
        replacing(&program, LOGINS, &format!("{name}(30 sec)"), &format!("{name}(31 sec)"));
    }
    let join = "@name('q') select a.user from logins(tries = 3)#time(30 sec) a, logins(tries = 1)#time(30 sec) b
        where a.user = b.user";
    cures((join, ""), LOGINS, "#time(31 sec) for a", (&join.replacen("30 sec", "31 sec", 1), ""))
        .blames(&["#time(30 sec) for a"])
        .says("these span 30 sec, and it must be less");
}

#[test]
fn a_cure_says_what_else_its_row_needs() {
    let open = RETRY.replace("b PATTERN a;b", "b, logins x PATTERN a;b;!x").replace("1 min", "20 sec");
    let (open, wider) = (open.replace("WHERE", "WHERE x.tries = 9 AND"), "WITHIN 30 sec");
    replacing(&open, LOGINS, "WITHIN 20 sec", wider);
    let rule = |pattern| {
        format!(
            "CREATE QUERY q SELECT a.user FROM logins a, logins x PATTERN {pattern} WHERE a.user = 'cy' WITHIN 1 min"
        )
    };
    let cure = "if no such event should count, narrow the conditions on x; the row is due only with --until +40sec";
    let narrowed = rule("a;!x").replace("WHERE", "WHERE x.user = 'cy' AND");
    cures((&rule("a;!x"), ""), LOGINS, cure, (&narrowed, "--until +40sec")).blames(&["the negated event in !x"]);
    why(&rule("!x;a"), LOGINS).says("on x; it also needs input that begins by -50s");

    let (events, short) = (LOGINS.replace("5000,bob,ok,1", "5000,cy,failed,3"), RETRY.replace("1 min", "20 sec"));
    for (clause, name) in [("BATCHMODE", "BATCHMODE"), ("THROTTLE 1 min", "THROTTLE")] {
        why(&format!("{short} {clause}"), &events).says(&format!("cure: {wider}; {name} may still hold it back"));
        replacing(&format!("{short} {clause}"), LOGINS, "WITHIN 20 sec", wider);
    }
    why(&format!("{RETRY} BATCHMODE THROTTLE 1 min"), &events)
        .says("take BATCHMODE out; THROTTLE may still hold it back");
}

#[test]
fn names_a_condition() {
    insta::assert_snapshot!(why(&RETRY.replace(">= 3", ">= 4"), LOGINS).0, @"
    q: 0 rows
      4 events of `logins` for a
      1   passed a.result = 'failed'
      0   passed a.tries >= 4  (e.csv:2: a.tries is 3)
      4 events of `logins` for b
      3   passed b.result = 'ok'

    the condition a.tries >= 4 (p.epl:2) stopped 1 match:
      - a.tries is 3
          a  e.csv:2 at 0s
          b  e.csv:5 at 30s
        cure: loosen the condition
    ");
    why(&RETRY.replace("'failed'", "'Failed'"), LOGINS)
        .blames(&["the condition a.result = 'Failed'"])
        .says("differ only in case");
    why(&RETRY.replace("a.tries >= 3", "b.tries > a.tries"), LOGINS)
        .blames(&["the condition b.tries > a.tries"])
        .says("b.tries is 1 and a.tries is 3")
        .says("0 of 1 would-be match passed b.tries > a.tries");
    why(RETRY, &LOGINS.replace("30000,ann", "30000,Ann"))
        .blames(&["the condition a.user = b.user"])
        .says("a.user is 'ann' and b.user is 'Ann'");
    let linked = RETRY
        .replace("b PATTERN a;b", "b, logins x PATTERN a;!x;b")
        .replace("a.user = b.user", "a.user = x.user AND x.user = b.user");
    why(&linked, &LOGINS.replace("30000,ann", "30000,Ann"))
        .blames(&["the condition x.user = b.user"])
        .says("a.user is 'ann' and b.user is 'Ann'");
    let partitioned = RETRY.replace("PATTERN", "PARTITION BY user PATTERN").replace("a.user = b.user AND", "");
    why(&partitioned, &LOGINS.replace("30000,ann", "30000,")).blames(&["PARTITION BY user"]).says("b.user is null");
    let run = "CREATE QUERY q SELECT count(*) AS n FROM logins k PARTITION BY user PATTERN Cou(k, 2) WITHIN 1 min";
    why(run, "time,user\n0,ann\n1,Ann\n")
        .blames(&["PARTITION BY user"])
        .says("one k.user is 'Ann' and another is 'ann'");
}

#[test]
fn names_within() {
    why(&RETRY.replace("1 min", "20 sec"), LOGINS).blames(&["WITHIN 20 sec"]).says("cure: WITHIN 30 sec");
    why(&RETRY.replace("1 min", "60"), LOGINS).blames(&["WITHIN 60"]).says("b  e.csv:5 at 30s");
    // Such a query is planned away, and its own plan reads no field.
    let lengthy = "_start_time_,_end_time_,user,result,tries\n0,5,ann,failed,3\n10,20,ann,ok,1\n";
    why(&RETRY.replace("1 min", "0"), lengthy).blames(&["WITHIN 0"]).says("cure: WITHIN 20 ms");
    let upstream =
        RETRY.replace("1 min", "0").replace("QUERY q", "QUERY p") + "; CREATE QUERY q SELECT * FROM p PATTERN p";
    why(&upstream, LOGINS).blames(&["WITHIN 0"]);
    why(&RETRY.replace("1 min", "0"), LOGINS).blames(&["WITHIN 0"]).says("cure: WITHIN 30 sec");
}

#[test]
fn names_a_negated_event() {
    let rule = |pattern| RETRY.replace("b PATTERN a;b", &format!("b, logins x PATTERN {pattern}"));
    for pattern in ["a;!x;b", "Not(a, x, b)"] {
        let title = format!("the negated event in {}", if pattern.len() == 6 { "!x" } else { pattern });
        why(&rule(pattern), LOGINS).blames(&[&title]).says("x on e.csv:3 came where none may");
    }
    let either = rule("a;!(x|y);b")
        .replace("x PATTERN", "x, logins y PATTERN")
        .replace("WHERE", "WHERE x.tries = 9 AND y.user = 'cy' AND");
    why(&either, LOGINS).blames(&["the negated event in !(x|y)"]).says("on e.csv:4 came");
}

#[test]
fn names_a_tie() {
    why(RETRY, &LOGINS.replace("30000,", "0,")).blames(&["a tie in time"]).says("cure: ORDERED");
    let reversed = "time,user,result,tries\n0,ann,ok,1\n0,ann,failed,3\n";
    why(&format!("{RETRY} ORDERED"), reversed).blames(&["a tie in time"]).says("cure: EXTENDED");
    why(RETRY, reversed).blames(&["a tie in time"]).says("cure: EXTENDED");
}

#[test]
fn names_batchmode_and_throttle() {
    let two_users = LOGINS.replace("5000,bob,ok,1", "5000,cy,failed,3");
    why(&format!("{RETRY} BATCHMODE"), &two_users)
        .says("q: 1 row")
        .blames(&["BATCHMODE"])
        .says("it overlaps the row of e.csv:3, 4, which ends at 10s")
        .says("add PARTITION BY");
    why(&format!("{RETRY} THROTTLE 1 min"), &two_users).blames(&["THROTTLE"]).says("b  e.csv:5 at 30s");
}

#[test]
fn names_lateness() {
    let sandbox = Sandbox::with(&[("p.epl", RETRY)]);
    let events = "time,user,result,tries\n5000,bob,ok,1\n0,ann,failed,3\n30000,ann,ok,1\n";
    let run = |options| sandbox.epl_live(&format!("run @p.epl -i PIPE --why q {options}"), events);
    let late = Report::of(&run("--lateness 1sec").exits(Status::RowsRejected).stdout);
    late.blames(&["lateness"]).says(":3 came 5 sec behind").says("cure: --lateness 5sec");
    Report::of(&run("--lateness 5sec").exits(Status::Success).stdout).says("q: 1 row");

    // The row that is shown is 4 sec late, but it is the second of its window only with the one that is 5 sec late.
    sandbox.write("p.epl", "@name('q') select user from logins having count(*) = 2 and user = 'cy'");
    let events = "time,user\n5000,bob\n0,ann\n1000,cy\n";
    let run = |options| sandbox.epl_live(&format!("run @p.epl -i PIPE --why q {options}"), events).stdout;
    Report::of(&run("--lateness 1sec")).says("cure: --lateness 5sec");
    Report::of(&run("--lateness 5sec")).says("q: 1 row");
}

#[test]
fn names_the_ends_of_the_input() {
    let open = |pattern| {
        format!(
            "CREATE QUERY q SELECT a.user FROM logins a, logins x PATTERN {pattern} WHERE a.result = 'failed' AND x.tries > 5 WITHIN 1 min"
        )
    };
    why(&open("a;!x"), LOGINS).blames(&["the end of the input"]).says("cure: --until +30sec");
    why_with(&open("a;!x"), LOGINS, "--until +30sec").says("q: 1 row");
    let chain = "CREATE QUERY placed SELECT a.user FROM logins a PATTERN a WHERE a.user = 'cy' INTO due DELAY 30 sec;
        CREATE QUERY q SELECT d.user FROM due d, logins k PATTERN d;k^* WITHIN 1 min";
    why(chain, LOGINS).blames(&["the end of the input"]).says("cure: --until +70sec");
    why(&open("!x;a"), LOGINS).blames(&["the start of the input"]);
}

#[test]
fn explains_lists_and_windows() {
    let list = |pattern, test| {
        format!(
            "CREATE QUERY q SELECT count(*) AS n FROM logins a, logins k, logins b PATTERN {pattern} WHERE a.result = 'failed' AND b._end_time_ = 30000 AND {test} WITHIN 1 min"
        )
    };
    why(&list("a;k^3;b", "true"), LOGINS).blames(&["the length of the list in k^3"]).says("has 2 of the events");
    why(&list("a;k^+;b", "k.user <> 'cy' AND count(*) > 1"), LOGINS)
        .blames(&["the condition count(*) > 1"])
        .says("count(*) is 1")
        .says("the condition k.user <> 'cy' (p.epl:1) stopped 1");
    let window = "CREATE TIMER t EVERY 20 sec; CREATE QUERY q SELECT k.user FROM t opens, logins k, t closes
        PATTERN opens;k^+;closes GROUP BY k.user WHERE sum(k.tries) > 3 WITHIN 20 sec ORDERED";
    why_with(window, LOGINS, "--until +10sec")
        .blames(&["the condition sum(k.tries) > 3"])
        .says("sum(k.tries) is 3, in the group 'ann'");
}

#[test]
fn explains_composite_operators() {
    let rule = |pattern| RETRY.replace("a;b", pattern);
    why(&rule("Tcs(a, b, 1 sec, 10 sec)"), LOGINS).blames(&["the operator Tcs(a, b, 1 sec, 10 sec)"]).says("is 30000");
    why(&rule("Sim(1 sec, a, b)"), LOGINS).blames(&["the operator Sim(1 sec, a, b)"]);
    why(&rule("Seq(a, b)").replace(">= 3", ">= 4"), LOGINS).blames(&["the condition a.tries >= 4"]);
    let run = "CREATE QUERY q SELECT count(*) AS n FROM logins k PATTERN Cou(k, 3) WHERE k.result = 'ok' WITHIN 20 sec";
    why(run, LOGINS).says("WITHIN 20 sec (p.epl:1) stopped 1").says("k  e.csv:3, 4, 5 at 5s..30s");
}

#[test]
fn follows_a_cascade_to_the_query_that_gave_nothing() {
    let program = format!(
        "{} INTO retries; CREATE QUERY q SELECT r.user FROM retries r PATTERN r WHERE r.user = 'Ann'",
        RETRY.replace("QUERY q", "QUERY retry")
    );
    why(&program.replace("1 min", "20 sec"), LOGINS).says("upstream, retry: 0 rows").blames(&["WITHIN 20 sec"]);
    why(&program, LOGINS).blames(&["the condition r.user = 'Ann'"]).says("r  e.csv:2, 5 at 0s..30s");
}

#[test]
fn names_an_expression_that_failed() {
    why(&RETRY.replace("SELECT a.user", "SELECT cast(a.user AS BIGINT) AS id"), LOGINS).blames(&["an error"]);
}

#[test]
fn explains_esper_statements() {
    let pattern = |rest: &str| {
        format!("@name('q') select a.user as user from pattern [every a=logins(result = 'failed') -> {rest}]")
    };
    why(&pattern("b=logins(user = a.user, tries > 1)"), LOGINS).blames(&["the condition tries > 1"]).says("tries is 1");
    why(&pattern("logins(user = a.user) where timer:within(30 sec)"), LOGINS)
        .blames(&["timer:within(30 sec)"])
        .says("the wait was 30 sec, and it must be less");
    why(&pattern("timer:interval(20 sec) and not logins(user = 'cy')"), LOGINS)
        .blames(&["the negated event in not logins(user = 'cy')"])
        .says("logins on e.csv:4 came");
    why(&(pattern("b=logins(user = a.user)") + " where b.tries >= 2"), LOGINS).blames(&["the condition b.tries >= 2"]);
    why("@name('q') select user, sum(tries) from logins#time(20 sec) group by user having sum(tries) > 3", LOGINS)
        .blames(&["the condition sum(tries) > 3", "#time(20 sec)"])
        .says("sum(tries) is 3, in the group 'ann'");
    why("@name('q') select count(*) from logins(tries > 3)#length(2)", LOGINS)
        .blames(&["the condition tries > 3"])
        .says("tries is 3");
    let rows = "@name('q') select * from logins match_recognize (measures A.user as user pattern (A B) define A as A.tries > 3)";
    why(rows, LOGINS).blames(&["the condition A.tries > 3"]);
}

#[test]
fn names_the_key_and_the_filter_of_a_context() {
    let in_context =
        |part, statement| format!("create context c partition by {part}; @name('q') context c {statement}");
    let retry = "select context.key1 from pattern [every a=logins(result = 'failed') -> b=logins(tries = 1)]";
    let events = "time,user,result,tries\n0,ann,failed,3\n30000,Ann,ok,1\n";
    why(&in_context("user from logins", retry), events)
        .blames(&["partition by user"])
        .says("a.user is 'ann' and b.user is 'Ann'")
        .says("differ only in case");
    why(&in_context("user from logins", "select count(*) from logins#time(1 min) having count(*) = 2"), events)
        .blames(&["partition by user", "the condition count(*) = 2"])
        .says("one user is 'Ann' and another is 'ann'");
    // The events of other users are no near miss of a rule that fires.
    why(&in_context("user from logins", retry), LOGINS).says("q: 1 row").blames(&[]);
    why(&in_context("user from logins(tries > 3)", "select user from logins"), LOGINS)
        .blames(&["the condition tries > 3"])
        .says("0   passed tries > 3");
    let rows = "@name('q') select * from logins match_recognize (partition by user measures A.user as u pattern (A B))";
    why(rows, events).blames(&["partition by user"]);
}

#[test]
fn names_a_batch_that_has_not_filled() {
    let batch = |window| format!("@name('q') select count(*) from logins{window}");
    why(&batch("#length_batch(5)"), LOGINS).blames(&["#length_batch(5)"]).says(
        "the batch has 4 of its 5 events\n      events  e.csv:2, 3, 4, 5 at 0s..30s\n    cure: 1 more event would",
    );
    why(&batch("#length_batch(5)"), &format!("{LOGINS}40000,dee,ok,1\n")).says("q: 1 row").blames(&[]);
    why(&batch("#length_batch(3)"), LOGINS).says("has 1 of its 3 events\n      events  e.csv:5 at");
    why(&batch("#groupwin(user)#length_batch(3)"), LOGINS)
        .says("stopped 3")
        .says("2 of its 3 events, in the group 'ann'");
    let keyed = format!("create context c partition by result from logins; {}", batch("#length_batch(3)"));
    why(&keyed.replace("select", "context c select"), LOGINS).says("1 of its 3 events, in the group 'failed'");
    // A batch that has filled is not waiting, although it gave no row.
    why(&batch("#length_batch(4) having count(*) > 4"), LOGINS).blames(&["the condition count(*) > 4"]);
    let timed = batch("#time_batch(1 min)");
    cures((&timed, ""), LOGINS, "--until +30sec", (&timed, "--until +30sec"));
}

#[test]
fn names_every() {
    let pattern = |text| format!("@name('q') select a.user from pattern [{text}]");
    let events = LOGINS.replace("0,ann,failed", "0,dee,failed").replace("5000,bob,ok", "5000,ann,failed");
    replacing(&pattern("a=logins -> b=logins(user = a.user, result = 'ok')"), &events, "a=logins", "every a=logins")
        .says("the lack of `every` before a=logins (p.epl:1) stopped 1 match");
    let both = "a=logins(result = 'failed') and logins(result = 'ok')";
    replacing(&pattern(both), &format!("{events}40000,dee,failed,1\n"), both, &format!("every ({both})"));
    let whole = pattern("every (a=logins(result = 'failed') -> b=logins(user = a.user))");
    let cure = "use `every` on the first step alone, as in `every A -> B`";
    cures((&whole, ""), &events, cure, (&whole.replace("every (a", "(every a"), ""));
    why(&pattern("every-distinct(a.result) a=logins"), LOGINS).says("its key had been seen before");
}

#[test]
fn names_the_other_clauses_of_esper() {
    let why = |statement: &str, events: &str| why(&format!("@name('q') select {statement}"), events);
    let join = "a.user from logins(tries = 3)#keepall a inner join logins(tries = 1)#keepall b on a.user = b.user";
    why(join, &LOGINS.replace("30000,ann", "30000,Ann")).says("a.user is 'ann' and b.user is 'Ann'");
    let short = "@name('q') select user from logins#length(2) group by user having count(*) = 2";
    cures((short, ""), LOGINS, "a window such as #length(100)", (&short.replace("(2)", "(100)"), ""));
    assert!(!why("user from logins where user is null", LOGINS).0.contains("null passes no comparison"));
    why("user from logins#firstunique(user)", LOGINS).blames(&["#firstunique(user)"]).says("e.csv:5");
    why("a[0].user from pattern [every [5] a=logins]", LOGINS).says("the run is one event short");
    why("a.user from pattern [(every a=logins) while (a.tries = 1)]", LOGINS).blames(&["the condition a.tries = 1"]);
    why("user from logins output every 9 events", LOGINS).blames(&["`output`"]);
    why("user from logins output every 3 events", LOGINS).says("without `output`, it has 4 rows");
    let periodic = "@name('q') select user from logins output last every 1 min";
    let Report(waiting) = cures((periodic, ""), LOGINS, "--until +30sec", (periodic, "--until +30sec"));
    assert_eq!(waiting.lines().find(|line| line.contains("cure:")).map(str::trim), Some("cure: --until +30sec"));
    why("rstream user from logins#length(9)", LOGINS).says("cure: take `rstream` out");
}

#[test]
fn of_remote_causes_only_the_nearest_is_the_answer() {
    let reversed = "time,user,result,tries\n0,ann,ok,1\n1000,ann,failed,3\n2000,bob,ok,1\n";
    why(RETRY, reversed).blames(&["the order of a;b"]).says("further from a match:\n  the condition a.user = b.user");
    why(RETRY, &LOGINS.replace("30000,ann", "30000,dee")).says("none of these misses is near");
}

#[test]
fn looks_at_one_event() {
    let events = format!("{LOGINS}100000,dee,failed,2\n101000,dee,ok,1\n200000,eve,failed,3\n290000,eve,ok,1\n");
    why_with(RETRY, &events, "--event 6")
        .says("e.csv:6 is in 0 rows")
        .says("as a, it fails a.tries >= 3: a.tries is 2")
        .blames(&["the condition a.tries >= 3"]);
    why_with(RETRY, &events, "--event 9").blames(&["WITHIN 1 min"]);
    why_with(RETRY, &events, "--event 2").says("e.csv:2 is in 1 row").blames(&[]);
    why_with(RETRY, &events, "--event 99").says("e.csv:99 is no event");
}

#[test]
fn gives_up_on_a_relaxed_query_that_explodes() {
    let events: String = (0..1500).map(|at| format!("{at},u{at},failed,3\n{at},v{at},ok,1\n")).collect();
    let sandbox = Sandbox::with(&[("p.epl", RETRY), ("e.csv", &format!("time,user,result,tries\n{events}"))]);
    let report = Report::of(&sandbox.epl("run @p.epl -i @e.csv --why q").exits(Status::Success).stdout);
    report.says("a.user = b.user (p.epl:2) stopped at least").says("there is too much to try");
}

#[test]
fn gives_up_on_listing_what_batchmode_has_dropped() {
    let events: String = (0..2000).map(|at| format!("{at},1\n")).collect();
    let dense = "CREATE QUERY q SELECT a.n FROM s a, s b, s c PATTERN a;b;c WITHIN 1 min BATCHMODE";
    let sandbox = Sandbox::with(&[("p.epl", dense), ("e.csv", &format!("time,n\n{events}"))]);
    let report = Report::of(&sandbox.epl("run @p.epl -i @e.csv --why q").exits(Status::Success).stdout);
    report.says("q: 999 rows").blames(&["BATCHMODE"]).says("there are too many matches to list");
}

#[test]
fn says_when_a_stream_has_had_no_event() {
    why(
        &RETRY.replace("logins b", "others b"),
        r#"{"_stream_":"logins","time":0,"user":"ann","result":"ok","tries":1}"#,
    )
    .blames(&[])
    .says("`others` had no events");
}

#[test]
fn a_stream_whose_events_all_lie_after_until_is_not_said_to_lack_a_file() {
    let report = why_with(RETRY, &LOGINS.replace("\n0,", "\n1000,"), "--until 5").says("--until has left out");
    assert!(!report.0.contains("had no events"), "{}", report.0);
}

#[test]
fn refuses_what_it_cannot_do() {
    let sandbox = Sandbox::with(&[("p.epl", RETRY), ("e.csv", LOGINS)]);
    let run = |options| sandbox.epl(&format!("run @p.epl -i @e.csv {options}")).exits(Status::Usage);
    run("--why p").says("the program has no query `p`");
    run("--why q -o @rows.jsonl").says("cannot be used with");
    run("--why q --event other.csv:2").says("such as e.csv:12");
}

#[test]
fn leaves_out_the_values_of_another_branch() {
    let either = "CREATE QUERY q SELECT a.user FROM logins a, logins b, logins c PATTERN a;(b|c)
        WHERE a.result = 'failed' AND c.tries = 7 AND (b.tries > 1 OR c.tries > 1) WITHIN 6 sec";
    why(either, LOGINS).says("- b.tries is 1\n");
}

#[test]
fn every_clause_of_the_conformance_cases_and_of_random_programs_can_be_relaxed() {
    let mut faults = Vec::new();
    for case in Case::all().into_iter().step_by(20).chain(seeds(40).filter_map(random_case)) {
        let Some(query) = case.expect.last().and_then(|row| row["_query_"].as_str()) else { continue };
        let sandbox = Sandbox::with(&[("p.epl", &case.program), ("e.jsonl", &json_lines(&case.events))]);
        let until = case.until.map(|until| format!("--until {until}")).unwrap_or_default();
        let finished = sandbox.epl(&format!("run @p.epl -i @e.jsonl --why {query} {until}")).exits(Status::Success);
        let rows = case.expect.iter().filter(|row| row["_query_"] == query).count();
        let report = finished.stdout;
        if !report.starts_with(&format!("{query}: {rows} row"))
            || report.contains("was not tried")
            || report.contains("an error")
        {
            faults.push(format!("{}:\n{}\n{report}", case.name, case.program));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
