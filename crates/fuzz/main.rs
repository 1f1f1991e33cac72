//! The entry points that libFuzzer calls. `TONNAGE_FUZZ_TARGET` names the target; see `run`.

#![no_main]

#[path = "../tonnage/tests/fuzz/mutate.rs"]
mod mutate;
#[path = "../tonnage/tests/fuzz/targets/mod.rs"]
mod targets;

use std::ffi::c_int;

use targets::Target;

fn chosen() -> Target {
    let name = std::env::var("TONNAGE_FUZZ_TARGET").unwrap_or_default();
    let Some((_, make)) = targets::ALL.iter().find(|(target, _)| *target == name) else {
        println!("{}", targets::ALL.map(|(name, _)| name).join("\n"));
        std::process::exit(i32::from(!name.is_empty()));
    };
    make()
}

thread_local!(static TARGET: Target = chosen());

/// Puts the target's examples in its corpus.
#[unsafe(no_mangle)]
extern "C" fn LLVMFuzzerInitialize() -> c_int {
    // A panic in a task or on a server's thread is a finding too.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    TARGET.with(|target| {
        let Ok(corpus) = std::env::var("TONNAGE_FUZZ_CORPUS") else { return };
        for (at, example) in target.examples.iter().enumerate() {
            std::fs::write(format!("{corpus}/example-{at}"), example).unwrap();
        }
    });
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> c_int {
    // SAFETY: libFuzzer passes `size` bytes, and a pointer that is never null.
    let input = unsafe { std::slice::from_raw_parts(data, size) };
    TARGET.with(|target| (target.accepts)(input));
    0
}

unsafe extern "C" {
    fn LLVMFuzzerMutate(data: *mut u8, size: usize, room: usize) -> usize;
}

/// Half of the changes are the seeded tests', which keep JSON valid.
#[unsafe(no_mangle)]
unsafe extern "C" fn LLVMFuzzerCustomMutator(data: *mut u8, size: usize, room: usize, seed: u32) -> usize {
    let mut random = fastrand::Rng::with_seed(seed.into());
    // SAFETY: libFuzzer passes a buffer of `room` bytes, of which the first `size` are the input.
    unsafe {
        if random.bool() {
            return LLVMFuzzerMutate(data, size, room);
        }
        let changed = mutate::bytes(std::slice::from_raw_parts(data, size), &mut random);
        data.copy_from_nonoverlapping(changed.as_ptr(), changed.len().min(room));
        changed.len().min(room)
    }
}
