//! A workload in memory, from the folder that `benches/peers/workloads.py` wrote.

use std::path::Path;

use weightspace::io::{Array, Reader};
use weightspace::sprs::CsMatI;
use weightspace::{Result, Shape};

pub enum Forward {
    Dense(Vec<f64>),
    Sparse(CsMatI<f64, u32, usize>),
    Blur(usize),
}

pub struct Workload {
    pub shape: Shape,
    pub forward: Forward,
    pub ys: Vec<Vec<f64>>,
    pub noise_std: f64,
    pub prior_std: f64,
    /// How many times the whole job is done.
    pub repeats: usize,
    pub members: Option<Vec<f64>>,
    /// The mask of a grid with an exponential covariance, and its lengths in cells.
    pub field: Option<(Array, Vec<f64>)>,
}

impl Workload {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = |name: &str| folder.join(format!("{name}.npy"));
        let numbers = |name: &str| {
            Ok::<_, weightspace::Error>(Reader::new().array(path(name))?.into_values().into_f64())
        };
        let optional = |name: &str| path(name).exists().then(|| numbers(name)).transpose();
        let settings = numbers("settings")?;
        let shape = Shape::new(settings[0] as usize, settings[1] as usize);
        let forward = match (optional("dense")?, optional("values")?) {
            (Some(values), _) => Forward::Dense(values),
            (_, Some(values)) => {
                let starts = numbers("starts")?
                    .into_iter()
                    .map(|start| start as usize)
                    .collect();
                let columns = numbers("columns")?
                    .into_iter()
                    .map(|column| column as u32)
                    .collect();
                Forward::Sparse(CsMatI::new(
                    (shape.rows, shape.cols),
                    starts,
                    columns,
                    values,
                ))
            }
            _ => Forward::Blur(shape.cols.isqrt()),
        };
        Ok(Self {
            shape,
            forward,
            ys: numbers("ys")?
                .chunks(shape.rows)
                .map(<[f64]>::to_vec)
                .collect(),
            noise_std: settings[2],
            prior_std: settings[3],
            repeats: settings[4] as usize,
            members: optional("members")?,
            field: optional("lengths")?
                .map(|lengths| {
                    Reader::new()
                        .array(path("mask"))
                        .map(|mask| (mask, lengths))
                })
                .transpose()?,
        })
    }
}
