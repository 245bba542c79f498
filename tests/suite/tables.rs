//! Headers, indices and labels, through the program. In these tests ` / ` separates a table's rows.

use crate::session::Session;
use crate::support::*;

const UNIT_PRIOR: &str = "--noise-std 1 --prior-std 1";
const LABELLED_G: &str = "site,rain,slope / a,2,1 / b,1,3 / c,0,1";

impl Session {
    fn table(&self, name: &str, rows: &str) {
        self.write(name, &(rows.replace(" / ", "\n") + "\n"));
    }

    fn of_tables(g: &str, y: &str) -> Self {
        let session = Self::new();
        session.table("g.csv", g);
        session.table("y.csv", y);
        session
    }

    fn copy_fixture(&self, fixture: &str, name: &str) {
        std::fs::copy(
            format!("{}/tests/files/{fixture}", env!("CARGO_MANIFEST_DIR")),
            self.path(name),
        )
        .unwrap();
    }
}

#[test]
fn what_pandas_r_and_numpy_write_gives_the_answer() {
    let session = Session::new();
    let files =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/files/tables")).unwrap();
    let names: Vec<_> = files
        .map(|file| file.unwrap().file_name().into_string().unwrap())
        .collect();
    let pairs: Vec<_> = names
        .iter()
        .filter_map(|name| name.strip_suffix("_g.csv"))
        .collect();
    assert_eq!(pairs.len(), 18);
    for pair in pairs {
        session.copy_fixture(&format!("tables/{pair}_g.csv"), &format!("{pair}_g.csv"));
        session.copy_fixture(&format!("tables/{pair}_y.csv"), "y.csv");
        session.expect(
            0,
            &format!("--no-prior --forward {pair}_g.csv"),
            &["_g.csv: 4 × 2", "y.csv: 4 × 1"],
        );
        assert_near(&session.numbers("u.csv"), &[3.0, 2.0], 1e-9);
    }
    session.copy_fixture("tables/numpy_plots.dat", "p.dat");
    assert_near(
        &session.solve("--no-prior --forward p.dat:dose,treated --data p.dat:yield"),
        &[2.0, 3.0],
        1e-9,
    );
}

#[test]
fn an_index_is_no_feature_and_a_truth_value_is() {
    for g in [
        ",a,b / 0,1,0 / 1,0,1 / 3,1,1 / 4,2,1",
        "Unnamed: 0,a,b / 7,1,0 / 1,0,1 / 3,1,1 / 4,2,1",
        ",a,b / 0.5,1,0 / 0.5,0,1 / -3,1,1 / 4,2,1",
        ",site,a,b / 1,p,1,0 / 2,q,0,1 / 4,r,1,1 / 5,s,2,1",
        ",a,b / -,mm,kg / 0,1,0 / 1,0,1 / 3,1,1 / 4,2,1",
        "plot_id,a,b / 101,1,0 / 101,0,1 / 250,1,1 / 7,2,1",
        "#,a,b / 1,1,0 / 2,0,1 / 3,1,1 / 4,2,1",
        "site,2020,2021 / p,1,0 / q,0,1 / r,1,1 / s,2,1",
        ",400,410 / p,1,0 / q,0,1 / r,1,1 / s,2,1",
        "date,a,b / 2020-01-01,1,0 / 2020-01-02,0,1 / 2020-01-03,1,1 / 2020-01-04,2,1",
        "1/2/2020,1,0 / 2.2.2020,0,1 / 3 Feb 2020,1,1 / 2020Q2,2,1",
        "0,1 / 1,0 / 0,1 / 1,1 / 2,1",
    ] {
        let session = Session::of_tables(g, "1 / 2 / 3 / 4.5");
        assert_near(&session.solve("--no-prior"), &[7.0 / 6.0, 2.0], 1e-9);
    }
    let session = Session::of_tables(
        "treated,dose / True,1 / False,2 / TRUE,3 / false,4",
        "5 / 4 / 9 / 8",
    );
    assert_near(&session.solve("--no-prior"), &[3.0, 2.0], 1e-9);
}

