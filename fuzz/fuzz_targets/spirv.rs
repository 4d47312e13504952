//! Sets constants in any bytes. That fails, or changes words only to the new value.
#![no_main]

use tensor8::internals::specialize_spirv;

const VALUE: u32 = 0x1234_5678;

libfuzzer_sys::fuzz_target!(|module: &[u8]| {
    for name in ["THREADS", "POST_OP", ""] {
        if let Ok(words) = specialize_spirv(module, name, VALUE) {
            let before = module.as_chunks().0.iter().copied().map(u32::from_le_bytes);
            assert_eq!(4 * words.len(), module.len());
            assert!(before.zip(words).all(|(before, after)| after == before || after == VALUE));
        }
    }
});
