//! What the network sinks of a run have in common: who they are, and how long they keep trying.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::Allowed;
use crate::Say;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// How long a sink goes on trying once the run has been asked to stop.
const GRACE: Duration = Duration::from_secs(5);

/// How one network sink delivers its rows.
#[derive(Clone)]
pub struct Delivery {
    /// The sink's name in messages.
    pub name: String,
    /// What its receiver knows it by.
    pub sender: String,
    /// The folder of checkpoints, if there is one. A later run then has the same `sender`, and gives the same rows again.
    pub folder: Option<PathBuf>,
    /// How often a failure is tried again, if the user has said.
    pub retries: Option<u32>,
    /// The addresses that rows may name.
    pub allowed: Vec<Allowed>,
    /// The names and values of a webhook's headers.
    pub headers: Vec<(String, String)>,
    /// It is set when the run is asked to stop.
    pub stop: Arc<AtomicBool>,
    say: Say,
    stopped_at: Arc<OnceLock<Instant>>,
}

impl Delivery {
    /// For a run with no checkpoints. `say` is given what the sink has to tell the user.
    pub fn new(name: String, sender: String, say: impl Fn(&str) + Send + Sync + 'static) -> Self {
        let (folder, retries, allowed, headers, stop, stopped_at) = Default::default();
        Self { name, sender, folder, retries, allowed, headers, stop, say: Arc::new(say), stopped_at }
    }

    /// Whether the run has been asked to stop, and has waited long enough for this sink.
    pub fn gives_up(&self) -> bool {
        self.stop.load(Ordering::SeqCst) && self.stopped_at.get_or_init(Instant::now).elapsed() >= GRACE
    }

    /// Waits, unless it gives up first.
    pub(crate) fn pause(&self, length: Duration) {
        let end = Instant::now() + length;
        while let Some(left) = end.checked_duration_since(Instant::now()).filter(|_| !self.gives_up()) {
            thread::sleep(left.min(crate::POLL));
        }
    }

    /// Calls `attempt` until it succeeds or the retries run out, with ever longer pauses. An error of the kind
    /// [`io::ErrorKind::InvalidInput`] is one that no retry would cure.
    pub fn persist<T>(&self, mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        let (mut failures, mut pause) = (0, FIRST_PAUSE);
        // A connection that has gone stale is not worth a word, nor is each row of a sink with few retries.
        let is_told = |failures: u32| failures >= 2 && self.retries.is_none_or(|retries| retries > 5);
        loop {
            let error = match attempt() {
                Ok(done) if is_told(failures) => {
                    (self.say)(&format!("{}: it takes rows again", self.name));
                    return Ok(done);
                }
                Err(error) if error.kind() != io::ErrorKind::InvalidInput => error,
                done => return done,
            };
            if self.gives_up() || self.retries.is_some_and(|retries| failures >= retries) {
                return Err(io::Error::other(format!("{error} (attempt {})", failures + 1)));
            }
            failures += 1;
            if is_told(failures) && !is_told(failures - 1) {
                (self.say)(&format!("warning: {}: {error}; the run waits, and tries again", self.name));
            }
            self.pause(pause);
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}