#[test]
fn a_doubt_names_both_readings_and_each_option_gives_its_own() {
    let session = Session::of_tables("0,1 / 1,0 / 0,1 / 1,1", "0 / 3 / 2 / 5");
    session.expect(
        2,
        "--no-prior",
        &[
            "row 1",
            "in a header, or in the data",
            "--header g.csv or --no-header g.csv",
        ],
    );
    for options in [
        "--header",
        "--header g.csv",
        "--header ./y.csv",
        "--no-header --header g.csv y.csv",
    ] {
        assert_near(
            &session.solve(&format!("--no-prior {options}")),
            &[3.0, 2.0],
            1e-9,
        );
    }
    // The normal equations are [[2, 1], [1, 3]]·u = (8, 7).
    assert_near(
        &session.solve("--no-prior --no-header g.csv"),
        &[3.4, 1.2],
        1e-9,
    );
    session.expect(
        2,
        "--no-prior --header --no-header",
        &["--header and --no-header both"],
    );
    session.expect(
        2,
        "--no-prior --header h.csv",
        &["--header h.csv", "no input"],
    );
    // With three observations, only one reading is left.
    let session = Session::of_tables("0,1 / 1,0 / 1,1", "2 / 3 / 5");
    assert_near(&session.solve("--no-prior"), &[3.0, 2.0], 1e-9);
    // G and y, cut from one frame of pandas whose columns have no names.
    for (g, y) in [
        ("1,2 / 1.0,0.0 / 0.0,1.0", "0 / 3.0 / 2.0"),
        ("0,1 / 1.0,0.0 / 0.0,1.0", "2 / 3 / 2"),
    ] {
        let session = Session::of_tables(g, y);
        session.expect(2, "--no-prior", &["--header g.csv or --no-header g.csv"]);
        assert_near(&session.solve("--no-prior --header"), &[3.0, 2.0], 1e-9);
    }

    for g in [
        "0,2 / 1,1 / 2,1",
        "x / 0,2 / 2,1 / 1,1",
        "row,x / 0,2 / 2,1 / 1,1",
    ] {
        let session = Session::of_tables(g, "4 / 2 / 2");
        let options = "--no-prior --decimal-point";
        session.expect(
            2,
            options,
            &[
                "column 1",
                "an index, or data",
                "--index g.csv or --no-index g.csv",
            ],
        );
        assert_near(
            &session.solve(&format!("{options} --index g.csv")),
            &[2.0],
            1e-9,
        );
        assert_near(
            &session.solve(&format!("{options} --no-index g.csv")),
            &[0.0, 2.0],
            1e-9,
        );
    }

    let session = Session::of_tables("plot,x / 7,2 / 1,1 / 3,1", "plot,y / 7,4 / 1,2 / 3,2");
    session.expect(
        2,
        "--no-prior",
        &[
            "an index, or data",
            "--index g.csv y.csv or --no-index g.csv y.csv",
        ],
    );
    assert_near(&session.solve("--no-prior --index"), &[2.0], 1e-9);
    assert_near(
        &session.solve("--no-prior --no-index"),
        &[1.0, 0.0, 0.0, 2.0],
        1e-9,
    );

    let session = Session::of_tables("1 / 1", "1,5 / 3,5");
    session.expect(
        2,
        "--no-prior",
        &[
            "`1,5`",
            "two columns",
            "--decimal-comma y.csv or --decimal-point y.csv",
        ],
    );
    assert_near(
        &session.solve("--no-prior --decimal-comma y.csv"),
        &[2.5],
        1e-9,
    );
    assert_near(
        &session.solve("--no-prior --decimal-point y.csv"),
        &[2.0, 5.0],
        1e-9,
    );

    // pandas' Series with a NaN. Without its empty row it has three numbers too.
    let session = Session::of_tables("1 / 1 / 1", "0 / 1.5 / \"\" / 4.5");
    session.expect(2, "--no-prior --missing nan", &["--header y.csv"]);
    assert_near(
        &session.solve("--no-prior --missing nan --header y.csv"),
        &[3.0],
        1e-9,
    );
}

