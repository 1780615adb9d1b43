//! A server for devices: binary frames over TLS, a login, and pushes to a device by its name.
//!
//! `cargo run --example gateway 127.0.0.1:7443 cert.pem key.pem devices.txt`
//!
//! Each line of `devices.txt` is a name and a token. Type `NAME TEXT` to push a text to a device.

mod protocol;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use eddyline::channel::ChannelGroup;
use eddyline::codec::LengthField;
use eddyline::handler::IdleTimeout;
use eddyline::{Application, Channel, Connection, Error, Pipeline, Server, fs, time};
use eddyline_tls::{Acceptor, Identity};
use subtle::ConstantTimeEq;

use crate::protocol::{Codec, Kind, Message, Messages, REPORT_PERIOD};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);

type Devices = ChannelGroup<String, Messages>;

fn main() -> io::Result<()> {
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    let [address, certificate, key, tokens] = std::env::args()
        .skip(1)
        .collect::<Vec<_>>()
        .try_into()
        .map_err(|_| io::Error::other("usage: gateway ADDRESS CERTIFICATE KEY DEVICES"))?;
    let tls = Acceptor::new(Identity::from_files(certificate, key)?)?;
    let tokens = Arc::<str>::from(tokens);

    let devices = ChannelGroup::new().then(LengthField::u16()).then(Codec);
    let console = devices.clone();
    std::thread::spawn(move || io::stdin().lines().map_while(Result::ok).for_each(|line| push(&console, &line)));

    Server::bind(address)?.run(tls.secure(move || {
        let (devices, tokens) = (devices.clone(), tokens.clone());
        Pipeline::new()
            .then(LengthField::u16())
            .then(Codec)
            .then(IdleTimeout::new(REPORT_PERIOD * 30))
            .spawn(async move |connection| log_in(connection, &tokens, devices).await)
    }))
}

/// A connection is read only when it asks, so frames that follow the login wait for the session.
async fn log_in(mut connection: Connection<Messages>, tokens: &str, devices: Devices) -> Result<(), Error> {
    let Some(Message { kind: Kind::Login, number, text }) = time::timeout(LOGIN_TIMEOUT, connection.read()).await??
    else {
        return Err(Error::Malformed("a device must log in first"));
    };
    let (name, token) = text.split_once(' ').unwrap_or_default();
    let known = fs::read(tokens).await.inspect_err(|error| tracing::error!(%error, "cannot check a login"))?;
    let is_known = String::from_utf8_lossy(&known).lines().any(|line| {
        matches!(line.split_whitespace().collect::<Vec<_>>()[..],
            [known_name, known_token] if known_name == name && known_token.as_bytes().ct_eq(token.as_bytes()).into())
    });
    if !is_known {
        return connection.write(Kind::Goodbye.message(0, "unknown name or token")).await;
    }
    connection.write(Kind::Done.message(number, "welcome")).await?;
    connection.switch_application(Pipeline::on_link().finish(Session { name: name.to_owned(), devices }));
    Ok(())
}

struct Session {
    name: String,
    devices: Devices,
}

impl Application<Messages> for Session {
    fn opened(&mut self, channel: &mut Channel<'_, Messages>) {
        if let Some(former) = self.devices.join(self.name.clone(), &channel.handle()) {
            _ = former.write(Kind::Goodbye.message(0, "logged in elsewhere"));
            former.close();
        }
    }

    fn read(&mut self, message: Message, channel: &mut Channel<'_, Messages>) {
        if message.kind != Kind::Report {
            return channel.fail(Error::Malformed("a device that has logged in may only report"));
        }
        tracing::info!(device = self.name, reading = message.text, "a report");
        channel.write(Kind::Done.message(message.number, "noted"));
    }
}

/// Runs on a thread that has no loop.
fn push(devices: &Devices, command: &str) {
    let (name, text) = command.split_once(' ').unwrap_or((command, ""));
    match devices.find(name).map(|device| device.write(Kind::Push.message(0, text))) {
        Some(Ok(())) => {}
        Some(Err(error)) => tracing::warn!(device = name, %error, "cannot push"),
        None => tracing::warn!(device = name, "not connected"),
    }
}
