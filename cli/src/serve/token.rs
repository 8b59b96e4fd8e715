//! Where the server's token comes from. It is never on the command line, which other users can read.

use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result};
use epl_connectors::write_whole;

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
            write_whole(&path, &draft, format!("{}\n", Token::random()?.reveal()).as_bytes())?;
        }
        Token::new(&fs::read_to_string(&path)?)
    };
    Ok((read().with_context(|| path.display().to_string())?, path.display().to_string()))
}
