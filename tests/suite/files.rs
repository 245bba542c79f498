//! Files as people save them, and as they get damaged.

use std::io::Write;
use std::path::PathBuf;

use proptest::prelude::*;
use weightspace::io::{Array, Reader, read_state, write_state};
use weightspace::{ErrorKind, Method, Noise, Options, Preconditioning, Prior, Problem, Result};

use crate::support::*;

struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn with(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.path().join(name);
        std::fs::write(&path, contents).unwrap();
        path
    }
}

fn matrix(name: &str, contents: impl AsRef<[u8]>) -> Result<Vec<f64>> {
    Ok(Matrix::of_operator(&Reader::new().matrix(Folder::new().with(name, contents))?).vec())
}

fn columns(contents: &str, len: usize, missing: Option<f64>) -> Result<Vec<f64>> {
    let reader = missing.map_or(Reader::new(), |marker| Reader::new().missing_value(marker));
    Ok(reader
        .columns(Folder::new().with("y.csv", contents), len)?
        .concat())
}

fn fixture(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR"))
        .join("tests/files")
        .join(name)
}

const CLEAN: [f64; 6] = [2.5, -1.0, 1000.0, 3.0, 0.0, 0.125];
const BANNER: &str = "%%MatrixMarket matrix coordinate real general\n";

#[test]
fn tables_as_people_save_them_give_the_clean_numbers() {
    let utf16: Vec<u8> = "\u{feff}a\tb\r\n2.5\t-1\r\n1e3\t3\r\n0\t.125\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_eq!(matrix("g.dat", utf16).unwrap(), CLEAN);
    assert_eq!(
        matrix("g.csv", b"Temp\xe9rature,b\n2.5,-1\n1e3,3\n0,.125").unwrap(),
        CLEAN
    );
    for text in [
        "2.5,-1\n1000,3\n0,0.125\n",
        "\u{feff}first,second\r\n2.5,-1\r\n1000,3\r\n0,0.125\r\n\r\n",
        "2.5,-1\r1000,3\r0,0.125",
        "Survey of 2024, run 7\n\nx 1,x 2\n2.5, -1\n\n1.0D+03, +3\n0, 1.25e-1\n,\n",
        "sep=;\na;b\n2,5;-1\n1000;3\n0;0,125\n",
        "2,5\t-1\n1000\t3\n0\t0,125\n",
        "2,5 -1\n1000 3\n0 0,125\n",
        "# made by numpy\n  2.5   -1\n 1000 \t 3  # big\n    0 0.125\n",
        "\"2.5\",\"−1\",\n\"1000\",\"3\",\n\"0\",\"0.125\",\n",
        ",0,1\n0,2.5,-1\n1,1000,3\n2,0,0.125\n",
        "0,1\n2.5,-1.0\n1000.0,3.0\n0.0,0.125\n",
        "\"V1\" \"V2\"\n\"1\" 2.5 -1\n\"2\" 1000 3\n\"3\" 0 0.125\n",
        "\"a\" \"b\"\n\"1\" 2.5 -1\n\"1.1\" 1000 3\n\"3\" 0 0.125\n",
        "\"1\" 2.5 -1\n\"1.1\" 1000 3\n\"3\" 0 0.125\n",
        "\"2,5\",-1\n\"1000,0\",3\n\"0,0\",\"0,125\"\n",
        "site\ta\tb\n\"two\nlines\"\t2.5\t-1\np\t1000\t3\nq\t0\t0.125\n",
        ",index,a,b\n0,0,2.5,-1\n1,1,1000,3\n2,2,0,0.125\n",
        "Survey\n2.5,-1\n1000,3\n0,0.125\n",
        "# a 5\" gauge, \"dry\n2.5,-1\n1000,3\n0,0.125\n",
        "Date:,2020\n,\na,b\nmm,kg\n2.5,-1\n1000,3\n0,0.125\n",
        ",,\n,a,b\n,2.5,-1\n,1000,3\n,0,0.125\n",
        "Plot 1,2.5,-1\n\"two\nlines\",1000,3\nPlot #3,0,0.125\n",
        "\"p\" \"q\" 2.5 -1\n\"p\" \"r\" 1000 3\n\"p\" \"s; t\" 0 0.125\n",
        ",site,a,b\n0,p,2.5,-1\n1,q,1000,3\n2,\"r; s\",0,0.125\n",
        "site,a,b\nPerth,2.5,-1\nDarwin,1000,3\nHobart,0,0.125\n",
    ] {
        assert_eq!(
            matrix("g.csv", text).unwrap_or_else(|error| panic!("{text:?}: {error}")),
            CLEAN,
            "{text:?}"
        );
    }
    for text in [
        "1.5,0.05,4",
        "y\n1.5\n0.05\n4\n",
        "1,5\n0,05\n4\n",
        "1,5;0,05;4",
        "a,1.5\n# b,7\nc,0.05\nd,4\n",
        "0\n1.5\n0.05\n4.0\n",
        ",y\n0,1.5\n1,0.05\n2,4\n",
    ] {
        assert_eq!(
            columns(text, 3, None).unwrap(),
            [1.5, 0.05, 4.0],
            "{text:?}"
        );
    }
    assert_eq!(
        columns("0\n1,5\n3,25\n4,0\n", 3, None).unwrap(),
        [1.5, 3.25, 4.0]
    );
    for text in [
        "1\n\n4\n",
        "y\n1\n\"\"\n4\n",
        "1,,4\n",
        "1\nNA\n4\n",
        "1\n-99\n4\n",
    ] {
        assert_eq!(
            columns(text, 3, Some(-99.0)).unwrap(),
            [1.0, -99.0, 4.0],
            "{text:?}"
        );
    }
}

