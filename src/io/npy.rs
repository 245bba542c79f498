//! NumPy's `.npy`. Numbers in this machine's own form go straight into their final memory.

use std::io::{self, BufReader, Read, Write};

use bytemuck::Pod;
use npyz::{
    AutoSerialize, DType, Deserialize, Endianness, NpyFile, NpyHeader, Order, TypeChar,
    WriterBuilder,
};

use super::array::with_values;
use super::{Array, Values, limits, unreadable};
use crate::Result;
use crate::error::{ensure, fail};
use crate::vector::zeroed;

/// NumPy's own limit on a header's length.
const LONGEST_HEADER: u32 = 10_000;
/// A plain array's header has two brackets. The time to parse nested ones is exponential.
const MOST_BRACKETS: usize = 6;
const RECORDS: &str = "it holds records with named fields; save one field as a plain array";

/// Leaves `file` at the first number.
pub(super) fn header(mut file: impl Read) -> Result<NpyHeader> {
    // The magic, the version, and a length of two bytes, or of four after version 1.
    let mut bytes = vec![0; 12];
    file.read_exact(&mut bytes).map_err(unreadable)?;
    if bytes.starts_with(b"\x93NUMPY") {
        let (start, high) = if bytes[6] == 1 {
            (10, [0, 0])
        } else {
            (12, [bytes[10], bytes[11]])
        };
        let len = u32::from_le_bytes([bytes[8], bytes[9], high[0], high[1]]);
        ensure!(
            len <= LONGEST_HEADER,
            InvalidFile,
            "its header of {len} bytes is damaged, or {RECORDS}"
        );
        file.take((start + len).saturating_sub(12).into())
            .read_to_end(&mut bytes)
            .map_err(unreadable)?;
        let brackets = bytes[start as usize..]
            .iter()
            .filter(|byte| b"([{".contains(byte))
            .count();
        ensure!(
            brackets <= MOST_BRACKETS,
            InvalidFile,
            "its header is damaged, or {RECORDS}"
        );
        // Python 2 wrote a shape as `(6L, 4L)`.
        for at in start as usize + 1..bytes.len() {
            if bytes[at] == b'L' && bytes[at - 1].is_ascii_digit() {
                bytes[at] = b' ';
            }
        }
    }
    NpyHeader::from_reader(&bytes[..]).map_err(unreadable)
}

pub(super) fn read(mut file: impl Read) -> Result<Array> {
    array(header(&mut file)?, file)
}

/// The indices of a sparse matrix. One that 32 bits cannot hold becomes `u32::MAX`, which is outside every shape.
pub(super) fn indices(mut file: impl Read) -> Result<Vec<u32>> {
    let header = header(&mut file)?;
    let narrowed = |index: i64| u32::try_from(index).unwrap_or(u32::MAX);
    if let &[count] = header.shape() {
        limits::ensure_fits(format_args!("{count} indices"), 4.0 * count as f64)?;
        if header.dtype() == i32::default_dtype() {
            return converted(file, count as usize, |index: i32| narrowed(index.into()));
        }
        if header.dtype() == i64::default_dtype() {
            return converted(file, count as usize, narrowed);
        }
    }
    let numbers = array(header, file)?.into_values().into_f64();
    Ok(numbers
        .into_iter()
        .map(|index| {
            if index.fract() == 0.0 {
                narrowed(index as i64)
            } else {
                u32::MAX
            }
        })
        .collect())
}

