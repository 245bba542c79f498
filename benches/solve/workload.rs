//! A workload in memory, from the folder that `benches/peers/workloads.py` wrote.

use std::path::Path;

use weightspace::io::{Array, Reader};
use weightspace::sprs::CsMatI;
use weightspace::{Result, Shape};

pub type Csr = CsMatI<f64, u32, usize>;

pub enum Forward {
    Dense(Vec<f64>),
    Sparse(Csr),
    Blur(usize),
}

pub struct Workload {
    pub shape: Shape,
    pub forward: Forward,
    pub ys: Vec<Vec<f64>>,
    pub noise_std: f64,
    /// Infinite if there is no prior.
    pub prior_std: f64,
    /// How many times the whole job is done.
    pub repeats: usize,
    pub members: Option<Vec<f64>>,
    /// The mask of a grid with a Matérn covariance, and its lengths in cells.
    pub field: Option<(Array, Vec<f64>)>,
    pub smoothness: f64,
    pub regulariser: Option<Csr>,
    pub precision: Option<Csr>,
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
        let sparse = |name: &str| -> Result<Option<Csr>> {
            let Some(values) = optional(&format!("{name}_values"))? else {
                return Ok(None);
            };
            let starts = numbers(&format!("{name}_starts"))?;
            let columns = numbers(&format!("{name}_columns"))?;
            Ok(Some(CsMatI::new(
                (starts.len() - 1, shape.cols),
                starts.into_iter().map(|start| start as usize).collect(),
                columns.into_iter().map(|column| column as u32).collect(),
                values,
            )))
        };
        let forward = match (optional("dense")?, sparse("forward")?) {
            (Some(values), _) => Forward::Dense(values),
            (_, Some(matrix)) => Forward::Sparse(matrix),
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
            prior_std: 1.0 / settings[3],
            repeats: settings[4] as usize,
            smoothness: settings[5],
            regulariser: sparse("regulariser")?,
            precision: sparse("precision")?,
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
