//! A device for the `gateway` example. It logs in, reports every second, prints pushes, and reconnects.
//!
//! `TOKEN=secret cargo run --example gateway-client localhost:7443 authority.pem sensor-1`

mod protocol;

use std::cell::OnceCell;
use std::convert::Infallible;
use std::io;
use std::rc::Rc;

use eddyline::codec::LengthField;
use eddyline::handler::{CallError, Requests};
use eddyline::net::Reconnect;
use eddyline::{EventLoop, Pipeline, time};
use eddyline_tls::{Connector, Roots};

use crate::protocol::{Codec, Kind, Message, Messages, REPORT_PERIOD};

fn main() -> io::Result<()> {
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    let usage = || io::Error::other("usage: TOKEN=... gateway-client HOST:PORT AUTHORITY NAME");
    let [address, authority, name] = std::env::args().skip(1).collect::<Vec<_>>().try_into().map_err(|_| usage())?;
    let login = format!("{name} {}", std::env::var("TOKEN").map_err(|_| usage())?);
    let tls = Connector::trusting(Roots::from_file(authority)?);
    EventLoop::new()?.block_on(run(address, tls, login))?
}

async fn run(address: String, tls: Connector, login: String) -> io::Result<()> {
    let host = address.rsplit_once(':').map_or(&*address, |(host, _)| host);
    let requests = Requests::<Messages, _>::by_key(
        |request| request.number,
        |reply| (reply.kind == Kind::Done).then_some(reply.number),
    );
    let goodbye = Rc::new(OnceCell::new());
    let pipeline = || {
        let goodbye = goodbye.clone();
        let application = requests.application(move |Message { kind, text, .. }, _| match kind {
            Kind::Push => println!("push: {text}"),
            Kind::Goodbye => _ = goodbye.set(text),
            _ => {}
        });
        Ok(Pipeline::new().then(tls.handler(host)?).then(LengthField::u16()).then(Codec).finish(application))
    };

    let mut gateway = Reconnect::to(&address);
    loop {
        let channel = gateway.connect(&pipeline).await?;
        let Err(error) = report(&requests, &login).await;
        channel.close();
        if let Some(reason) = goodbye.get() {
            println!("goodbye: {reason}");
            return Ok(());
        }
        tracing::warn!(%error, "reconnecting");
    }
}

async fn report(requests: &Requests<Messages, u32>, login: &str) -> Result<Infallible, CallError> {
    // The first report does not wait for the login's answer, which saves a round trip.
    let (mut number, welcome) = (1, requests.call(Kind::Login.message(0, login)));
    let mut answer = requests.call(Kind::Report.message(number, "21.5 °C"));
    println!("login: {}", welcome.await?.text);
    loop {
        println!("report {number}: {}", answer.await?.text);
        time::sleep(REPORT_PERIOD).await;
        number = number.wrapping_add(1);
        answer = requests.call(Kind::Report.message(number, "21.5 °C"));
    }
}
