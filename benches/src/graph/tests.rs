//! The reader on texts, and the kernels on a graph whose answers can be worked out on paper.

use std::{fs, path::Path};

use serde_json::json;
use transport::{Builder, Result};

use super::{
    read::{Weights, parse},
    rmat::generate,
    whole::{Edge, Graph, Names, Room},
};
use crate::{Mode, Options, Row, Strategy};

const ROOM: Room = Room(1 << 30);
const BANNER: &str = "%%MatrixMarket matrix coordinate";

/// A clique of four with a tail of two, a separate pair, a duplicate, and a vertex with only a loop.
const SAMPLE: &str = "10 20 1\n10 30 4\n10 40 8\n20 30 2\n20 40 9\n30 40 0.5\n40 50\n50 60 0\n\
                      70 80 3\n30 10 5\n90 90 1\n";

fn text(name: &str, bytes: impl AsRef<[u8]>) -> Result<Graph> {
    parse(Path::new(name), bytes.as_ref(), Weights::Lengths, ROOM)
}

fn bench(name: &str, backend: &str, ranks: usize, options: &Options) -> Result<Row> {
    let rows = Builder::new().backend(backend).try_test(ranks, |world| {
        let mut rows = Vec::new();
        let mut keep = |row| {
            rows.push(row);
            Ok(())
        };
        crate::run(name, world, options, &mut keep).map(|()| rows)
    });
    Ok(rows?.swap_remove(0).swap_remove(0))
}

#[test]
fn every_spelling_reads_the_same() {
    let edge = |from, to, weight| Edge { from, to, weight };
    let edges = vec![edge(0, 1, 0.5), edge(1, 2, 1.0)];
    let list = Graph { vertices: 3, names: Names::Listed(vec![1, 2, 3]), edges: edges.clone() };
    let matrix = Graph { vertices: 3, names: Names::From(1), edges };
    let entries = "2 1 7\n1 2 5e-1\n3 2\n3 3 -1\n";
    let header = format!("{BANNER} real\n% 9 9 9\n3 3 4\n");
    for (plain, graph) in [(entries.to_owned(), list), (header + entries, matrix)] {
        let spellings = [
            plain.clone(),
            plain.replace('\n', "\r\n"),
            plain.replace('\n', "\r"),
            plain.replace('\n', " \n\n# 4 5\n  % 6 7\n"),
            plain.replace('\n', " # 8\n"),
            plain.replace(' ', "\t"),
            plain.replace(' ', ",").replace('\n', ",,\n,,\n"),
            plain.replace(' ', " , "),
            plain.replace(' ', ";"),
            plain.replace("3 2\n", "\"3\",\"2\"\n"),
            plain.trim_end().to_uppercase(),
            format!("\u{feff}{plain}"),
        ];
        for spelling in spellings {
            assert_eq!(text("g", &spelling).unwrap(), graph, "{spelling:?}");
        }
        let wide = format!("\u{feff}{plain}");
        let wide: Vec<_> = wide.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(text("g", wide).unwrap(), graph);
        assert_eq!(text("g", [b"# caf\xe9\n", plain.as_bytes()].concat()).unwrap(), graph);
    }
}

