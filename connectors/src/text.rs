//! Bytes to UTF-8: unpacks gzip and zstd, and decodes other encodings.

use std::io::{self, Cursor, Read};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

pub(crate) type Bytes = Box<dyn Read + Send>;

/// How much is read, from the first byte that is not ASCII, to tell the encoding.
const SAMPLE_BYTES: u64 = 1 << 20;

/// What has been done to a source's bytes so far.
#[derive(Default)]
pub(crate) struct Changes {
    is_altered: AtomicBool,
    /// The encoding, if it was told from the text itself and is not UTF-8.
    pub guessed: OnceLock<&'static Encoding>,
}

impl Changes {
    /// To be called before the first byte is given out that is not at the same offset in the source.
    pub fn alter(&self) {
        self.is_altered.store(true, Ordering::SeqCst);
    }

    pub fn is_altered(&self) -> bool {
        self.is_altered.load(Ordering::SeqCst)
    }
}

/// Reads a small file, such as a program, in whichever encoding it was saved. It stops once it has more than `most`
/// bytes.
pub fn read_text(path: &std::path::Path, most: usize) -> io::Result<String> {
    text_of(std::fs::File::open(path)?, most)
}

/// As [`read_text`], for the bytes of such a file.
pub fn text_of(file: impl Read + Send + 'static, most: usize) -> io::Result<String> {
    let (text, mut bytes) = (to_utf8(Box::new(file), None, true, &Arc::default())?, Vec::new());
    let is_cut = text.take(most as u64 + 1).read_to_end(&mut bytes)? > most;
    if is_cut { Ok(String::from_utf8_lossy(&bytes).into()) } else { io::read_to_string(&bytes[..]) }
}

/// `raw` as UTF-8. Unless `can_read_ahead`, it waits for no more than the line at hand.
pub(crate) fn to_utf8(
    raw: Bytes,
    encoding: Option<&'static Encoding>,
    can_read_ahead: bool,
    changes: &Arc<Changes>,
) -> io::Result<Bytes> {
    const MAGIC_BYTES: usize = 5;
    let (mut head, mut bytes) = look_ahead(raw, MAGIC_BYTES)?;
    if head.len() == MAGIC_BYTES {
        let (unpacked, compression) = niffler::send::get_reader(bytes).map_err(|error| match error {
            niffler::Error::IOError(error) => error,
            _ => io::Error::other("it is compressed, but not with gzip or zstd: unpack it first"),
        })?;
        if compression != niffler::send::compression::Format::No {
            changes.alter();
        }
        (head, bytes) = look_ahead(unpacked, 3)?;
    }
    Ok(match Encoding::for_bom(&head).map(|marked| marked.0).or(encoding) {
        Some(encoding) => decode(bytes, encoding, changes),
        None => Box::new(Unlabelled { bytes, is_known: false, can_read_ahead, changes: changes.clone() }),
    })
}

/// The first bytes, and a reader that still starts with them.
fn look_ahead(mut bytes: Bytes, count: usize) -> io::Result<(Vec<u8>, Bytes)> {
    let mut head = Vec::new();
    bytes.by_ref().take(count as u64).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(bytes))))
}

fn decode(bytes: Bytes, encoding: &'static Encoding, changes: &Changes) -> Bytes {
    if encoding == UTF_8 {
        return bytes;
    }
    changes.alter();
    Box::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(bytes))
}

/// Text that does not say what its encoding is. ASCII is the same in all, so the question waits for another byte.
struct Unlabelled {
    bytes: Bytes,
    is_known: bool,
    can_read_ahead: bool,
    changes: Arc<Changes>,
}

impl Read for Unlabelled {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut count = self.bytes.read(buffer)?;
        if self.is_known || buffer[..count].is_ascii() {
            return Ok(count);
        }
        let mut sample = buffer[..count].to_vec();
        if self.can_read_ahead {
            self.bytes.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample)?;
        }
        let (mut has_line, most) = (sample[Encoding::ascii_valid_up_to(&sample)..].contains(&b'\n'), 2 * SAMPLE_BYTES);
        while !has_line && count > 0 && (sample.len() as u64) < most {
            count = self.bytes.read(buffer)?;
            has_line = buffer[..count].contains(&b'\n');
            sample.extend_from_slice(&buffer[..count]);
        }
        let encoding = guess(&sample);
        if encoding != UTF_8 {
            self.changes.guessed.get_or_init(|| encoding);
        }
        let rest = std::mem::replace(&mut self.bytes, Box::new(io::empty()));
        (self.bytes, self.is_known) =
            (decode(Box::new(Cursor::new(sample).chain(rest)), encoding, &self.changes), true);
        self.bytes.read(buffer)
    }
}

/// The detector gives up on UTF-8 at the first damaged byte, which would garble every sound row of the file. So it is
/// asked only if most of the lines that are not ASCII are not UTF-8 either.
fn guess(sample: &[u8]) -> &'static Encoding {
    let lines = || sample.split_inclusive(|&byte| byte == b'\n' || byte == b'\r').filter(|line| !line.is_ascii());
    if 2 * lines().filter(|line| str::from_utf8(line).is_ok()).count() >= lines().count() {
        return UTF_8;
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    lines().take(1000).for_each(|line| _ = detector.feed(line, false));
    detector.guess(None, Utf8Detection::Allow)
}

/// Text whose lines end in a bare carriage return, with line feeds in their place.
pub(crate) struct MacLines(pub Bytes);

impl Read for MacLines {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        buffer[..count].iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        Ok(count)
    }
}
