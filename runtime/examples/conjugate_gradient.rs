//! Solves the Poisson equation on a square grid by conjugate gradients, with the rows divided
//! among the ranks, and checks the answer against that of a single rank.
//!
//! Its dot products are exact sums, so the two agree bit for bit, as does every residual.
//!
//! `scoll run -n 4 target/release/examples/conjugate_gradient`

use std::ops::Range;

use scoll_runtime::{Result, Team};

/// Points along each side, not counting the boundary, where the solution is zero.
const SIDE: usize = 96;
const TOLERANCE: f64 = 1e-10;

struct Solution {
    /// The whole grid, row by row.
    grid: Vec<f64>,
    residuals: Vec<f64>,
}

/// The grid points of `rank`, which are whole rows.
fn points_of(rank: usize, size: usize) -> Range<usize> {
    rank * SIDE / size * SIDE..(rank + 1) * SIDE / size * SIDE
}

fn position(point: usize) -> [f64; 2] {
    [point % SIDE, point / SIDE].map(|index| (index + 1) as f64 / (SIDE + 1) as f64)
}

/// The right-hand side, scaled by the square of the grid's spacing.
fn load(point: usize) -> f64 {
    let [x, y] = position(point);
    (6.0 * x * y * (1.0 - y) + 2.0 * x * (1.0 - x * x)) / ((SIDE + 1) * (SIDE + 1)) as f64
}

/// The five-point stencil, for which each rank needs one row from either neighbour.
fn laplacian(team: &Team, values: &[f64]) -> Result<Vec<f64>> {
    let (mut above, mut below) = ([0.0; SIDE], [0.0; SIDE]);
    team.scope(|scope| {
        if team.rank() > 0 {
            scope.receive(&mut above, team.rank() - 1, 0)?;
            scope.send(&values[..SIDE], team.rank() - 1, 0)?;
        }
        if team.rank() + 1 < team.size() {
            scope.receive(&mut below, team.rank() + 1, 0)?;
            scope.send(&values[values.len() - SIDE..], team.rank() + 1, 0)?;
        }
        Ok(())
    })?;
    let padded = [&above, values, &below].concat();
    let stencil = |at: usize| {
        let left = if at.is_multiple_of(SIDE) { 0.0 } else { padded[at - 1] };
        let right = if (at + 1).is_multiple_of(SIDE) { 0.0 } else { padded[at + 1] };
        4.0 * padded[at] - left - right - padded[at - SIDE] - padded[at + SIDE]
    };
    Ok((SIDE..SIDE + values.len()).map(stencil).collect())
}

fn dot(team: &Team, a: &[f64], b: &[f64]) -> Result<f64> {
    Ok(team.exact_sum(a.iter().zip(b).map(|(a, b)| a * b))?.value())
}

fn solve(team: &Team) -> Result<Solution> {
    let blocks = Vec::from_iter((0..team.size()).map(|rank| points_of(rank, team.size())));
    let own = blocks[team.rank()].clone();
    let mut grid = vec![0.0; SIDE * SIDE];
    let mut residual = Vec::from_iter(own.clone().map(load));
    let mut direction = residual.clone();
    let mut squared = dot(team, &residual, &residual)?;
    let mut residuals = vec![squared.sqrt()];
    while squared.sqrt() > TOLERANCE * residuals[0] {
        let image = laplacian(team, &direction)?;
        let step = squared / dot(team, &direction, &image)?;
        grid[own.clone()]
            .iter_mut()
            .zip(&direction)
            .for_each(|(value, along)| *value += step * along);
        residual.iter_mut().zip(&image).for_each(|(value, along)| *value -= step * along);
        let next = dot(team, &residual, &residual)?;
        direction
            .iter_mut()
            .zip(&residual)
            .for_each(|(along, value)| *along = value + next / squared * *along);
        squared = next;
        residuals.push(squared.sqrt());
    }
    team.allgatherv(&mut grid, &blocks)?;
    Ok(Solution { grid, residuals })
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let world = scoll_runtime::init()?;
    if world.size() > SIDE {
        return Err(format!("each rank needs a row: use at most {SIDE}").into());
    }
    let together = solve(&world)?;
    let Some(first) = world.strided(0, 1, 1)? else { return Ok(()) };
    let alone = solve(&first)?;
    if together.grid != alone.grid || together.residuals != alone.residuals {
        return Err("the answer differs from that of one rank".into());
    }
    let iterations = together.residuals.len() - 1;
    println!(
        "{} ranks, {iterations} iterations, residual {:e}",
        world.size(),
        together.residuals[iterations]
    );
    println!("the answer and every residual equal those of one rank, bit for bit");
    Ok(())
}

#[test]
fn one_to_nine_ranks_find_the_true_solution_with_the_same_residuals() -> Result<()> {
    let alone = scoll_runtime::threads(1, |world| solve(&world))?.remove(0);
    // The stencil is exact for this cubic, whose negative Laplacian is the load.
    let truth = |[x, y]: [f64; 2]| x * (1.0 - x * x) * y * (1.0 - y);
    assert!(
        alone
            .grid
            .iter()
            .enumerate()
            .all(|(point, value)| (value - truth(position(point))).abs() < 1e-10)
    );
    for size in 2..=9 {
        for solution in scoll_runtime::threads(size, |world| solve(&world))? {
            assert!(
                solution.residuals == alone.residuals && solution.grid == alone.grid,
                "{size} ranks"
            );
        }
    }
    Ok(())
}