#[test]
fn doubtful_tables_get_the_place_and_the_cause() {
    for (text, words) in [
        (
            "1.0,2\n3,\n5,6\n",
            &["g.csv", "row 2, column 2", "empty"][..],
        ),
        ("a,b\n\n1.0,2\n3\n", &["row 4, column 2", "1 cells"]),
        ("1.0,2\n3,4,5\n", &["row 2, column 3", "3 cells"]),
        ("1.0,2x\n3,4\n", &["row 1, column 2", "`2x`"]),
        ("#DIV/0!,2\n3.0,4\n", &["row 1, column 1", "`#DIV/0!`"]),
        ("~1.0\n3.0\n", &["row 1, column 1", "`~1.0`"]),
        ("one,2,3\n3.0,4,5\n", &["row 1, column 1", "`one`"]),
        ("1.0,two\n3,4\n", &["row 1, column 2", "`two`"]),
        ("1;2,5\n3.5;4\n", &["row 2, column 1", "decimal comma"]),
        ("1,234\t5\n2,500\t6\n", &["row 1", "thousands"]),
        ("1.0,2\n3,4\nTotal,6\n", &["row 3, column 1", "`Total`"]),
        ("a,1.0,2\nb,3,4\nTotal,4,6\n", &["row 3", "a total"]),
        ("x,y\n5 kg,2\n3 kg,4\n", &["row 2, column 1", "`5 kg`"]),
        ("treated,dose\nyes,2\nno,4\n", &["row 2, column 1", "`yes`"]),
        (
            "site,x,y\na,1\nb,2,3\n",
            &["row 3, column 3", "row 2 has 2"],
        ),
        ("0,1\n1,0\n1,1\n", &["row 1", "header", "`Reader::header`"]),
        ("site,x\na,1\n#5,2\n", &["row 3", "a comment, or data"]),
        (
            "date,x\n20200101,1\n20200102,2\n",
            &["column 1", "an index, or data", "`Reader::index`"],
        ),
        (
            " a b\n0.5 1 2\n0.5 3 4\n",
            &["column 1", "an index, or data", "`Reader::index`"],
        ),
        (
            ",index,x\n0,7,1\n1,3,2\n",
            &["column 2", "an index, or data", "`Reader::select`"],
        ),
        ("only,words\n", &["no rows of numbers"]),
        ("", &["no rows of numbers"]),
    ] {
        assert_fails(matrix("g.csv", text), ErrorKind::InvalidFile, words);
    }
    assert_fails(
        matrix("g.csv", "1.0,2\nnan,4\n"),
        ErrorKind::NotFinite,
        &["row 2, column 1"],
    );
    assert_fails(
        columns("1,5\n2,5\n4,5\n", 3, None),
        ErrorKind::InvalidFile,
        &["`1,5`", "decimal comma"],
    );
    assert_fails(
        columns("1\n\n4\n", 3, None),
        ErrorKind::InvalidFile,
        &["row 2", "empty"],
    );
    assert_fails(
        columns("1\n4\n", 3, None),
        ErrorKind::Shape,
        &["2 numbers", "3"],
    );
    assert_fails(
        matrix("g.xlsx", ""),
        ErrorKind::InvalidInput,
        &["extension"],
    );
}

