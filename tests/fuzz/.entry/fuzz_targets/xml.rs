#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| _ = millrace_fuzz::xml(data));
