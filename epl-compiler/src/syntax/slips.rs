//! Help for what people write out of habit from SQL, from C or from the other dialect. It only adds to an error.

use super::lexer::Kind;
use super::parser::Parser;
use crate::diagnostic::nearest_name;

impl Parser<'_> {
    /// What may be meant where the current token does not fit.
    pub fn advice(&self) -> Option<String> {
        let token = self.peek();
        let misspelt = || {
            let keyword = nearest_name(token.text, self.tried.iter().copied()).filter(|_| token.kind == Kind::Word)?;
            Some(format!("did you mean `{keyword}`?"))
        };
        self.habit().map(Into::into).or_else(misspelt).or_else(|| self.reminder().map(Into::into))
    }

    fn follows(&self, word: &str) -> bool {
        self.tokens[..self.at].last().is_some_and(|previous| previous.is(word))
    }

    /// For a token that is right in another language.
    fn habit(&self) -> Option<&'static str> {
        let token = self.peek();
        let is_doubled = |symbol| token.is(symbol) && (self.follows(symbol) || self.ahead(1).is(symbol));
        let could_end = self.tried.contains(&";");
        Some(match () {
            _ if is_doubled("=") => "equality is written with one `=`",
            _ if token.is("#") && self.at == 0 => "a comment starts with `--`",
            _ if token.is_any(&["select", "insert"]) && could_end => "put a `;` between two statements",
            _ if self.is_esper && is_doubled("&") => "conditions are joined by `and`",
            _ if self.is_esper && token.is("within") => "a time limit is written `where timer:within(1 min)`",
            _ if self.is_esper => return None,
            _ if is_doubled("&") => "conditions are joined by `AND`, and the steps of a pattern by one `&`",
            _ if is_doubled("|") => {
                "conditions are joined by `OR`, the steps of a pattern by one `|`, and texts by `concat(x, y)`"
            }
            _ if token.is("JOIN") => "list the streams in FROM with commas, and tie them together in WHERE",
            _ if token.is("HAVING") => "a condition on an aggregate goes in WHERE",
            _ if token.is("LIMIT") || token.is("ORDER") && self.ahead(1).is("BY") => {
                "rows come in order of time; only Esper's EPL has `order by` and `limit`"
            }
            _ if self.at > 1 && self.follows("DISTINCT") && self.tokens[self.at - 2].is("SELECT") => {
                "only Esper's EPL has `select distinct`; `THROTTLE 1 hour BY column` holds repeats back"
            }
            _ => return None,
        })
    }

    /// The syntax of what could have come here.
    fn reminder(&self) -> Option<&'static str> {
        let (token, could_be) = (self.peek(), |word| !self.is_esper && self.tried.contains(&word));
        if could_be("PATTERN") {
            Some("a query has a PATTERN after FROM, even for single events: `FROM logins a PATTERN a WHERE ...`")
        } else if could_be("seconds") && token.kind == Kind::Word {
            Some("the units are us, ms, sec, min, hour, day and week")
        } else if could_be("&") && token.kind != Kind::End {
            Some("`a; b` is a sequence, `a & b` both, `a | b` either, `!b` an absence, and `b^+` a list")
        } else {
            None
        }
    }
}
