//! One update as a call of `exchange.lua`.

use std::{sync::LazyLock, time::Duration};

use redis::{ErrorKind, RedisResult, Script, ServerErrorKind, aio::ConnectionLike, cmd};
use tower_keel_fleet::internal::{EPOCH, Gauges, LONGEST_PAUSE, Totals, Update};

use crate::reply::totals;

const SOURCE: &str = include_str!("exchange.lua");
static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(SOURCE));

/// `None` if the reply is not the script's.
pub(crate) async fn run(
    mut connection: impl ConnectionLike,
    key: String,
    update: &Update,
) -> RedisResult<Option<Totals>> {
    let micros = |time: Duration| time.as_micros() as f64;
    let (ends, left) = update.pause.map(|pause| (pause.ends, pause.left)).unwrap_or_default();
    let (epoch, old) =
        update.replaces.map_or((-1.0, Gauges::default()), |it| (micros(it.epoch), it.gauges));
    let deadline = update.deadline.unwrap_or(Duration::MAX);
    let call = |command, script| {
        let mut call = cmd(command);
        call.arg(script)
            .arg(1)
            .arg(&key)
            .arg(&[EPOCH, LONGEST_PAUSE, ends, left, deadline].map(micros));
        call.arg(epoch).arg(&old).arg(&update.gauges);
        call
    };
    let reply: String = match call("EVALSHA", SCRIPT.get_hash()).query_async(&mut connection).await
    {
        // `SCRIPT LOAD` would need every node of a cluster to be up.
        Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
            call("EVAL", SOURCE).query_async(&mut connection).await?
        }
        reply => reply?,
    };
    Ok(totals(&reply))
}
