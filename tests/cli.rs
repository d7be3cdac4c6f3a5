//! The command line, as a user calls it.

mod common;

use std::fs;
use std::process::Command;

const BERT: &str = "examples/tiny-bert/model.onnx --dim batch=2 --dim sequence=12";
const SPLIT: &str = "--ipus 4 --target examples/tiny-bert/target.toml";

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
fn opt_runs_only_the_named_passes_and_prints_after_any_or_all() {
    let printed = |errors: &str| -> Vec<String> {
        errors.lines().filter_map(|line| Some(line.strip_prefix("# after ")?.into())).collect()
    };
    let opt = |passes: &str| tilewright(&format!("opt {BERT} {SPLIT} --passes {passes}"));
    let (code, placed, errors) = opt("simplify,place --print-after all");
    assert_eq!(code, 0, "{errors}");
    assert_eq!(printed(&errors), ["simplify", "place"]);
    assert!(placed.starts_with("tilewright 1\n"));
    let (_, copied, errors) = opt("simplify,place,insert-ipu-copies --print-after place");
    assert_eq!(printed(&errors), ["place"]);
    assert!(copied.lines().count() > placed.lines().count());
    let (code, _, errors) = opt("plaice");
    assert!(code == 2 && errors.contains("merge-copies"), "{errors}");
    let errors = tilewright(&format!("lower {BERT} --print-after all")).2;
    assert_eq!(printed(&errors).len(), tilewright::passes::Pass::ALL.len());
}

#[test]
fn nested_times_add_up_to_the_total() {
    let (_, _, report) = tilewright(&format!("lower {BERT} {SPLIT} --time --check"));
    let seconds = |line: &str| line.split_whitespace().nth(1).unwrap().parse().unwrap();
    let mut times: Vec<f64> = report.lines().skip(1).map(seconds).collect();
    let total = times.pop().unwrap();
    assert!((times.iter().sum::<f64>() - total).abs() < 1e-6 * times.len() as f64, "{report}");
    for row in ["import", "unwind", "  prepare-destinations", "check", "unaccounted", "total"] {
        assert!(report.contains(&format!("\n{row} ")), "{report}");
    }
}

#[test]
fn verbose_traces_passes_and_copies_and_changes_no_output() {
    let (_, quiet, silence) = tilewright(&format!("lower {BERT} {SPLIT}"));
    let (_, output, trace) = tilewright(&format!("lower {BERT} {SPLIT} -v"));
    assert_eq!((output, silence.as_str()), (quiet, ""));
    for part in ["import\n", "\n  prepare-destinations\n", "\n  copy sources=[", "] destinations=["]
    {
        assert!(trace.contains(part), "{trace}");
    }
}

#[test]
fn help_has_examples_and_completions_know_the_passes() {
    for command in ["", "lower", "run", "opt", "completions"] {
        assert!(tilewright(&format!("{command} --help")).1.contains("Examples:\n"));
    }
    for shell in ["bash", "zsh", "fish"] {
        assert!(tilewright(&format!("completions {shell}")).1.contains("insert-ipu-copies"));
    }
}

#[test]
fn an_empty_file_is_called_empty() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().display();
    let (code, _, errors) = tilewright(&format!("lower {path}"));
    assert_eq!((code, errors), (1, format!("error: {path}: the file is empty\n")));
}