#[test]
fn matrix_market_reads_every_spelling_and_refuses_with_the_line() {
    let text = format!(
        "{BANNER}% note\n\n3 2 6\n1 1 2.5\n2 1 0.1D+04\n  3 2\t+.125\r\n1 2 -1\n% again\n2 2 1\n2 2 2"
    );
    assert_eq!(matrix("g.mtx", &text).unwrap(), CLEAN);
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(text.as_bytes()).unwrap();
    let packed = packed.finish().unwrap();
    assert_eq!(matrix("g.MTX.gz", &packed).unwrap(), CLEAN);
    assert_fails(
        matrix("g.mtx.gz", &packed[..packed.len() - 6]),
        ErrorKind::InvalidFile,
        &["cut short"],
    );
    assert_eq!(
        matrix(
            "g.mtx",
            "%%MatrixMarket matrix array real skew-symmetric\n2 2\n3\n"
        )
        .unwrap(),
        [0.0, -3.0, 3.0, 0.0]
    );

    for (body, words) in [
        ("2 2 1\n1 1 2,5\n", &["g.mtx", "line 3", "`2,5`"][..]),
        ("2 2 1\n1 1 nan\n", &["line 3", "`nan`"]),
        ("2 2 1\n1 1 1e999\n", &["line 3", "`1e999`"]),
        ("2 2 1\n0 1 1\n", &["line 3", "from 1"]),
        ("2 2 1\n\n1 3 1\n", &["line 4", "column 3", "2 × 2"]),
        ("2 2 2\n1 1 1\n", &["line 3", "1 of its 2"]),
        ("2 2 1\n1 1 1\n\n2 2 1\n", &["line 5", "more entries"]),
        ("2 2 1\n1 1\n", &["line 3", "a value"]),
        ("", &["line 1", "sizes"]),
        ("2 2 1000000000000\n1 1 1\n", &["line 2", "memory"]),
        ("1000000000000 2 1\n1 1 1\n", &["line 2", "memory"]),
    ] {
        let message = matrix("g.mtx", format!("{BANNER}{body}"))
            .unwrap_err()
            .to_string();
        assert!(
            words.iter().all(|word| message.contains(word)),
            "{body:?}: {message}"
        );
    }
    let both = "%%MatrixMarket matrix coordinate real symmetric\n2 2 2\n2 1 1\n1 2 1\n";
    assert_fails(
        matrix("g.mtx", both),
        ErrorKind::InvalidFile,
        &["line 4", "both triangles"],
    );
    assert_fails(
        matrix("g.mtx", BANNER.replace("real", "complex")),
        ErrorKind::InvalidFile,
        &["complex"],
    );
}

