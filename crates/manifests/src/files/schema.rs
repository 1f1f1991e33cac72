//! The fields that each kind has, taken from the types of Kubernetes and of the custom resources.

use std::sync::Arc;

use kube_core::ObjectMeta;
use rustc_hash::FxHashMap;
use schemars::{JsonSchema, SchemaGenerator, json_schema};
use serde_json::Value;

#[derive(Clone)]
pub enum Schema {
    Any,
    List(Arc<Schema>),
    /// Any keys, with values of one form.
    Map(Arc<Schema>),
    Object(Arc<Fields>),
}

pub struct Fields {
    pub known: FxHashMap<String, Schema>,
    /// False where only some of the fields are listed.
    pub is_complete: bool,
}

pub type Describe = fn(&mut SchemaGenerator) -> schemars::Schema;

/// For a kind whose type is `K`.
pub fn whole<K: JsonSchema>(generator: &mut SchemaGenerator) -> schemars::Schema {
    K::json_schema(generator)
}

/// For a kind of which only the type of the spec is known.
pub fn with_spec<S: JsonSchema>(generator: &mut SchemaGenerator) -> schemars::Schema {
    json_schema!({"properties": {"spec": generator.subschema_for::<S>(), "status": true}})
}

#[derive(Default)]
pub struct Compiler {
    generator: SchemaGenerator,
    compiled: FxHashMap<String, Schema>,
}

impl Compiler {
    pub fn kind(&mut self, describe: Describe) -> Schema {
        let mut root = describe(&mut self.generator).to_value();
        root["properties"]["metadata"] = self.generator.subschema_for::<ObjectMeta>().to_value();
        for field in ["apiVersion", "kind"] {
            root["properties"][field] = true.into();
        }
        self.compile(&root)
    }

    fn compile(&mut self, written: &Value) -> Schema {
        let object = |known, is_complete| Schema::Object(Arc::new(Fields { known, is_complete }));
        if let Some(name) = written["$ref"].as_str().and_then(|path| path.rsplit('/').next()) {
            if !self.compiled.contains_key(name) {
                // A type may contain itself.
                self.compiled.insert(name.into(), Schema::Any);
                let definition = self.generator.definitions().get(name).cloned().unwrap_or_default();
                let schema = self.compile(&definition);
                self.compiled.insert(name.into(), schema);
            }
            self.compiled[name].clone()
        } else if let Some(fields) = written["properties"].as_object() {
            let known = fields.iter().map(|(name, field)| (name.clone(), self.compile(field))).collect();
            object(known, written["additionalProperties"] != true)
        } else if written["additionalProperties"]["$ref"].as_str().is_some_and(|name| name.ends_with("Quantity")) {
            let standard = ["cpu", "memory", "ephemeral-storage", "storage"];
            object(standard.into_iter().map(|name| (name.into(), Schema::Any)).collect(), false)
        } else if written["items"].is_object() {
            Schema::List(Arc::new(self.compile(&written["items"])))
        } else if let Some(first) = written.pointer("/anyOf/0").or(written.pointer("/allOf/0")) {
            self.compile(first)
        } else if written["additionalProperties"].is_object() {
            Schema::Map(Arc::new(self.compile(&written["additionalProperties"])))
        } else {
            Schema::Any
        }
    }
}
