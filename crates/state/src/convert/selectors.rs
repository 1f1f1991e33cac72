//! Selectors, taints and tolerations.

use tonnage_api::field::{FieldError, each, ensure};
use tonnage_api::objects::{self, Expression, LabelSelector, NodeSelector, NodeSelectorTerm};
use tonnage_model::{Effect, Name, Operator, Requirement, Selector, Taint, Toleration, keys};

const SET_OPERATORS: [&str; 4] = ["In", "NotIn", "Exists", "DoesNotExist"];

/// `comparisons` are the operators on numbers that this kind of selector allows.
pub(super) fn operator(name: &str, values: &[Name], comparisons: &[&str]) -> Result<Operator, FieldError> {
    if !SET_OPERATORS.contains(&name) && !comparisons.contains(&name) {
        let known = [&SET_OPERATORS[..], comparisons].concat().join(", ");
        return Err(FieldError::new("operator", format!("{name:?} is not one of {known}")));
    }
    let number = || match values {
        [value] => {
            value.parse::<i64>().map_err(|_| FieldError::new("values", format!("{value:?} is not a whole number")))
        }
        _ => Err(FieldError::new("values", format!("{name} takes exactly one value"))),
    };
    Ok(match name {
        "In" => Operator::In(values.to_vec()),
        "NotIn" => Operator::NotIn(values.to_vec()),
        "Exists" => Operator::Exists,
        "DoesNotExist" => Operator::DoesNotExist,
        "Gt" => Operator::Gt(number()?),
        "Gte" => Operator::Gt(number()?.saturating_sub(1)),
        "Lt" => Operator::Lt(number()?),
        _ => Operator::Lt(number()?.saturating_add(1)),
    })
}

fn requirement(expression: &Expression, key: &str, comparisons: &[&str]) -> Result<Requirement, FieldError> {
    let Expression { operator: name, values, .. } = expression;
    ensure(!key.is_empty(), "key", "it is missing")?;
    let operator = operator(name, values, comparisons)?;
    match operator {
        Operator::In(_) | Operator::NotIn(_) => ensure(!values.is_empty(), "values", format_args!("{name} needs one"))?,
        Operator::Exists | Operator::DoesNotExist => {
            ensure(values.is_empty(), "values", format_args!("{name} takes none"))?;
        }
        Operator::Gt(_) | Operator::Lt(_) => {}
    }
    Ok(Requirement { key: key.into(), operator })
}

pub fn label_selector(selector: &LabelSelector) -> Result<Selector, FieldError> {
    let labels = selector.match_labels.iter().map(|(key, value)| Requirement::equals(key.clone(), value.clone()));
    let expressions = each("matchExpressions", &selector.match_expressions, |e| requirement(e, &e.key, &[]))?;
    Ok(Selector(labels.chain(expressions).collect()))
}

pub(super) fn node_term(term: &NodeSelectorTerm) -> Result<Selector, FieldError> {
    let mut all = each("matchExpressions", &term.match_expressions, |expression| {
        requirement(expression, keys::stable(&expression.key), &["Gt", "Lt"])
    })?;
    all.extend(each("matchFields", &term.match_fields, |field| {
        ensure(field.key == "metadata.name", "key", "only metadata.name can be matched")?;
        requirement(field, keys::NODE_NAME, &[])
    })?);
    Ok(if all.is_empty() { Selector::nothing() } else { Selector(all) })
}

pub fn node_terms(selector: Option<&NodeSelector>) -> Result<Vec<Selector>, FieldError> {
    let Some(NodeSelector { node_selector_terms: terms }) = selector else { return Ok(Vec::new()) };
    ensure(!terms.is_empty(), "nodeSelectorTerms", "it needs at least one term")?;
    each("nodeSelectorTerms", terms, node_term)
}

fn effect(name: &str) -> Result<Effect, FieldError> {
    match name {
        "NoSchedule" => Ok(Effect::NoSchedule),
        "PreferNoSchedule" => Ok(Effect::PreferNoSchedule),
        "NoExecute" => Ok(Effect::NoExecute),
        _ => Err(FieldError::new("effect", format!("{name:?} is not one of NoSchedule, PreferNoSchedule, NoExecute"))),
    }
}

pub fn taints(field: &str, taints: &[objects::Taint]) -> Result<Vec<Taint>, FieldError> {
    each(field, taints, |taint| {
        ensure(!taint.key.is_empty(), "key", "it is empty")?;
        Ok(Taint { key: taint.key.as_str().into(), value: taint.value.as_str().into(), effect: effect(&taint.effect)? })
    })
}

pub fn tolerations(tolerations: &[objects::Toleration]) -> Result<Vec<Toleration>, FieldError> {
    let given = |text: &Name| Some(text.clone()).filter(|text| !text.is_empty());
    each("tolerations", tolerations, |toleration| {
        let value = match toleration.operator.as_str() {
            "Exists" => None,
            "" | "Equal" => Some(toleration.value.clone()),
            other => return Err(FieldError::new("operator", format!("{other:?} is not Equal or Exists"))),
        };
        let effect = given(&toleration.effect).map(|name| effect(&name)).transpose()?;
        Ok(Toleration { key: given(&toleration.key), value, effect })
    })
}
