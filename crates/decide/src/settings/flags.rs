//! Parsers that several flags share.

use clap::{Args, Command};

/// A boolean as Go reads it.
pub fn switch(text: &str) -> Result<bool, &'static str> {
    match text.to_lowercase().as_str() {
        "true" | "t" | "1" => Ok(true),
        "false" | "f" | "0" => Ok(false),
        _ => Err("write true or false"),
    }
}

pub fn object_name(text: &str) -> Result<String, &'static str> {
    let is_allowed = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit() || "-.".contains(letter);
    if !text.is_empty() && text.chars().all(is_allowed) {
        Ok(text.into())
    } else {
        Err("a name has only lower-case letters, digits, - and .")
    }
}

/// The value of a set of flags when none is given, whatever the environment holds.
pub fn defaults<A: Args>() -> A {
    let command = A::augment_args(Command::new("")).mut_args(|flag| flag.env(None));
    A::from_arg_matches(&command.get_matches_from([""])).expect("every flag has a default")
}
