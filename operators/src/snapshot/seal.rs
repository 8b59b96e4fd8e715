//! The wrapping of what is stored: eight bytes that say what it is, a version, the contents, and a checksum of all that.

use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_128;

/// A kind of stored data. A host can use one for what it stores beside a [`Snapshot`](super::Snapshot).
#[derive(Clone, Copy)]
pub struct Seal {
    /// The first bytes.
    pub magic: [u8; 8],
    /// The version of the contents.
    pub version: u32,
}

/// Why stored bytes could not be opened.
#[derive(Debug, thiserror::Error)]
pub enum SealError {
    /// They do not match their checksum.
    #[error("it is cut short or damaged")]
    Damaged,
    /// They are whole, and have this version.
    #[error("it has format {0}, which needs a later release")]
    OtherVersion(u32),
    /// They match their checksum, but are not what they should be.
    #[error("its contents make no sense")]
    Malformed,
}

impl Seal {
    /// The bytes to store for `contents`.
    ///
    /// # Panics
    /// If `contents` has a sequence whose length is not known beforehand.
    pub fn close(self, contents: &impl Serialize) -> Vec<u8> {
        let header = [&self.magic[..], &self.version.to_le_bytes()].concat();
        let mut bytes = postcard::to_extend(contents, header).expect("the contents are plain data");
        bytes.extend(xxh3_128(&bytes).to_le_bytes());
        bytes
    }

    /// The contents of stored bytes.
    pub fn open<T: DeserializeOwned>(self, bytes: &[u8]) -> Result<T, SealError> {
        let sealed = bytes.split_last_chunk().filter(|(sealed, sum)| xxh3_128(sealed) == u128::from_le_bytes(**sum));
        let rest = sealed.ok_or(SealError::Damaged)?.0.strip_prefix(&self.magic);
        let (version, contents) = rest.and_then(<[u8]>::split_first_chunk).ok_or(SealError::Malformed)?;
        match u32::from_le_bytes(*version) {
            version if version == self.version => postcard::from_bytes(contents).map_err(|_| SealError::Malformed),
            version => Err(SealError::OtherVersion(version)),
        }
    }
}
