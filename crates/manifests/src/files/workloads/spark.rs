//! The Spark operator's applications, whose pods are sized by Spark's own rules.

use std::collections::BTreeMap;

use tonnage_api::field::{FieldError, Under};
use tonnage_api::objects::{Affinity, Amount, Container, PodTemplate, Toleration};
use tonnage_model::Name;

use super::desired::{Custom, Desired, PodSet, Spec, count, some_fields};

const MIB: f64 = 1024.0 * 1024.0;
const LEAST_OVERHEAD_MIB: f64 = 384.0;

some_fields! {
    pub struct Application {
        r#type: String,
        driver: Role,
        executor: Role,
        #[schemars(with = "serde_json::Value")] spark_conf: BTreeMap<String, serde_json::Value>,
        memory_overhead_factor: Option<Amount>,
        dynamic_allocation: DynamicAllocation,
        node_selector: BTreeMap<String, String>,
        suspend: bool,
    }
    pub struct Role {
        instances: Option<i64>,
        cores: Option<Amount>,
        core_request: Option<Amount>,
        memory: Option<Amount>,
        memory_overhead: Option<Amount>,
        gpu: Option<Gpu>,
        template: PodTemplate,
        labels: BTreeMap<String, String>,
        node_selector: BTreeMap<String, String>,
        affinity: Option<Affinity>,
        tolerations: Vec<Toleration>,
        sidecars: Vec<Container>,
        init_containers: Vec<Container>,
        priority_class_name: Option<String>,
    }
    pub struct Gpu { name: String, quantity: Amount }
    pub struct DynamicAllocation {
        enabled: bool,
        initial_executors: Option<i64>,
        min_executors: Option<i64>,
        max_executors: Option<i64>,
    }
    pub struct Scheduled { schedule: String, suspend: bool, template: Application }
}

/// A size as the JVM writes it, in which every unit is binary. A bare number is in `bare` bytes.
fn mebibytes(text: &str, bare: f64) -> Option<f64> {
    let lower = text.trim().to_ascii_lowercase();
    let (number, unit) = lower.split_at(lower.find(|c: char| !c.is_ascii_digit()).unwrap_or(lower.len()));
    let power =
        ["", "k", "m", "g", "t", "p"].iter().position(|prefix| *prefix == unit.strip_suffix('b').unwrap_or(unit))?;
    let bytes = if unit.is_empty() { bare } else { 1024_f64.powi(power as i32) };
    Some((f64::from(number.parse::<u32>().ok()?) * bytes / MIB).floor())
}

/// A value, and the error that names where it is written.
struct Setting(String, FieldError);

impl Setting {
    fn read<T>(self, example: &str, parse: impl Fn(&str) -> Option<T>) -> Result<T, FieldError> {
        let Self(text, place) = self;
        parse(&text).ok_or_else(|| FieldError { cause: format!("{text:?} is not {example}"), ..place })
    }
}

fn size(setting: Option<Setting>, bare: f64) -> Result<Option<f64>, FieldError> {
    setting
        .map(|given| given.read("a size as Spark writes it, such as 512m or 4g", |text| mebibytes(text, bare)))
        .transpose()
}

fn written(field: &str, value: Option<&Amount>) -> Option<Setting> {
    value.map(|value| Setting(value.0.to_string(), FieldError::new(field, "")))
}

impl Application {
    fn conf(&self, key: &str) -> Option<Setting> {
        let value = self.spark_conf.get(key)?;
        let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
        Some(Setting(text, FieldError::new("", "").under_key(key).under("sparkConf")))
    }

    fn is_on(&self, key: &str) -> bool {
        self.conf(key).is_some_and(|Setting(text, _)| text.eq_ignore_ascii_case("true"))
    }

