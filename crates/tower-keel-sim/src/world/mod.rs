//! What [`Worlds`](crate::Worlds) finds.

// A `model` is made by `draw`, and `run` takes a client through it against its `server`. The `oracles` judge
// that beside a bare client's run, and `shrink` simplifies a world that they object to.
pub(crate) mod survey;

mod describe;
mod draw;
mod members;
mod model;
mod oracles;
mod remote;
mod run;
mod server;
mod shrink;

pub use oracles::{Harm, Oracle};
pub use remote::Remote;
pub use server::Server;
pub use survey::Survey;
