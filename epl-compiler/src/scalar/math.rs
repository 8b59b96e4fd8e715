//! Functions of numbers.

use std::cmp::Ordering;

use super::builtin::{Arguments, Builtin, Returns};
use super::{Comparison, Outcome, cast};
use crate::value::Type::{Any, Boolean, Double, Int};
use crate::value::Value;

/// The mean radius of the Earth.
const EARTH_RADIUS_KM: f64 = 6371.0088;

pub(super) const FUNCTIONS: &[Builtin] = &[
    Builtin::new(&["abs"], &[Double], Double, abs).returning(Returns::First),
    Builtin::new(&["sign", "signum"], &[Double], Int, |a| Ok(a[0].order(&Value::Int(0)).map(|o| o as i64).into())),
    Builtin::new(&["floor"], &[Double], Int, |a| to_int(&a[0], f64::floor)),
    Builtin::new(&["ceil", "ceiling"], &[Double], Int, |a| to_int(&a[0], f64::ceil)),
    Builtin::new(&["round"], &[Double, Int], Double, round).optional(1).returning(Returns::First),
    Builtin::new(&["sqrt"], &[Double], Double, |a| defined(a.double(0).sqrt())),
    Builtin::new(&["power", "pow"], &[Double, Double], Double, |a| defined(a.double(0).powf(a.double(1)))),
    Builtin::new(&["exp"], &[Double], Double, |a| defined(a.double(0).exp())),
    Builtin::new(&["ln", "log"], &[Double], Double, |a| logarithm(a, f64::ln)),
    Builtin::new(&["log10"], &[Double], Double, |a| logarithm(a, f64::log10)),
    Builtin::new(&["log2"], &[Double], Double, |a| logarithm(a, f64::log2)),
    Builtin::new(&["sin"], &[Double], Double, |a| defined(a.double(0).sin())),
    Builtin::new(&["cos"], &[Double], Double, |a| defined(a.double(0).cos())),
    Builtin::new(&["tan"], &[Double], Double, |a| defined(a.double(0).tan())),
    Builtin::new(&["asin"], &[Double], Double, |a| defined(a.double(0).asin())),
    Builtin::new(&["acos"], &[Double], Double, |a| defined(a.double(0).acos())),
    Builtin::new(&["atan"], &[Double], Double, |a| defined(a.double(0).atan())),
    Builtin::new(&["atan2"], &[Double, Double], Double, |a| defined(a.double(0).atan2(a.double(1)))),
    Builtin::new(&["radians"], &[Double], Double, |a| defined(a.double(0).to_radians())),
    Builtin::new(&["degrees"], &[Double], Double, |a| defined(a.double(0).to_degrees())),
    Builtin::new(&["pi"], &[], Double, |_| Ok(std::f64::consts::PI.into())),
    Builtin::new(&["distance_km", "distance", "haversine"], &[Double; 4], Double, distance_km),
    Builtin::new(&["least"], &[Any], Any, |a| extreme(a, Comparison::Less)).variadic().returning(Returns::Union),
    Builtin::new(&["greatest"], &[Any], Any, |a| extreme(a, Comparison::Greater)).variadic().returning(Returns::Union),
    Builtin::new(&["xor"], &[Boolean, Boolean], Boolean, |a| Ok((a[0] != a[1]).into())),
];

/// Outside its domain a function gives null, as division by zero does.
fn defined(result: f64) -> Outcome {
    Ok(Some(result).filter(|result| !result.is_nan()).into())
}

fn logarithm(arguments: &[Value], function: fn(f64) -> f64) -> Outcome {
    Ok(Some(arguments.double(0)).filter(|&x| x > 0.0).map(function).into())
}

fn abs(arguments: &[Value]) -> Outcome {
    match arguments[0] {
        Value::Int(int) => int.checked_abs().map(Value::Int).ok_or_else(|| format!("{int} overflows a 64-bit integer")),
        _ => Ok(arguments.double(0).abs().into()),
    }
}

fn to_int(number: &Value, rounding: fn(f64) -> f64) -> Outcome {
    match number {
        Value::Double(double) => cast(&rounding(*double).into(), Int),
        int => Ok(int.clone()),
    }
}

/// Rounds halves away from zero, to a number of decimal places that may be negative.
fn round(arguments: &[Value]) -> Outcome {
    let places = arguments.int(1).clamp(-300, 300) as i32;
    match arguments[0] {
        Value::Int(int) => {
            let step = 10i128.pow((-places).clamp(0, 20).unsigned_abs());
            let rounded = (i128::from(int) + i128::from(int.signum()) * (step / 2)) / step * step;
            i64::try_from(rounded).map(Value::Int).map_err(|_| format!("{rounded} overflows a 64-bit integer"))
        }
        _ => {
            let (double, scale) = (arguments.double(0), 10f64.powi(places.abs()));
            let rounded = if places < 0 { (double / scale).round() * scale } else { (double * scale).round() / scale };
            Ok(if rounded.is_finite() { rounded } else { double }.into())
        }
    }
}

/// The great-circle distance between two points, each a latitude and a longitude in degrees.
fn distance_km(arguments: &[Value]) -> Outcome {
    let [lat1, lon1, lat2, lon2] = [0, 1, 2, 3].map(|index| arguments.double(index).to_radians());
    if let Some(at) = [0, 2].into_iter().find(|&at| arguments.double(at).abs().total_cmp(&90.0) == Ordering::Greater) {
        return Err(format!("{} is not a latitude", arguments[at]));
    }
    let haversine = |angle: f64| (angle / 2.0).sin().powi(2);
    let chord = haversine(lat2 - lat1) + lat1.cos() * lat2.cos() * haversine(lon2 - lon1);
    defined(2.0 * EARTH_RADIUS_KM * chord.sqrt().min(1.0).asin())
}

fn extreme(arguments: &[Value], beats: Comparison) -> Outcome {
    let mut best = &arguments[0];
    for argument in &arguments[1..] {
        if beats.apply(argument, best, false)? == Value::Boolean(true) {
            best = argument;
        }
    }
    Ok(best.clone())
}
