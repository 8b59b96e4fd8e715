//! Runs `epl` as a service between a paced sender and a reader that stalls, and checks every row that it gives.
//!
//! Each call has a start and, a little later, an end, but one in ten has no end. The rows must be the timeouts of just
//! those. It reads /proc, and uses only the standard library, since the tests of the command run a short form of it.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};
use std::{fmt, fs, thread};

const PROGRAM: &str = "CREATE STREAM calls (ts BIGINT, kind STRING, n BIGINT) TIME ts;
CREATE QUERY timeout SELECT a.n FROM calls a, calls b PATTERN a;!b
WHERE a.kind = 'start' AND b.kind = 'end' AND a.n = b.n WITHIN 500";
const UNANSWERED: u64 = 10;
/// How long the last timeouts are waited for.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct Trial {
    pub events_per_second: u64,
    pub length: Duration,
    /// The reader stops for the first of these, once in each of the second.
    pub stalls: (Duration, Duration),
    /// For how long the sender is disconnected, in the middle. It then sends its backlog.
    pub absence: Duration,
    /// For how long the processor time is measured, once all is quiet.
    pub idle: Duration,
    pub has_checkpoints: bool,
}

pub struct Report {
    pub events: u64,
    pub rows: u64,
    /// From the first event until the last had been sent.
    pub took: Duration,
    /// The furthest that the sender was behind its schedule.
    pub greatest_lag: Duration,
    /// The most resident memory in each third of the time, in megabytes.
    pub memory: [u64; 3],
    /// The shares of one core that were used under load, and when all was quiet.
    pub busy_cpu: f64,
    pub idle_cpu: f64,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { events, rows, took, greatest_lag, memory, busy_cpu, idle_cpu } = self;
        writeln!(f, "  {events} events in {took:.1?}, all read; {rows} timeouts, none false or missing")?;
        writeln!(f, "  the sender was at most {greatest_lag:.1?} behind; peak memory by thirds {memory:?} MB")?;
        write!(f, "  processor: {:.0}% of a core under load, {:.2}% when idle", 100.0 * busy_cpu, 100.0 * idle_cpu)
    }
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn cpu_seconds(process: u32) -> io::Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    let ticks = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(2);
    Ok(ticks.filter_map(|ticks| ticks.parse::<f64>().ok()).sum::<f64>() / 100.0)
}

fn resident_megabytes(process: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?.trim_end_matches("kB");
    Some(kilobytes.trim().parse::<u64>().ok()? / 1024)
}

impl Trial {
    fn events(&self) -> u64 {
        self.events_per_second * self.length.as_millis() as u64 / 1000
    }

    /// How many calls start between a call's start and its end, which is 200 ms.
    fn overlap(&self) -> u64 {
        self.events_per_second / 10
    }

    fn calls(&self) -> u64 {
        (self.events() / 2).saturating_sub(self.overlap())
    }

    fn write_event(&self, index: u64, first_millis: u64, text: &mut Vec<u8>) -> io::Result<()> {
        let ended = (index / 2).checked_sub(self.overlap()).filter(|call| !call.is_multiple_of(UNANSWERED));
        let (kind, call) = match ended {
            _ if index.is_multiple_of(2) && index / 2 < self.calls() => ("start", index / 2),
            Some(call) if !index.is_multiple_of(2) => ("end", call),
            _ => ("other", 0),
        };
        let millis = first_millis + index * 1000 / self.events_per_second;
        writeln!(text, "{{\"ts\":{millis},\"kind\":\"{kind}\",\"n\":{call}}}")
    }

    /// Sends each event no sooner than its time. Gives the open connection, and the greatest lag.
    fn send(&self, address: &str, (began, first_millis): (Instant, u64)) -> io::Result<(TcpStream, Duration)> {
        let (mut socket, mut text, mut greatest_lag) = (TcpStream::connect(address)?, Vec::new(), Duration::ZERO);
        let (step, mut absence) = (self.events_per_second.div_ceil(250), Some(self.absence).filter(|it| !it.is_zero()));
        for first in (0..self.events()).step_by(step as usize) {
            let end = self.events().min(first + step);
            if let Some(absence) = absence.take_if(|absence| 2 * began.elapsed() + *absence >= self.length) {
                drop(socket);
                thread::sleep(absence);
                socket = TcpStream::connect(address)?;
            }
            text.clear();
            (first..end).try_for_each(|index| self.write_event(index, first_millis, &mut text))?;
            let due = Duration::from_secs_f64(end as f64 / self.events_per_second as f64);
            thread::sleep(due.saturating_sub(began.elapsed()));
            socket.write_all(&text)?;
            greatest_lag = greatest_lag.max(began.elapsed().saturating_sub(due));
        }
        Ok((socket, greatest_lag))
    }

