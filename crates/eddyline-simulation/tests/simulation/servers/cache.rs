//! The cache, with and without I/O threads: pipelines, transactions, a blocking queue and pub/sub.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use eddyline::{Connection, Error, Pipeline};
use eddyline_kv::resp::{ClientCodec, Replies, Value};
use eddyline_kv::{Config, Server};
use futures_lite::future::try_zip;

use crate::run::{ADDRESS, Run, assert_same, below, dawdle, one_in, one_of, stop, text};

/// What the clients have done with the queue that they share.
#[derive(Default)]
struct Ledger {
    clients: Cell<usize>,
    finished: Cell<usize>,
    pushed: RefCell<BTreeSet<Vec<u8>>>,
    popped: RefCell<BTreeSet<Vec<u8>>>,
}

impl Ledger {
    fn note_popped(&self, item: &Value<'_>) {
        assert!(self.pushed.borrow().contains(bytes(item)), "{item:?} was never pushed");
        assert!(self.popped.borrow_mut().insert(bytes(item).to_vec()), "{item:?} was popped twice");
    }
}

enum Expected {
    Exactly(Value<'static>),
    /// A count that depends on other clients.
    Count,
    /// An item of the queue, or a timeout.
    Item,
}

type Step = (Value<'static>, Expected);

pub(super) async fn scenario(run: Rc<Run>) {
    let config = Config::from_args(["--io-threads", one_of(["1", "2"])]).unwrap();
    let server = Server::new(config).bind(ADDRESS).listen().await.unwrap();
    let ledger = Rc::<Ledger>::default();
    let shared = ledger.clone();
    if run.clients(&server, async move |run| client(&run, &shared).await).await {
        audit(&run, &ledger).await.unwrap();
    }
    stop(server).await;
}

async fn client(run: &Run, ledger: &Ledger) -> Result<(), Error> {
    let id = ledger.clients.replace(ledger.clients.get() + 1);
    let mut connection = run.connect(Pipeline::new().then(ClientCodec::new())).await?;
    if one_in(4) {
        subscribe(&mut connection).await?;
    } else {
        follow(&mut connection, &script(run, id, ledger), ledger).await?;
    }
    ledger.finished.update(|count| count + 1);
    Ok(())
}

/// Commands whose replies change if one is lost, repeated or run out of turn.
fn script(run: &Run, id: usize, ledger: &Ledger) -> Vec<Step> {
    let (key, counter) = (format!("key{id}"), format!("counter{id}"));
    let (mut value, mut count, mut published) = (String::new(), 0, 0);
    let status = |text: &'static str| Expected::Exactly(Value::Simple(text.as_bytes().into()));
    let mut steps = vec![(command(&["set", &key, ""]), status("OK"))];
    for turn in 0..below(10) {
        match below(6) {
            0 => {
                let message = text(run.message());
                value += message;
                steps
                    .push((command(&["append", &key, message]), Expected::Exactly(Value::Integer(value.len() as i64))));
            }
            1 => {
                steps.push((command(&["get", &key]), Expected::Exactly(Value::Bulk(value.clone().into_bytes().into()))))
            }
            2 => {
                count += 1;
                steps.push((command(&["multi"]), status("OK")));
                steps.push((command(&["incr", &counter]), status("QUEUED")));
                steps.push((command(&["exec"]), Expected::Exactly(Value::Array(vec![Value::Integer(count)]))));
            }
            3 => {
                let item = format!("{id} {turn}");
                steps.push((command(&["rpush", "queue", &item]), Expected::Count));
                ledger.pushed.borrow_mut().insert(item.into_bytes());
            }
            4 => steps.push((command(&["blpop", "queue", "0.02"]), Expected::Item)),
            _ => {
                published += 1;
                steps.push((command(&["publish", "news", &format!("{id}{published}")]), Expected::Count));
            }
        }
    }
    steps
}

async fn follow(connection: &mut Connection<Replies>, steps: &[Step], ledger: &Ledger) -> Result<(), Error> {
    let writer = connection.handle();
    let send = async {
        for (command, _) in steps {
            dawdle().await;
            writer.write(command.clone())?;
        }
        // As in Redis, the end of its input would unblock a client unanswered.
        if one_in(2) && !steps.iter().any(|(_, expected)| matches!(expected, Expected::Item)) {
            writer.close_output();
        }
        Ok(())
    };
    let receive = async {
        dawdle().await;
        for (_, expected) in steps {
            match (expected, read(connection).await?) {
                (Expected::Exactly(Value::Bulk(sent)), Value::Bulk(received)) => assert_same(&received, sent),
                (Expected::Exactly(expected), reply) => assert_eq!(&reply, expected),
                (Expected::Count, Value::Integer(_)) | (Expected::Item, Value::Null) => {}
                (Expected::Item, Value::Array(popped)) => ledger.note_popped(&popped[1]),
                (_, reply) => panic!("the reply {reply:?} is of the wrong kind"),
            }
        }
        Ok::<_, Error>(())
    };
    try_zip(send, receive).await?;
    connection.close_output();
    assert_eq!(connection.read().await?, None);
    Ok(())
}

/// Listens for a while. A message is a digit for its publisher and one that counts, with no gap.
async fn subscribe(connection: &mut Connection<Replies>) -> Result<(), Error> {
    let mut latest = [None; 10];
    for request in [&["subscribe", "news"][..], &["ping"], &["ping"], &["ping"]] {
        connection.write(command(request)).await?;
        while let Value::Array(parts) = read(connection).await?
            && bytes(&parts[0]) == b"message"
        {
            let &[publisher, number] = bytes(&parts[2]) else { panic!("wrong bytes in {parts:?}") };
            let previous = latest[usize::from(publisher - b'0')].replace(number);
            assert!(previous.is_none_or(|previous| number == previous + 1), "{parts:?} came after {previous:?}");
        }
        dawdle().await;
    }
    Ok(())
}

/// The engine has forgotten every client, and if they all finished, the queue has lost nothing.
async fn audit(run: &Run, ledger: &Ledger) -> Result<(), Error> {
    let mut connection = run.client().open(ADDRESS, Pipeline::new().then(ClientCodec::new())).await?;
    connection.write(command(&["info", "clients", "stats"])).await?;
    let info = String::from_utf8_lossy(bytes(&read(&mut connection).await?)).into_owned();
    for line in ["connected_clients:1", "blocked_clients:0", "pubsub_channels:0"] {
        assert!(info.lines().any(|found| found == line), "no {line} in {info}");
    }
    connection.write(command(&["lrange", "queue", "0", "-1"])).await?;
    let Value::Array(left) = read(&mut connection).await? else { panic!("the queue is not a list") };
    left.iter().for_each(|item| ledger.note_popped(item));
    assert!(ledger.finished < ledger.clients || ledger.popped == ledger.pushed, "the queue lost an item");
    Ok(())
}

async fn read(connection: &mut Connection<Replies>) -> Result<Value<'static>, Error> {
    connection.read().await?.ok_or(Error::Closed)
}

fn command(words: &[&str]) -> Value<'static> {
    Value::command(words).into_owned()
}

fn bytes<'a>(value: &'a Value<'_>) -> &'a [u8] {
    let Value::Bulk(bytes) = value else { panic!("{value:?} is not a string") };
    bytes
}
