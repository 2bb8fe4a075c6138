//! TLS, with a certificate that is read again when its files change.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;
use weirlock::door::read_file;
use weirlock_core::text::decode;

use crate::Log;

const LOOK_EVERY: Duration = Duration::from_millis(500);

/// A server's certificate chain and its private key, from PEM files.
#[derive(Debug)]
pub struct Certificate {
    paths: [PathBuf; 2],
    provider: Arc<CryptoProvider>,
    /// The files' texts at the start.
    first: Texts,
    current: RwLock<Arc<CertifiedKey>>,
}

/// The two files' texts, or why each can't be read. `Debug` leaves them out, as one is a private key.
#[derive(Clone, PartialEq)]
struct Texts([Result<String, String>; 2]);

impl Certificate {
    /// Reads the files, or says why they can't work.
    pub fn open(chain: PathBuf, key: PathBuf) -> Result<Self, String> {
        #[allow(deprecated, reason = "it is the provider that Redis's connections use")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let paths = [chain, key];
        let first = Texts::read(&paths);
        let current = RwLock::new(first.parse(&paths, &provider)?);
        Ok(Self { paths, provider, first, current })
    }

    /// Accepts connections with this certificate, and follows its files from now on.
    pub(super) fn into_acceptor(self, log: Log) -> io::Result<TlsAcceptor> {
        let certificate = Arc::new(self);
        let config = ServerConfig::builder_with_provider(Arc::clone(&certificate.provider));
        let config = config.with_safe_default_protocol_versions().map_err(io::Error::other)?;
        let mut config = config.with_no_client_auth().with_cert_resolver(certificate.clone());
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        let thread = std::thread::Builder::new().name("weirlock-tls".into());
        thread.spawn(move || certificate.follow(log))?;
        Ok(Arc::new(config).into())
    }

    fn follow(&self, log: Log) {
        let mut tried = self.first.clone();
        let mut earlier = tried.clone();
        loop {
            std::thread::sleep(LOOK_EVERY);
            let latest = Texts::read(&self.paths);
            // The two files are replaced one after the other, so this waits until both are at rest.
            if latest == earlier && latest != tried {
                match latest.parse(&self.paths, &self.provider) {
                    Ok(renewed) => {
                        *self.current.write().unwrap_or_else(PoisonError::into_inner) = renewed;
                        log.notice(&format!("reloaded {}", self.paths[0].display()));
                    }
                    Err(why) => log.warning(&format!("the last good certificate stays: {why}")),
                }
                tried = latest.clone();
            }
            earlier = latest;
        }
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(Arc::clone(&self.current.read().unwrap_or_else(PoisonError::into_inner)))
    }
}

impl Texts {
    fn read(paths: &[PathBuf; 2]) -> Self {
        Self(paths.each_ref().map(|path| match read_file(path, 1) {
            Ok(bytes) => Ok(decode(&bytes)),
            Err(why) => Err(format!("can't read {}: {why}", path.display())),
        }))
    }

    fn parse(
        &self,
        [chain_path, key_path]: &[PathBuf; 2],
        provider: &CryptoProvider,
    ) -> Result<Arc<CertifiedKey>, String> {
        let named = |path: &Path, why: &dyn Display| format!("{}: {why}", path.display());
        let [chain, key] = self.0.clone();
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(chain?.as_bytes()).collect();
        let chain = match chain {
            Ok(chain) if !chain.is_empty() => chain,
            _ => return Err(named(chain_path, &"it has no certificate in PEM form")),
        };
        let key = PrivateKeyDer::from_pem_slice(key?.as_bytes());
        let key =
            key.map_err(|_| named(key_path, &"it has no unencrypted private key in PEM form"))?;
        match CertifiedKey::from_der(chain, key, provider) {
            Ok(certified) => Ok(Arc::new(certified)),
            Err(rustls::Error::InconsistentKeys(_)) => {
                Err(named(key_path, &format!("it isn't the key of {}", chain_path.display())))
            }
            Err(why) => Err(named(key_path, &why)),
        }
    }
}

impl std::fmt::Debug for Texts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Texts").finish_non_exhaustive()
    }
}
