//! A reverse proxy on a free loopback port, with the habits of real ones.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;

/// Given a request's head, it returns the head to pass on, or a status to answer with.
type Policy = dyn Fn(String) -> Result<String, u16> + Send + Sync;

pub fn body_length(head: &str) -> u64 {
    let length = |line: &str| line.to_lowercase().strip_prefix("content-length:")?.trim().parse().ok();
    head.lines().find_map(length).unwrap_or(0)
}

fn pass_on(mut client: TcpStream, server: &str, policy: &Policy) -> io::Result<u64> {
    let mut reader = BufReader::new(client.try_clone()?);
    let lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head: String = lines.filter(|line| !line.starts_with("Connection:")).map(|line| line + "\r\n").collect();
    let mut body = reader.take(body_length(&head));
    match policy(head).and_then(|head| Ok((head, TcpStream::connect(server).or(Err(502u16))?))) {
        Ok((head, mut server)) => {
            write!(server, "{head}X-Forwarded-For: 192.0.2.1\r\nConnection: close\r\n\r\n")?;
            // The server may refuse before it has the body.
            let mut upstream = server.try_clone()?;
            std::thread::spawn(move || io::copy(&mut body, &mut upstream));
            let answered = io::copy(&mut server, &mut client);
            client.shutdown(Shutdown::Write).and(answered)
        }
        Err(status) => {
            let read = io::copy(&mut body, &mut io::sink());
            write!(client, "HTTP/1.1 {status} No\r\nContent-Type: text/html\r\nConnection: close\r\n\r\n<h1>No</h1>")?;
            read
        }
    }
}

/// Returns its address. It lasts as long as the tests.
pub fn start(server: &str, policy: impl Fn(String) -> Result<String, u16> + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, shared) = (listener.local_addr().unwrap().to_string(), Arc::new((server.to_owned(), policy)));
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let shared = shared.clone();
            std::thread::spawn(move || pass_on(client, &shared.0, &shared.1));
        }
    });
    address
}
