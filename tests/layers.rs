//! A module imports only those that `docs/architecture.md` lists below it.

use std::fs;
use std::path::{Path, PathBuf};

/// The module of each name that `lib.rs` re-exports.
const EXPORTS: [(&str, &str); 6] = [
    ("Builder", "ir"),
    ("Graph", "ir"),
    ("Cancel", "passes"),
    ("Options", "passes"),
    ("lower", "passes"),
    ("Program", "program"),
];

fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

/// The first name of each path from `crate::`, outside comments.
fn imports(source: &str) -> Vec<String> {
    let code: String = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let paths = code.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split('}').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    let name = |path: &str| path.trim().chars().take_while(|c| c.is_alphanumeric()).collect();
    paths.map(name).collect()
}

#[test]
fn modules_import_only_downwards() {
    let map = fs::read_to_string("docs/architecture.md").unwrap();
    let table = map.split("## ").find(|section| section.starts_with("Modules")).unwrap();
    let layers: Vec<_> =
        table.lines().filter_map(|row| row.strip_prefix("| `")?.split(['`', '/']).next()).collect();
    let folders =
        fs::read_dir("src").unwrap().filter(|entry| entry.as_ref().unwrap().path().is_dir());
    assert_eq!(folders.count(), layers.len(), "the map lists every module");
    for (depth, layer) in layers.iter().enumerate() {
        for file in sources(&Path::new("src").join(layer)) {
            for name in imports(&fs::read_to_string(&file).unwrap()) {
                let module = EXPORTS.iter().find(|(export, _)| *export == name);
                let module = module.map_or(name.as_str(), |export| export.1);
                assert!(!layers[..depth].contains(&module), "{} imports {name}", file.display());
            }
        }
    }
}