#[test]
fn a_file_of_many_blocks_keeps_its_order_and_its_line_numbers() {
    let lines: String = (0..300_000).map(|k| format!("{k}.5\r\n")).collect();
    let (folder, header) = (
        Folder::new(),
        "%%MatrixMarket matrix array real general\r\n300000 1\r\n",
    );
    let values = Reader::new()
        .vector(folder.with("y.mtx", format!("{header}{lines}")))
        .unwrap();
    assert!(
        values.len() == 300_000
            && values
                .iter()
                .enumerate()
                .all(|(k, &value)| value == k as f64 + 0.5)
    );
    let damaged = folder.with(
        "y.mtx",
        format!("{header}{}", lines.replace("\n250000.5", "\n25000o.5")),
    );
    assert_fails(
        Reader::new().vector(damaged),
        ErrorKind::InvalidFile,
        &["line 250003"],
    );
}

#[test]
fn what_numpy_and_scipy_write_is_read() {
    let expected = [2.0, 0.0, 0.0, 3.0, 0.0, 5.0, 7.0, 0.0];
    let names = [
        "fortran_f32.npy",
        "big_endian_v2.npy",
        "int16_v3.npy",
        "csr.npz",
        "csc.npz",
        "coo.npz",
        "bsr.npz",
        "dia.npz",
        "dense.npz",
        "csr_unsorted.npz",
    ];
    for name in names {
        assert_eq!(
            Matrix::of_operator(&Reader::new().matrix(fixture(name)).unwrap()).vec(),
            expected,
            "{name}"
        );
        assert_eq!(
            Reader::new().field(fixture(name), 8).unwrap(),
            expected,
            "{name}"
        );
        let bytes = std::fs::read(fixture(name)).unwrap();
        assert_fails(
            matrix(name, &bytes[..bytes.len() - 3]),
            ErrorKind::InvalidFile,
            &["cut short"],
        );
    }
    assert_eq!(
        Reader::new()
            .field(fixture("fortran_cube.npy"), 24)
            .unwrap(),
        (0..24).map(f64::from).collect::<Vec<_>>()
    );
    for name in ["coo_one_axis.npz", "csr_one_axis.npz"] {
        assert_eq!(
            Reader::new().vector(fixture(name)).unwrap(),
            expected,
            "{name}"
        );
    }
    assert_fails(
        Reader::new().array(fixture("csr_negative_index.npz")),
        ErrorKind::InvalidFile,
        &["row 0", "outside"],
    );
    assert_fails(
        Reader::new().array(fixture("complex.npy")),
        ErrorKind::InvalidFile,
        &["complex"],
    );
    assert_fails(
        Reader::new().array(fixture("object.npy")),
        ErrorKind::InvalidFile,
        &["objects"],
    );
    assert_fails(
        Reader::new().array(fixture("absent.npy")),
        ErrorKind::Io,
        &["absent.npy"],
    );
}

/// The start of an `.npy` file.
fn npy(header: &str) -> Vec<u8> {
    [
        &b"\x93NUMPY\x02\0"[..],
        &(header.len() as u32).to_le_bytes(),
        header.as_bytes(),
    ]
    .concat()
}

#[test]
fn a_header_from_python_2_is_read() {
    let mut bytes = npy("{'descr': '<f8', 'fortran_order': False, 'shape': (3L, 2L), }\n");
    bytes.extend(CLEAN.iter().flat_map(|value| value.to_le_bytes()));
    assert_eq!(matrix("g.npy", bytes).unwrap(), CLEAN);
}

#[test]
fn a_header_of_nested_brackets_or_of_great_length_is_refused() {
    for bracket in ["[", "(", "{", "[']',"] {
        let header = format!("{{'descr': {}", bracket.repeat(100));
        assert_fails(
            matrix("a.npy", npy(&header)),
            ErrorKind::InvalidFile,
            &["header is damaged"],
        );
    }
    assert_fails(
        matrix("a.npy", npy(&" ".repeat(20_000))),
        ErrorKind::InvalidFile,
        &["20000 bytes"],
    );
}

