//! The codec behind the `abomonation` feature of `timely-epl`. It is a crate so that no other needs `unsafe`.
//!
//! Abomonation copies memory as it is, and RUSTSEC-2021-0120 lists it as unsound. [`read`] is therefore sound only on
//! bytes that [`write()`] made in the same build, and those bytes include heap addresses of the sender.
//!
//! It pads nothing, so the arrays of eight-byte items come first, and are read from a buffer of words.

use std::io::{self, Write};

/// What travels.
pub type Flat = (Vec<u64>, Vec<i64>, Vec<f64>, Vec<u8>);
/// What arrives.
pub type FlatSlices<'a> = (&'a [u64], &'a [i64], &'a [f64], &'a [u8]);

/// The name of this codec.
pub const NAME: &str = "abomonation";

/// The number of bytes that [`write()`] writes: a multiple of eight.
pub fn length(flat: &Flat) -> usize {
    abomonation::measure(flat).next_multiple_of(8)
}

/// Writes `flat`, and padding.
pub fn write(flat: &Flat, writer: &mut impl Write) -> io::Result<()> {
    // SAFETY: vectors of numbers have no padding bytes, so all that is read is initialised.
    unsafe { abomonation::encode(flat, writer)? };
    writer.write_all(&[0; 8][..length(flat) - abomonation::measure(flat)])
}

/// Reads, in place, what [`write()`] wrote in this same build.
pub fn read(words: &mut [u64]) -> Option<FlatSlices<'_>> {
    // SAFETY: any word is eight valid bytes, and they are borrowed for as long as the result.
    let bytes = unsafe { std::slice::from_raw_parts_mut(words.as_mut_ptr().cast::<u8>(), size_of_val(words)) };
    // SAFETY: the bytes are aligned. That they are a `Flat` rests on trust in the peer, which the feature asks for.
    let (flat, _) = unsafe { abomonation::decode::<Flat>(bytes)? };
    Some((&flat.0, &flat.1, &flat.2, &flat.3))
}
