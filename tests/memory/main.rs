//! The memory that streamed uploads take. A binary of its own, since the limit is the process's.

#[cfg(target_os = "linux")]
mod capped;
mod limit;
mod upload;
