//! JSON that is not one object to a line: an array of objects, which may be inside another, or objects one after
//! another.

use std::io::{self, BufRead, BufReader, Read};

use crate::text::Bytes;

/// Rewrites such JSON as JSON Lines, without checking it. Each object stays on the line at which it starts, or goes to
/// the next free one if it shares that line, so that messages can point to it and no two rows have one position.
pub(crate) struct Unfolded {
    source: BufReader<Bytes>,
    state: State,
    given: usize,
}

#[derive(Default)]
struct State {
    lines: Vec<u8>,
    /// The line breaks that were read, less those that were written.
    owed_lines: i64,
    is_in_array: bool,
    is_in_item: bool,
    depth: u64,
    is_in_string: bool,
    is_escaped: bool,
    follows_space: bool,
    wrapper: Option<Wrapper>,
}

/// The objects around the arrays that hold the rows.
#[derive(Default)]
struct Wrapper {
    /// The arrays' name, with dots between its levels.
    wanted: String,
    is_found: bool,
    /// The name that was read last, in the same form.
    path: Vec<u8>,
    /// For each open bracket, the length of the path up to it.
    levels: Vec<usize>,
    is_in_string: bool,
    is_escaped: bool,
}

impl Wrapper {
    /// Whether `byte` opens an array of rows. A string that is a value is taken for a name too, but no bracket follows it.
    fn push(&mut self, byte: u8) -> bool {
        match byte {
            _ if self.is_in_string => {
                self.is_in_string = self.is_escaped || byte != b'"';
                self.is_escaped = !self.is_escaped && byte == b'\\';
                self.path.extend((self.is_in_string && self.path.len() <= self.wanted.len()).then_some(byte));
            }
            b'"' => {
                self.path.truncate(self.levels.last().copied().unwrap_or(0));
                self.path.extend((!self.path.is_empty()).then_some(b'.'));
                self.is_in_string = true;
            }
            b'[' if self.path == self.wanted.as_bytes() => {
                self.is_found = true;
                return true;
            }
            b'{' | b'[' => self.levels.push(self.path.len()),
            b'}' | b']' => self.path.truncate(self.levels.pop().unwrap_or(0)),
            _ => {}
        }
        false
    }
}

impl Unfolded {
    /// `records` names the array that holds the rows, if it is inside an object.
    pub fn new(source: Bytes, records: Option<&str>) -> Self {
        let wrapper = records.map(|name| Wrapper { wanted: name.into(), ..Wrapper::default() });
        Self {
            source: BufReader::with_capacity(1 << 16, source),
            state: State { wrapper, ..State::default() },
            given: 0,
        }
    }
}

impl State {
    fn push(&mut self, byte: u8) {
        self.owed_lines += i64::from(byte == b'\n');
        if let Some(wrapper) = self.wrapper.as_mut().filter(|_| !self.is_in_array) {
            return self.is_in_array = wrapper.push(byte);
        }
        // No string holds a line break, so a lost quote spoils no more than its own object.
        self.is_in_string &= byte != b'\n';
        if self.is_in_string {
            self.is_in_string = self.is_escaped || byte != b'"';
            self.is_escaped = !self.is_escaped && byte == b'\\';
            return self.lines.push(byte);
        }
        match byte {
            b',' | b'\n' if self.depth == 0 => return self.end_item(),
            b' ' | b'\t' | b'\r' | b'\n' => return self.follows_space = true,
            b'[' | b']' if self.depth == 0 && self.is_in_array == (byte == b']') => {
                self.is_in_array = byte == b'[';
                return self.end_item();
            }
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            b'"' => (self.is_in_string, self.is_escaped) = (true, false),
            _ => {}
        }
        if !self.is_in_item {
            self.lines.extend((0..self.owed_lines).map(|_| b'\n'));
            (self.owed_lines, self.is_in_item) = (self.owed_lines.min(0), true);
        } else if self.follows_space {
            self.lines.push(b' ');
        }
        self.follows_space = false;
        self.lines.push(byte);
        if self.depth == 0 && matches!(byte, b'}' | b']') {
            self.end_item();
        }
    }

    fn end_item(&mut self) {
        if std::mem::take(&mut self.is_in_item) {
            self.lines.push(b'\n');
            self.owed_lines -= 1;
        }
    }
}

impl Read for Unfolded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.given == self.state.lines.len() {
            self.state.lines.clear();
            self.given = 0;
            let bytes = self.source.fill_buf()?;
            let length = bytes.len();
            if length == 0 {
                let missing = self.state.wrapper.as_ref().filter(|wrapper| !wrapper.is_found);
                let error = |wrapper: &Wrapper| format!("it has no array `{}` for --records", wrapper.wanted);
                return missing.map_or(Ok(0), |wrapper| Err(io::Error::other(error(wrapper))));
            }
            bytes.iter().for_each(|&byte| self.state.push(byte));
            self.source.consume(length);
        }
        let count = (&self.state.lines[self.given..]).read(buffer)?;
        self.given += count;
        Ok(count)
    }
}
