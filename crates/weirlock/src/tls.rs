//! TLS to Redis and PostgreSQL. Hosted servers show certificates that the usual checks alone would refuse.

use std::path::Path;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use weirlock_core::policy::store_url::{Endpoint, Tls};

use crate::fault::{Cause, Fault};

/// The files are read anew each time, so that renewed certificates are picked up.
pub(crate) fn config(tls: &Tls, endpoints: &[Endpoint]) -> Result<Arc<ClientConfig>, Fault> {
    // A program that has chosen a provider of its own keeps it.
    #[allow(deprecated, reason = "ring builds in seconds, and Redis needs no more")]
    let ring = || rustls::crypto::ring::default_provider().into();
    let provider = CryptoProvider::get_default().cloned().unwrap_or_else(ring);
    let pinned = tls.ca.as_deref().map(read_pem::<CertificateDer>).transpose()?;
    let mut roots = RootCertStore::empty();
    if !tls.skips_checks {
        let of_system = || rustls_native_certs::load_native_certs().certs;
        roots.add_parsable_certificates(pinned.clone().unwrap_or_else(of_system));
    }
    let verifier = Verifier {
        chains: WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone())
            .build()
            .ok(),
        pinned: pinned.unwrap_or_default(),
        own_names: endpoints.iter().filter_map(|endpoint| name_of(endpoint).ok()).collect(),
        settings: tls.clone(),
        provider: provider.clone(),
    };
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder =
        builder.map_err(fault)?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    Ok(Arc::new(match &tls.identity {
        Some((certificate, key)) => {
            let key = read_pem::<PrivateKeyDer>(key)?.remove(0);
            builder.with_client_auth_cert(read_pem(certificate)?, key).map_err(fault)?
        }
        None => builder.with_no_client_auth(),
    }))
}

pub(crate) fn name_of(endpoint: &Endpoint) -> Result<ServerName<'static>, Fault> {
    let host = if let Endpoint::Tcp(host, _) = endpoint { host } else { "" };
    ServerName::try_from(host.to_owned()).map_err(fault)
}

fn fault(why: impl ToString) -> Fault {
    Fault::new(Cause::Tls, why.to_string())
}

/// The result is never empty.
fn read_pem<T: PemObject>(path: &Path) -> Result<Vec<T>, Fault> {
    let named = |why: &dyn std::fmt::Display| fault(format!("{}: {why}", path.display()));
    let text = weirlock_core::text::decode(&crate::files::read(path, 16).map_err(|e| named(&e))?);
    let objects = T::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>();
    objects
        .ok()
        .filter(|objects| !objects.is_empty())
        .ok_or_else(|| named(&"not a PEM file of that kind"))
}

#[derive(Debug)]
struct Verifier {
    /// Absent if there is no authority to trust.
    chains: Option<Arc<WebPkiServerVerifier>>,
    /// Those in `ssl_ca_certs`. A server that shows one of these very certificates is the right one.
    pinned: Vec<CertificateDer<'static>>,
    /// The URL's hosts. A cluster may announce its nodes by address, under a certificate for those.
    own_names: Vec<ServerName<'static>>,
    settings: Tls,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.settings.skips_checks || self.pinned.iter().any(|pinned| pinned == own) {
            return Ok(ServerCertVerified::assertion());
        }
        let chains = self.chains.as_ref().ok_or(CertificateError::UnknownIssuer)?;
        let verify = |name| chains.verify_server_cert(own, chain, name, ocsp, now);
        let is_address = matches!(name, ServerName::IpAddress(_));
        match verify(name) {
            // The name is checked last, so the chain is good.
            Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if self.settings.skips_name
                || is_address && self.own_names.iter().any(|own| verify(own).is_ok()) =>
            {
                Ok(ServerCertVerified::assertion())
            }
            result => result,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(
            message,
            certificate,
            signed,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(
            message,
            certificate,
            signed,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
