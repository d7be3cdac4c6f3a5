//! The split that a user tries first: as many of the model's repeated layers on each IPU.

use indexmap::IndexMap;

use crate::nodes::Node;

/// Each node's IPU. What precedes the first layer or follows the last stays with it. With fewer
/// layers than IPUs, the rest are idle.
pub fn split(nodes: &[Node], ipus: u32) -> Option<Vec<u32>> {
    // Some exporters name nodes by their module's path, and others name only weights so.
    let has_paths = nodes.iter().any(|node| node.names[0].starts_with('/'));
    let mut layers: IndexMap<&str, (usize, usize)> = IndexMap::new();
    for (at, node) in nodes.iter().enumerate().filter(|(_, node)| node.weight_bytes > 0) {
        let names = if has_paths { &node.names[..1] } else { &node.names[1..] };
        if let Some(layer) = names.iter().find_map(|name| layer_of(name)) {
            layers.entry(layer).or_insert((at, at)).1 = at;
        }
    }
    let crossing = crossing_bytes(nodes);
    // Names say only roughly where a layer ends, so it ends where the fewest bytes cross.
    let ends = layers
        .values()
        .zip(layers.values().skip(1))
        .map(|(&(_, last), &(next, _))| (last.min(next - 1)..next).min_by_key(|&at| crossing[at]));
    let ends: Vec<usize> = ends.collect::<Option<_>>()?;
    let (count, used) = (layers.len(), layers.len().min(ipus as usize));
    let ipu = |at| (ends.partition_point(|&end| end < at) * used / count) as u32;
    (count > 0).then(|| (0..nodes.len()).map(ipu).collect())
}

/// A path up to its first index, such as `encoder.layer.3`. A ResNet's `stages` hold its layers.
fn layer_of(name: &str) -> Option<&str> {
    let (mut end, mut parent) = (0, "");
    for part in name.split(['.', '/']) {
        end += part.len() + 1;
        if part.parse::<u32>().is_ok() && parent != "stages" {
            return Some(&name[..end - 1]);
        }
        parent = part;
    }
    None
}

/// For each node, the bytes that are live just after it.
fn crossing_bytes(nodes: &[Node]) -> Vec<u64> {
    let mut crossing = vec![0; nodes.len()];
    for (at, node) in nodes.iter().enumerate() {
        let last = node.consumers.last().copied().unwrap_or(at);
        crossing[at..last].iter_mut().for_each(|bytes| *bytes += node.output_bytes);
    }
    crossing
}
