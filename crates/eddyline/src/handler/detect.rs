//! One port that speaks several protocols.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use crate::net::{Pipelines, Protocol};
use crate::pipeline::{Input, Stream};
use crate::{Application, Channel, Error, Pipeline, time};

/// A test that is still undecided after this many bytes counts as a no.
const MAX_UNDECIDED_BYTES: usize = 64 << 10;

type Test = Box<dyn Fn(&[u8]) -> Option<bool> + Send + Sync>;

/// A [`Protocol`] that looks at a connection's first bytes, and hands all of them to the protocol that they belong to.
///
/// Tests are tried in order, and a later one is never chosen while an earlier one is undecided, so the choice does not
/// depend on how the bytes were split. A connection that no test claims is closed.
///
/// ```
/// use eddyline::{Pipeline, codec::Lines, handler::Detect};
///
/// let echo = || Pipeline::new().handle(|input, channel| channel.write(input.take_all()));
/// let shout = || Pipeline::new().then(Lines::new()).handle(|line, channel| channel.write(line.to_uppercase()));
/// let protocol = Detect::new().prefix("ECHO", echo).otherwise(shout);
/// ```
#[must_use = "give it to a server"]
pub struct Detect {
    routes: Vec<(Test, Arc<dyn Protocol>)>,
    silent: Option<Arc<dyn Protocol>>,
    timeout: Duration,
}

crate::opaque_debug!(Detect);

impl Default for Detect {
    fn default() -> Self {
        Self { routes: Vec::new(), silent: None, timeout: Duration::from_secs(10) }
    }
}

impl Detect {
    /// Knows no protocol yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Speaks `protocol` if `test` says `Some(true)` of the bytes so far. `None` asks for more.
    pub fn when(
        mut self,
        test: impl Fn(&[u8]) -> Option<bool> + Send + Sync + 'static,
        protocol: impl Protocol,
    ) -> Self {
        self.routes.push((Box::new(test), Arc::new(protocol)));
        self
    }

    /// Speaks `protocol` on connections that start with `prefix`.
    pub fn prefix(self, prefix: impl Into<Vec<u8>>, protocol: impl Protocol) -> Self {
        let prefix = prefix.into();
        let might_match = |prefix: &[u8], bytes: &[u8]| bytes.len() < prefix.len() && prefix.starts_with(bytes);
        self.when(move |bytes| (!might_match(&prefix, bytes)).then(|| bytes.starts_with(&prefix)), protocol)
    }

    /// Speaks `protocol` on connections that no earlier test claims.
    pub fn otherwise(self, protocol: impl Protocol) -> Self {
        self.when(|_| Some(true), protocol)
    }

    /// Speaks `protocol` to a client that is still undecided at the timeout, as one is that waits for a greeting.
    pub fn on_timeout(mut self, protocol: impl Protocol) -> Self {
        self.silent = Some(Arc::new(protocol));
        self
    }

    /// How long a client may take to show its protocol before it is closed. 10 s by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }
}

impl Protocol for Detect {
    fn on_loop(self: Arc<Self>) -> Pipelines {
        let local = |protocol: &Arc<dyn Protocol>| RefCell::new(protocol.clone().on_loop());
        let choices = Rc::new(Choices {
            pipelines: self.routes.iter().map(|(_, protocol)| local(protocol)).collect(),
            silent: self.silent.as_ref().map(local),
            detect: self,
        });
        Box::new(move || Pipeline::new().finish(Detector(choices.clone())))
    }
}

/// One loop's share of a [`Detect`].
struct Choices {
    detect: Arc<Detect>,
    /// One for each route.
    pipelines: Vec<RefCell<Pipelines>>,
    silent: Option<RefCell<Pipelines>>,
}

/// It takes no bytes, so its successor gets them all.
struct Detector(Rc<Choices>);

impl Application<Stream> for Detector {
    fn opened(&mut self, channel: &mut Channel<'_, Stream>) {
        channel.set_timer(time::later(time::now(), self.0.detect.timeout));
    }

    fn read(&mut self, input: Input<'_>, channel: &mut Channel<'_, Stream>) {
        // Tests see no more than the limit, however much happened to arrive at once.
        let start = &input.bytes()[..input.bytes().len().min(MAX_UNDECIDED_BYTES)];
        let can_wait = !input.is_last() && start.len() < MAX_UNDECIDED_BYTES;
        for ((test, _), pipelines) in self.0.detect.routes.iter().zip(&self.0.pipelines) {
            match test(start) {
                Some(true) => return channel.switch_application(pipelines.borrow_mut()()),
                None if can_wait => return,
                _ => {}
            }
        }
        channel.fail(Error::Malformed("the client speaks none of this port's protocols"));
    }

    fn timer(&mut self, channel: &mut Channel<'_, Stream>) {
        match &self.0.silent {
            Some(pipelines) => channel.switch_application(pipelines.borrow_mut()()),
            None => channel.fail(Error::Idle(self.0.detect.timeout)),
        }
    }
}