    /// Counts the rows, each of which must be the one that is due.
    fn receive(&self, listener: &TcpListener, count: &AtomicU64) -> io::Result<()> {
        let (mut reader, mut line) = (BufReader::with_capacity(1 << 16, listener.accept()?.0), String::new());
        let (mut rows, mut next_stall) = (0, Instant::now() + self.stalls.1 / 2);
        while reader.read_line(&mut line)? > 0 {
            if line.trim_end().trim_end_matches('}').rsplit(':').next().and_then(|n| n.parse().ok())
                != Some(rows * UNANSWERED)
            {
                return Err(io::Error::other(format!(
                    "expected the timeout of call {}, not {line}",
                    rows * UNANSWERED
                )));
            } else if rows.is_multiple_of(64) && Instant::now() >= next_stall {
                thread::sleep(self.stalls.0);
                next_stall = Instant::now() + self.stalls.1 - self.stalls.0;
            }
            rows = count.fetch_add(1, Ordering::Relaxed) + 1;
            line.clear();
        }
        Ok(())
    }

    /// Fails if an event is lost, or a row is false or missing. `folder` is for the program and the checkpoints.
    pub fn run(&self, epl: &Path, folder: &Path) -> io::Result<Report> {
        let (listener, log) = (TcpListener::bind("127.0.0.1:0")?, folder.join("messages"));
        fs::write(folder.join("calls.epl"), PROGRAM)?;
        let wall = || SystemTime::UNIX_EPOCH.elapsed().map(|time| time.as_millis() as u64).map_err(io::Error::other);
        let mut command = Command::new(std::path::absolute(epl)?);
        command.args(["run", "calls.epl", "--input", "tcp://127.0.0.1:0", "--output"]);
        command.arg(format!("tcp://{}?plain", listener.local_addr()?)).current_dir(folder);
        command.args(self.has_checkpoints.then_some("--checkpoint=saved")).stderr(fs::File::create(&log)?);
        let mut running = Running(command.stdin(Stdio::null()).spawn()?);
        let (process, said) = (running.0.id(), || fs::read_to_string(&log).unwrap_or_default());
        let address = loop {
            if let Some((address, _)) = said().split_once("listening on ").and_then(|line| line.1.split_once('\n')) {
                break address.to_owned();
            } else if running.0.try_wait()?.is_some() {
                return Err(io::Error::other(said()));
            }
            thread::sleep(Duration::from_millis(5));
        };

        let (trial, start) = (*self, (Instant::now(), wall()?));
        let count = Arc::<AtomicU64>::default();
        let (rows, due) = (count.clone(), self.calls().div_ceil(UNANSWERED));
        let reader = thread::spawn(move || trial.receive(&listener, &count));
        let (sender, mut memory) = (thread::spawn(move || trial.send(&address, start)), [0; 3]);
        while !sender.is_finished() && !reader.is_finished() {
            let third = &mut memory[((3.0 * start.0.elapsed().div_duration_f64(self.length)) as usize).min(2)];
            *third = resident_megabytes(process).unwrap_or(0).max(*third);
            thread::sleep(Duration::from_millis(50));
        }
        let (took, busy) = (start.0.elapsed(), cpu_seconds(process)?);
        while rows.load(Ordering::Relaxed) < due && !reader.is_finished() && start.0.elapsed() < took + PATIENCE {
            thread::sleep(Duration::from_millis(50));
        }
        let before = cpu_seconds(process)?;
        thread::sleep(self.idle);
        let idle_cpu = (cpu_seconds(process)? - before) / self.idle.as_secs_f64();
        // It then says how many events it has read.
        Command::new("sh").args(["-c", &format!("kill -TERM {process}")]).status()?;
        reader.join().expect("the reader does not panic")?;
        let (_connection, greatest_lag) = sender.join().expect("the sender does not panic")?;
        let (status, events, rows) = (running.0.wait()?, self.events(), rows.load(Ordering::Relaxed));
        if !status.success() || rows != due || !said().contains(&format!("read {events} events")) {
            return Err(io::Error::other(format!("sent {events} events, and got {rows} of {due} rows:\n{}", said())));
        }
        Ok(Report { events, rows, took, greatest_lag, memory, busy_cpu: busy / took.as_secs_f64(), idle_cpu })
    }
}
