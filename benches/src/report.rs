//! The tables at the end of each benchmark, in Markdown.

pub struct Table {
    title: String,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(title: &str, columns: &[&str]) -> Self {
        Self {
            title: title.to_owned(),
            rows: vec![columns.iter().map(|&column| column.to_owned()).collect()],
        }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().collect());
    }

    pub fn print(mut self) {
        let width = |i: usize| self.rows.iter().map(|row| row[i].chars().count()).max();
        let widths: Vec<usize> = (0..self.rows[0].len()).filter_map(width).collect();
        let rule = widths.iter().map(|&width| "-".repeat(width));
        self.rows.insert(1, rule.collect());

        println!("\n{}\n", self.title);
        for row in &self.rows {
            for (cell, width) in row.iter().zip(&widths) {
                print!("| {cell:width$} ");
            }
            println!("|");
        }
    }
}

/// To three significant digits, in the largest unit that fits.
fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value.abs() >= step && unit + 1 < units.len() {
        value /= step;
        unit += 1;
    }
    let decimals = usize::from(value.abs() < 100.0) + usize::from(value.abs() < 10.0);
    format!("{value:.decimals$}{}", units[unit])
}

pub fn duration(nanos: f64) -> String {
    scaled(nanos, 1000.0, &[" ns", " µs", " ms", " s"])
}

pub fn bytes(bytes: f64) -> String {
    scaled(bytes, 1024.0, &[" B", " KiB", " MiB", " GiB"])
}

pub fn times(ratio: f64) -> String {
    scaled(ratio, 1.0, &["×"])
}

/// How much more `value` is than `base`.
pub fn percent(value: f64, base: f64) -> String {
    format!("{:+.2}%", (value / base - 1.0) * 100.0)
}
