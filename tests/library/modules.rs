//! Sources that are compiled together, and come and go one at a time.

use epl_compiler::{Diagnostics, Options, Source, compile_with};

fn queries(sources: &[(&str, &str)]) -> Result<Vec<(String, usize)>, Diagnostics> {
    let sources = sources.iter().map(|&(name, text)| Source::new(name, text)).collect();
    let plan = compile_with(sources, &Options { has_modules: true, ..Options::default() })?.plan;
    Ok(plan.queries.iter().map(|query| (query.name.clone(), query.source)).collect())
}

#[test]
fn a_query_with_no_name_takes_that_of_its_source() {
    let model = "<GraphModelData><SODSQLs>SELECT a.x FROM s a PATTERN a</SODSQLs></GraphModelData>";
    let esper = "select x from s; insert into t select x from s; insert into t select x from u; select x from t; \
                 @name('esper.3') select x from t";
    let found = queries(&[("model", model), ("esper", esper)]).unwrap();
    let expected = [("model", 0), ("esper", 1), ("t", 1), ("esper.2", 1), ("esper.4", 1), ("esper.3", 1)];
    assert_eq!(found, expected.map(|(name, source)| (name.to_owned(), source)));
}

#[test]
fn a_declaration_may_be_repeated_only_in_the_same_words_and_by_another_source() {
    let declared = "CREATE STREAM s (x BIGINT); CREATE FUNCTION f(x) AS x + 1; CREATE TIMER t EVERY 5;";
    assert!(queries(&[("a", declared), ("b", &declared.to_lowercase())]).is_ok());
    for (a, b) in [(declared, "CREATE STREAM s (x DOUBLE)"), ("", &declared.repeat(2))] {
        assert!(queries(&[("a", a), ("b", b)]).unwrap_err().to_string().contains("`s` is defined twice"));
    }
}
