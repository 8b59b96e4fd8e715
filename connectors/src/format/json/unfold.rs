//! JSON that is not one object to a line: an array of objects, which may be inside another, or objects one after
//! another.

use std::io::{self, BufRead, BufReader, Read};

use crate::text::Bytes;

/// Rewrites such JSON as JSON Lines, without checking it. Each object stays on the line at which it starts, or goes to
/// the next free one if it shares that line, so that messages can point to it and no two rows have one position.
///
/// An object that is cut short ends where the next begins. If that cannot be told, or rows may be missing, reading fails.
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
    /// The item's open brackets.
    open: Vec<u8>,
    /// The last byte outside strings and white space, and the very last.
    last_mark: u8,
    last: u8,
    line_breaks: u64,
    /// The line breaks before the item.
    item_line: u64,
    /// Whether one of the item's lines starts with a brace, and so may be a row of its own.
    may_hold_rows: bool,
    fault: Option<String>,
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
        let starts_line = std::mem::replace(&mut self.last, byte) == b'\n';
        self.owed_lines += i64::from(byte == b'\n');
        self.line_breaks += u64::from(byte == b'\n');
        if let Some(wrapper) = self.wrapper.as_mut().filter(|_| !self.is_in_array) {
            if wrapper.is_in_string && byte == b'\n' {
                self.fault.get_or_insert(format!("line {} is cut short, so rows may be missing", self.line_breaks));
            }
            return self.is_in_array = wrapper.push(byte);
        }
        // No string holds a line break, so a lost quote spoils no more than its own object.
        self.is_in_string &= byte != b'\n';
        if self.is_in_string {
            self.is_in_string = self.is_escaped || byte != b'"';
            self.is_escaped = !self.is_escaped && byte == b'\\';
            return self.lines.push(byte);
        }
        if let (b'{', Some(&inner)) = (byte, self.open.last()) {
            if matches!((inner, self.last_mark), (b'{', b':') | (b'[', b'[' | b',')) {
                self.may_hold_rows |= starts_line;
            } else {
                self.give_up_item();
            }
        }
        match byte {
            b',' | b'\n' if self.open.is_empty() => return self.end_item(),
            b' ' | b'\t' | b'\r' | b'\n' => return self.follows_space = true,
            b'[' | b']' if self.open.is_empty() && self.is_in_array == (byte == b']') => {
                self.is_in_array = byte == b'[';
                return self.end_item();
            }
            b'{' | b'[' => self.open.push(byte),
            b'}' | b']' => _ = self.open.pop(),
            b'"' => (self.is_in_string, self.is_escaped) = (true, false),
            _ => {}
        }
        if !self.is_in_item {
            self.lines.extend((0..self.owed_lines).map(|_| b'\n'));
            (self.owed_lines, self.is_in_item) = (self.owed_lines.min(0), true);
            (self.item_line, self.may_hold_rows) = (self.line_breaks, false);
        } else if self.follows_space {
            self.lines.push(b' ');
        }
        (self.follows_space, self.last_mark) = (false, byte);
        self.lines.push(byte);
        if self.open.is_empty() && matches!(byte, b'}' | b']') {
            self.end_item();
        }
    }

    /// Ends an item that is cut short. It is then a bad row like any other, unless it has swallowed good ones.
    fn give_up_item(&mut self) {
        if self.may_hold_rows || self.wrapper.is_some() {
            let line = self.item_line + 1;
            self.fault.get_or_insert(format!("the object on line {line} is cut short, so rows may be missing"));
        }
        self.open.clear();
        self.end_item();
    }

    /// What is wrong with ending here.
    fn finish(&mut self) -> Option<String> {
        let is_open = self.is_in_array || self.wrapper.as_ref().is_some_and(|wrapper| !wrapper.levels.is_empty());
        match &self.wrapper {
            Some(Wrapper { is_found: false, wanted, .. }) => Some(format!("it has no array `{wanted}` for --records")),
            _ if !self.open.is_empty() => {
                self.give_up_item();
                self.is_in_array = false;
                self.fault.take()
            }
            _ => is_open.then(|| "it is cut short: a bracket is never closed, so rows may be missing".into()),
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
            bytes.iter().for_each(|&byte| self.state.push(byte));
            if let Some(fault) = if length == 0 { self.state.finish() } else { self.state.fault.take() } {
                return Err(io::Error::other(fault));
            } else if length == 0 && self.state.lines.is_empty() {
                return Ok(0);
            }
            self.source.consume(length);
        }
        let count = (&self.state.lines[self.given..]).read(buffer)?;
        self.given += count;
        Ok(count)
    }
}
