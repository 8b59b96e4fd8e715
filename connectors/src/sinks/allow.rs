//! The addresses that event data may send rows to.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::str::FromStr;

use ipnet::IpNet;

use crate::net::split_endpoint;

/// Some hosts and ports: a name, `*.` and a domain, an IP address or a network, and then a port, a range or `*`.
///
/// A name in a row matches only a name, and is not looked up unless it does.
#[derive(Clone, Debug)]
pub struct Allowed {
    hosts: Hosts,
    ports: RangeInclusive<u16>,
}

#[derive(Clone, Debug)]
enum Hosts {
    Network(IpNet),
    Name(String),
    /// Those that end so, with the dot.
    Domain(String),
}

impl FromStr for Allowed {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (hosts, ports) = text.rsplit_once(':')?;
            let (first, last) =
                if ports == "*" { ("1", "65535") } else { ports.split_once('-').unwrap_or((ports, ports)) };
            let name =
                |name: &str| Some(split_endpoint(name, Some(0)).filter(|_| !name.is_empty() && !name.contains(':'))?.0);
            let bare = hosts.trim_matches(['[', ']']);
            let hosts =
                match (bare.parse::<IpNet>().or(bare.parse::<IpAddr>().map(IpNet::from)), hosts.strip_prefix("*.")) {
                    (Ok(network), _) => Hosts::Network(network),
                    (_, Some(domain)) => Hosts::Domain(format!(".{}", name(domain)?)),
                    (_, None) => Hosts::Name(name(hosts)?),
                };
            Some(Self { hosts, ports: first.parse().ok()?..=last.parse().ok()? })
                .filter(|allowed| !allowed.ports.is_empty())
        };
        parse().ok_or("expected hosts and ports, such as alerts:9000, '*.plant.example:*' or 10.1.0.0/16:9000-9099")
    }
}

impl Allowed {
    pub(super) fn has(&self, (host, port): &(String, u16)) -> bool {
        self.ports.contains(port)
            && match (&self.hosts, host.parse::<IpAddr>()) {
                (Hosts::Network(network), Ok(address)) => network.contains(&address),
                (Hosts::Name(name), Err(_)) => name == host,
                (Hosts::Domain(domain), Err(_)) => host.ends_with(domain),
                _ => false,
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_listed_is_allowed() {
        for (list, inside, outside) in [
            ("Alerts:9000", "ALERTS:9000", &["alerts:9001", "alerts.example:9000", "myalerts:9000"][..]),
            (
                "*.plant.example:*",
                "a.b.plant.example:1",
                &["plant.example:1", "powerplant.example:1", "a.plant.example:0"],
            ),
            ("10.1.0.0/16:10-20", "10.1.2.3:20", &["10.2.0.1:10", "10.1.2.3:21", "10.1.example:10", "010.1.2.3:10"]),
            ("[fd00::/8]:5", "[fd00::1]:5", &["[fe00::1]:5", "10.1.2.3:5"]),
        ] {
            let has = |text| list.parse::<Allowed>().unwrap().has(&split_endpoint(text, None).unwrap());
            assert!(has(inside) && !outside.iter().any(|text| has(text)), "{list}");
        }
        assert!(["alerts", "*:*", ":80", "a:9-1", "a/8:1"].iter().all(|text| text.parse::<Allowed>().is_err()));
    }
}