#[test]
fn a_saved_state_resumes_and_only_where_it_cannot_change_the_answer() {
    let (mut random, folder) = (Random::new(1), Folder::new());
    let (g, y, path) = (
        random.matrix(20, 30),
        random.vec(20),
        folder.0.path().join("state.npz"),
    );
    let flat =
        |g: &Matrix| Problem::new(g.sparse(), Noise::std(1.0).unwrap(), Prior::flat()).unwrap();
    let unfinished = flat(&g)
        .solve_with(&y, by(Method::Lsqr).iteration_budget(8))
        .unwrap();
    write_state(&path, &flat(&g), [&unfinished]).unwrap();
    for (g, resumes) in [
        (g.clone(), true),
        (&g + random.matrix(20, 30).times(0.01), false),
    ] {
        let problem = flat(&g);
        let saved = &read_state(&path, &problem).unwrap()[0];
        assert_eq!(
            (saved.u(), saved.report().accuracy),
            (unfinished.u(), unfinished.report().accuracy)
        );
        let solution = problem
            .solve_with(&y, by(Method::Lsqr).start(saved))
            .unwrap();
        assert_eq!(solution.report().warm_start, resumes);
        assert_near(
            solution.u(),
            &(g.t() * (&g * g.t()).solve(&Matrix::column(&y))).vec(),
            1e-6,
        );
    }
    assert_fails(
        read_state(&path, &flat(&base())),
        ErrorKind::Shape,
        &["state.npz", "30", "2"],
    );
}

#[test]
fn a_saved_state_keeps_the_method_the_preconditioner_and_the_rank() {
    let folder = Folder::new();
    let path = folder.0.path().join("state.npz");
    let repeated = base().beside(&base());
    let flat = Problem::new(repeated.dense(), Noise::std(1.0).unwrap(), Prior::flat()).unwrap();
    let ridge = flat.with_prior(Prior::std(1.0).unwrap()).unwrap();
    let nystrom = by(Method::Cg).acceleration(weightspace::Acceleration::Nystrom(2));
    for (problem, options, expected) in [
        (
            &flat,
            Options::new(),
            (Method::Lu, Preconditioning::None, Some(2)),
        ),
        (
            &ridge,
            nystrom,
            (Method::Cg, Preconditioning::Nystrom(2), None),
        ),
    ] {
        let solution = problem.solve_with(&BASE_Y, options).unwrap();
        write_state(&path, problem, [&solution]).unwrap();
        let saved = &read_state(&path, problem).unwrap()[0];
        let report = saved.report();
        assert_eq!(
            (report.method, report.preconditioning, report.rank),
            expected
        );
    }
}

/// What users have stored must open in every later release.
#[test]
fn a_state_in_format_version_1_opens() {
    let problem = Problem::new(
        base().dense(),
        Noise::std(1.0).unwrap(),
        Prior::std(1.0).unwrap(),
    )
    .unwrap();
    let saved = &read_state(fixture("state_v1.npz"), &problem).unwrap()[0];
    assert_near(saved.w().unwrap(), &BASE_U, 1e-12);
    assert_eq!(
        problem
            .solve_with(&BASE_Y, Options::new().start(saved))
            .unwrap()
            .report()
            .iterations,
        0
    );
}

