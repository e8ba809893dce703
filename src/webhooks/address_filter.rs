//! Prevents server-side request forgery (SSRF): an endpoint's URL must not resolve to a private address.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, LazyLock};

use ipnet::IpNet;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

use super::WebhookSettings;

/// The IANA special-purpose ranges. For IPv6, these are all addresses outside `2000::/3` and several networks inside
/// it.
static NON_PUBLIC_NETWORKS: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let networks = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
        192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
        ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20";
    networks.split(' ').map(|network| network.parse().expect("each entry is a valid CIDR range")).collect()
});

/// Each message completes a sentence that starts with "The URL".
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum AddressError {
    #[error("must resolve to a public address, or to one in the setting webhooks.allow_networks")]
    NotPublic,
    #[error("must use https, unless it resolves to an address in the setting webhooks.allow_networks")]
    PlainHttp,
    #[error("must have a host name that resolves")]
    Unresolved,
}

/// The filter for one URL scheme. It is also the HTTP client's DNS resolver, so the address cannot change between the
/// check and the connection.
#[derive(Clone)]
pub struct AddressFilter {
    allowed_networks: Arc<[IpNet]>,
    is_https: bool,
}

impl AddressFilter {
    pub fn new(settings: &WebhookSettings, is_https: bool) -> Self {
        Self { allowed_networks: settings.allow_networks.as_slice().into(), is_https }
    }

    /// Checks `url` when an endpoint is created. Resolves its host if that is a domain name.
    pub async fn check_url(&self, url: &Url) -> Result<(), AddressError> {
        match url.domain() {
            Some(name) => self.resolve_allowed_addresses(name).await.map(drop),
            None => self.check_ip_literal(url),
        }
    }

    /// Checks a host that is an IP literal. Every request needs this, because the HTTP client does not call its
    /// resolver for such a host.
    pub fn check_ip_literal(&self, url: &Url) -> Result<(), AddressError> {
        match url.host() {
            Some(Host::Ipv4(address)) => self.check_address(address.into()),
            Some(Host::Ipv6(address)) => self.check_address(address.into()),
            Some(Host::Domain(_)) | None => Ok(()),
        }
    }

    /// Returns the addresses of `name` that pass the filter, or an error if there is none.
    async fn resolve_allowed_addresses(&self, name: &str) -> Result<Vec<SocketAddr>, AddressError> {
        let mut last_error = AddressError::Unresolved;
        let resolved = tokio::net::lookup_host((name, 0)).await.into_iter().flatten();
        let allowed_addresses: Vec<_> = resolved
            .filter(|address| self.check_address(address.ip()).map_err(|error| last_error = error).is_ok())
            .collect();
        if allowed_addresses.is_empty() { Err(last_error) } else { Ok(allowed_addresses) }
    }

    fn check_address(&self, address: IpAddr) -> Result<(), AddressError> {
        let address = to_canonical_address(address);
        let is_in_any = |networks: &[IpNet]| networks.iter().any(|network| network.contains(&address));
        match self.is_https {
            _ if is_in_any(&self.allowed_networks) => Ok(()),
            _ if is_in_any(&NON_PUBLIC_NETWORKS) => Err(AddressError::NotPublic),
            true => Ok(()),
            false => Err(AddressError::PlainHttp),
        }
    }
}

/// Converts an IPv4-mapped or NAT64 address to the IPv4 address that it embeds, so that the IPv4 ranges apply.
fn to_canonical_address(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(v6) if v6.segments().starts_with(&[0x64, 0xff9b, 0, 0, 0, 0]) => {
            Ipv4Addr::from_bits(v6.to_bits() as u32).into()
        }
        other => other.to_canonical(),
    }
}

impl Resolve for AddressFilter {
    fn resolve(&self, name: Name) -> Resolving {
        let filter = self.clone();
        Box::pin(
            async move { Ok(Box::new(filter.resolve_allowed_addresses(name.as_str()).await?.into_iter()) as Addrs) },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Opens no socket and performs no DNS lookup.
    fn check_literal_url(url: &str, allowed_networks: &[&str]) -> Result<(), AddressError> {
        let (url, allowed_networks) =
            (Url::parse(url).unwrap(), allowed_networks.iter().map(|net| net.parse().unwrap()).collect());
        AddressFilter { allowed_networks, is_https: url.scheme() == "https" }.check_ip_literal(&url)
    }

    #[test]
    fn rejects_non_public_addresses_in_every_notation() {
        let hosts = "127.0.0.1 127.1 2130706433 0x7f.0.0.1 0.0.0.0 10.1.2.3 172.31.0.1 192.168.1.1 169.254.7.7 \
            100.64.0.1 224.0.0.1 255.255.255.255 [::] [::1] [::ffff:127.0.0.1] [::10.0.0.1] [64:ff9b::10.0.0.1] \
            [2002:a00:1::] [2001::1] [fd12::1] [fe80::1] [ff02::1]";
        for host in hosts.split(' ') {
            assert_eq!(check_literal_url(&format!("https://{host}/"), &[]), Err(AddressError::NotPublic), "{host}");
        }
    }

    #[test]
    fn allows_a_public_address_only_over_https() {
        for host in ["172.32.0.1", "100.128.0.1", "[2a00::1]", "[64:ff9b::172.32.0.1]"] {
            assert_eq!(check_literal_url(&format!("https://{host}/"), &[]), Ok(()), "{host}");
            assert_eq!(check_literal_url(&format!("http://{host}/"), &[]), Err(AddressError::PlainHttp), "{host}");
        }
    }

    #[test]
    fn allowed_network_exempts_only_its_own_addresses() {
        assert_eq!(check_literal_url("http://10.1.2.3/", &["10.1.0.0/16"]), Ok(()));
        assert_eq!(check_literal_url("http://[::ffff:10.1.2.3]/", &["10.1.0.0/16"]), Ok(()));
        assert_eq!(check_literal_url("https://10.2.2.3/", &["10.1.0.0/16"]), Err(AddressError::NotPublic));
    }
}
