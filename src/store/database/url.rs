//! Parses `database.url` as libpq does. sqlx's parser accepts one host only and ignores unknown parameters.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use rand::seq::SliceRandom;
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};

/// Parameters that default to the environment variable `PG<NAME>`.
const ENVIRONMENT_PARAMETERS: [&str; 5] = ["password", "sslmode", "sslrootcert", "sslcert", "sslkey"];

/// Socket options, which sqlx does not expose. The response timeout and the idle ping detect a dead peer instead.
const IGNORED_PARAMETERS: [&str; 6] = [
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_retries",
    "tcp_user_timeout",
];

pub(super) struct DatabaseUrl {
    /// The options for each host, in the order in which the hosts are tried.
    pub hosts: Vec<PgConnectOptions>,
    /// Applies to each host.
    pub connect_timeout: Option<Duration>,
    /// Whether a read-only server is rejected even if no other host is reachable.
    pub requires_primary: bool,
}

impl DatabaseUrl {
    /// No error quotes a value from `url`, which could be part of a password with an unescaped delimiter.
    pub fn parse(url: &str) -> Result<Self> {
        let mut parameters =
            Parameters::parse(url).context("expected the form postgres://USER:PASSWORD@HOST:PORT/NAME")?;
        parameters.take_choice("channel_binding", &["disable", "prefer"])?;
        parameters.take_choice("gssencmode", &["disable", "prefer"])?;
        parameters.take_choice("sslnegotiation", &["postgres"])?;
        let session_attributes = parameters.take_choice("target_session_attrs", &["any", "primary", "read-write"])?;
        let load_balancing = parameters.take_choice("load_balance_hosts", &["disable", "random"])?;
        let connect_timeout = parameters.take("connect_timeout").map(|seconds| seconds.parse::<i64>());
        let connect_timeout = connect_timeout.transpose().context("`connect_timeout` must be a number of seconds")?;

        let options = parameters.take_session_options()?;
        let options = parameters.take_tls_options(options)?;
        let mut hosts = parameters.take_hosts(&options)?;
        if load_balancing == Some("random") {
            hosts.shuffle(&mut rand::rng());
        }
        if let Some(name) = parameters.0.keys().find(|name| !IGNORED_PARAMETERS.contains(&name.as_str())) {
            bail!("the parameter `{name}` is not supported");
        }
        Ok(Self {
            hosts,
            connect_timeout: connect_timeout
                .filter(|seconds| *seconds > 0)
                .map(|seconds| Duration::from_secs(seconds.unsigned_abs())),
            requires_primary: session_attributes.is_some_and(|value| value != "any"),
        })
    }
}

/// The components of a URL under their libpq parameter names.
struct Parameters(BTreeMap<String, String>);

