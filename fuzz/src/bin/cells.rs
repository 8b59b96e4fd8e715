//! Times and numbers: each line is a cell, which is read as the time and as every type.
#![no_main]

use epl_connectors::ReadOptions;

const PROGRAM: &str = "CREATE STREAM s (ts ANY, i BIGINT, d DOUBLE, t TIMESTAMP, l LIST, b BOOLEAN) TIME ts
    CREATE QUERY q SELECT * FROM s a PATTERN a";
const FORMATS: [Option<&str>; 5] = [None, None, None, Some("excel"), Some("%d/%m %H:%M %Q")];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut file = b"ts;i;d;t;l;b\n".to_vec();
    for cell in bytes.split(|&byte| byte == b'\n').take(4) {
        for column in 0..6 {
            let mut row = [&b"1"[..], b"", b"", b"", b"", b""];
            row[column] = cell;
            file.extend(row.join(&b';').into_iter().chain([b'\n']));
        }
    }
    let zone = epl_compiler::time::parse_zone("Europe/Paris").expect("the zone is known");
    let time_format = FORMATS[bytes.len() % FORMATS.len()].map(String::from);
    epl_fuzz::read(PROGRAM, &file, ReadOptions { zone, time_format, ..ReadOptions::default() });
});
