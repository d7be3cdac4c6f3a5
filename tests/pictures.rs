//! The HTML page's data, and DOT. `tests/browser` clicks through the page itself.

mod common;

use common::{graph, pipelined, sim2, small_tiles};
use serde_json::{Value, json};
use tilewright::formats::text;
use tilewright::report::{Dot, write_html};
use tilewright::{Program, lower};

fn odd_names() -> Program {
    let graph = text::parse(include_str!("data/odd-names.tw")).unwrap();
    lower(graph, &pipelined(sim2(None, 4), 4)).unwrap()
}

/// The page's data, cut out where a browser would end it.
fn page_data(program: &Program) -> Value {
    let mut page = Vec::new();
    write_html(program, &mut page).unwrap();
    let page = String::from_utf8(page).unwrap();
    let (_, rest) = page.split_once("application/json\">").unwrap();
    let (data, _) = rest.split_once("</script>").unwrap();
    assert!(!data.contains('<'));
    serde_json::from_str(data).unwrap()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().unwrap().iter()
}

#[test]
fn dot_clusters_stages_and_escapes_names() {
    snapshot!(Dot(&odd_names()).to_string());
}

#[test]
fn odd_names_stay_distinct_in_the_page() {
    let data = page_data(&odd_names());
    let mut names: Vec<_> = items(&data["copies"]).map(|c| c["tensor"].as_str().unwrap()).collect();
    names.sort_unstable();
    let quoted = r#"say "hi" &amp; \\N"#;
    assert_eq!(names, ["</script><img src=x>", quoted, r"two\\nlines", r"two\nlines"]);
}

#[test]
fn the_page_of_a_model_that_does_not_fit_adds_up() {
    let source = "input %x: f32[8, 64]\nweight %w: f32[64, 64]\n%y = MatMul(%x, %w)\noutput %y";
    let program = lower(graph(source), &small_tiles(Some(1), 1024)).unwrap();
    let data = page_data(&program);
    let (ipu, number) = (&data["ipus"][0], |value: &Value| value.as_u64().unwrap());
    assert_eq!((&data["fits"], &ipu["largest"][0]["category"]), (&json!(false), &json!("weight")));
    assert_eq!(items(&ipu["runs"]).map(|run| number(&run[0])).sum::<u64>(), 8);
    let top = items(&ipu["runs"]).map(|run| number(&run[1])).max();
    assert_eq!(top, Some(program.peak_tile_bytes()[0]));
    let peak = &ipu["live"][number(&ipu["peak"]) as usize];
    let held: u64 = items(&ipu["largest"]).map(|held| number(&held["here"])).sum();
    assert_eq!(items(&peak["bytes"]).map(number).sum::<u64>(), held);
}