impl Parameters {
    fn parse(url: &str) -> Option<Self> {
        let rest = url.strip_prefix("postgres://").or_else(|| url.strip_prefix("postgresql://"))?;
        let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (credentials, location) = address.rsplit_once('@').unwrap_or(("", address));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (authorities, database) = location.split_once('/').unwrap_or((location, ""));
        let (hosts, ports): (Vec<_>, Vec<_>) = authorities.split(',').map(split_host_and_port).unzip();
        // An unescaped `?` in the password ends `address` early. Fail here, before a fragment is quoted as a name.
        ports.iter().all(|port| port.bytes().all(|byte| byte.is_ascii_digit())).then_some(())?;
        let (hosts, ports) = (hosts.join(","), ports.join(","));

        let mut parameters = BTreeMap::new();
        for name in ENVIRONMENT_PARAMETERS {
            let value = std::env::var(format!("PG{}", name.to_uppercase())).ok();
            parameters.extend(value.map(|value| (name.to_owned(), value)));
        }
        let components =
            [("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", database)];
        let pairs = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('='));
        for pair in components.into_iter().filter(|(_, value)| !value.is_empty()).map(Some).chain(pairs) {
            let (name, value) = pair?;
            parameters.insert(name.to_ascii_lowercase(), percent_decode_str(value).decode_utf8().ok()?.into_owned());
        }
        Some(Self(parameters))
    }

    fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name).filter(|value| !value.is_empty())
    }

    fn take_list(&mut self, name: &str) -> Vec<String> {
        self.take(name).map(|list| list.split(',').map(String::from).collect()).unwrap_or_default()
    }

    fn take_choice(&mut self, name: &str, supported: &[&'static str]) -> Result<Option<&'static str>> {
        let Some(value) = self.take(name) else { return Ok(None) };
        match supported.iter().find(|choice| choice.eq_ignore_ascii_case(&value)) {
            Some(choice) => Ok(Some(choice)),
            None => bail!("`{name}` must be omitted or be one of: {}", supported.join(", ")),
        }
    }

    fn take_session_options(&mut self) -> Result<PgConnectOptions> {
        // sqlx accepts `options` verbatim only from a URL. A password, even an empty one, stops it reading `.pgpass`.
        let mut pairs = vec![("password", self.take("password").unwrap_or_default())];
        pairs.extend(["user", "options"].into_iter().filter_map(|name| Some((name, self.take(name)?))));
        let options = PgConnectOptions::from_url(&url::Url::parse_with_params("postgres://localhost", pairs)?)?;
        let database = self.take("dbname").unwrap_or_else(|| options.get_username().to_owned());
        Ok(options
            .database(&database)
            .application_name(self.take("application_name").as_deref().unwrap_or("payonce"))
            // PgBouncer rejects this startup parameter.
            .extra_float_digits(None)
            .disable_statement_logging())
    }

    fn take_tls_options(&mut self, options: PgConnectOptions) -> Result<PgConnectOptions> {
        let modes = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];
        let (mode, root) = (self.take_choice("sslmode", &modes)?, self.take("sslrootcert"));
        let root_file = root.as_deref().filter(|root| *root != "system");
        let ssl_mode = match (mode, root.as_deref()) {
            (Some("disable"), _) => return Ok(self.discard_client_certificate(options)),
            // Anyone can obtain a certificate from a public CA, so system roots require the host name check.
            (Some("verify-full"), _) | (_, Some("system")) | (Some("verify-ca"), None) => PgSslMode::VerifyFull,
            (Some("require" | "verify-ca"), Some(_)) => {
                tracing::warn!(
                    "database.url: the system's root certificates are trusted in addition to `sslrootcert`, and the \
                     host name is not verified. Use sslmode=verify-full"
                );
                PgSslMode::VerifyCa
            }
            (Some("require"), None) => PgSslMode::Require,
            _ => PgSslMode::Prefer,
        };
        let root_pem = root_file.map(|path| read_pem_file("sslrootcert", path)).transpose()?.unwrap_or_default();
        let options = options.ssl_mode(ssl_mode).ssl_root_cert_from_pem(root_pem.into_bytes());
        // As in libpq, `sslpassword` has no effect on an unencrypted key.
        self.take("sslpassword");
        match (self.take("sslcert"), self.take("sslkey")) {
            (None, None) => Ok(options),
            (Some(certificate), Some(key)) => {
                let key = read_pem_file("sslkey", &key)?;
                ensure!(!key.contains("ENCRYPTED"), "`sslpassword` is not supported: decrypt the file in `sslkey`");
                Ok(options
                    .ssl_client_cert_from_pem(read_pem_file("sslcert", &certificate)?)
                    .ssl_client_key_from_pem(key))
            }
            _ => bail!("`sslcert` and `sslkey` must be set together"),
        }
    }

    fn discard_client_certificate(&mut self, options: PgConnectOptions) -> PgConnectOptions {
        self.0.retain(|name, _| !["sslcert", "sslkey", "sslpassword"].contains(&name.as_str()));
        options.ssl_mode(PgSslMode::Disable)
    }

    fn take_hosts(&mut self, options: &PgConnectOptions) -> Result<Vec<PgConnectOptions>> {
        let (hosts, addresses, ports) = (self.take_list("host"), self.take_list("hostaddr"), self.take_list("port"));
        let hosts = if hosts.is_empty() { &addresses } else { &hosts };
        ensure!(!hosts.is_empty() && !hosts.contains(&String::new()), "a host is required");
        ensure!([0, hosts.len()].contains(&addresses.len()), "`hostaddr` must have one address for each host");
        ensure!([0, 1, hosts.len()].contains(&ports.len()), "`port` must have one value, or one for each host");
        let build_options = |(index, host): (usize, &String)| {
            let port = ports.get(index).or(ports.first()).filter(|port| !port.is_empty());
            let port = port.map_or(Ok(5432), |port| port.parse()).context("`port` must be from 0 to 65535")?;
            let options = options.clone().host(host).port(port);
            Ok(match addresses.get(index) {
                Some(address) => options.hostaddr(address.parse::<IpAddr>().context("`hostaddr` is invalid")?),
                None => options,
            })
        };
        hosts.iter().enumerate().map(build_options).collect()
    }
}

