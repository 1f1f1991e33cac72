//! Headers and numbers, as people and spreadsheets write them.

use std::borrow::Cow;

use tonnage_model::{CapacityType, Name, Price, Quantity, keys};

/// Dollars an hour. It keeps every sum of prices exact.
const MOST_PRICE: f64 = 1e6;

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
                "zone" => return Err("the column is called zones".into()),
                _ => Self::Unused,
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
        match prefix.to_lowercase().as_str() {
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

/// Turns a decimal comma into a point, and drops marks between thousands.
fn with_point(cell: &str, comma_is_decimal: bool) -> Result<Cow<'_, str>, String> {
    let Some(comma) = cell.rfind(',') else { return Ok(cell.into()) };
    let digits_after = cell[comma + 1..].bytes().take_while(u8::is_ascii_digit).count();
    match cell.rfind('.') {
        Some(point) if point > comma => Ok(cell.replace(',', "").into()),
        None if !comma_is_decimal && digits_after == 3 && !cell.starts_with('0') => {
            Err(format!("in {cell:?} the comma may mark decimals or thousands; write the number without it"))
        }
        _ => Ok(cell.replace('.', "").replace(',', ".").into()),
    }
}

pub fn price(cell: &str, comma_is_decimal: bool) -> Result<Price, String> {
    let number = with_point(cell.trim_matches(|c: char| c.is_whitespace() || "$€£".contains(c)), comma_is_decimal)?;
    let dollars = number.parse::<f64>().ok().filter(|dollars| (0.0..=MOST_PRICE).contains(dollars));
    dollars
        .map(Price::from_dollars)
        .ok_or_else(|| format!("{cell:?} is not a price from 0 to {MOST_PRICE}, such as 0.096"))
}

pub fn quantity(cell: &str, comma_is_decimal: bool) -> Result<Quantity, String> {
    with_point(cell, comma_is_decimal)?.parse().map_err(|error: tonnage_model::QuantityError| error.to_string())
}

pub fn count(cell: &str, comma_is_decimal: bool) -> Result<u32, String> {
    let number = with_point(cell, comma_is_decimal)?.parse::<f64>().ok();
    let whole = number.filter(|number| number.fract() == 0.0 && (0.0..=f64::from(u32::MAX)).contains(number));
    whole.map(|number| number as u32).ok_or_else(|| format!("{cell:?} is not a whole number of zero or more"))
}
