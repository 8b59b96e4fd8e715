//! Reads bytes as `epl run` reads a file.

use std::io::Write;

use epl_compiler::{Options, Source};
use epl_connectors::{Inputs, ReadOptions, SourceSpec};

/// Any error is a fair answer, but not one after the survey has accepted the file: the two passes must agree.
pub fn read(program: &str, bytes: &[u8], read_options: ReadOptions) {
    let mut file = tempfile::NamedTempFile::new().expect("a temporary file");
    file.write_all(bytes).expect("room for it");
    let spec = SourceSpec { stream: None, path: file.path().into() };
    if let Ok(schema) = epl_connectors::infer_schema(&spec, &read_options) {
        assert!(schema.starts_with("CREATE STREAM"));
    }

    let draft = epl_compiler::compile(program).expect("the program is sound").plan;
    let Ok(inputs) = Inputs::open(&[spec], &draft, read_options, None) else { return };
    let options = Options { observed: inputs.observed(&draft), ..Options::default() };
    let Ok(program) = epl_compiler::compile_with(vec![Source::new("program", program)], &options) else { return };
    inputs.describe();
    let Ok((files, _)) = inputs.into_sources(&program.plan) else { return };
    for chunk in 0..files.chunk_count() {
        files.load(chunk).expect("no event is earlier than the survey said");
    }
}
