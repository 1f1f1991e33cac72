//! What the clouds' node-template tags have in common.

use tonnage_api::field::FieldError;
use tonnage_api::objects::Taint;
use tonnage_model::QuantityError;
use tonnage_state::Template;
use tonnage_state::convert::taints;

use crate::groups::SettingError;

/// Why a tag is ignored.
#[derive(Debug, thiserror::Error)]
pub enum TagError {
    #[error("it names nothing")]
    NoName,
    #[error("it is not a label, taint, resources or autoscaling-options tag")]
    UnknownKind,
    #[error("{0:?} is not value:Effect")]
    NoEffect(String),
    #[error("{}", .0.cause)]
    Taint(#[from] FieldError),
    #[error(transparent)]
    Quantity(#[from] QuantityError),
    /// An option or a price.
    #[error(transparent)]
    Value(#[from] SettingError),
    #[error("{0:?} is not true or false")]
    NotSwitch(String),
}

/// It replaces a taint of the same key and effect.
pub fn add_taint(template: &mut Template, key: &str, value: &str, effect: &str) -> Result<(), FieldError> {
    for taint in taints("", &[Taint { value: value.into(), ..Taint::new(key, effect) }])? {
        template.taints.retain(|known| (&known.key, known.effect) != (&taint.key, taint.effect));
        template.taints.push(taint);
    }
    Ok(())
}

/// `text` is `value:Effect`.
pub fn add_tagged_taint(template: &mut Template, key: &str, text: &str) -> Result<(), TagError> {
    let (value, effect) = text.rsplit_once(':').ok_or_else(|| TagError::NoEffect(text.into()))?;
    Ok(add_taint(template, key, value, effect)?)
}
