use std::fmt;

use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tower_keel_core::ConfigError;
use tower_keel_fleet::{
    Fleet,
    internal::{Store, join},
};

use crate::{address::Address, connection::Connector};

/// Where a fleet keeps what it shares: Redis 6.2 or later, or Valkey.
///
/// | Store | URL |
/// |---|---|
/// | one server | `redis://[[user]:password@]host[:port][/database]` |
/// | Cluster | the same with one node, or with several: `redis://a:6379,b:6379` |
/// | Sentinel | `redis+sentinel://[[user]:password@]a:26379,b:26379/primary[/database]` |
///
/// With `rediss` for `redis` it uses TLS. The password is that of the data nodes; if the sentinels have one,
/// add `?sentinel_password=…`. Special characters in either are percent-encoded.
#[derive(Clone)]
#[must_use]
pub struct RedisStore {
    url: String,
    processes: u32,
    prefix: String,
    root_certificates: Option<Vec<u8>>,
}

impl RedisStore {
    /// The store at `url`. [`fleet`](Self::fleet) checks the settings.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), processes: 1, prefix: "keel".into(), root_certificates: None }
    }

    /// How many processes to assume until the store has been reached. At least 1, which is the default.
    pub fn processes(mut self, processes: u32) -> Self {
        self.processes = processes;
        self
    }

    /// What every key begins with, before a `:`. `keel` by default.
    pub fn prefix(mut self, prefix: &str) -> Self {
        self.prefix = prefix.into();
        self
    }

    /// Trusts the certificates in `pem`, in place of the system's.
    pub fn root_certificates(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.root_certificates = Some(pem.into());
        self
    }

    /// Checks the settings, and makes this process's handle to the fleet. Make one, and clone it.
    ///
    /// It does not connect, so it works while the store is down, and outside a runtime. For TLS, the first
    /// connection makes aws-lc rustls's default provider, unless the program has installed one by then.
    ///
    /// # Errors
    ///
    /// If the URL is malformed, or a setting is out of range. The message does not repeat the URL.
    pub fn fleet(&self) -> Result<Fleet, ConfigError> {
        join(self.to_store()?, self.processes)
    }

    /// For the tests that all stores must pass.
    #[doc(hidden)]
    pub fn to_store(&self) -> Result<impl Store, ConfigError> {
        let (address, prefix) = (Address::parse(&self.url)?, &self.prefix);
        let is_plain =
            (1..=100).contains(&prefix.len()) && prefix.bytes().all(|byte| byte.is_ascii_graphic());
        ConfigError::unless(
            is_plain,
            "prefix",
            prefix,
            "1 to 100 ASCII characters, with no space",
        )?;
        if let Some(pem) = &self.root_certificates {
            if !address.has_tls() {
                return Err(ConfigError::secret(
                    "root_certificates",
                    "left out unless the URL is `rediss`",
                ));
            }
            let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
            let counts =
                certificates.map(|all| RootCertStore::empty().add_parsable_certificates(all));
            if !matches!(counts, Ok((1.., 0))) {
                return Err(ConfigError::secret(
                    "root_certificates",
                    "one or more certificates in PEM",
                ));
            }
        }
        Ok(Connector::new(address, prefix, self.root_certificates.clone()))
    }
}

// The URL may hold a password.
impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStore")
            .field("processes", &self.processes)
            .field("prefix", &self.prefix)
            .finish_non_exhaustive()
    }
}
