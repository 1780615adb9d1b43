//! Connecting again and again, without hammering a server that is down.

use std::cell::Cell;
use std::convert::Infallible;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use super::{Client, Connection, Endpoint};
use crate::channel::Control;
use crate::pipeline::{Builder, OwnedLink};
use crate::time::BackOff;
use crate::{Pipeline, event_loop, time};

/// Makes one connection after another to the same endpoint, with exponential back-off.
///
/// Every attempt but the first waits, for a random time between half of the current delay and all of it, so that
/// clients which lost a server together do not return together. The delay doubles each time. It starts over only once
/// a connection has lasted, so a server that accepts and then hangs up is not hammered either.
///
/// ```no_run
/// use eddyline::{Pipeline, codec::Lines, net::Reconnect};
///
/// # async fn follow() -> std::io::Result<()> {
/// let mut feed = Reconnect::to("127.0.0.1:7000");
/// loop {
///     let mut connection = feed.open(|| Ok(Pipeline::new().then(Lines::new()))).await?;
///     while let Ok(Some(line)) = connection.read().await {
///         println!("{line}");
///     }
/// }
/// # }
/// ```
#[derive(Debug)]
pub struct Reconnect {
    endpoint: Endpoint,
    client: Client,
    back_off: BackOff,
    stable_after: Duration,
    max_attempts: Option<u32>,
    has_tried: bool,
    /// Whether the last connection lasted.
    last: Option<Rc<Cell<bool>>>,
}

impl Reconnect {
    /// Connects to `endpoint`. A name is looked up for each attempt.
    pub fn to(endpoint: impl Into<Endpoint>) -> Self {
        Self {
            endpoint: endpoint.into(),
            client: Client::new(),
            back_off: BackOff::new(Duration::from_millis(100), Duration::from_secs(30)),
            stable_after: Duration::from_secs(10),
            max_attempts: None,
            has_tried: false,
            last: None,
        }
    }

    /// Connects with `client`, and so with its timeout, limits and socket options.
    pub fn client(mut self, client: Client) -> Self {
        self.client = client;
        self
    }

    /// The first delay and the longest. 100 ms and 30 s by default.
    pub fn delays(mut self, first: Duration, max: Duration) -> Self {
        self.back_off = BackOff::new(first, max);
        self
    }

    /// How long a connection has to last for the delay to start over. 10 s by default.
    pub fn stable_after(mut self, duration: Duration) -> Self {
        self.stable_after = duration;
        self
    }

    /// Gives up, with the last error, after this many failures in a row. By default it never does.
    pub fn max_attempts(mut self, count: u32) -> Self {
        self.max_attempts = Some(count);
        self
    }

    /// Makes the next connection, with a fresh pipeline for each attempt.
    ///
    /// # Errors
    /// When the attempts are used up, and at once for what waiting cannot mend: an error from `pipeline`, or an
    /// endpoint that is not an address at all.
    pub async fn connect(&mut self, mut pipeline: impl FnMut() -> io::Result<Pipeline>) -> io::Result<Control> {
        let mut failures = 0;
        loop {
            self.wait().await;
            let error = match self.client.connect(self.endpoint.clone(), pipeline()?).await {
                Ok(channel) => {
                    self.watch(&channel);
                    return Ok(channel);
                }
                Err(error) => error,
            };
            failures += 1;
            if error.kind() == io::ErrorKind::InvalidInput || self.max_attempts.is_some_and(|max| failures >= max) {
                return Err(error);
            }
            tracing::warn!(%error, failures, "trying again");
        }
    }

    /// Like [`connect`](Self::connect), and gives an async [`Connection`] on top of `handlers`.
    pub async fn open<L: OwnedLink>(
        &mut self,
        mut handlers: impl FnMut() -> io::Result<Builder<L>>,
    ) -> io::Result<Connection<L>> {
        let mut opened = None;
        self.connect(|| {
            let (pipeline, connection) = handlers()?.into_connection();
            opened = Some(connection);
            Ok(pipeline)
        })
        .await?;
        Ok(opened.expect("a pipeline was made for the connection").await?)
    }

    /// Connects anew whenever the channel closes, until [`connect`](Self::connect) fails. Dropping the future closes
    /// the channel.
    pub async fn keep_connected(
        mut self,
        mut pipeline: impl FnMut() -> io::Result<Pipeline>,
    ) -> io::Result<Infallible> {
        struct CloseOnDrop(Control);

        impl Drop for CloseOnDrop {
            fn drop(&mut self) {
                self.0.close();
            }
        }

        loop {
            let channel = CloseOnDrop(self.connect(&mut pipeline).await?);
            if let Err(error) = channel.0.closed().await {
                tracing::warn!(%error, endpoint = %self.endpoint, "the connection was lost");
            }
        }
    }

    async fn wait(&mut self) {
        if !std::mem::replace(&mut self.has_tried, true) {
            return;
        }
        if self.last.take().is_some_and(|has_lasted| has_lasted.get()) {
            self.back_off.start_over();
        }
        let delay = self.back_off.next_delay();
        let share = event_loop::seed() as f64 / u64::MAX as f64;
        time::sleep(delay - (delay / 2).mul_f64(share)).await;
    }

    fn watch(&mut self, channel: &Control) {
        let has_lasted = self.last.insert(Rc::default()).clone();
        let timer = time::after(self.stable_after, move || has_lasted.set(true));
        timer.keep_loop_alive(false);
        channel.on_closed(move || _ = timer.cancel());
    }
}
