//! The tokio peers, on one thread: `toolbox-peer chat ADDRESS`, or `toolbox-peer proxy ADDRESS UPSTREAM BUFFER_BYTES`.

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, BufWriter};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::broadcast;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Room = broadcast::Sender<(u64, Arc<str>)>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let listener = TcpListener::bind(&arguments[1]).await?;
    let room = Room::new(1 << 14);
    for id in 0.. {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        match &arguments[..] {
            [_, _, upstream, bytes] => tokio::spawn(proxy(stream, upstream.clone(), bytes.parse().expect("a size"))),
            _ => tokio::spawn(chat(stream, id, room.clone())),
        };
    }
    Ok(())
}

async fn proxy(mut client: TcpStream, upstream: String, buffer_bytes: usize) -> io::Result<()> {
    let mut upstream = TcpStream::connect(upstream).await?;
    upstream.set_nodelay(true)?;
    tokio::io::copy_bidirectional_with_sizes(&mut client, &mut upstream, buffer_bytes, buffer_bytes).await.map(drop)
}

/// Shares each line, and writes all that are waiting with one flush.
async fn chat(mut stream: TcpStream, id: u64, room: Room) -> io::Result<()> {
    let (reader, writer) = stream.split();
    let (mut lines, mut writer, mut heard) = (BufReader::new(reader).lines(), BufWriter::new(writer), room.subscribe());
    loop {
        tokio::select! {
            line = lines.next_line() => {
                let Some(line) = line? else { return Ok(()) };
                _ = room.send((id, (line + "\n").into()));
            }
            first = heard.recv() => {
                let mut next = Some(first.map_err(io::Error::other)?);
                while let Some((speaker, line)) = next {
                    if speaker != id {
                        writer.write_all(line.as_bytes()).await?;
                    }
                    next = heard.try_recv().ok();
                }
                writer.flush().await?;
            }
        }
    }
}
