//! Runs random programs on the real loop and on a reference model, and compares all that happens.

mod found;
mod generator;
mod program;
mod real;
mod reference;
#[path = "../seeds/mod.rs"]
mod seeds;
mod world;

#[test]
fn random_programs_do_what_the_reference_model_does() {
    seeds::for_each(3000, |rng| {
        let program = generator::generate(rng);
        let (expected, actual) = (reference::execute(&program), real::execute(&program));
        if expected != actual {
            let same = expected.iter().zip(&actual).take_while(|(a, b)| a == b).count();
            panic!(
                "{:.6000}\n\nafter {:?}\n\nthe model: {:?}\nthe loop:  {:?}",
                format!("{program:?}"),
                &expected[same.saturating_sub(30)..same],
                &expected[same..expected.len().min(same + 5)],
                &actual[same..actual.len().min(same + 5)],
            );
        }
    });
}