#[test]
fn labels_must_agree_in_every_pair_of_files() {
    let session = Session::of_tables(LABELLED_G, "1 / 2 / 4");
    let to_rows = "the rows of --forward g.csv";
    let to_columns = "the columns of --forward g.csv";
    for (options, agreeing, swap, place) in [
        (
            "--noise-std 1 --prior-std 1 --data x.csv",
            "a,1 / b,2 / c,4",
            ["a,", "c,"],
            to_rows,
        ),
        (
            "--noise-std 1 --prior-std 1 --data x.csv",
            "a,b,c / 1,2,4",
            ["a", "b"],
            to_rows,
        ),
        (
            "--prior-std 1 --noise-std x.csv",
            "site,std / a,1 / b,1 / c,1",
            ["b,", "c,"],
            to_rows,
        ),
        (
            "--prior-std 1 --noise-cov x.csv",
            ",a,b,c / a,1,0,0 / b,0,1,0 / c,0,0,1",
            [",a", ",b"],
            to_rows,
        ),
        (
            "--prior-std 1 --noise-cov x.csv",
            ",a,b,c / a,1,0,0 / b,0,1,0 / c,0,0,1",
            ["a,1", "b,0,1"],
            to_rows,
        ),
        (
            "--noise-std 1 --prior-std x.csv",
            "rain,1 / slope,1",
            ["rain", "slope"],
            to_columns,
        ),
        (
            "--noise-std 1 --prior-std 1 --prior-mean x.csv",
            "rain,slope / 0,0",
            ["rain", "slope"],
            to_columns,
        ),
        (
            "--noise-std 1 --prior-std 1 --start x.csv",
            ",u / rain,0 / slope,1",
            ["rain", "slope"],
            to_columns,
        ),
        (
            "--noise-std 1 --prior-cov x.csv",
            "rain,slope / 1,0 / 0,1",
            ["rain", "slope"],
            to_columns,
        ),
        (
            "--noise-std 1 --prior-precision x.csv",
            "rain,1,0 / slope,0,1",
            ["rain", "slope"],
            to_columns,
        ),
        (
            "--noise-std 1 --prior-factor x.csv",
            ",f,g / rain,1,0 / slope,0,1",
            ["rain", "slope"],
            to_columns,
        ),
        (
            "--noise-std 1 --regulariser x.csv",
            ",rain,slope / p,1,0 / q,0,1",
            ["rain", "slope"],
            to_columns,
        ),
        (
            "--noise-std 1 --ensemble x.csv",
            "rain,slope / 1,1 / 1,-1 / -1,1 / -1,-1 / 0,0",
            ["rain", "slope"],
            to_columns,
        ),
        (
            "--noise-std 1 --ensemble x.csv",
            "rain,1,1,-1,-1,0 / slope,1,-1,1,-1,0",
            ["rain", "slope"],
            to_columns,
        ),
    ] {
        session.table("x.csv", agreeing);
        assert_near(&session.solve(options), &BASE_U, 1e-6);
        // Only the letters of the two labels change places.
        let [first, second] =
            swap.map(|text| text.trim_matches(|char: char| !char.is_alphabetic()));
        let marked = agreeing.replacen(swap[0], &swap[0].replace(first, "?"), 1);
        session.table(
            "x.csv",
            &marked
                .replacen(swap[1], &swap[1].replace(second, first), 1)
                .replace('?', second),
        );
        session.expect(
            2,
            options,
            &[
                &format!("`{first}` in {place}"),
                &format!("`{second}` in the"),
                "x.csv",
            ],
        );
        assert_near(
            &session.solve(&format!("{options} --ignore-labels")),
            &BASE_U,
            1e-6,
        );
    }
}

#[test]
fn made_up_labels_are_compared_only_with_their_like() {
    let indexed = ",site,V1,V2 / 0,a,2,1 / 1,a,1,3 / 2,c,0,1";
    for (y, mean, fault) in [
        (",y / 1,1 / 2,2 / 3,4", "rain,0 / slope,0", None),
        (",y / 0.0,1 / 1.0,2 / 2.0,4", "V1,0 / V2,0", None),
        ("a,1 / a,2 / c,4", ",m / 0,0 / 1,0", None),
        (",y / 2,4 / 0,1 / 1,2", "0.0 / 0.0", Some("label 1 is `0`")),
        (",y / 0,1 / 1,2 / 3,4", "0.0 / 0.0", Some("label 3 is `2`")),
        (
            ",site,y / 1,a,2 / 0,a,1 / 2,c,4",
            "0.0 / 0.0",
            Some("label 1 is `0`"),
        ),
        ("1 / 2 / 4", "V2,0 / V1,0", Some("label 1 is `V1`")),
    ] {
        let session = Session::of_tables(indexed, y);
        session.table("m.csv", mean);
        let options = format!("{UNIT_PRIOR} --prior-mean m.csv");
        match fault {
            None => assert_near(&session.solve(&options), &BASE_U, 1e-6),
            Some(fault) => session.expect(2, &options, &[fault, "--ignore-labels"]),
        }
    }
    // Two files must agree even if G has no labels.
    let session = Session::of_tables("2,1 / 1,3 / 0,1", "a,1 / b,2 / c,4");
    session.table("s.csv", "c,1 / b,1 / a,1");
    session.expect(
        2,
        "--no-prior --noise-std s.csv",
        &["`a` in the rows of --data y.csv", "`c`"],
    );
}