    /// The heap, the overhead, and for an executor what it keeps outside both.
    fn memory_mib(&self, name: &str, role: &Role) -> Result<f64, FieldError> {
        let either = |field: &str, value: &Option<Amount>| {
            written(&format!("{name}.{field}"), value.as_ref()).or_else(|| self.conf(&format!("spark.{name}.{field}")))
        };
        let heap = size(either("memory", &role.memory), MIB)?.unwrap_or(1024.0);
        let factor = self
            .conf(&format!("spark.{name}.memoryOverheadFactor"))
            .or_else(|| written("memoryOverheadFactor", self.memory_overhead_factor.as_ref()))
            .or_else(|| self.conf("spark.kubernetes.memoryOverheadFactor"))
            .map(|given| {
                given.read("a factor such as 0.2", |text| text.parse().ok().filter(|n| (0.0..1e3).contains(n)))
            });
        let factor = factor.transpose()?.unwrap_or(if ["Python", "R"].contains(&&*self.r#type) { 0.4 } else { 0.1 });
        let overhead = size(either("memoryOverhead", &role.memory_overhead), MIB)?;
        let mut total = heap + overhead.unwrap_or((heap * factor).floor().max(LEAST_OVERHEAD_MIB));
        if name == "executor" {
            let python = self.conf("spark.executor.pyspark.memory").filter(|_| self.r#type == "Python");
            let off_heap =
                self.conf("spark.memory.offHeap.size").filter(|_| self.is_on("spark.memory.offHeap.enabled"));
            total += size(python, MIB)?.unwrap_or(0.0) + size(off_heap, 1.0)?.unwrap_or(0.0);
        }
        Ok(total)
    }

    fn cpu(&self, name: &str, role: &Role) -> Result<Amount, FieldError> {
        let setting = written(&format!("{name}.coreRequest"), role.core_request.as_ref())
            .or_else(|| self.conf(&format!("spark.kubernetes.{name}.request.cores")))
            .or_else(|| written(&format!("{name}.cores"), role.cores.as_ref()))
            .or_else(|| self.conf(&format!("spark.{name}.cores")));
        let parse = |text: &str| text.parse::<tonnage_model::Quantity>().ok().map(|_| Amount(text.into()));
        setting.map_or(Ok(Amount("1".into())), |given| given.read("a quantity such as 500m or 2", parse))
    }

    /// Such as `spark.executor.resource.gpu.amount`, with the `vendor` beside it that completes the resource's name.
    fn devices(&self, role: &str) -> Result<Vec<(Name, Amount)>, FieldError> {
        let prefix = format!("spark.{role}.resource.");
        let names = self.spark_conf.keys().filter_map(|key| key.strip_prefix(&prefix)?.strip_suffix(".amount"));
        let each = names.filter_map(|name| {
            let (amount, vendor) = (self.conf(&format!("{prefix}{name}.amount"))?, format!("{prefix}{name}.vendor"));
            Some(match self.conf(&vendor) {
                Some(Setting(vendor, _)) => amount
                    .read("a count", |text| text.parse::<u32>().ok())
                    .map(|count| (format!("{vendor}/{name}").into(), Amount(count.to_string().into()))),
                None => Err(FieldError { cause: format!("it needs {vendor}, such as nvidia.com"), ..amount.1 }),
            })
        });
        each.collect()
    }

    fn pods(&self, app: &str, name: &str, role: &Role, count: i64) -> Result<PodSet, FieldError> {
        let mut template = role.template.clone();
        template.metadata.labels.get_or_insert_default().extend(role.labels.clone());
        let spec = &mut template.spec;
        if spec.containers.is_empty() {
            spec.containers.push(Container::default());
        }
        let own_name = format!("spark-kubernetes-{name}");
        let position = spec.containers.iter().position(|container| container.name == own_name).unwrap_or(0);
        let requests = &mut spec.containers[position].resources.requests;
        requests.insert("cpu".into(), self.cpu(name, role)?);
        requests.insert("memory".into(), Amount(format!("{}Mi", self.memory_mib(name, role)?).into()));
        requests.extend(self.devices(name)?);
        requests.extend(role.gpu.iter().map(|gpu| (gpu.name.as_str().into(), gpu.quantity.clone())));
        spec.containers.extend(role.sidecars.iter().cloned());
        spec.init_containers.extend(role.init_containers.iter().cloned());
        spec.tolerations.extend(role.tolerations.iter().cloned());
        let prefixes = ["spark.kubernetes.node.selector.".into(), format!("spark.kubernetes.{name}.node.selector.")];
        let configured = prefixes.iter().flat_map(|prefix: &String| {
            self.spark_conf.iter().filter_map(move |(key, value)| Some((key.strip_prefix(prefix)?, value.as_str()?)))
        });
        let stated = self.node_selector.iter().chain(&role.node_selector).map(|(key, value)| (&**key, &**value));
        spec.node_selector.extend(configured.chain(stated).map(|(key, value)| (key.into(), value.into())));
        if let Some(affinity) = &role.affinity {
            spec.affinity = affinity.clone();
        }
        if let Some(class) = &role.priority_class_name {
            spec.priority_class_name = class.into();
        }
        let set = PodSet::of(template, count).under(name)?;
        Ok(set.selected_by(&[("sparkoperator.k8s.io/app-name", app), ("spark-role", name)]))
    }

    /// How many there are at the start, and at most if that can change.
    fn executors(&self) -> Result<(i64, Option<i64>), FieldError> {
        let either = |field: &str, value: Option<i64>, key: &str| match value {
            Some(_) => count(field, value, 0).map(Some),
            None => self
                .conf(key)
                .map(|given| given.read("a count", |text| text.parse::<u32>().ok().map(i64::from)))
                .transpose(),
        };
        let instances = either("executor.instances", self.executor.instances, "spark.executor.instances")?;
        let DynamicAllocation { enabled, initial_executors, min_executors, max_executors } = self.dynamic_allocation;
        if !enabled && !self.is_on("spark.dynamicAllocation.enabled") {
            return Ok((instances.unwrap_or(1), None));
        }
        let [initial, least, most] = [("initial", initial_executors), ("min", min_executors), ("max", max_executors)]
            .map(|(name, value)| {
                let field = format!("dynamicAllocation.{name}Executors");
                either(&field, value, &format!("spark.{field}"))
            });
        Ok((instances.max(initial?).max(least?).unwrap_or(0), most?))
    }

    fn sets(&self, app: &str) -> Result<Vec<PodSet>, FieldError> {
        let (count, max_count) = self.executors()?;
        let executors = PodSet { max_count, ..self.pods(app, "executor", &self.executor, count)? };
        Ok(vec![self.pods(app, "driver", &self.driver, 1)?, executors])
    }
}

impl Spec for Application {
    fn desired(object: &Custom<Self>) -> Result<Desired, FieldError> {
        let state = &object.status["applicationState"]["state"];
        Ok(Desired {
            sets: object.spec.sets(&object.name()).under("spec")?,
            is_suspended: object.spec.suspend,
            is_finished: state == "COMPLETED" || state == "FAILED",
            ..Desired::default()
        })
    }
}

impl Spec for Scheduled {
    fn desired(object: &Custom<Self>) -> Result<Desired, FieldError> {
        Ok(Desired {
            sets: object.spec.template.sets(&object.name()).under("spec.template")?,
            is_suspended: object.spec.suspend,
            schedule: Some(object.spec.schedule.clone()),
            yields_to_children: true,
            ..Desired::default()
        })
    }
}
