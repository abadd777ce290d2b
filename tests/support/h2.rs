//! Just enough of HTTP/2's framing to refuse a stream in ways that a real server library won't.

use std::io;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

pub const NO_ERROR: u32 = 0;
pub const INTERNAL_ERROR: u32 = 2;
pub const REFUSED_STREAM: u32 = 7;

const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const END_STREAM_AND_HEADERS: u8 = 0x5;
/// `:status: 200` from HPACK's static table, then a literal `grpc-status: 6`.
const ANSWER: &[u8] = b"\x88\x00\x0bgrpc-status\x016";

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Reset(u32),
    GoAway { last_stream: u32, code: u32 },
}

/// Meets each stream with the fault that `script` gives for its id, or else with an empty 200.
pub async fn speak(mut socket: TcpStream, script: impl Fn(u32) -> Option<Fault>) -> io::Result<()> {
    socket.read_exact(&mut [0; 24]).await?;
    write(&mut socket, SETTINGS, 0, 0, &[]).await?;
    loop {
        let (length_and_kind, _flags, stream) =
            (socket.read_u32().await?, socket.read_u8().await?, socket.read_u32().await?);
        socket.read_exact(&mut vec![0; (length_and_kind >> 8) as usize]).await?;
        if length_and_kind as u8 != HEADERS {
            continue;
        }
        match script(stream) {
            None => write(&mut socket, HEADERS, END_STREAM_AND_HEADERS, stream, ANSWER).await?,
            Some(Fault::Reset(code)) => {
                write(&mut socket, RST_STREAM, 0, stream, &code.to_be_bytes()).await?
            }
            Some(Fault::GoAway { last_stream, code }) => {
                write(
                    &mut socket,
                    GOAWAY,
                    0,
                    0,
                    &[last_stream.to_be_bytes(), code.to_be_bytes()].concat(),
                )
                .await?;
                // Closing with unread data would reset the connection, and lose the frame.
                socket.shutdown().await?;
                return socket.read_to_end(&mut Vec::new()).await.map(drop);
            }
        }
    }
}

async fn write(
    socket: &mut TcpStream,
    kind: u8,
    flags: u8,
    stream: u32,
    payload: &[u8],
) -> io::Result<()> {
    let length = (payload.len() as u32).to_be_bytes();
    socket.write_all(&[&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()).await
}
