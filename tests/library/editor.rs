//! What an editor is told of a program, and the edits that it can ask for.

use epl_compiler::Options;
use epl_compiler::editor::*;
use itertools::Itertools;

fn edited(text: &str, path: &[usize], change: Edit) -> Result<String, String> {
    edit(text, &Default::default(), 0, path, &change).map(|edited| edited.text)
}

fn query(pattern: &str) -> String {
    format!("SELECT * FROM s a, s b, s c PATTERN {pattern} WITHIN 1 sec")
}

fn pattern_after(pattern: &str, path: &[usize], change: Edit) -> String {
    let text = edited(&query(pattern), path, change).unwrap();
    text.split_once("PATTERN ").unwrap().1.strip_suffix(" WITHIN 1 sec").unwrap().into()
}

fn add(operator: Option<&str>, is_before: bool) -> Edit {
    Edit::Add { stream: "s".into(), operator: operator.map(Into::into), is_before }
}

fn operator(name: &str, arguments: &[&str]) -> Edit {
    Edit::Operator { name: name.into(), arguments: arguments.iter().map(|&text| text.into()).collect() }
}

fn count(text: &str) -> Edit {
    Edit::Count(text.into())
}

#[test]
fn edits_write_just_the_parentheses_that_are_needed() {
    let cases: [(&str, &[usize], Edit, &str); 22] = [
        ("a;b;c", &[1], count("!"), "a;!b;c"),
        ("a; !b; c", &[1], count("^3"), "a; b^3; c"),
        ("a; (b)^+; c", &[1], count(""), "a; b; c"),
        ("a; b & c", &[0], count("^*"), "(a; b)^* & c"),
        ("a; !(b | c)", &[1], count(""), "a; (b | c)"),
        ("a; !(b^+); c", &[1], count(""), "a; b^+; c"),
        ("a; b | c", &[], operator(";", &[]), "(a; b); c"),
        ("(a | b); c", &[], operator("Tcs", &["1", "2 sec"]), "Tcs(a | b, c, 1, 2 sec)"),
        ("Per(a, 5 sec, b) & c", &[0], operator("|", &[]), "(a | b) & c"),
        ("a; b; c", &[], operator("Any", &[]), "Any(2, a, b, c)"),
        ("a; !b; c", &[1], operator("Cou", &["4"]), "a; !Cou(b, 4); c"),
        ("a; Rel(b | c, 5)", &[1], operator("", &[]), "a; (b | c)"),
        ("a; Tim(5)", &[1], operator("Tim", &["'0 * * * *'"]), "a; Tim('0 * * * *')"),
        ("a; b; c", &[0], add(None, false), "a; d; b; c"),
        ("a; b; c", &[], add(None, true), "d; a; b; c"),
        ("a; b; c", &[1], add(Some("|"), false), "a; (b | d); c"),
        ("Sim(1, a, b); c", &[0, 1], add(None, false), "Sim(1, a, b, d); c"),
        ("Not(a, b, c)", &[2], add(None, true), "Not(a, b, d; c)"),
        ("a; (b | c)", &[1, 0], Edit::Remove, "a; c"),
        ("Not(a, b, c)", &[1], Edit::Remove, "a; c"),
        ("a; Cou(b, 2); c", &[1, 0], Edit::Remove, "a; c"),
        ("a; !b; (c)", &[1], Edit::Move(2), "a; (c); !b"),
    ];
    for (before, path, change, after) in cases {
        assert_eq!(pattern_after(before, path, change.clone()), after, "{change:?} at {path:?} of {before}");
    }
}

const COMMENTED: &str = "-- 😀 top\nCREATE QUERY q\nSELECT a.id,  b.v AS v -- columns\nFROM s a, b:t\nPARTITION BY b.k\n\
    PATTERN a; -- then\n        b\nWHERE a.v > 1 -- big\n  AND b.v > a.v\nWITHIN 1 sec THROTTLE 1 sec BY a.id;\n\
    CREATE QUERY other SELECT a.id FROM s a PATTERN a";

