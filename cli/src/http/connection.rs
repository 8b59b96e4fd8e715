//! Takes connections, within limits on their number and slowness.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use super::patient::Patient;
use super::site::{SENDING_TIME, Site};

/// How long a client may leave an answer unread.
const READING_TIME: Duration = Duration::from_secs(60);
/// How long a connection is given to end: one that is closed, one that is one too many, and all when the server stops.
const ENDING_TIME: Duration = Duration::from_secs(2);
const LARGEST_HEAD: usize = 64 << 10;
/// How many connections past the limit are told so at once. Further ones are just closed.
const TURNED_AWAY: usize = 64;

/// What `work` gives, unless the server is stopped first.
async fn unless_stopped<T>(work: impl Future<Output = T>, stopping: &mut watch::Receiver<bool>) -> Option<T> {
    let (mut work, mut stopped) = (pin!(work), pin!(stopping.wait_for(|&is_stopped| is_stopped)));
    poll_fn(|context| match stopped.as_mut().poll(context) {
        Poll::Ready(_) => Poll::Ready(None),
        Poll::Pending => work.as_mut().poll(context).map(Some),
    })
    .await
}

impl<S: Send + Sync + 'static> Site<S> {
    pub async fn serve(self: Arc<Self>, listener: TcpListener, mut stopping: watch::Receiver<bool>) {
        let [seats, doorway] = [self.most_connections as usize, TURNED_AWAY].map(Semaphore::new).map(Arc::new);
        while let Some(accepted) = unless_stopped(listener.accept(), &mut stopping).await {
            let Ok((socket, _)) = accepted else {
                // The process may have no file descriptor left until a connection ends.
                sleep(Duration::from_millis(50)).await;
                continue;
            };
            let (site, stopping) = (self.clone(), stopping.clone());
            if let Ok(seat) = seats.clone().try_acquire_owned() {
                tokio::spawn(async move { (site.converse(socket, true, stopping).await, seat).0 });
            } else if let Ok(place) = doorway.clone().try_acquire_owned() {
                tokio::spawn(
                    async move { (timeout(ENDING_TIME, site.converse(socket, false, stopping)).await, place).0 },
                );
            }
        }
        drop(listener);
        _ = timeout(ENDING_TIME, seats.acquire_many(self.most_connections)).await;
    }

    async fn converse(&self, mut socket: TcpStream, has_seat: bool, mut stopping: watch::Receiver<bool>) {
        _ = socket.set_nodelay(true);
        {
            let service =
                service_fn(|request| async move { Ok::<_, Infallible>(self.answer(request, has_seat).await) });
            let mut builder = http1::Builder::new();
            builder.timer(TokioTimer::new()).header_read_timeout(SENDING_TIME).max_buf_size(LARGEST_HEAD);
            let io = TokioIo::new(Patient::new(&mut socket, READING_TIME));
            let mut connection = pin!(builder.keep_alive(has_seat).serve_connection(io, service));
            match unless_stopped(connection.as_mut(), &mut stopping).await {
                Some(Err(error)) if error.is_timeout() => return,
                Some(_) => {}
                None => {
                    connection.as_mut().graceful_shutdown();
                    _ = connection.await;
                    return;
                }
            }
        }
        // Closing a socket that has unread bytes resets it, and a client that is still sending would miss its refusal.
        _ = socket.shutdown().await;
        _ = timeout(ENDING_TIME, tokio::io::copy(&mut socket, &mut tokio::io::sink())).await;
    }
}
