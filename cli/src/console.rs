//! Standard error: messages, and a progress bar if it is a terminal.

use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::Scope;
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender, bounded};
use epl_connectors::Meter;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

/// Which of the process's own outputs a person is watching.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terminals {
    /// Standard output, which then gets a table.
    pub stdout: bool,
    /// Standard error, which then gets a progress bar.
    pub stderr: bool,
}

impl Terminals {
    /// Those of this process.
    pub fn detect() -> Self {
        Self { stdout: io::stdout().is_terminal(), stderr: io::stderr().is_terminal() }
    }
}

/// A message that cannot be written is dropped, since there is nowhere to say so.
#[derive(Clone)]
pub(crate) struct Console {
    writer: Arc<Mutex<Box<dyn Write + Send>>>,
    pub terminals: Terminals,
    pub meter: Arc<Meter>,
    bar: ProgressBar,
}

impl Console {
    pub fn new(writer: Box<dyn Write + Send>, terminals: Terminals) -> Self {
        Self { writer: Arc::new(Mutex::new(writer)), terminals, meter: Arc::default(), bar: ProgressBar::hidden() }
    }

    pub fn say(&self, message: impl std::fmt::Display) {
        let mut writer = self.writer.lock().unwrap_or_else(PoisonError::into_inner);
        _ = self.without_bar(|| writer.write_all(format!("{message}\n").as_bytes()));
    }

    /// Takes the bar off the screen while `write` runs.
    pub fn without_bar<T>(&self, write: impl FnOnce() -> T) -> T {
        if self.terminals.stderr { self.bar.suspend(write) } else { write() }
    }

    /// Shows the meter as a bar while `work` runs, if that takes long enough to wonder about.
    pub fn with_bar<T>(&self, work: impl FnOnce() -> T) -> T {
        std::thread::scope(|scope| {
            let _until_dropped = self.terminals.stderr.then(|| self.start_bar(scope));
            work()
        })
    }

    fn start_bar<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) -> Sender<()> {
        const QUIET_TICKS: u32 = 5;
        let (running, ended) = bounded(0);
        scope.spawn(move || {
            let (bar, mut ticks) = (&self.bar, 0);
            let style = ProgressStyle::with_template("{msg:9} {wide_bar} {percent:>3}%  {eta} left");
            bar.set_style(style.expect("the template is well formed"));
            while ended.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {
                let reading = self.meter.read();
                ticks += 1;
                if ticks < QUIET_TICKS || reading.done >= reading.total {
                    self.hide_bar();
                    continue;
                } else if bar.is_hidden() {
                    bar.set_draw_target(ProgressDrawTarget::stderr());
                }
                if bar.message() != reading.phase {
                    bar.reset();
                    bar.set_message(reading.phase);
                }
                bar.set_length(reading.total);
                bar.set_position(reading.done);
            }
            self.hide_bar();
        });
        running
    }

    fn hide_bar(&self) {
        self.bar.finish_and_clear();
        self.bar.set_draw_target(ProgressDrawTarget::hidden());
        self.bar.set_message("");
    }
}
