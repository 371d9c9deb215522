//! Which kernel a launch without a row was. An export has neither its name, nor its shape, nor its stream.

use unstall_ingest::{Class, Kind};

use crate::base::{CallId, OpId, ShapeId};
use crate::libraries::user_frame;
use crate::progress::Scene;

/// How many earlier calls are searched for the same pattern, and the longest match that counts.
const HISTORY: usize = 8192;
const LONGEST_MATCH: usize = 512;

pub(super) enum Source {
    /// `unstall run` recorded the launch, with this shape.
    Record(ShapeId),
    Backtrace,
    /// The calls before it repeat with this period.
    Pattern(usize),
}

pub(super) struct Identity {
    pub name: String,
    pub source: Source,
    /// The latest earlier run of that kernel.
    pub twin: Option<OpId>,
}

pub(super) fn identify(scene: &Scene, launch: CallId) -> Option<Identity> {
    let pattern = by_pattern(scene, launch);
    let Some(name) = by_backtrace(scene, launch) else { return pattern };
    let is_twin = |&op: &OpId| scene.shape(op).kind == Kind::Kernel && scene.shape(op).name == name;
    let twin = pattern
        .and_then(|pattern| pattern.twin)
        .filter(is_twin)
        .or_else(|| scene.calls_before(launch).filter_map(|call| scene.calls[call].op).find(is_twin));
    Some(Identity { name, source: Source::Backtrace, twin })
}

fn stub(scene: &Scene, launch: CallId) -> Option<String> {
    let stack = &scene.stacks[scene.stack_of(launch)?];
    let function = &stack.iter().find(|frame| user_frame(frame))?.function;
    Some(function.split(['(', '<']).next()?.rsplit([':', ' ']).next()?.to_owned())
}

/// A launch goes through a host stub that is named like its kernel, unless the compiler has inlined it. Then the
/// frame is the caller's, which shows in other kernels having been launched from the same frame, or further out.
fn by_backtrace(scene: &Scene, launch: CallId) -> Option<String> {
    let name =
        stub(scene, launch).filter(|name| name != "main" && scene.call_name(launch).starts_with("cudaLaunch"))?;
    let launches = scene.calls_before(launch).take(HISTORY).filter_map(|call| Some((call, scene.launched(call)?)));
    let named: Vec<(String, &String)> =
        launches.filter_map(|(call, op)| Some((stub(scene, call)?, &scene.shape(op).name))).take(200).collect();
    let is_caller = named.iter().any(|(frame, kernel)| *frame == name && frame != *kernel);
    let stubs_survive = named.is_empty() || named.iter().any(|(frame, kernel)| frame == *kernel);
    (!is_caller && stubs_survive).then_some(name)
}

/// Finds the earlier launch whose preceding calls match this one's the furthest back.
fn by_pattern(scene: &Scene, launch: CallId) -> Option<Identity> {
    // A launch that loads its kernel is that kernel's first.
    if scene.calls[launch].loads {
        return None;
    }
    let history: Vec<CallId> =
        scene.calls_before(launch).filter(|&call| scene.calls[call].class != Class::Other).take(HISTORY).collect();
    let token = |call: CallId| (scene.calls[call].name, scene.calls[call].op.map(|op| &scene.shape(op).name));
    let tokens: Vec<_> = history.iter().map(|&call| token(call)).collect();
    let is_alike = |&place: &usize| tokens[place].0 == token(launch).0 && tokens[place].1.is_some();
    let matched =
        |place: usize| tokens.iter().zip(&tokens[place + 1..]).take(LONGEST_MATCH).take_while(|(a, b)| a == b).count();
    let (place, length) = (0..tokens.len())
        .filter(is_alike)
        .map(|place| (place, matched(place)))
        .max_by_key(|&(place, length)| (length, std::cmp::Reverse(place)))?;
    // A whole period must have repeated, or a stretch with a kernel in it that is too long for chance.
    let is_convincing = length > place || length >= 3 && tokens[..length].iter().any(|token| token.1.is_some());
    let twin = scene.calls[history[place]].op?;
    is_convincing.then(|| Identity {
        name: scene.shape(twin).name.clone(),
        source: Source::Pattern(place + 1),
        twin: Some(twin),
    })
}
