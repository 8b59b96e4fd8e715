//! The outputs that are not files. They outlive a run, so the plan can change while they stay connected.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::{fs, io};

use anyhow::{Context, Result, anyhow};
use clap::Args;
use epl_connectors::{Address, Allowed, Delivery, Row, RowPlace, Sink, write_whole};
use timely_epl::Plan;
use timely_epl::time::Micros;
use xxhash_rust::xxh3::xxh3_64;

use crate::problems::Problem;
use crate::runner::lock;
use crate::{Console, UsageError};

type Shared = Arc<Mutex<Box<dyn Sink>>>;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Sending rows")]
pub(crate) struct Outlets {
    /// How often to try again when an address fails [default: without end, or 3 for an address with ?{field}]
    #[arg(long, value_name = "N")]
    retries: Option<u32>,

    /// Where an address with ?{field} may lead, such as alerts:9000, '*.plant.example:*' or 10.1.0.0/16:9000-9099
    #[arg(long = "allow", value_name = "HOSTS:PORTS,...", value_delimiter = ',')]
    allowed: Vec<Allowed>,

    /// A header for webhooks, or @FILE for a file with one on each line. May be repeated
    #[arg(long = "header", value_name = "'NAME: VALUE'")]
    headers: Vec<String>,

    #[arg(skip)]
    registry: Arc<Mutex<Registry>>,
}

#[derive(Default)]
struct Registry {
    /// By the text of `--output`.
    sinks: BTreeMap<PathBuf, Shared>,
    watchers: Vec<Shared>,
    checkpoints: Option<PathBuf>,
    stop: Arc<AtomicBool>,
    /// The retries that a model gives for an address.
    retries: BTreeMap<PathBuf, u32>,
}

/// What this process is known by to those it sends to. A folder of checkpoints keeps it for later runs.
pub(crate) fn identity(checkpoints: Option<&Path>) -> Result<String> {
    let fresh = format!("{:016x}", getrandom::u64().map_err(|error| anyhow!("no random numbers: {error}"))?);
    let Some(path) = checkpoints.map(|folder| folder.join("identity")) else { return Ok(fresh) };
    match fs::read_to_string(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            write_whole(&path, &path.with_extension("draft"), fresh.as_bytes()).map(|()| fresh)
        }
        kept => kept.map(|kept| kept.trim().to_owned()),
    }
    .with_context(|| path.display().to_string())
}

fn sink_for(address: &Address, delivery: Delivery) -> io::Result<Box<dyn Sink>> {
    #[cfg(feature = "kafka")]
    if address.scheme() == "kafka" {
        return Ok(Box::new(epl_kafka::TopicWriter::new(address, delivery)?));
    }
    epl_connectors::sink_for(address, delivery)
}

impl Outlets {
    /// Makes `sink` the one that an output called `name` goes to.
    pub fn add(&self, name: &str, sink: impl Sink + 'static) {
        lock(&self.registry).sinks.insert(name.into(), Arc::new(Mutex::new(Box::new(sink))));
    }

    /// Gives `sink` every printed row, besides wherever that goes.
    pub fn watch(&self, sink: impl Sink + 'static) {
        lock(&self.registry).watchers.push(Arc::new(Mutex::new(Box::new(sink))));
    }

    /// Keeps its options, and takes the sinks of `other` for its own.
    pub fn share_sinks_of(&mut self, other: &Self) {
        self.registry = other.registry.clone();
    }

    /// Says where the run's checkpoints are, and what is set when it is asked to stop.
    pub fn resume_in(&self, checkpoints: &Path, stop: Arc<AtomicBool>) {
        lock(&self.registry).checkpoints = Some(checkpoints.into());
        self.stop_at(stop);
    }

    /// Says what is set when the run is asked to stop.
    pub fn stop_at(&self, stop: Arc<AtomicBool>) {
        lock(&self.registry).stop = stop;
    }

    /// Gives an address its own retries, unless `--retries` is given.
    pub fn set_retries(&self, output: &Path, retries: u32) {
        lock(&self.registry).retries.insert(output.into(), retries);
    }

    /// Whether `output` is one of these, and not a file.
    pub fn has(&self, output: &Path) -> bool {
        Address::scheme_of(&output.to_string_lossy()).is_some() || lock(&self.registry).sinks.contains_key(output)
    }

