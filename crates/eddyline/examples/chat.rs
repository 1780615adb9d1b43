//! Sends each line to every other client.
//!
//! `cargo run --release --example chat 127.0.0.1:7000`

use eddyline::channel::{ChannelGroup, ChannelId};
use eddyline::codec::Lines;
use eddyline::pipeline::Text;
use eddyline::{Application, Channel, Pipeline, Server};

fn main() -> std::io::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:7000".to_owned());

    let room = ChannelGroup::new().then(Lines::new());
    Server::bind(address)?.run(move || Pipeline::new().then(Lines::new()).finish(Guest { room: room.clone() }))
}

struct Guest {
    room: ChannelGroup<ChannelId, Text>,
}

impl Application<Text> for Guest {
    fn opened(&mut self, channel: &mut Channel<'_, Text>) {
        self.room.join(channel.id(), &channel.handle());
    }

    fn read(&mut self, line: &str, channel: &mut Channel<'_, Text>) {
        if let Err(error) = self.room.broadcast_from(channel, line) {
            channel.fail(error.into());
        }
    }
}
