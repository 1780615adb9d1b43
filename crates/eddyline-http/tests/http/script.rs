//! A server that follows a script, on a simulated network, for testing the client and the proxy.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use eddyline::driver::simulated::{Faults, Network};
use eddyline::pipeline::Stream;
use eddyline::testing::simulated_loop;
use eddyline::{Connection, Error, Pipeline, Server};
use eddyline_http::{Response, Result};

pub(crate) const SCRIPTED: &str = "http://127.0.0.1:81";
pub(crate) const OK: Step = Step::Say("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok");

/// What the server does on getting the head of a request.
#[derive(Clone, Copy)]
pub(crate) enum Step {
    Say(&'static str),
    SayAndClose(&'static str),
}

/// What the server has received, with one entry for each connection.
#[derive(Clone, Default)]
pub(crate) struct Transcript(Rc<RefCell<Vec<String>>>);

impl Transcript {
    pub(crate) fn connections(&self) -> Vec<String> {
        self.0.borrow().clone()
    }

    /// The number of requests on each connection.
    pub(crate) fn counts(&self) -> Vec<usize> {
        self.0.borrow().iter().map(|text| text.matches(" HTTP/1.1\r\n").count()).collect()
    }
}

pub(crate) fn simulate(test: impl Future<Output = ()> + 'static) {
    simulated_loop(&Network::new(1, Faults::none())).block_on(test).unwrap();
}

/// Runs `test` beside a server at [`SCRIPTED`]. Once its steps have run out it is silent.
pub(crate) fn with_script(steps: &[Step], test: impl AsyncFnOnce(Transcript) + 'static) {
    let (steps, transcript) = (Rc::new(RefCell::new(VecDeque::from(steps.to_vec()))), Transcript::default());
    let heard = transcript.clone();
    let pipelines = move || {
        let (steps, heard) = (steps.clone(), heard.clone());
        Pipeline::new().spawn(async move |connection| follow(connection, &steps, &heard).await)
    };
    simulate(async {
        let _server = Server::bind("127.0.0.1:81").unwrap().listen_local(pipelines).await.unwrap();
        test(transcript).await;
    });
}

async fn follow(
    mut client: Connection<Stream>,
    steps: &RefCell<VecDeque<Step>>,
    heard: &Transcript,
) -> Result<(), Error> {
    let (place, mut answered) = (heard.connections().len(), 0);
    heard.0.borrow_mut().push(String::new());
    while let Some(bytes) = client.read().await? {
        heard.0.borrow_mut()[place] += str::from_utf8(&bytes).unwrap();
        if heard.counts()[place] > answered {
            answered += 1;
            let step = steps.borrow_mut().pop_front();
            match step {
                Some(Step::Say(text)) => client.write(text).await?,
                Some(Step::SayAndClose(text)) => return client.write(text).await,
                None => {}
            }
        }
    }
    Ok(())
}

/// The status and the text, or the status of the error and where it came.
pub(crate) async fn outcome(response: impl IntoFuture<Output = Result<Response>>) -> String {
    let response = match response.await {
        Ok(response) => response,
        Err(error) => return format!("error {}", error.status().as_u16()),
    };
    match response.body.collect(1 << 20).await {
        Ok(body) => format!("{} {}", response.status.as_u16(), String::from_utf8_lossy(&body)).trim_end().to_owned(),
        Err(error) => format!("error {} in the body", error.status().as_u16()),
    }
}