#[test]
fn bad_input_is_refused_with_its_line() {
    let matrix = |rest| format!("{BANNER} {rest}");
    let cases = [
        (String::new(), "g:1: the file has no edges"),
        ("1 2\n3\n".into(), "g:2: expected two vertices"),
        ("1 2 0,5\n".into(), "g:1: expected two vertices"),
        ("1,,2\n".into(), "g:1: a field is empty"),
        ("\n1 -2\n".into(), "g:2: a vertex must be a whole number"),
        ("1 18446744073709551616\n".into(), "g:1: a vertex must be a whole number"),
        ("1\t2\t#N/A\n".into(), "g:1: a weight must be a finite number"),
        ("1 2 50%\n".into(), "g:1: a weight must be a finite number"),
        ("1 2 nan\n".into(), "g:1: a weight must be a finite number"),
        ("1 2\r\n2 3 -0.5\r\n".into(), "g:2: sssp cannot take the negative weight -0.5"),
        ("1 2 1e300\n".into(), "g:1: sssp takes weights up to"),
        ("1".repeat(2 << 20), "g:1: the line is 1 MiB or longer"),
        ("%%MatrixMarket matrix array real\n".into(), "g:1: expected coordinate"),
        (matrix("complex\n"), "g:1: expected pattern or"),
        (matrix("real\n"), "g:1: the file ends before"),
        (matrix("real\n2 2\n"), "g:2: expected the numbers of rows"),
        (matrix("real\n2 3 0\n"), "g:2: a graph needs a square matrix"),
        (matrix("real\n999999999 999999999 1\n"), "g:2: 999999999 vertices and 1 edges need"),
        (matrix("real\n2 2 18446744073709551615\n"), "g:2: 2 vertices and 1844"),
        (matrix("real\n2 2 1\n0 1\n"), "g:3: vertex 0 is not from 1 to 2"),
        (matrix("real\n2 2 1\n1 3\n"), "g:3: vertex 3 is not from 1 to 2"),
        (matrix("real\n2 2 1\n1 2\n2 1\n"), "g:4: line 2 declares only 1"),
        (matrix("real\n2 2 2\n1 2\n"), "g:3: the file ends after 1 of the 2"),
        (matrix("pattern\n2 2 1\n1 2 3\n"), "g:3: an entry of a pattern matrix"),
        (matrix("real skew-symmetric\n2 2 1\n2 1 3\n"), "g:3: sssp cannot take"),
    ];
    for (input, expected) in cases {
        let error = text("g", input).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error:?} is not {expected:?}");
    }
    assert!(text("g.mtx", "2 2 1\n1 2\n").unwrap_err().to_string().contains("%%MatrixMarket"));
    assert!(parse(Path::new("g"), &b"1 2 -1"[..], Weights::Any, ROOM).is_ok());
    assert!(generate(30, ROOM).unwrap_err().to_string().starts_with("--scale 30: "));
}

#[test]
fn a_generated_graph_is_skewed_and_repeatable() {
    let graph = generate(10, ROOM).unwrap();
    assert_eq!(graph, generate(10, ROOM).unwrap());
    let degrees = super::reference::degrees(&graph);
    assert!(degrees[0] > 10.0 * degrees.iter().sum::<f64>() / 1024.0);
}

#[test]
fn kernels_give_the_known_answers() {
    let folder = tempfile::tempdir().unwrap();
    let (graph, output) = (folder.path().join("graph"), folder.path().join("values"));
    fs::write(&graph, SAMPLE).unwrap();
    let answers = [
        ("graph-build", "10 3,20 3,30 3,40 4,50 2,60 1,70 1,80 1,90 0,", json!({"top_degree": 4})),
        (
            "bfs",
            "10 0,20 1,30 1,40 1,50 2,60 3,",
            json!({"source": 10, "reached": 6, "depth": 3, "sum_of_levels": 8}),
        ),
        (
            "kcore",
            "10 3,20 3,30 3,40 3,50 1,60 1,70 1,80 1,90 0,",
            json!({"vertices": 9, "edges": 9, "top_core": 3, "sum_of_cores": 16}),
        ),
        ("sssp", "10 0,20 1,30 3,40 3.5,50 4.5,60 4.5,", json!({"sum_of_distances": 16.5})),
    ];
    let mut options =
        Options { graph: Some(graph.clone()), output: Some(output.clone()), ..Options::default() };
    for (name, lines, fields) in answers {
        for (backend, ranks) in [("shm", 1), ("shm", 3), ("sim:hostile", 11)] {
            let row = bench(name, backend, ranks, &options).unwrap();
            assert_eq!(fs::read_to_string(&output).unwrap().replace('\n', ","), lines);
            for (field, value) in fields.as_object().unwrap() {
                assert_eq!(&row.details[field], value, "{name} {field}");
            }
        }
    }

    options.source = Some(90);
    assert_eq!(bench("sssp", "shm", 2, &options).unwrap().details["reached"], 1);
    options.source = Some(15);
    let error = bench("bfs", "shm", 2, &options).unwrap_err().to_string();
    assert!(error.contains("--source 15 is not among"), "{error}");
    (options.source, options.output) = (None, Some(graph.clone()));
    assert!(bench("bfs", "shm", 2, &options).is_err());
    assert_eq!(fs::read_to_string(graph).unwrap(), SAMPLE);
}

#[test]
fn kernels_match_their_references_in_every_strategy_and_mode() {
    for name in ["bfs", "kcore", "sssp"] {
        for (strategy, used) in [(Strategy::Direct, "direct"), (Strategy::Buffered, "buffered")] {
            for mode in [Mode::Exclusive, Mode::Shared] {
                let (scale, buffer) = (Some(7), Some(5));
                let options = Options { strategy, mode, scale, buffer, ..Options::default() };
                for backend in ["shm", "sim:hostile", "sim:infiniband"] {
                    let row = bench(name, backend, 3, &options).unwrap();
                    assert!(row.verified && row.details["strategy"] == used, "{row:?}");
                }
            }
        }
    }
}
