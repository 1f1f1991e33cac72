//! Small changes to a text or to a JSON value, with a liking for the edges of each type.

use fastrand::Rng;
use itertools::Itertools;
use serde_json::{Value, json};

const NUMBERS: [&str; 18] = [
    "0",
    "1",
    "-1",
    "7",
    "60",
    "0.5",
    "1e-30",
    "1e18",
    "1e308",
    "2147483647",
    "-2147483648",
    "4294967295",
    "4294967296",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551615",
    "99999999999999999999999999999999999999999",
    "253402207200",
];
const WORDS: [&str; 22] = [
    "",
    "NaN",
    "inf",
    "8Ei",
    "1n",
    "100%",
    "2562047h",
    "Never",
    "9999-12-30T22:00:00Z",
    "0001-01-01T00:00:00Z",
    "&a ",
    "*a",
    "<<: ",
    "---\n",
    "\n  ",
    "- ",
    "!!str ",
    "\u{feff}",
    "é",
    "𝄞",
    "İ",
    "\\u",
];
const SIGNS: &str = " \t\n\r\0\"'#%*+,-./:;=?@[]_{|}~em";

fn token(random: &mut Rng) -> String {
    match random.u8(..3) {
        0 => NUMBERS[random.usize(..NUMBERS.len())].into(),
        1 => WORDS[random.usize(..WORDS.len())].into(),
        _ => char::from(SIGNS.as_bytes()[random.usize(..SIGNS.len())]).into(),
    }
}

fn text(example: &str, random: &mut Rng) -> String {
    let mut letters = example.chars().collect_vec();
    for _ in 0..random.usize(1..=3) {
        let start = random.usize(..=letters.len());
        let mut end = random.usize(start..=letters.len().min(start + 6));
        let replacement = match random.u8(..8) {
            0 => String::new(),
            1 => String::from_iter(&letters[start..end]).repeat(random.usize(2..200)),
            2 | 3 => {
                end = start + letters[start..].iter().take_while(|letter| letter.is_ascii_digit()).count();
                NUMBERS[random.usize(..NUMBERS.len())].into()
            }
            _ => token(random),
        };
        letters.splice(start..end, replacement.chars());
    }
    letters.into_iter().collect()
}

fn pointers(value: &Value, path: String, all: &mut Vec<String>) {
    match value {
        Value::Object(fields) => {
            for (key, field) in fields {
                pointers(field, format!("{path}/{}", key.replace('~', "~0").replace('/', "~1")), all);
            }
        }
        Value::Array(items) => {
            for (at, item) in items.iter().enumerate() {
                pointers(item, format!("{path}/{at}"), all);
            }
        }
        // Leaves are where most parsing happens.
        _ => all.extend([path.clone(), path.clone()]),
    }
    all.push(path);
}

pub fn tree(mut example: Value, random: &mut Rng) -> Value {
    let mut all = Vec::new();
    pointers(&example, String::new(), &mut all);
    for _ in 0..random.usize(1..=3) {
        let Some(part) = example.pointer_mut(&all[random.usize(..all.len())]) else { continue };
        let number = NUMBERS[random.usize(..NUMBERS.len())];
        *part = match (&*part, random.u8(..10)) {
            (_, 0) => [json!(null), json!([]), json!({}), json!(true), json!(-1), json!("")][random.usize(..6)].clone(),
            (Value::Number(_), _) => number.parse().unwrap(),
            (Value::String(_), 1..=3) => number.into(),
            (Value::String(_), 4 | 5) => token(random).into(),
            (Value::String(string), _) => text(string, random).into(),
            (Value::Array(items), _) => items.iter().cycle().take(random.usize(..4)).cloned().collect(),
            (Value::Object(fields), _) => {
                let at = random.usize(..=fields.len());
                let key =
                    |(position, key): (usize, &String)| if position == at { text(key, random) } else { key.clone() };
                fields.keys().enumerate().map(key).zip(fields.values().cloned()).collect()
            }
            (other, _) => other.clone(),
        };
    }
    example
}

/// JSON mostly stays valid, so that the change reaches past its parser.
pub fn bytes(example: &[u8], random: &mut Rng) -> Vec<u8> {
    match (serde_json::from_slice::<Value>(example), str::from_utf8(example)) {
        (Ok(value @ (Value::Array(_) | Value::Object(_))), _) if random.u8(..8) > 0 => {
            tree(value, random).to_string().into()
        }
        (_, Ok(example)) => text(example, random).into(),
        _ => {
            let (mut bytes, at) = (example.to_vec(), random.usize(..example.len()));
            bytes.splice(at..at + random.usize(..2), std::iter::repeat_n(random.u8(..), random.usize(..2)));
            bytes
        }
    }
}