fn array(header: NpyHeader, file: impl Read) -> Result<Array> {
    let DType::Plain(kind) = header.dtype() else {
        fail!(InvalidFile, "{RECORDS}");
    };
    let shape: Vec<usize> = header.shape().iter().map(|&len| len as usize).collect();
    let count = shape.iter().map(|&len| len as f64).product::<f64>();
    let size = kind.size_field();
    ensure!(
        shape.len() <= 64,
        InvalidFile,
        "it declares {} axes, and NumPy allows 64",
        shape.len()
    );
    let stays_single = (kind.type_char(), size) == (TypeChar::Float, 4);
    let longest = shape.iter().max().map_or(0.0, |&len| len as f64);
    let bytes = count.max(longest) * if stays_single { 4.0 } else { 8.0 };
    limits::ensure_fits(format_args!("an array of shape {shape:?}"), bytes)?;

    let fortran_order = header.order() == Order::Fortran;
    let count = count as usize;
    let native = kind.endianness() == Endianness::of_machine();
    let body = NpyFile::with_header(header, BufReader::new(file));
    macro_rules! widened {
        ($stored:ty) => {
            if native || size == 1 {
                Values::F64(converted(body.into_inner(), count, |value: $stored| {
                    value as f64
                })?)
            } else {
                Values::F64(decoded(body, count, |value: $stored| value as f64)?)
            }
        };
    }
    let values = match (kind.type_char(), size) {
        (TypeChar::Float, 8) if native => Values::F64(raw(body.into_inner(), count)?),
        (TypeChar::Float, 4) if native => Values::F32(raw(body.into_inner(), count)?),
        (TypeChar::Float, 8) => Values::F64(decoded(body, count, |value: f64| value)?),
        (TypeChar::Float, 4) => Values::F32(decoded(body, count, |value: f32| value)?),
        (TypeChar::Int, 1) => widened!(i8),
        (TypeChar::Int, 2) => widened!(i16),
        (TypeChar::Int, 4) => widened!(i32),
        (TypeChar::Int, 8) => widened!(i64),
        (TypeChar::Uint, 1) => widened!(u8),
        (TypeChar::Uint, 2) => widened!(u16),
        (TypeChar::Uint, 4) => widened!(u32),
        (TypeChar::Uint, 8) => widened!(u64),
        (TypeChar::Bool, _) => Values::F64(decoded(body, count, |value: bool| value.into())?),
        (TypeChar::Complex, _) => {
            fail!(
                InvalidFile,
                "it holds complex numbers; save the real and imaginary parts as reals"
            )
        }
        (TypeChar::Object, _) => fail!(
            InvalidFile,
            "it holds Python objects; save a plain array with `numpy.save`, or a sparse one with `scipy.sparse.save_npz`"
        ),
        _ => fail!(
            InvalidFile,
            "it holds data of type {kind}; convert it with `astype(float)`"
        ),
    };
    Ok(Array {
        shape,
        fortran_order,
        values,
    })
}

fn raw<T: Pod>(mut body: impl Read, count: usize) -> Result<Vec<T>> {
    let mut values = zeroed(count)?;
    body.read_exact(bytemuck::cast_slice_mut(&mut values))
        .map_err(unreadable)?;
    Ok(values)
}

/// Numbers of another type in this machine's byte order, a cached piece at a time.
fn converted<S: Pod, T: Pod>(
    mut body: impl Read,
    count: usize,
    convert: impl Fn(S) -> T,
) -> Result<Vec<T>> {
    let mut values = zeroed(count)?;
    for values in values.chunks_mut(1 << 14) {
        let stored = raw(&mut body, values.len())?;
        values
            .iter_mut()
            .zip(stored)
            .for_each(|(value, stored)| *value = convert(stored));
    }
    Ok(values)
}

fn decoded<S: Deserialize, T: Pod>(
    body: NpyFile<impl Read>,
    count: usize,
    convert: impl Fn(S) -> T,
) -> Result<Vec<T>> {
    let stored = body
        .data::<S>()
        .map_err(|error| unreadable(io::Error::new(io::ErrorKind::InvalidData, error)))?;
    let mut values = zeroed(count)?;
    for (value, stored) in values.iter_mut().zip(stored) {
        *value = convert(stored.map_err(unreadable)?);
    }
    Ok(values)
}

pub(super) fn write(array: &Array, file: &mut dyn Write) -> io::Result<()> {
    let shape: Vec<u64> = array.shape.iter().map(|&len| len as u64).collect();
    let order = if array.fortran_order {
        Order::Fortran
    } else {
        Order::C
    };
    with_values!(&array.values, values => {
        let mut writer = npyz::WriteOptions::new().default_dtype().shape(&shape).order(order).writer(file).begin_nd()?;
        writer.extend(values.iter().copied())?;
        writer.finish()
    })
}
