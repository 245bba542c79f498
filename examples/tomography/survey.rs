//! Surface-wave paths over a masked grid of latitude and longitude: measured, or made up.

use std::fs::File;
use std::path::Path;

use rand::{RngExt, SeedableRng};
use weightspace::field::on_sphere;

use crate::picture::Outcome;

/// The side of a cell, in degrees.
pub const CELL: f64 = 0.3;
pub const EARTH_RADIUS: f64 = 6371.0;

pub struct Survey {
    /// The south-west corner, in degrees, and the rows and columns from there.
    pub corner: [f64; 2],
    pub shape: [usize; 2],
    pub kept: Vec<bool>,
    /// (path, kept cell, the share of the path in that cell).
    pub shares: Vec<(usize, usize, f64)>,
    /// The latitude and longitude of both ends of each path.
    pub ends: Vec<[f64; 4]>,
    /// The mean slowness along each path, in s/m.
    pub slowness: Vec<f64>,
}

impl Survey {
    /// Rayleigh waves at 5 s across Australia (Magrini and others, 2023, doi:10.1029/2023JB026688).
    pub fn read(folder: &Path) -> Outcome<Self> {
        let numbers = |name: &str| -> Outcome<Vec<f64>> {
            let path = folder.join(format!("australia_{name}.npy"));
            Ok(npyz::NpyFile::new(
                File::open(&path).map_err(|error| format!("{}: {error}", path.display()))?,
            )?
            .into_vec()?)
        };
        let bounds = numbers("cells")?;
        let corner = [0, 2].map(|k| {
            bounds
                .chunks(4)
                .map(|cell| cell[k])
                .fold(f64::INFINITY, f64::min)
        });
        let place = |cell: &[f64]| {
            [0, 1].map(|axis| ((cell[2 * axis] - corner[axis]) / CELL).round() as usize)
        };
        let places: Vec<_> = bounds.chunks(4).map(place).collect();
        let shape = [0, 1].map(|axis| {
            places
                .iter()
                .map(|place| place[axis] + 1)
                .max()
                .unwrap_or(1)
        });
        let mut kept = vec![false; shape[0] * shape[1]];
        places
            .iter()
            .for_each(|[row, column]| kept[row * shape[1] + column] = true);

        // The file's cells are in another order than the grid's.
        let mut in_order = places.clone();
        in_order.sort_unstable();
        let matrix = weightspace::sprs::io::read_matrix_market::<f64, usize, _>(
            folder.join("australia_A.mtx"),
        )?;
        let shares = matrix.triplet_iter().map(|(&share, (path, cell))| {
            (
                path,
                in_order.partition_point(|place| *place < places[cell]),
                share,
            )
        });
        Ok(Self {
            corner,
            shape,
            kept,
            shares: shares.collect(),
            ends: numbers("rays")?.as_chunks().0.to_vec(),
            slowness: numbers("slowness")?,
        })
    }

    /// Straight paths between nearby stations, over a wavy field, with delays at the stations and outliers.
    pub fn synthetic() -> Self {
        let mut random = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(0);
        let corner = [-30.0, 130.0];
        let shape = [36, 48];
        let stations: Vec<[f64; 3]> = (0..90)
            .map(|_| {
                [
                    random.random_range(1.0..35.0),
                    random.random_range(1.0..47.0),
                    random.random_range(-1.0..1.0),
                ]
            })
            .collect();
        let truth = |cell: usize| {
            3.2e-4
                + 3e-5
                    * ((cell / shape[1]) as f64 / 3.0).sin()
                    * ((cell % shape[1]) as f64 / 4.0).cos()
        };
        let mut survey = Self {
            corner,
            shape,
            kept: vec![true; shape[0] * shape[1]],
            shares: Vec::new(),
            ends: Vec::new(),
            slowness: Vec::new(),
        };
        let pairs = (0..stations.len())
            .flat_map(|a| (0..a).map(move |b| (a, b)))
            .map(|(a, b)| (stations[a], stations[b]));
        for (path, (a, b)) in pairs
            .filter(|(a, b)| (3.0..16.0).contains(&(a[0] - b[0]).hypot(a[1] - b[1])))
            .enumerate()
        {
            let along = |k: u8, axis: usize| {
                (a[axis] + (b[axis] - a[axis]) * (f64::from(k) + 0.5) / 50.0) as usize
            };
            let cells: Vec<usize> = (0..50)
                .map(|k| along(k, 0) * shape[1] + along(k, 1))
                .collect();
            survey
                .shares
                .extend(cells.iter().map(|&cell| (path, cell, 0.02)));
            survey.ends.push([
                corner[0] + CELL * a[0],
                corner[1] + CELL * a[1],
                corner[0] + CELL * b[0],
                corner[1] + CELL * b[1],
            ]);
            let noise = random.random_range(-1.0..1.0) * if path % 12 == 0 { 4e-5 } else { 3e-6 };
            let delay = (a[2] + b[2]) / (1e3 * survey.length(path));
            survey
                .slowness
                .push(cells.into_iter().map(truth).sum::<f64>() / 50.0 + delay + noise);
        }
        survey
    }

    /// The chord of a path, in km.
    pub fn length(&self, path: usize) -> f64 {
        let [a, b] = [0, 2]
            .map(|end| on_sphere(self.ends[path][end], self.ends[path][end + 1], EARTH_RADIUS));
        (0..3)
            .map(|axis| (a[axis] - b[axis]).powi(2))
            .sum::<f64>()
            .sqrt()
    }

    /// The two stations of each path, by number, and how many stations there are.
    pub fn stations(&self) -> (Vec<[usize; 2]>, usize) {
        let mut numbers = std::collections::HashMap::new();
        let mut number = |place: [f64; 2]| {
            let next = numbers.len();
            *numbers.entry(place.map(f64::to_bits)).or_insert(next)
        };
        (
            self.ends
                .iter()
                .map(|&[a, b, c, d]| [number([a, b]), number([c, d])])
                .collect(),
            numbers.len(),
        )
    }
}
