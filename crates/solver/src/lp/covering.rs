//! Minimises `cost · x` subject to `A x ≥ b` and `x ≥ 0`, by the revised simplex method with a dense inverse.

const TOLERANCE: f64 = 1e-9;
const SMALLEST_PIVOT: f64 = 1e-7;

struct Column {
    cost: f64,
    entries: Vec<(usize, f64)>,
    /// Divides the reduced cost, so that long columns do not always win.
    norm: f64,
}

pub struct Covering {
    rows: usize,
    /// A surplus column for each row, then a fallback column for each row, then the caller's.
    columns: Vec<Column>,
    basis: Vec<usize>,
    /// Column-major, so that both a pivot and the product with a sparse column run over contiguous memory.
    inverse: Vec<f64>,
    levels: Vec<f64>,
    duals: Vec<f64>,
}

impl Covering {
    /// Each row is its right-hand side, and the cost of covering one unit of it with no column at all.
    pub fn new(rows: &[(f64, f64)]) -> Self {
        let size = rows.len();
        let unit = |row, cost, entry| Column { cost, entries: vec![(row, entry)], norm: 1.0 };
        let surplus = (0..size).map(|row| unit(row, 0.0, -1.0));
        let columns = surplus.chain(rows.iter().enumerate().map(|(row, &(_, cost))| unit(row, cost, 1.0))).collect();
        let (basis, levels, duals) = Default::default();
        let mut lp = Self { rows: size, columns, basis, inverse: vec![0.0; size * size], levels, duals };
        for (row, &(need, cost)) in rows.iter().enumerate() {
            let short = need > 0.0;
            lp.basis.push(if short { size + row } else { row });
            lp.inverse[row * size + row] = if short { 1.0 } else { -1.0 };
            // A different nudge for each row breaks the ties on which the method could cycle.
            lp.levels.push(need.abs() + 1e-7 * (1.0 + (row * 37 % 101) as f64 / 101.0));
            lp.duals.push(if short { cost } else { 0.0 });
        }
        lp
    }

    pub fn add_column(&mut self, cost: f64, entries: Vec<(usize, f64)>) {
        let norm = entries.iter().map(|(_, entry)| entry * entry).sum::<f64>().sqrt().max(TOLERANCE);
        self.columns.push(Column { cost, entries, norm });
    }

    /// Pivots until optimal, or `most` times. Either way the solution is feasible.
    pub fn optimize(&mut self, most: usize) {
        let mut direction = vec![0.0; self.rows];
        for _ in 0..most {
            let Some((entering, reduced)) = self.entering() else { return };
            direction.fill(0.0);
            for &(row, entry) in &self.columns[entering].entries {
                let column = &self.inverse[row * self.rows..][..self.rows];
                for (sum, inverse) in direction.iter_mut().zip(column) {
                    *sum += entry * inverse;
                }
            }
            let blocking = (0..self.rows).filter(|&row| direction[row] > SMALLEST_PIVOT);
            let step_of = |row: usize| self.levels[row] / direction[row];
            let Some(leaving) = blocking.min_by(|&a, &b| step_of(a).total_cmp(&step_of(b))) else { return };

            let step = step_of(leaving);
            for (level, rate) in self.levels.iter_mut().zip(&direction) {
                *level = (*level - step * rate).max(0.0);
            }
            self.levels[leaving] = step;
            for (column, dual) in self.inverse.chunks_exact_mut(self.rows).zip(&mut self.duals) {
                let factor = column[leaving] / direction[leaving];
                if factor != 0.0 {
                    for (entry, rate) in column.iter_mut().zip(&direction) {
                        *entry -= factor * rate;
                    }
                    column[leaving] = factor;
                    *dual += reduced * factor;
                }
            }
            self.basis[leaving] = entering;
        }
    }

    fn entering(&self) -> Option<(usize, f64)> {
        let (mut best, mut steepest) = (None, -TOLERANCE);
        for (index, column) in self.columns.iter().enumerate() {
            let reduced = column.cost - column.entries.iter().map(|&(row, entry)| entry * self.duals[row]).sum::<f64>();
            if reduced < steepest * column.norm {
                (best, steepest) = (Some((index, reduced)), reduced / column.norm);
            }
        }
        best
    }

    /// What one more unit of each row would cost.
    pub fn duals(&self) -> Vec<f64> {
        self.duals.iter().map(|dual| dual.max(0.0)).collect()
    }

    pub fn objective(&self) -> f64 {
        self.basis.iter().zip(&self.levels).map(|(&column, level)| self.columns[column].cost * level).sum()
    }

    /// The caller's columns that are in use, by the order in which they were added, with their levels.
    pub fn solution(&self) -> impl Iterator<Item = (usize, f64)> {
        let used = self.basis.iter().zip(&self.levels).filter(|(_, level)| **level > 1e-5);
        used.filter_map(|(&column, &level)| Some((column.checked_sub(2 * self.rows)?, level)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_optimum_and_its_duals_and_resumes_with_a_new_column() {
        // min 2a + 3b with a + b ≥ 4 and a + 3b ≥ 6: a = 3, b = 1.
        let mut lp = Covering::new(&[(4.0, 100.0), (6.0, 100.0)]);
        lp.add_column(2.0, vec![(0, 1.0), (1, 1.0)]);
        lp.add_column(3.0, vec![(0, 1.0), (1, 3.0)]);
        lp.optimize(100);
        assert!((lp.objective() - 9.0).abs() < 1e-5);
        assert!((lp.duals()[0] - 1.5).abs() < 1e-9 && (lp.duals()[1] - 0.5).abs() < 1e-9);

        lp.add_column(4.0, vec![(0, 2.0), (1, 3.0)]);
        lp.optimize(100);
        assert!((lp.objective() - 8.0).abs() < 1e-5);
    }
}
