//! The SVG chart.

use std::path::Path;

use plotters::prelude::*;
use tower::BoxError;

/// Okabe and Ito's palette, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 4] =
    [RGBColor(213, 94, 0), RGBColor(120, 120, 120), RGBColor(230, 159, 0), RGBColor(0, 114, 178)];

/// Each line is a name, and the goodput at each load.
pub fn draw(path: &Path, lines: &[(String, Vec<(f64, f64)>)]) -> Result<(), BoxError> {
    let page = SVGBackend::new(path, (860, 420)).into_drawing_area();
    page.fill(&WHITE)?;
    let most_load = lines.iter().flat_map(|it| &it.1).map(|it| it.0).fold(1.0, f64::max);
    let mut chart = ChartBuilder::on(&page)
        .caption("Calls take 20 ms of one core, and callers leave after 1 s", ("sans-serif", 22))
        .margin(14)
        .x_label_area_size(46)
        .y_label_area_size(60)
        .build_cartesian_2d(0.0..most_load * 1.02, 0.0..108.0)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style(("sans-serif", 16))
        .y_label_formatter(&|share| format!("{share:.0}%"))
        .x_desc("offered load, as a multiple of the capacity")
        .y_desc("goodput: answers in time")
        .draw()?;
    for ((name, points), colour) in lines.iter().zip(COLOURS) {
        let style = colour.filled().stroke_width(2);
        chart
            .draw_series(LineSeries::new(points.iter().copied(), style).point_size(3))?
            .label(name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    legend
        .position(SeriesLabelPosition::MiddleRight)
        .background_style(WHITE)
        .label_font(("sans-serif", 18))
        .draw()?;
    Ok(page.present()?)
}
