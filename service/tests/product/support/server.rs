//! A real server on a free loopback port.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use super::{eventually, unstall};

pub struct Server {
    pub child: Child,
    pub address: String,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    /// In lower case.
    pub headers: String,
    pub body: Vec<u8>,
}

impl Answer {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    #[track_caller]
    pub fn id(&self) -> String {
        self.json()["id"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn assert_error(&self, status: u16, cause: &str) {
        assert!(
            self.status == status && self.json()["error"].as_str().unwrap().contains(cause),
            "{} {}",
            self.status,
            self.json()
        );
    }

    pub fn read(mut stream: TcpStream) -> Self {
        let mut all = Vec::new();
        _ = stream.read_to_end(&mut all);
        let split = all.windows(4).position(|window| window == b"\r\n\r\n").expect("an answer");
        let headers = String::from_utf8_lossy(&all[..split]).to_lowercase();
        Self { status: headers[9..12].parse().unwrap(), headers, body: all.split_off(split + 4) }
    }
}

pub fn serve(data: &str, flags: &[&str]) -> Command {
    unstall(&[&["serve", "--listen", "127.0.0.1:0", "--data", data], flags].concat())
}

impl Server {
    pub fn start(data: &str, flags: &[&str]) -> Self {
        Self::spawn(&mut serve(data, flags))
    }

    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        let address = lines
            .find_map(|line| Some(line.strip_prefix("Listening on http://")?.to_owned()))
            .expect("the server starts");
        std::thread::spawn(move || lines.count());
        Self { child, address }
    }

    /// Sends a request's head, which announces a body of so many bytes.
    pub fn begin(&self, request: &str, headers: &[&str], length: u64) -> TcpStream {
        let host = format!("Host: {}", self.address);
        let host = (!headers.iter().any(|header| header.starts_with("Host:"))).then_some(host.as_str());
        let headers: String = headers.iter().copied().chain(host).map(|header| format!("{header}\r\n")).collect();
        let mut stream = TcpStream::connect(&self.address).unwrap();
        write!(stream, "{request} HTTP/1.1\r\n{headers}Connection: close\r\nContent-Length: {length}\r\n\r\n").unwrap();
        stream
    }

    pub fn ask(&self, request: &str, headers: &[&str], body: &[u8]) -> Answer {
        let mut stream = self.begin(request, headers, body.len() as u64);
        _ = stream.write_all(body);
        Answer::read(stream)
    }

    pub fn get(&self, path: &str) -> Answer {
        self.ask(&format!("GET {path}"), &[], &[])
    }

    pub fn upload(&self, query: &str, body: &[u8]) -> Answer {
        self.ask(&format!("POST /api/traces{query}"), &[], body)
    }

    #[track_caller]
    pub fn await_status(&self, id: &str, status: &str) {
        eventually(status, || self.get(&format!("/api/traces/{id}")).json()["status"] == status);
    }
}

impl Drop for Server {
    /// As `kill -9`.
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
