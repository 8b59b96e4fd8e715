//! The secret that a client must show.

use anyhow::{Result, anyhow, ensure};

/// Anything shorter could be guessed.
const SHORTEST: usize = 16;

/// It has no `Display` or `Debug`, so that it cannot get into a message by accident.
#[derive(Clone)]
pub(crate) struct Token(String);

impl Token {
    pub fn random() -> Result<Self> {
        let mut bytes = [0; 32];
        getrandom::fill(&mut bytes).map_err(|error| anyhow!("cannot make a token: {error}"))?;
        Ok(Self(bytes.map(|byte| format!("{byte:02x}")).concat()))
    }

    /// What an editor puts around the text is no part of it.
    pub fn new(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').trim();
        ensure!(text.len() >= SHORTEST, "a token needs at least {SHORTEST} characters");
        ensure!(text.bytes().all(|byte| byte.is_ascii_graphic()), "a token is ASCII, with no spaces");
        Ok(Self(text.into()))
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// The digests compare in constant time, so the time tells nothing of how much was right.
    pub(super) fn is(&self, shown: &str) -> bool {
        blake3::hash(self.0.as_bytes()) == blake3::hash(shown.as_bytes())
    }
}
