//! What the targets share.

use http::{HeaderMap, HeaderName, HeaderValue};

/// The lines of `text` that are `name:value`.
pub fn headers(text: &[u8]) -> HeaderMap {
    let header = |line: &[u8]| {
        let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
        Some((HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(&value[1..]).ok()?))
    };
    text.split(|&byte| byte == b'\n').filter_map(header).collect()
}

/// Runs `call` in paused time, so that what was parsed is also slept for and computed with.
pub fn run(call: impl Future) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    // The clock is slow to skip centuries.
    let limited =
        async { tokio::time::timeout(std::time::Duration::from_secs(86_400), call).await };
    _ = runtime.enable_time().start_paused(true).build().unwrap().block_on(limited);
}
