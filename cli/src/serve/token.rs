//! Where the server's token comes from. It is never on the command line, which other users can read.

use std::env;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};

use crate::http::Token;

const VARIABLE: &str = "EPL_TOKEN";

/// The token, and words for where it is. One is made and kept in `folder` if there is none.
pub(super) fn find(folder: &Path) -> Result<(Token, String)> {
    if let Some(text) = env::var_os(VARIABLE) {
        return Ok((Token::new(&text.to_string_lossy()).context(VARIABLE)?, format!("${VARIABLE}")));
    }
    let (path, draft) = (folder.join("token"), folder.join("token.draft"));
    let read = || {
        if !path.try_exists()? {
            let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
            writeln!(file, "{}", Token::random()?.reveal())?;
            file.sync_all()?;
            fs::rename(&draft, &path)?;
        }
        Token::new(&fs::read_to_string(&path)?)
    };
    Ok((read().with_context(|| path.display().to_string())?, path.display().to_string()))
}
