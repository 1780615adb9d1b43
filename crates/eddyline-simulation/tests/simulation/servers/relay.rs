//! The TCP relay, with or without TLS before it, between two peers that both send at once and then end their halves.

use std::rc::Rc;

use eddyline::handler::Relay;
use eddyline::pipeline::Stream;
use eddyline::{Connection, Error, Pipeline};
use futures_lite::future::zip;

use crate::keys::LOCALHOST;
use crate::run::{ADDRESS, Run, UPSTREAM, assert_same, below, dawdle, stop, text};

/// A stream starts with the range of the text that follows, in two numbers of this many digits.
const DIGITS: usize = 6;

pub(super) async fn scenario(run: Rc<Run>, is_secure: bool) {
    let downward = run.message();
    let serve = move || {
        let message = downward.clone();
        Pipeline::new().spawn(async move |connection| converse(connection, message).await.map(drop))
    };
    let upstream = run.listen(UPSTREAM, serve).await;
    let relay = Relay::to(UPSTREAM).client(run.client());
    let relay = if is_secure {
        run.listen(ADDRESS, LOCALHOST.acceptor().secure(relay)).await
    } else {
        run.listen(ADDRESS, relay).await
    };
    let tls = is_secure.then(|| LOCALHOST.connector());
    run.clients(&relay, async move |run| {
        let connection = match tls {
            Some(tls) => run.connect(Pipeline::new().then(tls.handler("localhost")?)).await?,
            None => run.connect(Pipeline::new()).await?,
        };
        let has_heard = converse(connection, run.message()).await?;
        assert!(has_heard, "the stream ended as if it were empty");
        Ok(())
    })
    .await;
    stop(relay).await;
    stop(upstream).await;
}

/// Sends one stream and checks the other. Returns `false` if that is empty, as it is upstream when a client has gone
/// while the relay was connecting.
async fn converse(mut connection: Connection<Stream>, message: std::ops::Range<usize>) -> Result<bool, Error> {
    let writer = connection.handle();
    let send = async {
        let stream = format!("{:0DIGITS$}{:0DIGITS$}{}", message.start, message.end, text(message.clone()));
        let (first, second) = stream.split_at(below(stream.len()));
        for piece in [first, second] {
            dawdle().await;
            writer.write(piece.to_owned())?;
        }
        writer.close_output();
        writer.flushed().await
    };
    let mut received = Vec::new();
    let receive = async {
        dawdle().await;
        while let Some(bytes) = connection.read().await? {
            received.extend_from_slice(&bytes);
        }
        Ok::<_, Error>(())
    };
    let (sent, ending) = zip(send, receive).await;
    if let Some((header, body)) = received.split_at_checked(2 * DIGITS) {
        let number = |digits| str::from_utf8(digits).unwrap().parse().expect("wrong bytes in the header");
        let whole = text(number(&header[..DIGITS])..number(&header[DIGITS..])).as_bytes();
        assert_same(body, if ending.is_ok() { whole } else { &whole[..body.len().min(whole.len())] });
    } else {
        assert!(ending.is_err() || received.is_empty(), "a cut stream ended as if it were whole");
    }
    ending.and(sent).map(|()| !received.is_empty())
}
