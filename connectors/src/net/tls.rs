//! Whom TLS trusts: the system's authorities, or those of `SSL_CERT_FILE` and `SSL_CERT_DIR`.

use std::io;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

#[allow(deprecated, reason = "it lacks only post-quantum key exchange, and the other provider takes minutes to build")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub(crate) fn authorities() -> io::Result<Vec<CertificateDer<'static>>> {
    let found = rustls_native_certs::load_native_certs();
    if found.certs.is_empty() {
        let cause = found.errors.first().map(|error| format!(" ({error})")).unwrap_or_default();
        return Err(io::Error::other(format!(
            "no certificate authority is installed{cause}; SSL_CERT_FILE can name some"
        )));
    }
    Ok(found.certs)
}

pub(crate) fn client_config() -> io::Result<Arc<rustls::ClientConfig>> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(authorities()?);
    let config = rustls::ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    Ok(config.map_err(io::Error::other)?.with_root_certificates(roots).with_no_client_auth().into())
}

/// The same trust for an HTTP client of an address with this scheme. Plain HTTP needs no authority to be installed.
pub fn web_client_tls(scheme: &str) -> io::Result<TlsConfig> {
    let authorities = if scheme == "https" { authorities()? } else { Vec::new() };
    let roots = RootCerts::from(authorities.iter().map(|authority| Certificate::from_der(authority).to_owned()));
    Ok(TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(provider()).build())
}
