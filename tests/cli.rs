//! The command line, as a user calls it.

mod common;

use std::fs;
use std::process::Command;

const BERT: &str = "examples/tiny-bert/model.onnx --dim batch=2 --dim sequence=12";

/// Runs the binary from the repository's root, and gives its exit code, output and errors.
fn tilewright(arguments: &str) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tilewright"));
    let done = command.args(arguments.split_whitespace()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (done.status.code().unwrap(), text(done.stdout), text(done.stderr))
}

#[test]
fn the_readme_command_runs_on_four_ipus_and_matches() {
    let readme = fs::read_to_string("README.md").unwrap().replace("\\\n", "");
    let arguments = readme.lines().find_map(|line| line.strip_prefix("cargo run --release -- "));
    let (code, output, errors) = tilewright(arguments.unwrap());
    assert_eq!(code, 0, "{errors}");
    assert!(
        output.contains("4 IPUs") && !output.contains("  0 B ") && output.contains(" matches"),
        "{output}"
    );
}

#[test]
fn emitted_ir_finds_its_weights_from_another_folder() {
    let folder = tempfile::tempdir().unwrap();
    let ir = folder.path().join("bert.tw").display().to_string();
    assert_eq!(tilewright(&format!("lower {BERT} --emit ir -o {ir}")).0, 0);
    let arrays = "--inputs examples/tiny-bert/inputs.npz --expect examples/tiny-bert/expected.npz";
    let (code, _, errors) = tilewright(&format!("run {ir} {arrays}"));
    assert_eq!(code, 0, "{errors}");
    let (code, _, errors) = tilewright(&format!("run {ir} {arrays} --tolerance 0"));
    assert!(code == 1 && errors.contains("differs"), "{errors}");
}

#[test]
fn exit_codes_tell_failures_apart_and_only_a_result_is_written() {
    let folder = tempfile::tempdir().unwrap();
    let (plan, target) = (folder.path().join("plan.json"), folder.path().join("small.toml"));
    fs::write(&plan, "earlier").unwrap();
    fs::write(&target, "tiles_per_ipu = 2\nbytes_per_tile = 70000").unwrap();
    let lower =
        |more: &str| tilewright(&format!("lower {BERT} --emit json -o {} {more}", plan.display()));
    assert_eq!(lower("--device Hw").0, 1);
    let (code, _, errors) = lower("--device Mk3");
    assert!(code == 2 && errors.contains("IpuModel21"), "{errors}");
    assert_eq!(fs::read_to_string(&plan).unwrap(), "earlier");
    assert_eq!(lower(&format!("--ipus 1 --target {}", target.display())).0, 3);
    let plan: serde_json::Value = serde_json::from_slice(&fs::read(&plan).unwrap()).unwrap();
    assert_eq!(plan["summary"]["fits"], false);
}

#[test]
fn passes_are_timed_and_printed_on_request() {
    let (_, _, errors) = tilewright(&format!("lower {BERT} --time --print-after place"));
    assert!(errors.starts_with("# after place\ntilewright 1\n") && errors.contains("\nallocate "));
}