proptest! {
    #![proptest_config(property())]

    #[test]
    fn every_format_gives_back_the_bits_that_were_written(bits in prop::collection::vec(any::<u64>(), 6)) {
        let values: Vec<f64> = bits.into_iter().map(f64::from_bits).map(|value| if value.is_finite() { value } else { 0.0 }).collect();
        let folder = Folder::new();
        for name in ["a.npy", "a.mtx", "a.mtx.gz", "a.csv", "a.tsv", "a.txt"] {
            let path = folder.0.path().join(name);
            Array::from_columns(&[&values[..3], &values[3..]]).unwrap().write(&path).unwrap();
            prop_assert_eq!(&Reader::new().columns(&path, 3).unwrap().concat(), &values);
        }
    }

    #[test]
    fn damaged_files_give_numbers_or_an_error_and_never_a_panic(seed: u64) {
        let (mut random, folder) = (Random::new(seed), Folder::new());
        let texts = [
            ("a.mtx", format!("{BANNER}3 2 3\n1 1 2.5\n2 1 1e3\n3 2 -1\n")),
            ("b.mtx", "%%MatrixMarket matrix array real symmetric\n2 2\n1\n2\n3\n".into()),
            ("a.csv", "title\n,a,b\n0,2.5,-1\n1,\"1000\",3\n\n2,0,0.125\n".into()),
            ("b.csv", "0\n1,5\n0,05\n\n4\n".into()),
        ];
        let binaries = ["fortran_f32.npy", "int16_v3.npy", "csc.npz", "bsr.npz", "dia.npz", "state_v1.npz"].map(|name| (name, std::fs::read(fixture(name)).unwrap()));
        for (name, mut bytes) in texts.map(|(name, text)| (name, text.into_bytes())).into_iter().chain(binaries) {
            for _ in 0..1 + random.below(4) {
                let (at, pieces) = (random.below(bytes.len()), ["", "\n", "\r", ",", ";", " ", "\t", "\"", "0", "-", "99999999999", "e", "%", "nan", "\0", "é"]);
                bytes.splice(at..bytes.len().min(at + random.below(4)), pieces[random.below(pieces.len())].bytes());
            }
            let path = folder.with(name, bytes);
            let outcomes = [Reader::new().matrix(&path).map(drop), Reader::new().missing_value(f64::NAN).columns(&path, 1 + random.below(4)).map(drop), Reader::new().vector(&path).map(drop)];
            prop_assert!(outcomes.iter().all(|outcome| outcome.as_ref().err().is_none_or(|error| error.to_string().contains(name))));
        }
    }

    #[test]
    fn a_matrix_market_file_that_lacks_or_repeats_a_line_is_refused(seed: u64, repeat: bool) {
        let mut random = Random::new(seed);
        let g = random.matrix(4, 3);
        let mut lines: Vec<String> = g.triplets().map(|(i, j, value)| format!("{} {} {value:e}\n", i + 1, j + 1)).collect();
        let text = |lines: &[String]| format!("{BANNER}4 3 12\n{}", lines.concat());
        prop_assert_eq!(matrix("g.mtx", text(&lines)).unwrap(), g.vec());
        let line = lines.remove(random.below(12));
        lines.extend(vec![line; 2 * usize::from(repeat)]);
        assert_fails(matrix("g.mtx", text(&lines)), ErrorKind::InvalidFile, &["line", "12"]);
    }
}

#[test]
#[ignore = "needs WEIGHTSPACE_DATA"]
fn the_published_matrix_market_examples_are_read() {
    let (mut folders, mut read) = (vec![crate::real_data::path("mm_format")], 0);
    while let Some(folder) = folders.pop() {
        for path in std::fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().path())
        {
            let (name, dense) = (path.to_string_lossy().into_owned(), |path: &str| {
                Reader::new().array(path).map(Array::into_values)
            });
            if path.is_dir() {
                folders.push(path);
            } else if name.contains("bad_files") {
                assert!(dense(&name).is_err(), "{name}");
            } else if !name.ends_with(".mtx") && !name.ends_with(".mm") {
            } else if std::fs::read_to_string(&path)
                .unwrap()
                .lines()
                .next()
                .unwrap()
                .contains("complex")
            {
                assert_fails(dense(&name), ErrorKind::InvalidFile, &["complex"]);
            } else {
                assert_eq!(
                    dense(&name).unwrap(),
                    dense(&name.replace("_general.mtx", ".mtx"))
                        .or_else(|_| dense(&name))
                        .unwrap(),
                    "{name}"
                );
                read += 1;
            }
        }
    }
    assert!(read >= 35, "{read}");
}
