//! A server that answers each job as planned, and misbehaves as planned.

use std::future::pending;
use std::rc::Rc;

use eddyline::net::{Address, ServerHandle};
use eddyline::pipeline::{Context, Input, Payload, Sink, Stream};
use eddyline::{Connection, Error, Handler, Pipeline, time};
use eddyline_http::{Body, Http, IntoReply, Reply, Request, Response, StatusCode};
use eddyline_tls::Acceptor;
use futures_lite::future::try_zip;

use super::job::{Job, Manner, Mishap, Moment, Received, ledger};
use crate::run::{Run, a_while, assert_same, dawdle};

pub(super) async fn listen(run: &Run, address: &str, tls: Option<Acceptor>) -> ServerHandle {
    let http = http();
    run.listen(address, move || tls.iter().fold(http.pipeline(), |it, tls| it.on(tls.handler())).on(Register)).await
}

pub(super) fn http() -> Http {
    Http::new(|mut request: Request<'_>| {
        let job = ledger().jobs.borrow()[request.path()[1..].parse::<usize>().unwrap()].clone();
        let (peer, is_first) =
            (request.connection().peer.map(Address::from), job.runs.replace(job.runs.get() + 1) == 0);
        let place = ledger().connections.borrow().iter().rposition(|it| Some(it.0.peer_address()) == peer);
        place.inspect(|&place| ledger().connections.borrow_mut()[place].1 = Some(job.number));
        Reply::later(Attempt { mishap: job.mishap.filter(|_| is_first), job, place }.answer(request.take_body()))
    })
}

/// Enters its connection in the ledger, so that a job can hang up on it.
struct Register;

impl Handler<Stream> for Register {
    type Above = Stream;

    fn opened(&mut self, context: &mut Context<'_, Stream, Self>) {
        ledger().connections.borrow_mut().push((context.control().clone(), None));
    }

    fn read(&mut self, input: Input<'_>, context: &mut Context<'_, Stream, Self>) {
        context.fire(self, input);
    }

    fn write(&mut self, payload: Payload<'_>, below: &mut dyn Sink<Stream>) {
        below.write(payload);
    }
}

/// One arrival of a job's request.
#[derive(Clone)]
struct Attempt {
    job: Rc<Job>,
    mishap: Option<(Moment, Mishap)>,
    /// Of its connection in the ledger, unless that is QUIC's. There a mishap only fails the job's own stream.
    place: Option<usize>,
}

impl Attempt {
    async fn answer(self, upload: Body) -> eddyline_http::Result<Reply> {
        let job = &self.job;
        dawdle().await;
        self.stop_at(Moment::BeforeReading).await?;
        let (status, body) = match job.manner {
            Manner::Tunnel => {
                let response = Response::from(StatusCode::SWITCHING_PROTOCOLS).with_header("upgrade", "bytes");
                let pipeline = move || Pipeline::new().spawn(async move |tunnel| self.converse(tunnel).await);
                return Ok(Reply::upgrade(response, pipeline));
            }
            Manner::Echo => (StatusCode::OK, upload),
            Manner::Early(status) => (status, self.download()),
            Manner::AfterReading => {
                job.upload.assert_is(&Received::from(upload).await?, ledger().may_gather.get());
                self.stop_at(Moment::BeforeAnswering).await?;
                (StatusCode::OK, self.download())
            }
        };
        if let Some((Moment::Afterwards, mishap)) = self.mishap {
            let attempt = self.clone();
            time::after(a_while(), move || attempt.hang_up(mishap));
        }
        Ok(Response::new(status, body).with_header("job", job.number.to_string()).into_reply())
    }

    fn download(&self) -> Body {
        let attempt = self.clone();
        self.job.download.body(async move |sender| {
            let Some((Moment::InDownload, mishap)) = attempt.mishap else { return false };
            attempt.hang_up(mishap);
            if mishap == Mishap::Stall && attempt.place.is_some() {
                sender.disconnected().await;
            }
            true
        })
    }

    async fn stop_at(&self, now: Moment) -> eddyline_http::Result<()> {
        let Some((_, mishap)) = self.mishap.filter(|(moment, _)| *moment == now) else { return Ok(()) };
        if self.place.is_none() {
            return Err(StatusCode::INTERNAL_SERVER_ERROR.into());
        }
        self.hang_up(mishap);
        pending().await
    }

    /// Leaves a connection alone if it has gone on to another job.
    fn hang_up(&self, mishap: Mishap) {
        let ledger = ledger();
        let found = self.place.and_then(|place| ledger.connections.borrow().get(place).cloned());
        let Some((channel, _)) = found.filter(|(_, latest)| *latest == Some(self.job.number)) else { return };
        match mishap {
            Mishap::Reset => channel.abort(Error::Closed),
            Mishap::Close => channel.close(),
            Mishap::Stall => return,
        }
        ledger.has_hung_up.set(true);
    }

    /// The back end closes last, since that ends both directions of a proxy's tunnel.
    async fn converse(self, mut tunnel: Connection<Stream>) -> Result<(), Error> {
        let (writer, (first, second)) = (tunnel.handle(), self.job.download.pieces());
        let send = async {
            writer.write(first)?;
            dawdle().await;
            if let Some((Moment::InDownload, mishap)) = self.mishap {
                self.hang_up(mishap);
            }
            Ok(writer.write(second)?)
        };
        let ((), received) = try_zip(send, read_to_end(&mut tunnel)).await?;
        // The input also ends when this server shuts down, and at once if the client has left before the switch.
        if !ledger().back_ends.borrow().iter().any(ServerHandle::is_stopping) && !received.is_empty() {
            assert_same(&received, self.job.upload.text().as_bytes());
        }
        Ok(())
    }
}

pub(super) async fn read_to_end(tunnel: &mut Connection<Stream>) -> Result<Vec<u8>, Error> {
    let mut received = Vec::new();
    while let Some(bytes) = tunnel.read().await? {
        received.extend_from_slice(&bytes);
    }
    Ok(received)
}
