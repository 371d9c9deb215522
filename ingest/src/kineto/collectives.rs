//! What newer profilers say of an NCCL kernel.

use super::event::Args;
use crate::{Request, Verb};

fn element_bytes(dtype: &str) -> u64 {
    match dtype {
        "Double" | "Long" | "ComplexFloat" => 8,
        "Float" | "Int" => 4,
        "Half" | "BFloat16" | "Short" => 2,
        "Byte" | "Char" | "Bool" => 1,
        _ => dtype.starts_with("Float8").into(),
    }
}

pub(super) fn request(args: &Args) -> Option<Request> {
    let (verb, peer) = match args.collective.text()?.as_str() {
        "send" => (Verb::Send, args.destination.int()),
        "recv" => (Verb::Receive, args.source.int()),
        "coalesced" => (Verb::Exchange, None),
        _ => (Verb::Collective, None),
    };
    // A group's name is its number within the job, or a hash.
    let group =
        args.group.text().map(|name| name.bytes().fold(0u64, |hash, byte| hash.wrapping_mul(257) ^ u64::from(byte)));
    let elements = args.elements.int().unwrap_or(0).max(0) as u64;
    let bytes = elements.saturating_mul(element_bytes(&args.dtype.text().unwrap_or_default()));
    let peer = peer.and_then(|peer| peer.try_into().ok());
    Some(Request { correlation: args.correlation.id(), verb, group, bytes, peer, ..Request::default() })
}
