//! Predicts a new user's ratings of 100 jokes from 25 of them, as a weighted sum of other users'.
//!
//! It takes a folder with X.npy (jokes × users), y.npy (−99 is unknown) and truey.npy, from the
//! Jester data: K. Goldberg, T. Roeder, D. Gupta and C. Perkins, "Eigentaste: A Constant Time
//! Collaborative Filtering Algorithm", Information Retrieval 4(2), 2001.

mod picture;

use faer::linalg::solvers::Solve;
use faer::{Col, Mat, Side};
use picture::{Area, Outcome};
use plotters::prelude::*;
use weightspace::operator::{Dense, Identity};
use weightspace::{LinearOperator, Method, Noise, Options, Prior, Problem};

const JOKES: usize = 100;
const UNKNOWN: f64 = -99.0;

fn main() -> Outcome {
    let folder = std::path::PathBuf::from(
        std::env::args_os()
            .nth(1)
            .ok_or("give the folder of the Jester data")?,
    );
    let read = |name: &str| -> Outcome<Vec<f64>> {
        let path = folder.join(name);
        let file =
            std::fs::File::open(&path).map_err(|error| format!("{}: {error}", path.display()))?;
        Ok(npyz::NpyFile::new(std::io::BufReader::new(file))?.into_vec()?)
    };
    let ratings = read("X.npy")?;
    let y = read("y.npy")?;
    let truth = read("truey.npy")?;
    let all_users = ratings.len() / JOKES;
    let (rated, unrated): (Vec<usize>, Vec<usize>) =
        (0..JOKES).partition(|&joke| y[joke] != UNKNOWN);
    let options = || Options::new().missing_value(UNKNOWN);

    let mut predictions = Vec::new();
    for users in [20, all_users] {
        let others = Dense::from_rows(
            &ratings
                .chunks(all_users)
                .map(|joke| &joke[..users])
                .collect::<Vec<_>>(),
        )?;
        let problem = Problem::new(&others, Noise::std(1.0)?, Prior::flat())?;
        let by_svd = problem.solve_with(&y, options().method(Method::Svd))?;
        let by_lsqr = problem.solve_with(&y, options().method(Method::Lsqr))?;
        let x = Mat::from_fn(rated.len(), users, |i, user| {
            ratings[rated[i] * all_users + user]
        });
        let by_formula = closed_form(&x, &Col::from_fn(rated.len(), |i| y[rated[i]]))?;
        let gap = |weights: &[f64]| {
            (faer::ColRef::from_slice(weights) - &by_formula).norm_l2() / by_formula.norm_l2()
        };
        println!(
            "{users} users: SVD and LSQR are within {:.0e} and {:.0e} of the closed form",
            gap(by_svd.u()),
            gap(by_lsqr.u())
        );
        let mut predicted = vec![0.0; JOKES];
        others.apply(by_svd.u(), &mut predicted)?;
        predictions.push((format!("{users} users, least squares"), predicted));
    }

    let user = |user: usize| {
        ratings[user..]
            .iter()
            .step_by(all_users)
            .copied()
            .collect::<Vec<f64>>()
    };
    let taste = Problem::new(
        Identity::new(JOKES),
        Noise::std(1.0)?,
        Prior::ensemble((0..all_users).map(user))?,
    )?;
    predictions.push((
        format!("{all_users} users as an ensemble prior"),
        taste.solve_with(&y, options())?.into_u(),
    ));

    for (title, predicted) in &predictions {
        let rms = |jokes: &[usize]| {
            (jokes
                .iter()
                .map(|&joke| (predicted[joke] - truth[joke]).powi(2))
                .sum::<f64>()
                / jokes.len() as f64)
                .sqrt()
        };
        let best = unrated
            .iter()
            .max_by(|&&a, &&b| predicted[a].total_cmp(&predicted[b]))
            .ok_or("all jokes are rated")?;
        println!(
            "{title}: RMS error {:.4} on rated jokes, {:.4} on the others; recommends joke {}",
            rms(&rated),
            rms(&unrated),
            best + 1
        );
    }
    picture::write("recommend.png", (1, 3), (440, 440), |areas| {
        predictions
            .iter()
            .zip(areas)
            .try_for_each(|((title, predicted), area)| {
                let points = |jokes: &[usize]| {
                    jokes
                        .iter()
                        .map(|&joke| (truth[joke], predicted[joke]))
                        .collect()
                };
                scatter(
                    area,
                    title,
                    [
                        ("rated", BLUE, points(&rated)),
                        ("not rated", RED, points(&unrated)),
                    ],
                )
            })
    })
}

/// (XᵀX)⁻¹Xᵀy for a tall X, and Xᵀ(XXᵀ)⁻¹y for a wide one.
fn closed_form(x: &Mat<f64>, y: &Col<f64>) -> Outcome<Col<f64>> {
    Ok(if x.nrows() >= x.ncols() {
        (x.transpose() * x)
            .llt(Side::Lower)?
            .solve(x.transpose() * y)
    } else {
        x.transpose() * (x * x.transpose()).llt(Side::Lower)?.solve(y)
    })
}

type Series<'a> = (&'a str, RGBColor, Vec<(f64, f64)>);

fn scatter(area: &Area, title: &str, sets: [Series; 2]) -> Outcome {
    let mut chart = ChartBuilder::on(area);
    chart
        .caption(title, ("sans-serif", 17))
        .margin(12)
        .x_label_area_size(40)
        .y_label_area_size(50);
    let mut chart = chart.build_cartesian_2d(-10.0..10.0, -16.0..16.0)?;
    chart
        .configure_mesh()
        .disable_mesh()
        .x_desc("true rating")
        .y_desc("predicted rating")
        .label_style(("sans-serif", 14))
        .draw()?;
    chart.draw_series(LineSeries::new(
        [(-10.0, -10.0), (10.0, 10.0)],
        BLACK.mix(0.4),
    ))?;
    for (name, colour, points) in sets {
        let dots = points
            .into_iter()
            .map(|point| Circle::new(point, 3, colour.filled()));
        chart
            .draw_series(dots)?
            .label(name)
            .legend(move |(x, y)| Circle::new((x + 10, y), 3, colour.filled()));
    }
    Ok(chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperLeft)
        .label_font(("sans-serif", 14))
        .draw()?)
}
