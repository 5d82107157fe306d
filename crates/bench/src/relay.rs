//! A TCP relay that puts a server at a distance: it delays bytes, and never limits their rate.
//!
//! It uses threads because tokio's timers round up to a millisecond, which would double a 2 ms trip.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use crate::{Result, listen};

const READ_BYTES: usize = 256 << 10;

/// Prints the relay's address, then serves until it is killed.
pub fn serve(address: SocketAddr, server: SocketAddr, round_trip: Duration) -> Result<()> {
    let listener = listen(address)?.into_std()?;
    listener.set_nonblocking(false)?;
    println!("{}", listener.local_addr()?);
    Ok(accept(&listener, server, round_trip)?)
}

fn accept(listener: &TcpListener, server: SocketAddr, round_trip: Duration) -> io::Result<()> {
    loop {
        let (client, _) = listener.accept()?;
        thread::spawn(move || {
            if let Err(error) = join(&client, server, round_trip) {
                eprintln!("the relay cannot reach {server}: {error}");
            }
        });
    }
}

fn join(client: &TcpStream, server: SocketAddr, round_trip: Duration) -> io::Result<()> {
    // A distant client spends one round trip on TCP's handshake before it can send.
    let connected = Instant::now() + round_trip;
    let server = TcpStream::connect(server)?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    thread::sleep(connected.saturating_duration_since(Instant::now()));
    thread::scope(|scope| {
        scope.spawn(|| forward(&server, client, round_trip / 2));
        forward(client, &server, round_trip / 2);
    });
    Ok(())
}

/// Returns when `from` has ended and `to` has been sent all of it, or when either has failed.
fn forward(mut from: &TcpStream, mut to: &TcpStream, delay: Duration) {
    // Unbounded, as a bound would be a limit on bandwidth. Each protocol limits what is in flight.
    let (read, in_transit) = mpsc::channel::<(Instant, Vec<u8>)>();
    thread::scope(|scope| {
        scope.spawn(move || {
            for (due, bytes) in in_transit {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                if to.write_all(&bytes).is_err() {
                    let _ = from.shutdown(Shutdown::Both);
                    return;
                }
            }
            let _ = to.shutdown(Shutdown::Write);
        });
        let mut buffer = vec![0; READ_BYTES];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if read.send((Instant::now() + delay, buffer[..length].to_vec())).is_err() {
                break;
            }
        }
        drop(read);
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROUND_TRIP: Duration = Duration::from_millis(200);

    fn distant_echo() -> TcpStream {
        let [server, relay] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let (near, far) = (relay.local_addr().unwrap(), server.local_addr().unwrap());
        thread::spawn(move || accept(&relay, far, ROUND_TRIP));
        thread::spawn(move || {
            let (socket, _) = server.accept().unwrap();
            io::copy(&mut &socket, &mut &socket)
        });
        TcpStream::connect(near).unwrap()
    }

    #[test]
    fn an_answer_takes_a_round_trip_and_the_first_takes_two() {
        let mut began = Instant::now();
        let mut client = distant_echo();
        for trips in [2, 1] {
            client.write_all(b"?").unwrap();
            client.read_exact(&mut [0]).unwrap();
            assert!(began.elapsed() >= ROUND_TRIP * trips);
            began = Instant::now();
        }
    }

    #[test]
    fn many_reads_travel_at_once_and_arrive_in_order() {
        let reads = 128;
        let sent: Vec<u8> = (0..=250).cycle().take(READ_BYTES * reads).collect();
        let (mut client, began, mut echoed) = (distant_echo(), Instant::now(), Vec::new());
        client.write_all(&sent).unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        client.read_to_end(&mut echoed).unwrap();
        assert!(echoed == sent);
        assert!(began.elapsed() < ROUND_TRIP / 2 * reads as u32);
    }
}