#[test]
fn a_rename_reaches_every_clause_of_its_query_alone() {
    let text = edited(COMMENTED, &[0], Edit::Rename("最初".into())).unwrap();
    let (own, other) = COMMENTED.split_once("CREATE QUERY other").unwrap();
    let own = own.replace("a.", "最初.").replace("s a,", "s 最初,").replace("PATTERN a", "PATTERN 最初");
    assert_eq!(text, format!("{own}CREATE QUERY other{other}"));
    let renamed = edited("SELECT s.v FROM s PATTERN s", &[], Edit::Rename("where".into()));
    assert_eq!(renamed.unwrap(), r#"SELECT "where".v FROM s "where" PATTERN "where""#);
    assert_eq!(edited(COMMENTED, &[0], Edit::Rename("b".into())).unwrap_err(), "this query uses the name `b` already");
}

#[test]
fn a_step_takes_its_columns_and_conditions_with_it() {
    let Edited { text, dropped, .. } = edit(COMMENTED, &Default::default(), 0, &[1], &Edit::Remove).unwrap();
    let own = "SELECT a.id -- columns\nFROM s a\nPARTITION BY k\nPATTERN a -- then\nWHERE a.v > 1 -- big\nWITHIN";
    assert!(text.contains(own), "{text}");
    assert_eq!(dropped, ["b.v AS v", "b.v > a.v"]);
    let text = "SELECT a.v FROM s a, s b PATTERN(a;b)WHERE (a.v = 1 AND a.w = b.w) WITHIN 5";
    assert_eq!(edited(text, &[0], Edit::Remove).unwrap(), "SELECT * FROM s b PATTERN b WITHIN 5");
    for (before, after) in [("BY a.k", ""), ("BY a.k, b.k", " BY b.k"), ("BY w, v", " BY w")] {
        let text = format!("SELECT a.n AS v, b.w FROM s a, s b PATTERN a;b WITHIN 5 THROTTLE 9 {before}");
        let left = format!("SELECT b.w FROM s b PATTERN b WITHIN 5 THROTTLE 9{after}");
        assert_eq!(edited(&text, &[0], Edit::Remove).unwrap(), left);
    }
}

#[test]
fn a_second_step_leaves_a_query_that_compiles() {
    let text = "CREATE TABLE t (k INT, top INT) KEY k; SELECT v FROM s PATTERN s WHERE v > t[k].top";
    let text = edited(text, &[], add(None, false)).unwrap();
    assert!(text.ends_with("SELECT s.v FROM s, s a PATTERN s; a WHERE s.v > t[s.k].top WITHIN 1 min"), "{text}");
    epl_compiler::compile(&text).unwrap();
    let moved = edited("SELECT s.v FROM s PATTERN s", &[], Edit::Stream("web log".into()));
    assert_eq!(moved.unwrap(), r#"SELECT s.v FROM "web log" s PATTERN s"#);
}

#[test]
fn an_edit_that_would_not_parse_is_refused() {
    let refusal = |pattern, path, change| edited(&query(pattern), path, change).unwrap_err();
    assert_eq!(refusal("a; b", &[], operator("Tcs", &["5", "1"])), "the least distance is above the greatest");
    assert_eq!(refusal("a; b", &[], operator("Not", &[])), "`Not` does not take 2 operands");
    assert_eq!(refusal("Cou(a, 2)", &[0], Edit::Remove), "a pattern needs at least one step");
    assert_eq!(refusal("a; b", &[2], Edit::Remove), "the pattern has no such step");
    assert!(edited("select * from pattern [a=A]", &[], Edit::Remove).unwrap_err().starts_with("only a SODSQL"));
}

fn paths(drawing: &Drawing) -> Vec<Vec<usize>> {
    let below = |(at, operand)| paths(operand).into_iter().map(move |path| [vec![at], path].concat());
    [Vec::new()].into_iter().chain(drawing.operands.iter().enumerate().flat_map(below)).collect()
}

#[test]
fn every_edit_of_every_step_parses_and_keeps_every_comment() {
    let words = "SELECT a . v , count ( c . v ) FROM s a , b : s , s c , s AS d PATTERN ( a ; ! ( b ^ + ) ; \
        Cou ( ( c ) , 2 ) ) | Per ( a , 1 sec , ( d & a ) ^ 2 ) & Tim ( 5 ) GROUP BY c . v WHERE a . v = b . v AND d . v > 1";
    let comments = |text: &str| text.split('#').skip(1).map(|rest| rest[..3].to_owned()).sorted().collect::<Vec<_>>();
    for (open, close) in [("-- ", "\n"), ("/* ", " */")] {
        let text = words.split(' ').enumerate().map(|(at, word)| format!("{word} {open}#{at:03}{close}")).join(" ");
        let root = describe(&text, &Options::default()).queries.remove(0).drawing;
        for path in paths(&root) {
            let step = path.iter().fold(&root, |step, &at| &step.operands[at]);
            let mut changes = vec![count("!"), count("^2"), count("")];
            changes.extend([None, Some(";"), Some("&"), Some("|")].map(|joint| add(joint, path.len() % 2 == 0)));
            changes.extend(step.choices.iter().map(|choice| operator(choice.name, &[])));
            changes.extend(path.last().map(|_| Edit::Remove));
            changes.extend(path.last().filter(|&&at| at > 0).map(|at| Edit::Move(at - 1)));
            changes.extend((step.shape == Shape::Event).then(|| Edit::Rename("z".into())));
            for change in changes {
                let new =
                    edited(&text, &path, change.clone()).unwrap_or_else(|why| panic!("{change:?} {path:?}: {why}"));
                assert_eq!(comments(&new), comments(&text), "{change:?} at {path:?}");
            }
        }
    }
}

#[test]
fn places_count_units_of_utf_16() {
    let text = "/* é😀 */ SELECT '😀', 甲.v FROM s 甲 PATTERN 甲; !乙 WITHIN 5 sec";
    let units: Vec<u16> = text.encode_utf16().collect();
    let at = |[start, end]: Place| String::from_utf16(&units[start..end]).unwrap();
    let Description { colours, queries, .. } = describe(text, &Options::default());
    let of = |wanted| colours.iter().filter(|entry| entry.1 == wanted).map(|entry| at(entry.0)).join(" ");
    assert_eq!(of(Colour::Keyword), "SELECT FROM PATTERN WITHIN");
    assert_eq!(
        [Colour::Comment, Colour::Text, Colour::Alias, Colour::Number].map(of),
        ["/* é😀 */ ", "'😀'", "甲 甲 甲", "5 sec"]
    );
    assert_eq!(at(queries[0].drawing.operands[1].place.unwrap()), "!乙");
    assert_eq!(at(epl_compiler::compile(text).unwrap_err().remarks()[0].place.unwrap()), "乙");
}

#[test]
fn the_model_is_known_although_a_statement_is_broken() {
    let text = "CREATE TABLE t (k INT, top INT) KEY k; CREATE TIMER tick EVERY 1 sec;
        CREATE QUERY one SELECT a.v FROM s a PATTERN a WHERE a.v > t[a.k].top INTO high;
        CREATE QUERY broken SELECT FROM;
        select * from pattern [every a=high -> (b=one(v > 1) where timer:within(1 sec))]";
    let description = describe(text, &Options::default());
    let Graph { boxes, arrows, .. } = description.graph();
    let mut arrows = arrows.iter().map(|&((from, to), _)| format!("{} {}", boxes[from].1, boxes[to].1));
    assert_eq!(arrows.join(", "), "s one, t one, high q2, one q2, one high");
    let Description { streams, queries, .. } = description;
    assert_eq!(streams.iter().filter(|stream| stream.is_table || stream.ticks.is_some()).count(), 2);
    let labels = queries[1].drawing.operands.iter().map(|step| (&*step.label, &*step.operands[0].caption));
    assert_eq!(labels.collect::<Vec<_>>(), [("every", "high"), ("where timer:within(1 sec)", "one(v > 1)")]);
}
