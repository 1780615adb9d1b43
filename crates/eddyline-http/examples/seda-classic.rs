//! The routes of `seda` in the textbook shape, to show what it costs. Write real servers like `seda`.
//!
//! ```text
//! main reactor -> sub reactor -> Read -> App -> Write -> Flush
//!   (accepts)     (readiness)             ^-------' done    |
//!                      ^------------------------------------'
//! ```
//!
//! Each stage has a queue and a pool. A connection travels through them as the job, so its requests stay in order.

#[path = "seda/routes.rs"]
mod routes;

use std::io::{self, ErrorKind, Read as _, Write as _};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use eddyline::group::Group;
use eddyline::stage::{self, Reply, Stage};
use eddyline::watch::Watch;
use eddyline::{EventLoop, spawn, time};
use eddyline_http::http1::{Framing, HeadParser};
use eddyline_http::{Error, Method, Request, Response, Router, Service, StatusCode};
use futures_lite::future::block_on;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The textbook's admission control is a fixed threshold, which suits one cost of request and no other.
const MAX_ADMITTED: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(30);

/// Requests that App has been given and has not heard the end of.
static ADMITTED: AtomicUsize = AtomicUsize::new(0);

/// Every stage answers with the connection, for the sub reactor to watch again, or with `None` to close it.
type Step<Job> = LazyLock<Stage<Job, Option<Connection>>>;
type Done = Reply<Option<Connection>>;

struct Connection {
    socket: Arc<TcpStream>,
    parser: HeadParser,
    input: Vec<u8>,
    output: Vec<u8>,
    /// The input may hold another whole request, so there is no need to wait for the socket.
    may_have_request: bool,
    keep_alive: bool,
    is_head: bool,
}

enum AppEvent {
    Request(Box<(Connection, Request<'static>)>),
    Written,
}

struct Answer {
    connection: Connection,
    response: Response,
    was_admitted: bool,
}

static READ: Step<Connection> = LazyLock::new(|| {
    let mut read = stage::service("read");
    let (app, write) = (read.link(&APP), read.link(&WRITE));
    each_job(read, move |mut connection: Connection, done| {
        let refusal = match connection.read_request() {
            Ok(Some(request)) if admit() => {
                return app.forward(AppEvent::Request(Box::new((connection, request))), done);
            }
            Ok(Some(_)) => Error::from(StatusCode::SERVICE_UNAVAILABLE).retry_after(Duration::from_secs(1)),
            Ok(None) => return done.send(connection.keep_alive.then_some(connection)),
            Err(error) => {
                connection.keep_alive = false;
                error
            }
        };
        write.forward(Answer { connection, response: refusal.into(), was_admitted: false }, done);
    })
});

static APP: Step<AppEvent> = LazyLock::new(|| {
    let router = Router::new().get("/add", routes::add).get("/pow", routes::pow).get("/work", routes::work);
    let mut app = stage::service("app");
    let write = app.link(&WRITE);
    each_job(app, move |event, done| match event {
        AppEvent::Request(job) => {
            let (connection, request) = *job;
            let response = block_on(router.call(request).response());
            write.forward(Answer { connection, response, was_admitted: true }, done);
        }
        AppEvent::Written => {
            ADMITTED.fetch_sub(1, Ordering::Relaxed);
            done.send(None);
        }
    })
});

static WRITE: Step<Answer> = LazyLock::new(|| {
    stage::service("write").handle_then(&FLUSH, |Answer { mut connection, response, was_admitted }| {
        connection.encode(&response);
        if was_admitted {
            assert!(APP.submit(AppEvent::Written).is_ok(), "App's queue has room for all that is admitted");
        }
        connection
    })
});

static FLUSH: Step<Connection> = LazyLock::new(|| stage::service("flush").handle(Connection::flush));

fn main() -> io::Result<()> {
    let listener = TcpListener::bind(std::env::args().nth(1).unwrap_or("127.0.0.1:8080".into()))?;
    listener.set_nonblocking(true)?;
    eprintln!("listening on {}", listener.local_addr()?);
    EventLoop::new()?.block_on(main_reactor(listener))?
}

async fn main_reactor(listener: TcpListener) -> io::Result<()> {
    let (listener, sub_reactors) = (Watch::new(listener)?, Group::new(1));
    loop {
        match listener.read_with(TcpListener::accept).await {
            Ok((socket, _)) => {
                sub_reactors.choose()?.post(|| drop(spawn(sub_reactor(socket)))).map_err(io::Error::other)?
            }
            // Most likely there is no descriptor left, and one will be free soon.
            Err(_) => time::sleep(Duration::from_millis(10)).await,
        }
    }
}

/// Reports the readiness of one socket, and moves no byte itself.
async fn sub_reactor(socket: TcpStream) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    socket.set_nodelay(true)?;
    let socket = Arc::new(socket);
    let watch = Watch::new(socket.clone())?;
    let mut watched = Some(Connection::new(socket));
    while let Some(connection) = watched {
        watched = if connection.output.is_empty() {
            if !connection.may_have_request {
                time::timeout(TIMEOUT, watch.readable()).await??;
            }
            READ.call(connection).await?
        } else {
            time::timeout(TIMEOUT, watch.writable()).await??;
            FLUSH.call(connection).await?
        };
    }
    Ok(())
}

fn admit() -> bool {
    ADMITTED
        .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |count| (count < MAX_ADMITTED).then_some(count + 1))
        .is_ok()
}