/// `script`, from util-linux, gives the command a terminal.
#[test]
#[cfg(target_os = "linux")]
fn colour_needs_a_terminal_and_yields_to_no_color() {
    for (arguments, coloured) in [(BERT, "\x1b[32mFits: yes"), ("absent.tw", "\x1b[31merror:")] {
        let on_terminal = |no_color: &str| {
            let line = format!("'{}' lower {arguments}", env!("CARGO_BIN_EXE_tilewright"));
            let mut script = Command::new("script");
            script.args(["-qc", &line, "/dev/null"]).env("TERM", "xterm").env("NO_COLOR", no_color);
            String::from_utf8(script.output().unwrap().stdout).unwrap()
        };
        assert!(on_terminal("").contains(coloured));
        assert!(!on_terminal("1").contains('\x1b'));
        let (_, output, errors) = tilewright(&format!("lower {arguments}"));
        assert!(!(output + &errors).contains('\x1b'));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_long_run_shows_a_bar_only_on_a_terminal() {
    use std::time::{Duration, Instant};

    use tilewright::formats::{read_npz, write_npz};
    use tilewright::tensor::HostTensor;

    let file = tempfile::NamedTempFile::new().unwrap();
    let one = read_npz("examples/tiny-bert/inputs.npz").unwrap();
    // What is long depends on the machine and the build, so the run grows until the bar shows.
    for count in (0..).map(|power| 16 << power) {
        let repeat = |array: &HostTensor| {
            let shape = [&[count], &array.ty().shape[..]].concat();
            HostTensor::new(&shape[..], &vec![1i32; shape.iter().product()]).unwrap()
        };
        let inputs = one.iter().map(|(name, array)| (name.clone(), repeat(array))).collect();
        write_npz(fs::File::create(file.path()).unwrap(), &inputs).unwrap();
        let run = format!("run {BERT} --micro-batches {count} --inputs {}", file.path().display());
        let line = format!("'{}' {run}", env!("CARGO_BIN_EXE_tilewright"));
        let (mut script, start) = (Command::new("script"), Instant::now());
        let done = script.args(["-qec", &line, "/dev/null"]).env("TERM", "xterm").output().unwrap();
        let shown = String::from_utf8_lossy(&done.stdout);
        assert!(done.status.success(), "{shown}");
        if shown.contains("simulating ") {
            return assert_eq!(tilewright(&run).2, "");
        }
        assert!(start.elapsed() < Duration::from_secs(10), "{shown}");
    }
}

#[test]
fn the_walk_through_goes_as_written() {
    let (page, folder) =
        (fs::read_to_string("docs/explaining.md").unwrap(), tempfile::tempdir().unwrap());
    let commands =
        page.lines().filter_map(|line| line.strip_prefix("tilewright ")?.split(" #").next());
    let runs: Vec<_> = commands
        .map(|command| {
            tilewright(&command.replace("-o ", &format!("-o {}/", folder.path().display())))
        })
        .collect();
    assert_eq!(runs.iter().map(|run| run.0).collect::<Vec<_>>(), [3, 0, 0, 0, 0]);
    let quoted = page.lines().filter(|line| {
        ["Tile ", "The peak ", "Remedy"].iter().any(|start| line.starts_with(start))
    });
    assert!(quoted.into_iter().all(|line| runs[0].2.contains(line)), "{}", runs[0].2);
    assert!(runs[1].1.contains("Stage 4 on IPU 0") && runs[3].1.contains("85.9 KiB of"));
    assert!(
        runs[2].1.contains("wanted by MatMul") && runs[2].1.contains("by Gather"),
        "{}",
        runs[2].1
    );
}

#[test]
fn debug_info_goes_back_to_the_onnx_node() {
    let (code, output, _) = tilewright(&format!("lower {BERT} --emit debug"));
    let info: serde_json::Value = serde_json::from_str(&output).unwrap();
    let is_matmul =
        |context: &&serde_json::Value| context["layer"] == "graph" && context["api"] == "MatMul";
    let matmul = info["contexts"].as_array().unwrap().iter().find(is_matmul).unwrap();
    assert!(code == 0 && matmul["location"].as_str().unwrap().starts_with("node "), "{matmul}");
}

#[test]
fn inputs_are_never_replaced_and_a_changed_one_is_noticed() {
    let folder = tempfile::tempdir().unwrap();
    let [model, ir] = ["m.onnx", "m.tw"].map(|name| folder.path().join(name).display().to_string());
    let original = fs::read("examples/tiny-bert/model.onnx").unwrap();
    fs::write(&model, &original).unwrap();
    let lower =
        |more: String| tilewright(&format!("lower {model} --dim batch=2 --dim sequence=12 {more}"));
    let run = |more: String| {
        tilewright(&format!("run {ir} --inputs examples/tiny-bert/inputs.npz {more}"))
    };
    assert_eq!(lower(format!("--emit ir -o {ir}")).0, 0);
    for (code, _, errors) in
        [lower(format!("--emit ir -o {model}")), run(format!("--outputs {model}"))]
    {
        assert!(code == 1 && errors.contains("would replace the input"), "{errors}");
    }
    assert_eq!(fs::read(&model).unwrap(), original);
    let target = folder.path().join("target.toml").display().to_string();
    fs::write(&target, "sync_cycles = 1").unwrap();
    assert_eq!(lower(format!("--target {target} --emit onnx -o {target}")).0, 1);
    assert_eq!(fs::read(&target).unwrap(), b"sync_cycles = 1");

    assert_eq!(lower(format!("--emit onnx -o {model}")).0, 0);
    let (code, _, errors) = run(String::new());
    assert!(code == 1 && errors.contains("has changed"), "{errors}");
}

#[test]
fn late_passes_refuse_a_placement_outside_the_device() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (ipu, option) in [(5, "--ipus 2"), (u32::MAX, "")] {
        let source =
            format!("tilewright 1\ninput %x: f32[4]\n%y = HostLoad(%x) on(ipu={ipu})\noutput %y");
        fs::write(&file, source).unwrap();
        let (code, _, errors) =
            tilewright(&format!("opt {} --passes allocate {option}", file.path().display()));
        assert!(code == 1 && errors.contains(&format!("uses IPU {ipu}")), "{errors}");
    }
}

#[test]
fn activations_cannot_be_sharded() {
    let (code, _, errors) = tilewright(&format!("lower {BERT} --activations sharded"));
    assert!(code == 1 && errors.contains("activations cannot be sharded"), "{errors}");
}
