//! Where the server listens.

use std::fs::Permissions;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::PermissionsExt;

use eddyline::net::{Address, Endpoint};

use crate::Config;

#[derive(Debug, Default)]
pub(super) struct Listeners {
    pub(super) plain: Vec<Endpoint>,
}

impl Listeners {
    /// Takes the addresses from the settings, unless the program has given its own.
    pub(super) fn complete(&mut self, config: &Config) -> io::Result<()> {
        if self.plain.is_empty() {
            self.plain = on_port(config, config.port);
            let unix = Some(&config.unix_socket).filter(|path| !path.is_empty());
            self.plain.extend(unix.map(|path| Address::Unix(path.into()).into()));
        }
        Ok(())
    }

    pub(super) fn server(&self) -> io::Result<eddyline::Server> {
        let mut endpoints = self.plain.iter().cloned();
        let first =
            endpoints.next().ok_or_else(|| invalid("nowhere to listen: set `port`, `tls-port` or `unixsocket`"))?;
        endpoints.try_fold(eddyline::Server::bind(first)?, eddyline::Server::also_bind)
    }
}

/// Each address of `bind` that the machine has. Port 0 switches a listener off.
fn on_port(config: &Config, port: u16) -> Vec<Endpoint> {
    let usable = config.bind.iter().filter(|it| port != 0 && (!it.optional || TcpListener::bind((it.ip, 0)).is_ok()));
    usable.map(|address| SocketAddr::new(address.ip, port).into()).collect()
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
