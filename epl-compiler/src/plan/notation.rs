//! Writes expressions back as text, for `explain`.

use itertools::Itertools;

use crate::expr::{Expr, ExprKind, Function};
use crate::scalar::Arithmetic;
use crate::value::Value;

/// `expr` as a query would spell it. `name` spells the fields, times and aggregates.
pub(super) fn write(expr: &Expr, name: &dyn Fn(&ExprKind) -> String) -> String {
    let ExprKind::Call(function, arguments) = &expr.kind else {
        return match &expr.kind {
            ExprKind::Literal(value) => literal(value),
            ExprKind::Local(slot) => format!("${slot}"),
            leaf => name(leaf),
        };
    };
    let operand = |(index, argument): (usize, &Expr)| {
        let is_looser = binding(argument) < binding(expr) || (index > 0 && binding(argument) == binding(expr));
        if is_looser { format!("({})", write(argument, name)) } else { write(argument, name) }
    };
    let infix = |symbol: &str| arguments.iter().enumerate().map(operand).join(&format!(" {symbol} "));
    let plain = |index: usize| write(&arguments[index], name);
    let call = |function: &str| format!("{function}({})", (0..arguments.len()).map(plain).join(", "));
    match function {
        Function::And => infix("AND"),
        Function::Or => infix("OR"),
        Function::Not => format!("NOT {}", infix("")),
        Function::Compare(comparison) | Function::CompareLoosely(comparison) => infix(comparison.symbol()),
        Function::Arithmetic(operator) => infix(operator.symbol()),
        Function::IsNull => format!("{} IS NULL", infix("")),
        Function::In(values) => format!("{} IN ({})", infix(""), values.iter().map(literal).join(", ")),
        Function::Case => {
            let arms =
                (0..arguments.len() / 2).map(|arm| format!("WHEN {} THEN {}", plain(2 * arm), plain(2 * arm + 1)));
            format!("CASE {} ELSE {} END", arms.format(" "), plain(arguments.len() - 1))
        }
        Function::Coalesce => call("coalesce"),
        Function::Cast(ty) => format!("cast({} AS {ty})", plain(0)),
        Function::Truth => call("is_true"),
        Function::Object(names) => {
            format!("{{{}}}", names.iter().enumerate().map(|(at, name)| format!("{name}: {}", plain(at))).join(", "))
        }
        Function::Builtin(builtin) => call(builtin.name()),
        Function::User(function) => call(function.name()),
        Function::Lookup(..) => call("lookup"),
        Function::Phase(period) => format!("phase({}, {})", plain(0), crate::time::format_duration(*period)),
        Function::Cron(cron) => format!("cron({}, '{cron}')", plain(0)),
        Function::GetState => call("get_state"),
        Function::SetState => call("set_state"),
        Function::Let(slot) => format!("(let ${slot} = {} in {})", plain(0), plain(1)),
    }
}

/// How tightly the outermost operator binds.
fn binding(expr: &Expr) -> u8 {
    match &expr.kind {
        ExprKind::Call(Function::Or, _) => 0,
        ExprKind::Call(Function::And, _) => 1,
        ExprKind::Call(Function::Not, _) => 2,
        ExprKind::Call(Function::Compare(_) | Function::CompareLoosely(_) | Function::IsNull | Function::In(_), _) => 3,
        ExprKind::Call(Function::Arithmetic(Arithmetic::Add | Arithmetic::Subtract), _) => 4,
        ExprKind::Call(Function::Arithmetic(_), _) => 5,
        _ => 6,
    }
}

fn literal(value: &Value) -> String {
    match value {
        Value::Text(text) => format!("'{}'", text.replace('\'', "''")),
        other => other.to_string(),
    }
}
