//! Any text as a store's URL. A fleet that no layer uses connects to nothing.
#![no_main]

use tower_keel_redis::RedisStore;

libfuzzer_sys::fuzz_target!(|url: &str| {
    if let Err(error) = RedisStore::new(url).fleet() {
        assert!(!format!("{error} {error:?}").contains("hunter2"));
    }
});
