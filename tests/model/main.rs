//! Runs random programs on the real loop and on a reference model, and compares all that happens.

mod found;
mod generator;
mod program;
mod real;
mod reference;
mod scheduler;
#[path = "../seeds/mod.rs"]
mod seeds;
mod trace;
mod world;

use std::cell::Cell;

#[test]
fn random_programs_do_what_the_reference_model_does() {
    let (programs, cut_short) = (Cell::new(0), Cell::new(0));
    seeds::for_each(3000, |rng| {
        let program = generator::generate(rng);
        let mut actual = real::execute(&program);
        let (mut expected, unspecified_from) = reference::execute(&program, &actual);
        programs.update(|count| count + 1);
        if let Some(length) = unspecified_from {
            cut_short.update(|count| count + 1);
            expected.truncate(length);
            actual.truncate(length);
        }
        if expected != actual {
            let same = expected.iter().zip(&actual).take_while(|(a, b)| a == b).count();
            panic!(
                "{:.20000}\n\nafter {:?}\n\nthe model: {:?}\nthe loop:  {:?}",
                format!("{program:?}"),
                &expected[same.saturating_sub(30)..same],
                &expected[same..expected.len().min(same + 5)],
                &actual[same..actual.len().min(same + 5)],
            );
        }
    });
    let (programs, cut_short) = (programs.get(), cut_short.get());
    println!("{cut_short} of {programs} programs were compared only in part");
    assert!(cut_short <= 10 + programs / 20, "too many programs reach unspecified behaviour");
}
