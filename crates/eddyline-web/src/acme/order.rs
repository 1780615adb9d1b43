//! The exchange with an authority that ends in a certificate.

use std::io;
use std::time::Duration;

use eddyline::{fs, time};
use eddyline_http::client::Client;
use instant_acme::{
    Account, AuthorizationStatus, ChallengeType, Error, Identifier, NewOrder, Order, OrderStatus, Problem,
};
use rcgen::{CertificateParams, CertificateSigningRequest, DistinguishedName, KeyPair};

use super::challenges::{Challenges, Offer};
use super::storage::{self, Storage};
use super::transport::Transport;

/// How long signing in, or one order, may take.
const TIME_LIMIT: Duration = Duration::from_secs(5 * 60);
const FIRST_POLL_DELAY: Duration = Duration::from_millis(250);
const LONGEST_POLL_DELAY: Duration = Duration::from_secs(8);

/// A certificate authority, and what this server needs to deal with it.
#[derive(Clone)]
pub(super) struct Authority {
    pub(super) directory: String,
    /// A `mailto:` URL.
    pub(super) contact: Option<String>,
    pub(super) storage: Storage,
    pub(super) client: Client,
}

impl Authority {
    /// Finds the stored key's account, or registers one, which accepts the authority's terms of service.
    pub(super) async fn sign_in(&self, transport: Transport) -> io::Result<Account> {
        let storage = self.storage.clone();
        let key = fs::run_blocking(move || storage.account_key()).await??;
        within_time_limit(async {
            let builder = Account::builder_with_http(Box::new(transport));
            let (account, _) = builder.create_from_key(key, self.directory.clone()).await?;
            if let Some(contact) = &self.contact
                && let Err(error) = account.update_contacts(&[contact]).await
            {
                tracing::warn!(%error, "the certificate authority did not take the email address");
            }
            Ok(account)
        })
        .await
    }
}

/// Orders a certificate for `host`, and returns its new key and its chain as PEM.
pub(super) async fn place(account: &Account, host: &str, challenges: &Challenges) -> io::Result<String> {
    within_time_limit(async {
        let mut order = account.new_order(&NewOrder::new(&[Identifier::Dns(host.to_owned())])).await?;
        let offers = accept_challenges(&mut order, challenges).await?;
        wait_while(OrderStatus::Pending, &mut order).await?;
        drop(offers);
        let (key, request) = signing_request(host).map_err(|error| Error::Other(error.into()))?;
        order.finalize_csr(request.der()).await?;
        wait_while(OrderStatus::Processing, &mut order).await?;
        Ok(key.serialize_pem() + &order.certificate().await?.ok_or("a certificate")?)
    })
    .await
}

fn signing_request(host: &str) -> Result<(KeyPair, CertificateSigningRequest), rcgen::Error> {
    let (key, mut params) = (storage::new_key()?, CertificateParams::new([host.to_owned()])?);
    // Authorities refuse the placeholder that rcgen puts there.
    params.distinguished_name = DistinguishedName::new();
    params.serialize_request(&key).map(|request| (key, request))
}

/// Starts to answer each challenge that the authority has not seen answered before, and tells it to check.
async fn accept_challenges(order: &mut Order, challenges: &Challenges) -> Result<Vec<Offer>, Error> {
    let (mut authorizations, mut offers) = (order.authorizations(), Vec::new());
    while let Some(mut authorization) = authorizations.next().await.transpose()? {
        if authorization.status == AuthorizationStatus::Pending {
            let mut challenge = authorization.challenge(ChallengeType::Http01).ok_or(Error::Unsupported("HTTP-01"))?;
            offers.push(challenges.offer(&challenge.token, challenge.key_authorization().as_str()));
            challenge.set_ready().await?;
        }
    }
    Ok(offers)
}

/// Polls the order until it has moved on, and fails if it has become invalid. instant-acme's own polling needs tokio.
async fn wait_while(status: OrderStatus, order: &mut Order) -> Result<(), Error> {
    let mut delay = FIRST_POLL_DELAY;
    while order.state().status == status {
        time::sleep(delay).await;
        delay = LONGEST_POLL_DELAY.min(delay * 2);
        order.refresh().await?;
    }
    if order.state().status != OrderStatus::Invalid {
        return Ok(());
    }
    let problem = failed_challenge(order).await?.or_else(|| order.state().error.clone());
    Err(problem.map_or_else(|| Error::Other("the authority gave up the order, and did not say why".into()), Error::Api))
}

/// The order itself does not say what the authority saw when it asked for the host.
async fn failed_challenge(order: &mut Order) -> Result<Option<Problem>, Error> {
    let mut authorizations = order.authorizations();
    while let Some(mut authorization) = authorizations.next().await.transpose()? {
        if let Some(problem) = authorization.refresh().await?.challenges.iter().find_map(|it| it.error.clone()) {
            return Ok(Some(problem));
        }
    }
    Ok(None)
}

async fn within_time_limit<T>(exchange: impl Future<Output = Result<T, Error>>) -> io::Result<T> {
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, format!("the authority took over {TIME_LIMIT:?}"));
    time::timeout(TIME_LIMIT, exchange).await.map_err(late)?.map_err(io::Error::other)
}
