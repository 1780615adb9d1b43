//! Where the server listens, and where it speaks TLS.

use std::fs::Permissions;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::PermissionsExt;

use eddyline::net::{Address, Endpoint};
use eddyline_tls::{Acceptor, AcceptorOptions, ClientAuth, Identity, Roots};

use crate::Config;
use crate::config::ClientCertificates;

#[derive(Debug, Default)]
pub(super) struct Listeners {
    pub(super) plain: Vec<Endpoint>,
    pub(super) secure: Vec<Endpoint>,
    pub(super) acceptor: Option<Acceptor>,
}

impl Listeners {
    /// Takes the addresses from the settings, unless the program has given its own, and reads the certificates.
    pub(super) fn complete(&mut self, config: &Config) -> io::Result<()> {
        if self.plain.is_empty() && self.secure.is_empty() {
            (self.plain, self.secure) = (on_port(config, config.port), on_port(config, config.tls_port));
            let unix = Some(&config.unix_socket).filter(|path| !path.is_empty());
            self.plain.extend(unix.map(|path| Address::Unix(path.into()).into()));
        }
        if self.plain.is_empty() && self.secure.is_empty() {
            return Err(invalid("nowhere to listen: set `port`, `tls-port` or `unixsocket`"));
        }
        self.acceptor = (!self.secure.is_empty()).then(|| acceptor(config)).transpose()?;
        Ok(())
    }
}

/// Each address of `bind` that the machine has. Port 0 switches a listener off.
fn on_port(config: &Config, port: u16) -> Vec<Endpoint> {
    let usable = config.bind.iter().filter(|it| port != 0 && (!it.optional || TcpListener::bind((it.ip, 0)).is_ok()));
    usable.map(|address| SocketAddr::new(address.ip, port).into()).collect()
}

fn acceptor(config: &Config) -> io::Result<Acceptor> {
    if config.tls_cert_file.is_empty() || config.tls_key_file.is_empty() {
        return Err(invalid("TLS needs `tls-cert-file` and `tls-key-file`"));
    }
    let roots = || match config.tls_ca_cert_file.as_str() {
        "" => Err(invalid("checking clients' certificates needs `tls-ca-cert-file`; or set `tls-auth-clients no`")),
        path => Roots::from_file(path),
    };
    let client_auth = match config.tls_auth_clients {
        ClientCertificates::Required => ClientAuth::Required(roots()?),
        ClientCertificates::Optional => ClientAuth::Optional(roots()?),
        ClientCertificates::Ignored => ClientAuth::None,
    };
    let identity = Identity::from_files(&config.tls_cert_file, &config.tls_key_file)?;
    Acceptor::with_options(identity, AcceptorOptions { client_auth, ..AcceptorOptions::default() })
}

pub(super) fn set_unix_mode(config: &Config) {
    let (path, mode) = (&config.unix_socket, config.unix_socket_mode);
    if !path.is_empty()
        && mode != 0
        && let Err(error) = std::fs::set_permissions(path, Permissions::from_mode(mode))
    {
        tracing::error!(path, %error, "cannot apply unixsocketperm");
    }
}

fn invalid(message: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, message)
}
