//! An example: a source and a sink of one's own, each of which keeps its place so that a row is handled exactly once.

use std::io;
use std::sync::{Arc, Mutex};

use epl_cli::{Embedded, Status};
use epl_connectors::{Inbox, Refusal, Row, RowPlace, Sink, Source};

/// Readings that can be fetched again from any index, as from a table or a queue.
struct Thermometer(Vec<u8>);

impl Source for Thermometer {
    fn run(self: Box<Self>, inbox: Inbox) -> io::Result<()> {
        let lane = inbox.lane("boiler")?;
        let next = lane.position().map_or(Ok(0), |position| serde_json::from_slice(&position))?;
        for (index, degrees) in self.0.iter().enumerate().skip(next) {
            let event = format!("{{\"ts\":{},\"degrees\":{degrees}}}\n", index * 1000);
            lane.send_at(event.into(), serde_json::to_vec(&(index + 1))?)?;
        }
        Ok(())
    }
}

/// A store of alerts that also holds the place of the last, as a database would in the same transaction.
#[derive(Clone, Default)]
struct Alerts(Arc<Mutex<(Vec<u64>, Option<RowPlace>)>>);

impl Sink for Alerts {
    fn write(&mut self, rows: &[Row<'_>]) -> io::Result<Vec<Refusal>> {
        let (alerts, last) = &mut *self.0.lock().unwrap();
        for row in &rows[rows.partition_point(|row| Some(row.place) <= *last)..] {
            alerts.extend(serde_json::from_slice::<serde_json::Value>(row.line)?["degrees"].as_u64());
            *last = Some(row.place);
        }
        Ok(Vec::new())
    }
}

#[test]
fn a_source_and_a_sink_of_ones_own_go_on_from_a_checkpoint() {
    let (folder, alerts) = (tempfile::tempdir().unwrap(), Alerts::default());
    let (program, state) = (folder.path().join("jumps.epl"), folder.path().join("state"));
    let text =
        "CREATE QUERY jump SELECT b.degrees FROM s a, s b PATTERN a;b WHERE b.degrees > a.degrees + 20 WITHIN 1 sec";
    std::fs::write(&program, text).unwrap();

    for (readings, expected) in [(vec![20, 50, 55], &[50][..]), (vec![20, 50, 55, 90], &[50, 90])] {
        let run = Embedded::new().source("thermometer", Thermometer(readings)).sink("alerts", alerts.clone());
        let (program, state) = (program.to_str().unwrap(), state.to_str().unwrap());
        let arguments = [program, "--input", "thermometer", "--output", "alerts", "--checkpoint", state];
        assert_eq!(run.messages(io::sink()).run(arguments), Status::Success);
        assert_eq!(alerts.0.lock().unwrap().0, expected);
    }
}
