//! A small web server for the commands that need one, with the protections that a local service must have.
//!
//! hyper speaks the protocol, on one thread. `connection` takes clients, and `site` answers each of their requests.
//! There `gate` decides who may ask, and `routes` finds the handler, which is a blocking function from a [`Request`] to
//! a [`Response`].

mod connection;
mod gate;
mod message;
mod patient;
mod routes;
mod site;
mod token;

use std::net::{Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use clap::Args;
pub(crate) use hyper::{Method, StatusCode};
use tokio::sync::watch;

use self::gate::Gate;
pub(crate) use self::message::{Answer, Error, Request, Response, bad_request};
pub(crate) use self::routes::Routes;
use self::site::Site;
pub(crate) use self::token::Token;

#[derive(Args, Clone)]
#[command(next_help_heading = "Listening")]
pub(crate) struct ListenArgs {
    /// Where to listen. Port 0 takes any that is free [default host: 127.0.0.1]
    #[arg(long, value_name = "[HOST:]PORT", value_parser = address)]
    listen: Option<SocketAddr>,

    /// A name that clients reach the server by, besides localhost. May be repeated
    #[arg(long = "allow-host", value_name = "NAME", value_parser = gate::host)]
    hosts: Vec<String>,

    /// A site whose pages may call the server, such as https://dash.example.com. May be repeated
    #[arg(long = "allow-origin", value_name = "URL", value_parser = gate::origin)]
    origins: Vec<String>,

    /// The largest body of a request
    #[arg(long, value_name = "SIZE", default_value = "16MiB", value_parser = request_size)]
    pub max_request: u32,

    /// The most connections that are open at once
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = clap::value_parser!(u16).range(1..))]
    max_connections: u16,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let on_loopback = text.parse().ok().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    let found = on_loopback.or_else(|| text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6));
    found.ok_or("expected a port, or an address and a port such as 0.0.0.0:8080")
}

fn request_size(text: &str) -> Result<u32, &'static str> {
    let size = text.parse::<ByteSize>().ok().filter(|size| (ByteSize::kb(1)..=ByteSize::gib(1)).contains(size));
    size.map(|size| size.as_u64() as u32).ok_or("expected a size from 1kB to 1GiB")
}

/// A port that has been taken, and does not answer yet.
pub(crate) struct Server {
    listener: TcpListener,
    pub address: SocketAddr,
    args: ListenArgs,
}

/// A server that answers. When this is dropped it takes no more requests, and waits a little for those under way.
pub(crate) struct Running {
    stop: watch::Sender<bool>,
    thread: Option<JoinHandle<()>>,
}

impl ListenArgs {
    pub fn bind(&self, default_port: u16) -> Result<Server> {
        let wanted = self.listen.unwrap_or((Ipv4Addr::LOCALHOST, default_port).into());
        let listener =
            TcpListener::bind(wanted).with_context(|| format!("cannot listen on {wanted} (--listen gives another)"))?;
        listener.set_nonblocking(true)?;
        Ok(Server { address: listener.local_addr()?, listener, args: self.clone() })
    }
}

impl Server {
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn start<S: Send + Sync + 'static>(self, token: Token, routes: Routes<S>) -> Result<Running> {
        let Self { listener, address, args: ListenArgs { hosts, origins, max_request, max_connections, .. } } = self;
        let gate = Gate { token, hosts, origins, is_on_loopback: address.ip().is_loopback() };
        let site = Arc::new(Site::new(gate, routes, max_request, max_connections.into()));
        // No connection uses more than one thread at a time, so none waits for a thread.
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().max_blocking_threads(2 * usize::from(max_connections)).build()?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        let (stop, stopping) = watch::channel(false);
        let thread = thread::spawn(move || {
            runtime.block_on(site.serve(listener, stopping));
            runtime.shutdown_background();
        });
        Ok(Running { stop, thread: Some(thread) })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop.send_replace(true);
        _ = self.thread.take().map(JoinHandle::join);
    }
}
