//! Whole files: telling the format, finding the header, CSV framing, JSON Lines and arrays, and the external sort.
#![no_main]

use epl_connectors::ReadOptions;

const PROGRAMS: [&str; 3] = [
    "CREATE QUERY q SELECT * FROM s a PATTERN a",
    "CREATE QUERY q SELECT a.user FROM s a PATTERN a WHERE a.amount > 1",
    "CREATE STREAM s (ts TIMESTAMP, user ANY, amount DOUBLE) TIME ts CREATE QUERY q SELECT * FROM s a PATTERN a",
];

// The length picks the program and the options, so that any sample file is a seed as it is.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let batch_rows = (bytes.len() % 2 == 0).then_some(2);
    let memory = if bytes.len() % 5 == 0 { 512 } else { 1 << 20 };
    epl_fuzz::read(PROGRAMS[bytes.len() % 3], bytes, ReadOptions { batch_rows, memory, ..ReadOptions::default() });
});
