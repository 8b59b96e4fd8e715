//! Living in someone else's dataflow.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use timely_epl::timely::dataflow::operators::vec::Map;
use timely_epl::timely::dataflow::operators::{Concat, Enter, Input, Leave, Probe};
use timely_epl::timely::logging::{TimelyEvent, TimelyEventBuilder};
use timely_epl::{Epl, Pace, Row, TimeUnit, timely};

use crate::host::*;

#[test]
fn programs_share_a_dataflow_inside_regions_and_feed_each_other() {
    let events = stamped([event(1, "a", 1), event(2, "a", 2), event(3, "a", 3), event(20, "b", 0)]);
    let rows = Host::all(&events, |e| {
        let outer = e.scope();
        let rises = outer.region_named("Rises", |region| {
            let mut outputs = e.clone().enter(region).epl(&plan(QUERIES[1]), "e", millis()).run().unwrap();
            outputs.rows::<Row>("q").unwrap().leave(outer)
        });
        let last_rise =
            rises.epl(&plan(QUERIES[2]), "e", millis()).until(timely_epl::Until::Time(20_000)).run().unwrap();
        text(last_rise).concat(text(e.epl(&plan(QUERIES[6]), "e", millis()).run().unwrap()))
    });
    assert_eq!(rows.iter().map(|row| row.0).collect::<Vec<_>>(), [2, 7]);
}

#[test]
fn a_pending_timer_holds_no_probe_back() {
    timely::execute_directly(|worker| {
        let (rows, plan) = (Rc::new(RefCell::new(Vec::new())), plan(QUERIES[2]));
        let (mut input, probe) = worker.dataflow::<Duration, _, _>(|scope| {
            let ((input, events), rows) = (scope.new_input::<Vec<Event>>(), rows.clone());
            let quiet = events.epl(&plan, "e", Pace::watermarks()).run().unwrap().rows::<Row>("q").unwrap();
            (input, watch(quiet, move |time, _| rows.borrow_mut().push(*time)).probe().0)
        });
        input.send(event(0, "a", 0));
        for (now, fired) in [(1, 0), (4000, 0), (4001, 1)] {
            input.advance_to(Duration::from_micros(now));
            worker.step_while(|| probe.less_than(input.time()));
            assert_eq!(*rows.borrow(), vec![Duration::from_millis(4); fired]);
        }
    });
}

#[test]
fn epochs_can_be_of_any_ordered_type_and_operators_are_named() {
    timely::execute_directly(|worker| {
        let (names, rows) = (Rc::new(RefCell::new(Vec::new())), Rc::new(RefCell::new(Vec::new())));
        let logged = names.clone();
        worker.log_register().unwrap().insert::<TimelyEventBuilder, _>("timely", move |_, events| {
            for (_, event) in events.iter().flatten() {
                if let TimelyEvent::Operates(operator) = event {
                    logged.borrow_mut().push(operator.name.clone());
                }
            }
        });
        let mut input = worker.dataflow::<u8, _, _>(|scope| {
            let ((input, events), rows) = (scope.new_input::<Vec<Event>>(), rows.clone());
            scope.scoped::<(u8, u32), _, _>("Pairs", |inner| {
                let builder = events.enter(inner).epl(&plan(QUERIES[1]), "e", Pace::epochs(0));
                let mut outputs = builder.time_field("ts", TimeUnit::Microseconds).run().unwrap();
                outputs.rows::<(String, i64)>("q").unwrap().map(move |row| rows.borrow_mut().push(row));
            });
            input
        });
        input.send_batch(&mut vec![event(2, "a", 2), event(1, "a", 1)]);
        drop(input);
        while worker.step() {}
        worker.log_register().unwrap().flush();
        assert_eq!(*rows.borrow(), [("a".to_owned(), 2)]);
        assert!(["EplScan", "EplStage1", "EplRows(q)"].iter().all(|name| names.borrow().contains(&name.to_string())));
    });
}

#[test]
fn a_plan_is_the_same_at_every_compilation() {
    let forms = |query| {
        let plan = plan(query);
        (plan.to_string(), serde_json::to_string(&plan).unwrap(), plan.dot().to_string())
    };
    QUERIES.into_iter().for_each(|query| assert_eq!(forms(query), forms(query)));
    let odd = "CREATE TABLE caps (id STRING, v BIGINT) KEY id;
        CREATE QUERY `\"&lt;\\` SELECT a.v FROM e a, e b PATTERN a;b WHERE a.id = b.id AND b.v > caps[b.id].v WITHIN 5";
    insta::assert_snapshot!(format!("{}\n{}", plan(odd), plan(odd).dot()));
}

#[test]
fn a_wrong_use_of_a_table_is_explained() {
    let said = [
        "SELECT caps[a.id] FROM e a PATTERN a",
        "SELECT caps[a.id].top FROM e a PATTERN a",
        "SELECT caps[1].v FROM e a PATTERN a",
        "SELECT caps[concat(a.id, b.id)].v FROM e a, e b PATTERN a;b WITHIN 1",
        "SELECT a.v FROM caps a PATTERN a",
        "select caps[id].v from e",
    ]
    .map(|query| {
        timely_epl::compile(&format!("CREATE TABLE caps (id STRING, v BIGINT) KEY id;\n{query}"))
            .unwrap_err()
            .to_string()
    });
    insta::assert_snapshot!(said.join("\n\n"));
}