/// The port is empty if `authority` has none.
fn split_host_and_port(authority: &str) -> (&str, &str) {
    match authority.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((ipv6_address, rest)) => (ipv6_address, rest.strip_prefix(':').unwrap_or(rest)),
        None => authority.split_once(':').unwrap_or((authority, "")),
    }
}

fn read_pem_file(parameter: &str, path: &str) -> Result<String> {
    let pem = std::fs::read_to_string(path).with_context(|| format!("cannot read `{parameter}`"))?;
    ensure!(pem.contains("-----BEGIN"), "`{parameter}` is not a PEM file");
    Ok(pem)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_addresses(url: &str) -> Vec<String> {
        let hosts = DatabaseUrl::parse(url).unwrap().hosts;
        hosts.iter().map(|host| format!("{} {}", host.get_host(), host.get_port())).collect()
    }

    #[test]
    fn credentials_may_contain_unescaped_delimiters() {
        for (url, user, password) in [
            ("postgres://ann@corp:p@ss@db:6432/pay?sslmode=require", "ann@corp", "p@ss"),
            ("postgresql://ann:p%2Fs+s@db:6432/pay?connect_timeout=5&SSLMode=Require", "ann", "p/s+s"),
            ("postgres://db:6432/pay?sslmode=require&user=ann&password=a?b@c", "ann", "a?b@c"),
        ] {
            assert_eq!(Parameters::parse(url).unwrap().take("password").unwrap(), password, "{url}");
            let options = DatabaseUrl::parse(url).unwrap().hosts.remove(0);
            assert_eq!((options.get_username(), options.get_database()), (user, Some("pay")), "{url}");
            assert!(matches!(options.get_ssl_mode(), PgSslMode::Require), "{url}");
            assert_eq!(list_addresses(url), ["db 6432"]);
        }
    }

    #[test]
    fn each_host_has_its_own_port() {
        assert_eq!(list_addresses("postgres://a:1,b,[::1]:3/pay"), ["a 1", "b 5432", "::1 3"]);
        assert_eq!(list_addresses("postgres:///pay?host=a,b&port=7"), ["a 7", "b 7"]);
        assert_eq!(list_addresses("postgres:///pay?hostaddr=127.0.0.1"), ["127.0.0.1 5432"]);
        assert_eq!(list_addresses("postgres://ann@/pay?host=/run/postgresql"), ["/run/postgresql 5432"]);
    }

    #[test]
    fn an_invalid_url_is_rejected_without_quoting_the_password() {
        for url in ["mysql://db/pay", "postgres:///pay", "postgres://db:port/pay", "postgres://a:se?cret=x@db/pay"] {
            let message = format!("{:#}", DatabaseUrl::parse(url).err().expect(url));
            assert!(!message.contains("cret"), "{message}");
        }
    }
}
