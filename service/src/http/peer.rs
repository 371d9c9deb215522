//! Which user is at the other end of a connection over loopback. Linux lists every socket with its owner.

use std::net::{IpAddr, SocketAddr};

const TABLES: [&str; 2] = ["/proc/net/tcp", "/proc/net/tcp6"];

/// Marks a request that comes from the user who started the server, or from root, who can read its files anyway.
#[derive(Clone, Copy)]
pub struct Owner;

pub fn can_be_told() -> bool {
    std::fs::File::open(TABLES[0]).is_ok()
}

/// `0100007F:1EC6`: each word of the address as it lies in memory, and the port.
fn address(text: &str) -> Option<(IpAddr, u16)> {
    let (ip, port) = text.split_once(':')?;
    let word = |at: usize| Some(u32::from_str_radix(ip.get(8 * at..8 * at + 8)?, 16).ok()?.to_ne_bytes());
    let ip = match ip.len() {
        8 => IpAddr::from(word(0)?),
        _ => IpAddr::from(<[u8; 16]>::try_from([word(0)?, word(1)?, word(2)?, word(3)?].concat()).ok()?),
    };
    Some((ip.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

fn user_in(table: &str, client: SocketAddr, server: SocketAddr) -> Option<u32> {
    let ends = [client, server].map(|end| Some((end.ip().to_canonical(), end.port())));
    table.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        // A socket that has been closed has no inode, and is listed as root's.
        [_, own, other, _, _, _, _, user, _, inode, ..] if inode != "0" && [own, other].map(address) == ends => {
            user.parse().ok()
        }
        _ => None,
    })
}

pub fn owner(client: SocketAddr, server: SocketAddr) -> Option<Owner> {
    // The kernel gives the table a page at a time, and can skip a socket while others come and go.
    let mut tables = TABLES.iter().cycle().take(6).filter_map(|table| std::fs::read_to_string(table).ok());
    let user = tables.find_map(|table| user_in(&table, client, server))?;
    [0, rustix::process::geteuid().as_raw()].contains(&user).then_some(Owner)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_client_is_its_own_sockets_user_while_that_is_open() {
        let loopback = format!("{:08X}", u32::from_ne_bytes([127, 0, 0, 1]));
        let line = |own: u16, other: u16, user: u32, inode: u32| {
            format!("0: {loopback}:{own:04X} {loopback}:{other:04X} 01 0:0 00:0 0 {user} 0 {inode} 1\n")
        };
        let table = [line(7878, 5000, 1000, 11), line(5000, 7878, 1001, 12), line(5001, 7878, 0, 0)].concat();
        let user = |port: u16| super::user_in(&table, ([127, 0, 0, 1], port).into(), ([127, 0, 0, 1], 7878).into());
        assert_eq!([5000, 5001, 5002].map(user), [Some(1001), None, None]);
    }
}
