//! The compiler: both dialects and XML models, from the lexer to the printed plan or diagnostics.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    std::hint::black_box(match epl_compiler::compile(text) {
        Ok(program) => format!("{}{}", program.plan, program.warnings),
        Err(errors) => errors.to_string(),
    });
});
