//! Connections to an MQTT broker.

use std::io::{self, ErrorKind};
use std::time::Duration;

use rumqttc::{
    Client, ConnectReturnCode, Connection, ConnectionError, Event, MqttOptions, Packet, TlsConfiguration, Transport,
};

use super::{Address, for_good, tls};

/// The most that the protocol allows. One that is refused would only be sent again.
const LONGEST_PACKET: usize = 256 << 20;
/// There is room for an acknowledgement of every packet id.
const REQUESTS: usize = 1 << 17;
/// A broker drops a client that is silent for longer than this, as one is while a slow sink holds it up.
const KEEP_ALIVE: Duration = Duration::from_secs(600);

pub(crate) struct Broker {
    options: MqttOptions,
    pub topic: String,
    /// The one that the address gives.
    pub client_id: Option<String>,
}

pub(crate) struct Session {
    pub client: Client,
    pub connection: Connection,
    /// Whether the broker has kept what came for this client while it was away.
    pub is_resumed: bool,
}

impl Broker {
    pub fn new(address: &Address) -> io::Result<Self> {
        address.check_options(&["client-id"])?;
        let is_secure = address.scheme() == "mqtts";
        let (host, port) = address.endpoint(Some(if is_secure { 8883 } else { 1883 }))?;
        let mut options = MqttOptions::new("epl", if host.contains(':') { format!("[{host}]") } else { host }, port);
        options.set_keep_alive(KEEP_ALIVE).set_max_packet_size(LONGEST_PACKET, LONGEST_PACKET).set_manual_acks(true);
        if let Some((user, password)) = address.login() {
            options.set_credentials(user, password);
        }
        if is_secure {
            options.set_transport(Transport::Tls(TlsConfiguration::Rustls(tls::client_config()?)));
        }
        match address.path() {
            topic if topic.is_empty() => Err(io::Error::other("it needs a topic, as in mqtt://broker/plant/events")),
            topic => Ok(Self { options, topic, client_id: address.option("client-id").filter(|id| !id.is_empty()) }),
        }
    }

    /// Each connection has a client of its own, so that nothing meant for the last one is sent on it.
    pub fn connect(&self, client_id: &str, keeps_session: bool) -> io::Result<Session> {
        let mut options = self.options.clone();
        options.set_client_id(client_id.into()).set_clean_session(!keeps_session);
        let (client, mut connection) = Client::new(options, REQUESTS);
        connection.eventloop.network_options.set_tcp_nodelay(true);
        match connection.recv().map_err(|_| ErrorKind::ConnectionAborted)?.map_err(plainly)? {
            Event::Incoming(Packet::ConnAck(answer)) => {
                Ok(Session { client, connection, is_resumed: answer.session_present })
            }
            _ => Err(io::Error::other("no broker answers there")),
        }
    }
}

/// It is [`ErrorKind::InvalidInput`] if trying again would not help.
pub(crate) fn plainly(error: ConnectionError) -> io::Error {
    match error {
        ConnectionError::ConnectionRefused(
            ConnectReturnCode::BadUserNamePassword | ConnectReturnCode::NotAuthorized,
        ) => for_good("the broker refuses this user or password"),
        ConnectionError::ConnectionRefused(ConnectReturnCode::BadClientId) => {
            for_good("the broker refuses the client id")
        }
        ConnectionError::Tls(rumqttc::TlsError::Io(error)) if error.kind() == ErrorKind::InvalidData => {
            for_good(error.to_string())
        }
        ConnectionError::Io(error) => io::Error::other(format!("cannot reach the broker: {error}")),
        ConnectionError::MqttState(_) => io::Error::other("the connection to the broker has broken"),
        other => io::Error::other(other.to_string()),
    }
}
