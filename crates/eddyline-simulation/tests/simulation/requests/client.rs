//! Sending a job's request by any version of HTTP, and checking what comes back.

use std::rc::Rc;

use eddyline::Error;
use eddyline::channel::Control;
use eddyline_http::client::Client;
use eddyline_http::{Method, StatusCode};
use futures_lite::future::try_zip;

use super::back_end::read_to_end;
use super::http3::Http3Client;
use super::job::{Job, Manner, Received, ledger};
use crate::run::{assert_same, dawdle};

#[derive(Clone)]
pub(super) enum Sender {
    /// With the server's URL.
    Tcp(Client, String),
    Quic(Rc<Http3Client>),
}

/// A response that has ended in good order.
#[derive(Default)]
pub(super) struct Answer {
    pub(super) status: StatusCode,
    /// The number of the job that a back end has answered with it.
    pub(super) job: Option<usize>,
    pub(super) body: Received,
}

impl Sender {
    /// An error says that the job has failed in a way that the client can see.
    pub(super) async fn send(&self, job: &Job) -> Result<(), Error> {
        let answer = match self {
            Self::Tcp(client, url) if job.manner == Manner::Tunnel => return tunnel(client, url, job).await,
            Self::Tcp(client, url) => fetch(client, url, job).await.map_err(Error::other)?,
            Self::Quic(client) => client.fetch(job).await?,
        };
        let number = answer.job.ok_or_else(|| Error::other(format!("the status is {}", answer.status)))?;
        assert_eq!(number, job.number, "a client has got the answer to another request");
        assert_eq!(answer.status, if let Manner::Early(status) = job.manner { status } else { StatusCode::OK });
        if job.method == Method::HEAD {
            assert_same(&answer.body.bytes, b"");
        } else {
            job.download.assert_is(&answer.body, job.manner == Manner::Echo && ledger().may_gather.get());
        }
        Ok(())
    }
}

async fn fetch(client: &Client, url: &str, job: &Job) -> eddyline_http::Result<Answer> {
    let request = client.request(job.method.clone(), format!("{url}/{}", job.number)).body(job.upload_body());
    let response = if job.expects_continue { request.header("expect", "100-continue") } else { request }.await?;
    let job = response.headers.get("job").map(|number| number.parse().unwrap());
    Ok(Answer { status: response.status, job, body: Received::from(response.body).await? })
}

async fn tunnel(client: &Client, url: &str, job: &Job) -> Result<(), Error> {
    let (response, tunnel) =
        client.get(format!("{url}/{}", job.number)).upgrade("bytes").await.map_err(Error::other)?;
    let mut tunnel = tunnel.ok_or_else(|| Error::other(format!("the status is {}", response.status)))?;
    let (writer, (first, second)) = (tunnel.handle(), job.upload.pieces());
    let mut unfinished = ResetOnDrop(Some(Control::clone(&writer)));
    let send = async {
        writer.write(first)?;
        dawdle().await;
        if job.cuts_upload {
            return Err(Error::Closed);
        }
        writer.write(second)?;
        writer.close_output();
        Ok(())
    };
    let ((), received) = try_zip(send, read_to_end(&mut tunnel)).await?;
    unfinished.0 = None;
    assert_same(&received, job.download.text().as_bytes());
    Ok(())
}

/// A tunnel that is merely dropped would end in good order, as if its upload were whole.
struct ResetOnDrop(Option<Control>);

impl Drop for ResetOnDrop {
    fn drop(&mut self) {
        self.0.iter().for_each(|tunnel| tunnel.abort(Error::Closed));
    }
}
