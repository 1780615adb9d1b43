//! The certificates that the sites name.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use eddyline_tls::{CertificateStore, Identity};

use crate::config::{At, Config, HostPattern, Result, Tls};

/// Reads the certificates, with blocking calls.
///
/// A client that asks for an unknown name or for none gets that of the site for every other host. Failing that it gets
/// that of a site for an IP address, since an address is never sent by SNI, or else the first site's.
pub(crate) fn load(config: &Config) -> Result<CertificateStore> {
    let (store, mut by_files, mut candidates) = (CertificateStore::new(), HashMap::new(), Vec::new());
    for (index, site) in config.site.iter().enumerate() {
        let files = match &site.tls {
            None | Some(Tls::Acme) => continue,
            Some(Tls::Files(files)) => files,
        };
        let identity = match by_files.entry((&files.cert, &files.key)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let identity = Identity::from_files(config.resolve(&files.cert), config.resolve(&files.key));
                entry.insert(identity.at("tls").at(index).at("site")?)
            }
        };
        for host in site.hosts() {
            candidates.push(((*host != HostPattern::Any, !host.is_ip_address()), identity.clone()));
            if *host != HostPattern::Any && !host.is_ip_address() {
                warn_unless_covered(&host.to_string(), identity);
                store.insert_for(&host.to_string(), identity.clone());
            }
        }
    }
    store.set_default(candidates.into_iter().min_by_key(|(rank, _)| *rank).map(|(_, identity)| identity));
    Ok(store)
}

/// It is no error, because a CDN in front may not check the name.
fn warn_unless_covered(host: &str, identity: &Identity) {
    let (names, wildcard) = (identity.names(), host.split_once('.').map(|(_, parent)| format!("*.{parent}")));
    if !names.iter().any(|name| name == host || Some(name) == wildcard.as_ref()) {
        tracing::warn!("the certificate for {host} is for {names:?} only, so browsers will refuse it");
    }
}