#[test]
fn columns_and_arrays_are_chosen_by_name() {
    let session = Session::new();
    session.table("p.csv", "Trial 7 /  / # dry \"year / plot,yield,soil,slope,\"a:b,c\",x,x / p,1,loam,1,2,, / q,2,clay,3,1,, / r,4,,1,0,,");
    let options = format!("{UNIT_PRIOR} --forward p.csv:\"a:b,c\",slope --data p.csv:Yield");
    assert_near(&session.solve(&options), &BASE_U, 1e-6);
    session.expect(0, &options, &[
        "--forward p.csv:a:b,c,slope: 3 × 2, named `a:b,c`, `slope`; skipped the header in row 4, 1 column of labels, \
         4 other columns, 1 row of titles, 1 comment, 1 blank row",
        "--data p.csv:Yield: 3 × 1, named `yield`",
    ]);
    session.copy_fixture("base.npz", "base.npz");
    assert_near(
        &session.solve(&format!(
            "{UNIT_PRIOR} --forward base.npz:G --data base.npz:y"
        )),
        &BASE_U,
        1e-6,
    );
    session.save("y.npy", &Matrix::column(&BASE_Y));
    for (options, words) in [
        (
            "--forward p.csv",
            &["row 5, column 3", "`loam`", "--forward 'p.csv:NAME'"][..],
        ),
        (
            "--data p.csv:yeild",
            &["no column is named `yeild`", "`yield`"],
        ),
        ("--data p.csv:x", &["columns 6 and 7 are both named `x`"]),
        ("--data p.csv:", &["no column is named ``"]),
        ("--data y.csv:y", &["no header"]),
        ("--data y.npy:y", &["only tables and .npz"]),
        ("--data base.npz", &["`G`, `y`", "--data 'base.npz:NAME'"]),
        ("--data p.csv:yield --out p.csv", &["overwrite", "--data"]),
    ] {
        session.expect(2, &format!("--no-prior {options}"), words);
    }
    if cfg!(unix) {
        session.table("p.csv:y.csv", "1 / 2 / 4");
        assert_near(
            &session.solve(&format!("{UNIT_PRIOR} --data p.csv:y.csv")),
            &BASE_U,
            1e-6,
        );
    }
}

#[test]
fn names_reach_the_outputs_as_text() {
    let g = "site,=1+1,\"say \"\"a, b\"\"\u{1b}[2J\" / @a,2,1 / b c,1,3 / #N/A 3,0,1";
    let session = Session::of_tables(g, "wheat,rye / 1,1 / 2,2 / 4,4");
    let outputs = "--std-out s.txt --residuals-out r.tsv";
    let printed = session
        .command(&format!("{UNIT_PRIOR} {outputs}"))
        .output()
        .unwrap();
    assert!(
        printed.status.success() && !printed.stdout.contains(&0x1b),
        "{printed:?}"
    );
    let starts = |name: &str, wanted: &[&str]| {
        let text = session.text(name);
        assert!(text.lines().count() == wanted.len(), "{text}");
        assert!(
            text.lines()
                .zip(wanted)
                .all(|(line, wanted)| line.starts_with(wanted)),
            "{text}"
        );
    };
    starts(
        "u.csv",
        &[
            r#""","wheat","rye""#,
            r#""'=1+1",-0.14893"#,
            r#""say ""a, b""\u{1b}[2J",0.97872"#,
        ],
    );
    starts(
        "s.txt",
        &[r#""" "wheat" "rye""#, r#""'=1+1" 0.50529"#, r#""say "#],
    );
    starts(
        "r.tsv",
        &[
            "\"\"\t\"wheat\"\t\"rye\"",
            "\"'@a\"\t0.31914",
            "\"b c\"\t-0.78723",
            "\"#N/A 3\"\t3.02127",
        ],
    );
    session.expect(
        0,
        &format!("{UNIT_PRIOR} --start u.csv --out again.csv"),
        &["--start u.csv: 2 × 2"],
    );

    // Numbers that only count the columns are not names.
    let session = Session::of_tables(",0,1 / 0,2,1 / 1,1,3 / 2,0,1", "y / 1 / 2 / 4");
    session.solve(UNIT_PRIOR);
    assert!(session.text("u.csv").starts_with("-0.14893"));
}
