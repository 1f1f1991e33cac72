//! Headers and numbers, as people and spreadsheets write them.

use std::borrow::Cow;

use tonnage_model::{CapacityType, Name, Price, Quantity, Resources, keys};

use crate::{sheet, spelling};

/// Dollars an hour. It keeps every sum of prices exact.
const MOST_PRICE: f64 = 1e6;

/// Columns that may be left out, so that a slip in their names would go unseen.
const OPTIONAL: [&str; 9] = [
    "zones",
    "price:on-demand",
    "price:spot",
    "price:reserved",
    "count:reserved",
    "allocatable:pods",
    "allocatable:ephemeral-storage",
    "capacity:cpu",
    "capacity:memory",
];
const RESOURCES: [&str; 4] = [keys::CPU, keys::MEMORY, keys::PODS, "ephemeral-storage"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Column {
    Name,
    Zones,
    Price(CapacityType),
    ReservedCount,
    Allocatable(Name),
    Capacity(Name),
    AttachLimit(Name),
    Label(Name),
    /// A column without a prefix, such as a team's notes.
    Unused,
}

impl Column {
    pub fn named(header: &str) -> Result<Self, String> {
        let Some((prefix, written)) = header.split_once(':').map(|(prefix, rest)| (prefix.trim(), rest.trim())) else {
            return Ok(match header.trim().to_lowercase().as_str() {
                "name" => Self::Name,
                "zones" => Self::Zones,
                other => match spelling::meant(other, OPTIONAL) {
                    Some(meant) => return Err(format!("the column is called {meant}")),
                    None => Self::Unused,
                },
            });
        };
        let lower = written.to_lowercase();
        // Capitals in the prefix show that a spreadsheet or a person changed the case of the whole header.
        let key = if prefix == prefix.to_lowercase() { written } else { &lower };
        let resource = || match lower.strip_prefix("hugepages-") {
            Some(size) => Name::from(format!("hugepages-{}", size.to_uppercase().replace('I', "i"))),
            None if lower.contains('/') => key.into(),
            None => lower.as_str().into(),
        };
        let misspelt = spelling::meant(&lower, RESOURCES).filter(|meant| *meant != lower && !lower.contains('/'));
        match prefix.to_lowercase().as_str() {
            prefix @ ("allocatable" | "capacity") if let Some(meant) = misspelt => {
                Err(format!("the column is called {prefix}:{meant}"))
            }
            _ if written.is_empty() => Err("nothing follows the colon".into()),
            "price" => CapacityType::from_name(&lower.replace([' ', '_'], "-"))
                .map(Self::Price)
                .ok_or_else(|| "the capacity type must be on-demand, spot or reserved".into()),
            "count" if lower == "reserved" => Ok(Self::ReservedCount),
            "allocatable" => Ok(Self::Allocatable(resource())),
            "capacity" => Ok(Self::Capacity(resource())),
            "attach-limit" => Ok(Self::AttachLimit(lower.into())),
            "label" if keys::is_per_node(key) || key.starts_with("karpenter.sh/") => {
                Err("a catalog cannot set it".into())
            }
            "label" if keys::stable(key) == keys::ZONE => Err("zones go in the zones column".into()),
            "label" => Ok(Self::Label(keys::stable(key).into())),
            _ => Err("the prefix must be price, allocatable, capacity, attach-limit or label".into()),
        }
    }
}

/// A wrong guess would change an amount a thousandfold, so one mark that could separate thousands never does.
fn with_point(cell: &str, comma_is_decimal: bool) -> Result<Cow<'_, str>, String> {
    sheet::with_point(cell, Some(',').filter(|_| comma_is_decimal && cell.contains(',')))
}

pub fn price(cell: &str, comma_is_decimal: bool) -> Result<Price, String> {
    let number = with_point(cell.trim_matches(|c: char| c.is_whitespace() || "$€£".contains(c)), comma_is_decimal)?;
    let dollars = number.parse::<f64>().ok().filter(|dollars| (0.0..=MOST_PRICE).contains(dollars));
    dollars
        .map(Price::from_dollars)
        .ok_or_else(|| format!("{cell:?} is not a price from 0 to {MOST_PRICE}, such as 0.096"))
}

pub fn amount(resource: &str, cell: &str, comma_is_decimal: bool) -> Result<i64, String> {
    let quantity = with_point(cell, comma_is_decimal)?.parse::<Quantity>().map_err(|error| error.to_string())?;
    let has_unit = cell.ends_with(char::is_alphabetic);
    let least_bytes = match resource {
        keys::MEMORY | "ephemeral-storage" if !has_unit => 128 << 20,
        keys::MEMORY | "ephemeral-storage" => 1 << 20,
        _ if resource.starts_with("hugepages-") => 64 << 10,
        _ => 0,
    };
    match quantity.units() {
        bytes if bytes == 0 || bytes >= least_bytes => Ok(Resources::amount_of(resource, quantity)),
        _ if has_unit => Err(format!("{cell:?} is less than any machine has; is its unit meant to be Mi or Gi?")),
        _ => Err(format!("{cell:?} has no unit, so it would be bytes; write one, as in {cell}Gi or {cell}Mi")),
    }
}

pub fn count(cell: &str, comma_is_decimal: bool) -> Result<u32, String> {
    let number = with_point(cell, comma_is_decimal)?.parse::<f64>().ok();
    let whole = number.filter(|number| number.fract() == 0.0 && (0.0..=f64::from(u32::MAX)).contains(number));
    whole.map(|number| number as u32).ok_or_else(|| format!("{cell:?} is not a whole number of zero or more"))
}