/// Finishes a stage whose handler decides where each job goes next.
fn each_job<Job: Send + 'static>(
    stage: stage::Builder<Job>,
    handle: impl Fn(Job, Done) + Send + Sync + 'static,
) -> Stage<Job, Option<Connection>> {
    stage.handle_batches(|| (), move |(), batch| batch.for_each(|(job, done)| handle(job, done)))
}

impl Connection {
    fn new(socket: Arc<TcpStream>) -> Self {
        let (parser, input, output) = (HeadParser::new(16 << 10), Vec::new(), Vec::new());
        Self { socket, parser, input, output, may_have_request: false, keep_alive: true, is_head: false }
    }

    fn read_request(&mut self) -> Result<Option<Request<'static>>, Error> {
        if !std::mem::take(&mut self.may_have_request) {
            let mut buffer = [0; 4096];
            match (&*self.socket).read(&mut buffer) {
                Ok(len @ 1..) => self.input.extend_from_slice(&buffer[..len]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                _ => self.keep_alive = false,
            }
        }
        let Some(head) = self.parser.request(&self.input)? else { return Ok(None) };
        if head.framing != Framing::Length(0) {
            return Err(Error::bad_request("this server takes no request bodies"));
        }
        (self.keep_alive, self.is_head) = (head.keep_alive, head.method() == Method::HEAD);
        let (request, len) = (Request::new(head.method(), &head.target(), ""), head.len);
        self.input.drain(..len);
        self.may_have_request = !self.input.is_empty();
        Ok(Some(request))
    }

    fn encode(&mut self, Response { status, headers, body, .. }: &Response) {
        let body = body.as_bytes().expect("these routes answer from memory");
        let connection = if self.keep_alive { "keep-alive" } else { "close" };
        let head = format!("HTTP/1.1 {status}\r\nconnection: {connection}\r\ncontent-length: {}\r\n", body.len());
        self.output = [head.as_bytes(), headers.as_bytes(), b"\r\n", if self.is_head { b"" } else { body }].concat();
    }

    fn flush(mut self) -> Option<Self> {
        match (&*self.socket).write(&self.output) {
            Ok(len) => drop(self.output.drain(..len)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(_) => return None,
        }
        (self.keep_alive || !self.output.is_empty()).then_some(self)
    }
}