    pub(super) fn watchers(&self) -> Vec<Outlet> {
        lock(&self.registry).watchers.iter().map(|sink| Outlet::new("a watcher".into(), sink.clone())).collect()
    }

    pub(super) fn open(&self, output: &Path, console: &Console) -> Result<Outlet> {
        let (registry, text) = (&mut *lock(&self.registry), output.to_string_lossy());
        let name = Address::name_of(&text);
        if !registry.sinks.contains_key(output) {
            let sender =
                format!("{}{:08x}", identity(registry.checkpoints.as_deref())?, xxh3_64(name.as_bytes()) as u32);
            let console = console.clone();
            let mut delivery = Delivery::new(name.clone(), sender, move |message| console.say(message));
            (delivery.folder, delivery.stop) = (registry.checkpoints.clone(), registry.stop.clone());
            delivery.retries = self.retries.or(registry.retries.get(output).copied());
            (delivery.allowed, delivery.headers) = (self.allowed.clone(), self.headers()?);
            let sink = text.parse().and_then(|address| sink_for(&address, delivery));
            let sink = sink.map_err(|error| UsageError(format!("{name}: {error}")))?;
            registry.sinks.insert(output.into(), Arc::new(Mutex::new(sink)));
        }
        Ok(Outlet::new(name, registry.sinks[output].clone()))
    }

    /// A header may be a secret, so no message quotes one.
    fn headers(&self) -> Result<Vec<(String, String)>> {
        let mut headers = Vec::new();
        for given in &self.headers {
            let read =
                |path: &str| epl_connectors::read_text(path.as_ref(), 1 << 16).context(format!("--header @{path}"));
            let text = given.strip_prefix('@').map_or_else(|| Ok(given.clone()), read)?;
            for line in text.trim_start_matches('\u{feff}').lines().filter(|line| !line.trim().is_empty()) {
                let (name, value) = line.split_once(':').ok_or(UsageError("--header: expected NAME: VALUE".into()))?;
                headers.push((name.trim().into(), value.trim().into()));
            }
        }
        Ok(headers)
    }
}

/// One run's use of such an output: the rows that wait to be handed over together.
pub(super) struct Outlet {
    pub name: String,
    sink: Shared,
    text: Vec<u8>,
    rows: Vec<(usize, RowPlace, Range<usize>)>,
    last: Option<RowPlace>,
}

impl Outlet {
    fn new(name: String, sink: Shared) -> Self {
        Self { name, sink, text: Vec::new(), rows: Vec::new(), last: None }
    }

    /// The error keeps no kind, since a broken pipe here is not a reader that has seen enough.
    pub fn call<T>(&self, call: impl FnOnce(&mut dyn Sink) -> io::Result<T>) -> Result<T> {
        call(&mut **lock(&self.sink)).map_err(|error| anyhow!("{}: {error}", self.name))
    }

    pub fn wants_ids(&self) -> bool {
        lock(&self.sink).wants_ids()
    }

    /// A checkpoint never falls among the rows of one time, so each run can count them afresh.
    pub fn push(&mut self, query: usize, time: Micros, line: &[u8]) {
        let number = self.last.filter(|last| last.time == time).map_or(0, |last| last.number + 1);
        let place = *self.last.insert(RowPlace { time, number });
        self.rows.push((query, place, self.text.len()..self.text.len() + line.len()));
        self.text.extend_from_slice(line);
    }

    /// Delivers the rows, and adds to `refused` those that the sink cannot take.
    pub fn hand_over(&mut self, plan: &Plan, refused: &mut Vec<Problem>) -> Result<()> {
        if self.rows.is_empty() {
            return Ok(());
        }
        let row = |(query, place, range): (usize, _, Range<usize>)| Row {
            query: &plan.queries[query].name,
            place,
            line: &self.text[range],
        };
        let rows: Vec<Row<'_>> = std::mem::take(&mut self.rows).into_iter().map(row).collect();
        for refusal in self.call(|sink| sink.write(&rows))? {
            let row = rows
                .get(refusal.row)
                .with_context(|| format!("{} has refused a row that it was not given", self.name))?;
            refused.push(Problem::of_refusal(row, format!("not sent to {}: {}", self.name, refusal.cause)));
        }
        self.text.clear();
        Ok(())
    }
}
