//! `scoll topo`: draws a tree.

use std::io::{BufWriter, Write};

use anyhow::Result;
use scoll_runtime::scoll::topo::{Node, Shape};

/// Shows a tree shape as text, DOT or SVG.
#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The shape
    #[arg(value_enum, ignore_case = true)]
    shape: Name,
    /// The number of ranks
    #[arg(short = 'n', long, default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..=65536))]
    ranks: u32,
    /// The root; that of in-order-binary is always the last rank
    #[arg(long, default_value_t = 0)]
    root: usize,
    /// The fanout of kary, the radix of knomial, or the number of chains
    #[arg(long, visible_alias = "radix", default_value_t = 2)]
    fanout: usize,
    /// What to write to the standard output
    #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Text)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Name {
    #[value(alias = "k-ary")]
    Kary,
    Binomial,
    #[value(alias = "in_order_binomial")]
    InOrderBinomial,
    #[value(alias = "k-nomial")]
    Knomial,
    #[value(alias = "chains")]
    Chain,
    #[value(alias = "in_order_binary")]
    InOrderBinary,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// Each rank's dump
    Text,
    /// For Graphviz
    Dot,
    Svg,
}

pub(crate) fn main(&Arguments { shape, ranks, root, fanout, format }: &Arguments) -> Result<()> {
    let shape = match shape {
        Name::Kary => Shape::Kary { fanout },
        Name::Binomial => Shape::Binomial,
        Name::InOrderBinomial => Shape::InOrderBinomial,
        Name::Knomial => Shape::Knomial { radix: fanout },
        Name::Chain => Shape::Chains { fanout },
        Name::InOrderBinary => Shape::InOrderBinary,
    };
    let nodes: Vec<_> = (0..ranks as usize)
        .map(|rank| Node::new(shape, ranks as usize, rank, root))
        .collect::<Result<_, _>>()?;
    let out = &mut BufWriter::new(std::io::stdout().lock());
    match format {
        Format::Text => nodes.iter().try_for_each(|node| writeln!(out, "{node}"))?,
        Format::Dot => dot(&nodes, out)?,
        Format::Svg => svg(&nodes, out)?,
    }
    Ok(out.flush()?)
}

fn edges(nodes: &[Node]) -> impl Iterator<Item = (usize, usize)> {
    nodes
        .iter()
        .enumerate()
        .flat_map(|(rank, node)| node.children().map(move |child| (rank, child)))
}

fn dot(nodes: &[Node], out: &mut impl Write) -> std::io::Result<()> {
    writeln!(
        out,
        "digraph tree {{\n  ordering=out;\n  node [shape=circle];\n  {};",
        nodes[0].root()
    )?;
    edges(nodes).try_for_each(|(parent, child)| writeln!(out, "  {parent} -> {child};"))?;
    writeln!(out, "}}")
}

/// Each rank's column and row: leaves side by side, and a parent over the middle of its children.
fn lay_out(nodes: &[Node]) -> Vec<(f64, f64)> {
    let (mut places, mut order, mut open) =
        (vec![(0.0, 0.0); nodes.len()], Vec::new(), vec![nodes[0].root()]);
    let mut leaves = 0.0;
    while let Some(rank) = open.pop() {
        places[rank] = (leaves, nodes[rank].parent().map_or(0.0, |parent| places[parent].1 + 1.0));
        leaves += f64::from(nodes[rank].children().len() == 0);
        open.extend(nodes[rank].children().rev());
        order.push(rank);
    }
    for rank in order.into_iter().rev() {
        if let (Some(first), Some(last)) =
            (nodes[rank].children().next(), nodes[rank].children().last())
        {
            places[rank].0 = (places[first].0 + places[last].0) / 2.0;
        }
    }
    places
}

fn svg(nodes: &[Node], out: &mut impl Write) -> std::io::Result<()> {
    let radius = 10.0 + 3.0 * f64::from(nodes.len().ilog10() + 1);
    let (column, row) = (2.6 * radius, 4.0 * radius);
    let places = Vec::from_iter(
        lay_out(nodes).into_iter().map(|(x, y)| ((x + 0.5) * column, (y + 0.5) * row)),
    );
    let (width, height) = places.iter().fold((0.0, 0.0), |(w, h), &(x, y)| {
        (f64::max(w, x + column / 2.0), f64::max(h, y + row / 2.0))
    });
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0}" height="{height:.0}" font-family="sans-serif" font-size="12" text-anchor="middle">"#
    )?;
    writeln!(out, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
    for ((x1, y1), (x2, y2)) in edges(nodes).map(|(parent, child)| (places[parent], places[child]))
    {
        writeln!(
            out,
            r#"<line x1="{x1:.1}" y1="{y1:.1}" x2="{x2:.1}" y2="{y2:.1}" stroke="gray"/>"#
        )?;
    }
    for (rank, (x, y)) in places.into_iter().enumerate() {
        let fill = if rank == nodes[0].root() { "gold" } else { "aliceblue" };
        writeln!(
            out,
            r#"<circle cx="{x:.1}" cy="{y:.1}" r="{radius}" fill="{fill}" stroke="black"/>"#
        )?;
        writeln!(out, r#"<text x="{x:.1}" y="{:.1}">{rank}</text>"#, y + 4.0)?;
    }
    writeln!(out, "</svg>")
}
