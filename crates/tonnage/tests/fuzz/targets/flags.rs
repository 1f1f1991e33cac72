//! Flags, with the specs of node groups and of faults.

#[path = "../../../src/arguments.rs"]
#[allow(dead_code, reason = "the command uses more of it")]
mod arguments;
#[path = "../../../src/options.rs"]
#[allow(dead_code, reason = "the command uses more of it")]
mod options;

use std::cell::RefCell;

use clap::{Args, Command};
use tonnage_azure::{Discovery, region};
use tonnage_controller::VerticalRules;
use tonnage_decide::{GroupRules, RequestRules};
use tonnage_kwok::Fault;
use tonnage_provider::groups::{Named, stated_price};

use super::Target;

pub fn flags() -> Target {
    let parts = [
        GroupRules::augment_args,
        VerticalRules::augment_args,
        RequestRules::augment_args,
        options::GateOptions::augment_args,
        options::SavingsOptions::augment_args,
    ];
    let command = RefCell::new(parts.iter().fold(Command::new(""), |command, part| part(command)));
    let examples = [
        "--cores-total=0:320",
        "--memory_total=4:64",
        "--gpu-total=a100:0:8",
        "--scale-down-utilization-threshold=0.5",
        "--target-cpu-percentile=0.9",
        "--cpu-histogram-decay-half-life=24h",
        "--feature-gates=NodeRepair=true,InPlace=false",
        "--consolidation-min-saving=4%",
        "--provisioning-request-booking-time=10m",
        "1:20:my-set",
        "label:team=x,min=1,max=5",
        "slow-boot,zone=a,delay=3s,after=1,times=2",
    ];
    Target::of_text(examples, move |text| {
        if text.starts_with('-') {
            let line = arguments::normalized(["", text].into_iter().map(Into::into));
            return command.borrow_mut().try_get_matches_from_mut(line).is_ok();
        }
        let _ = (region(text), stated_price(text));
        let discovery = Discovery::new(Vec::new(), &[text.into()]);
        [text.parse::<Named>().is_ok(), text.parse::<Fault>().is_ok(), discovery.is_ok()].contains(&true)
    })
}
