//! `payonce health`: a readiness probe for container images that have no HTTP client.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::output::print_line;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);

pub async fn run(mut address: SocketAddr) -> Result<()> {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { IpAddr::V4(Ipv4Addr::LOCALHOST) } else { Ipv6Addr::LOCALHOST.into() });
    }
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(REQUEST_TIMEOUT).build()?;
    let request = client.get(format!("http://{address}/readyz"));
    let response = request.send().await.with_context(|| format!("no response from {address} (server.listen)"))?;
    ensure!(response.status().is_success(), "not ready: {}", response.text().await?);
    print_line!("ok")
}
