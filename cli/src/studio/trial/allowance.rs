//! How long a trial may take and how large it may grow, and how it is held to that.

use std::time::{Duration, Instant};
use std::{io, process, thread};

use bytesize::ByteSize;
use clap::Args;
use timely_epl::time::{self, Micros};

const OUT_OF_TIME: i32 = 80;
const OUT_OF_MEMORY: i32 = 81;

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Runs over the sample")]
pub(in crate::studio) struct Allowance {
    /// Stop a run that takes longer than this
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = time::parse_duration)]
    run_time: Micros,

    /// Stop a run that needs more memory than this
    #[arg(long, value_name = "SIZE", default_value = "1GiB")]
    run_memory: ByteSize,
}

impl Allowance {
    /// Ends this process once it has passed the allowance, or the studio has gone and closed its standard input.
    pub(super) fn enforce(self) {
        thread::spawn(|| {
            _ = io::copy(&mut io::stdin(), &mut io::sink());
            process::exit(0)
        });
        thread::spawn(move || {
            let began = Instant::now();
            while began.elapsed() < Duration::from_micros(self.run_time as u64) {
                if memory_stats::memory_stats().is_some_and(|used| used.physical_mem as u64 > self.run_memory.as_u64())
                {
                    process::exit(OUT_OF_MEMORY);
                }
                thread::sleep(Duration::from_millis(5));
            }
            process::exit(OUT_OF_TIME)
        });
    }

    /// Words for the limit that a trial with this exit code has passed.
    pub(super) fn passed(self, code: i32) -> Option<String> {
        match code {
            OUT_OF_TIME => Some(format!("it took more than {} (--run-time)", time::format_duration(self.run_time))),
            OUT_OF_MEMORY => Some(format!("it needed more than {} of memory (--run-memory)", self.run_memory)),
            _ => None,
        }
    }
}
