//! The most value that one node could hold if pods could be split: a bounded simplex over a few rows.

use super::Item;

const TOLERANCE: f64 = 1e-10;

pub struct Relaxed {
    pub value: f64,
    pub counts: Vec<f64>,
    /// The worth of one unit of each resource.
    pub prices: Vec<f64>,
}

/// The cheapest prices, each for the whole of one resource, at which every size costs at least its value.
pub fn resource_prices(sizes: &[(&[i64], f64)], room: &[i64]) -> Vec<f64> {
    let items: Vec<_> = sizes.iter().map(|&(size, value)| Item { size, value, count: u32::MAX }).collect();
    let relaxed = relax(&items, &vec![u32::MAX; items.len()], room);
    relaxed.prices.iter().zip(room).map(|(price, &room)| price * room.max(1) as f64).collect()
}

/// `bounds` are the items' counts, already cut to what fits in `room`.
pub fn relax(items: &[Item], bounds: &[u32], room: &[i64]) -> Relaxed {
    let (rows, width) = (room.len(), items.len() + room.len());
    let scale = |row: usize| room[row].max(1) as f64;
    let mut tableau = vec![0.0; rows * width];
    for (row, entries) in tableau.chunks_exact_mut(width).enumerate() {
        for (item, entry) in items.iter().zip(&mut *entries) {
            *entry = item.size[row] as f64 / scale(row);
        }
        entries[items.len() + row] = 1.0;
    }
    let bulk: Vec<f64> =
        (0..width).map(|column| (0..rows).map(|row| tableau[row * width + column]).fold(1e-9, f64::max)).collect();
    let upper = |column: usize| bounds.get(column).map_or(f64::INFINITY, |&bound| f64::from(bound));
    let mut gain: Vec<f64> = items.iter().map(|item| item.value).chain(vec![0.0; rows]).collect();
    let mut basis: Vec<usize> = (items.len()..width).collect();
    let mut levels = vec![1.0; rows];
    // 1 where a variable may rise from zero, -1 where it may fall from its bound.
    let mut sense: Vec<f64> = (0..width).map(|column| if upper(column) > 0.0 { 1.0 } else { 0.0 }).collect();

    for _ in 0..4 * width {
        let (mut entering, mut best) = (width, TOLERANCE);
        for column in 0..width {
            if gain[column] * sense[column] > best * bulk[column] {
                (entering, best) = (column, gain[column] * sense[column] / bulk[column]);
            }
        }
        if entering == width {
            break;
        }
        let rate = |row: usize| tableau[row * width + entering] * sense[entering];
        let (mut step, mut leaving) = (upper(entering), None);
        for row in (0..rows).filter(|&row| rate(row).abs() > TOLERANCE) {
            let slack = if rate(row) > 0.0 { levels[row] } else { upper(basis[row]) - levels[row] };
            if slack / rate(row).abs() < step {
                (step, leaving) = ((slack / rate(row).abs()).max(0.0), Some(row));
            }
        }
        if !step.is_finite() {
            break;
        }
        for (row, level) in levels.iter_mut().enumerate() {
            *level -= step * rate(row);
        }
        let Some(leaving) = leaving else {
            sense[entering] = -sense[entering];
            continue;
        };
        levels[leaving] = if sense[entering] > 0.0 { step } else { upper(entering) - step };
        sense[basis[leaving]] = rate(leaving).signum();
        (basis[leaving], sense[entering]) = (entering, 1.0);

        let pivot = tableau[leaving * width + entering];
        let pivot_row: Vec<f64> = tableau[leaving * width..][..width].iter().map(|entry| entry / pivot).collect();
        for entries in tableau.chunks_exact_mut(width).chain([gain.as_mut_slice()]) {
            let factor = entries[entering];
            for (entry, pivot) in entries.iter_mut().zip(&pivot_row) {
                *entry -= factor * pivot;
            }
        }
        tableau[leaving * width..][..width].copy_from_slice(&pivot_row);
    }

    let mut counts: Vec<f64> = (0..width).map(|column| if sense[column] < 0.0 { upper(column) } else { 0.0 }).collect();
    for (&column, level) in basis.iter().zip(levels) {
        counts[column] = level;
    }
    counts.truncate(items.len());
    let value = items.iter().zip(&counts).map(|(item, count)| item.value * count).sum();
    Relaxed { value, counts, prices: (0..rows).map(|row| (-gain[items.len() + row]).max(0.0) / scale(row)).collect() }
}
