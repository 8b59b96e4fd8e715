//! The socket adaptors of SODBASE models, as the `--input` and `--output` that they stand for.
//!
//! They are opened only by a run that is given no input. One that replays a file, as a test does, must not raise alarms
//! at the model's real addresses.

use anyhow::Result;
use epl_compiler::Socket;
use epl_connectors::SourceSpec;
use timely_epl::{Limit, Options};

use crate::Console;
use crate::args::{Destinations, Job};
use crate::session::read_program;

pub(crate) fn apply(job: &mut Job, destinations: &mut Destinations, console: &Console) -> Result<()> {
    let limits = job.limits();
    // A program that comes through a pipe can be read only once.
    let files = job.programs.iter().filter(|path| path.is_file());
    let sources = files.map(|path| read_program(path, limits.get(Limit::ProgramSize))).collect::<Result<_>>()?;
    let (opens, given) = (job.inputs.is_empty(), destinations.outputs.clone());
    // A run with an input goes on to report the errors of all its files together.
    let sockets = epl_compiler::sockets(sources, &Options { limits, ..Options::default() })
        .or_else(|errors| if opens { Err(errors) } else { Ok(Vec::new()) });
    for socket in sockets? {
        match socket {
            Socket::In { stream, port } if opens => {
                job.inputs.push(SourceSpec { stream: Some(stream), path: format!("tcp://127.0.0.1:{port}").into() });
            }
            Socket::Out { query, address, retries } => {
                let (is_printed, address) =
                    (job.only.as_ref().is_none_or(|only| only.contains(&query)), format!("tcp://{address}"));
                if !is_printed || given.iter().any(|output| output.0.as_ref().is_none_or(|name| *name == query)) {
                    continue;
                } else if opens {
                    destinations.outlets.set_retries(address.as_ref(), retries);
                    destinations.outputs.push((Some(query), address.into()));
                } else {
                    console.say(format_args!(
                        "note: with --input, a model's sockets are not used; --output '{query}={address}' sends these rows"
                    ));
                }
            }
            Socket::In { .. } => {}
        }
    }
    Ok(())
}
