//! The site file's `[acme]` table, and checking the sites that say `tls = "acme"`.

use std::path::{Path, PathBuf};

use eddyline_http::client::Client;
use eddyline_tls::{Connector, Identity, Roots};
use http::Uri;
use instant_acme::LetsEncrypt;
use serde::Deserialize;

use super::order::Authority;
use super::storage::Storage;
use crate::config::{At, Config, HostPattern, Problem, Result, Tls};

const DEFAULT_STORAGE: &str = "acme-storage";

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    /// The URL at which the authority lists its services.
    directory: String,
    email: Option<String>,
    pub(crate) storage: PathBuf,
    /// The certificates by which to trust the authority's own HTTPS, in place of the system's.
    roots: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            directory: LetsEncrypt::Production.url().to_owned(),
            email: None,
            storage: DEFAULT_STORAGE.into(),
            roots: None,
        }
    }
}

/// Which hosts get certificates, and from where.
pub(crate) struct Plan {
    pub(super) authority: Authority,
    /// Each with the certificate that is stored for it.
    pub(super) hosts: Vec<(String, Option<Identity>)>,
}

impl Plan {
    /// `None` if no site uses ACME. It reads files with blocking calls, and neither writes nor sends anything.
    pub(crate) fn compile(config: &Config) -> Result<Option<Self>> {
        let mut names = Vec::new();
        for (index, site) in config.site.iter().enumerate().filter(|(_, site)| matches!(site.tls, Some(Tls::Acme))) {
            if config.listen.is_empty() {
                let cure = "add `listen = [\"0.0.0.0:80\"]` at the top";
                let problem = Problem::new(format!("the authority checks a host by plain HTTP; {cure}"));
                return Err(problem.at("tls").at(index).at("site"));
            }
            for host in site.hosts() {
                names.push(name_of(host).at("tls").at(index).at("site")?);
            }
        }
        if names.is_empty() {
            return Ok(None);
        }
        let authority = authority(config).at("acme")?;
        let mut hosts = Vec::new();
        for name in names {
            let stored = authority.storage.certificate(&name).at("storage").at("acme")?;
            hosts.push((name, stored.map(|certificate| certificate.identity)));
        }
        Ok(Some(Self { authority, hosts }))
    }

    /// A server starts without this, since it can serve the certificates that it has, but it could keep no new one.
    pub(crate) fn check_storage_is_writable(&self) -> Result<()> {
        self.authority.storage.check_writable().at("storage").at("acme")
    }
}

fn name_of(host: &HostPattern) -> Result<String> {
    let cause = match host {
        HostPattern::Exact(name) if !host.is_ip_address() => return Ok(name.clone()),
        HostPattern::Exact(address) => format!("{address} is an address; list only names in `hosts`"),
        HostPattern::Below(_) => format!("{host} is a wildcard; list each name in `hosts`"),
        HostPattern::Any => "this site takes any host; list its names in `hosts`".to_owned(),
    };
    Err(Problem::new(format!("ACME certifies single names, and {cause}, or name a certificate's files")))
}

fn authority(config: &Config) -> Result<Authority> {
    let Settings { directory, email, storage, roots } = &config.acme;
    check_directory(directory).at("directory")?;
    email.as_deref().map(check_email).transpose().at("email")?;
    check_storage(storage, &config.resolve(storage)).at("storage")?;
    let roots = roots.as_ref().map(|roots| Roots::from_file(config.resolve(roots))).transpose().at("roots")?;
    Ok(Authority {
        directory: directory.clone(),
        contact: email.as_ref().map(|email| format!("mailto:{email}")),
        storage: Storage::new(&config.resolve(storage), directory),
        client: roots.map_or_else(Client::new, |roots| Client::new().tls(Connector::trusting(roots))),
    })
}

fn check_directory(directory: &str) -> Result<()> {
    let url: Option<Uri> = directory.parse().ok();
    match url.as_ref().and_then(|url| url.scheme_str().zip(url.host())) {
        Some(("https", _) | ("http", "localhost" | "127.0.0.1" | "[::1]")) => Ok(()),
        _ => Err(Problem::new(format!(
            "write the https URL of an ACME directory, such as {:?}",
            LetsEncrypt::Staging.url()
        ))),
    }
}

fn check_email(email: &str) -> Result<()> {
    let has_both_parts = email.split_once('@').is_some_and(|(user, host)| !user.is_empty() && !host.is_empty());
    if has_both_parts && !email.contains([' ', ',', ':', '<', '?']) {
        return Ok(());
    }
    Err(Problem::new("write one address and nothing else, such as \"admin@example.org\""))
}

/// Takes the folder as the site file has `named` it, and as the process can open it.
fn check_storage(named: &Path, folder: &Path) -> Result<()> {
    if named.as_os_str().is_empty() || folder.is_file() {
        return Err(Problem::new(format!("name a folder for the keys and certificates, such as {DEFAULT_STORAGE:?}")));
    }
    if !folder.with_file_name(".").is_dir() {
        return Err(Problem::new(format!("the folder that {folder:?} is to be in does not exist; create it")));
    }
    Ok(())
}
