//! The SVG charts.

use std::{ops::Range, path::Path, time::Duration};

use plotters::{
    coord::{Shift, types::RangedCoordf64},
    prelude::*,
};
use tokio::{runtime, task::JoinSet};
use tower::{BoxError, Layer, ServiceExt};
use tower_keel::{AnyError, Jitter, RetryLayer, RetryPolicy};
use tower_keel_sim::{Scenario, Scripted, Second};

use crate::stacks::Stack;

/// Okabe and Ito's palette, which colour-blind readers can tell apart.
const BLUE: RGBColor = RGBColor(0, 114, 178);
const RED: RGBColor = RGBColor(213, 94, 0);
const GREY: RGBColor = RGBColor(120, 120, 120);

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

/// Goodput and load over time, in a panel for each stack.
pub fn overload(path: &Path, seed: u64) -> Result<(), BoxError> {
    const SECONDS: usize = 200;
    let page =
        page(path, (860, 760), "A server at 93% load pauses for 10 s (shaded). Who gets it back?")?;
    // The last stack would look like the one before it.
    for (stack, area) in Stack::ALL.into_iter().take(5).zip(page.split_evenly((5, 1))) {
        let report = stack.run(&Scenario::overload(), seed)?;
        let outcome = report
            .recovery()
            .map_or("never recovers".into(), |time| format!("recovers after {} s", time.as_secs()));
        let mut chart = panel(
            &area,
            &format!("{}: {outcome}", stack.name()),
            0.0..SECONDS as f64,
            0.0..1250.0,
            "per second",
        )?;
        chart
            .draw_series([Rectangle::new([(10.0, 0.0), (20.0, 1250.0)], GREY.mix(0.2).filled())])?;

        let line = |figure: fn(&Second) -> u32| {
            report
                .timeline()
                .iter()
                .take(SECONDS)
                .zip(0..)
                .map(move |(second, at)| (f64::from(at) + 0.5, f64::from(figure(second))))
        };
        chart
            .draw_series(LineSeries::new(line(|second| second.attempts), RED.stroke_width(2)))?
            .label("load: attempts that reach the server")
            .legend(|(x, y)| PathElement::new([(x, y), (x + 18, y)], RED.stroke_width(2)));
        chart
            .draw_series(
                AreaSeries::new(line(|second| second.goodput), 0.0, BLUE.mix(0.25))
                    .border_style(BLUE),
            )?
            .label("goodput: calls that succeed")
            .legend(|(x, y)| Rectangle::new([(x, y - 4), (x + 18, y + 4)], BLUE.mix(0.5).filled()));
        if matches!(stack, Stack::Bare) {
            chart
                .configure_series_labels()
                .position(SeriesLabelPosition::UpperRight)
                .label_font(("sans-serif", 16))
                .draw()?;
        }
    }
    Ok(page.present()?)
}

/// When 50 clients that failed together come back.
pub fn jitter(path: &Path, seed: u64) -> Result<(), BoxError> {
    let page = page(
        path,
        (860, 460),
        "50 clients fail at the same moment, and retry three times. Each dot is a retry.",
    )?;
    for ((name, jitter), area) in
        [("no jitter", Jitter::None), ("full jitter, the default", Jitter::Full)]
            .into_iter()
            .zip(page.split_evenly((2, 1)))
    {
        let retries = retries(RetryPolicy::builder().jitter(jitter).seed(seed).build()?)?;
        let in_50_ms = |start: Duration| {
            retries
                .iter()
                .filter(|(_, at)| (start..start + Duration::from_millis(50)).contains(at))
                .count()
        };
        let peak = retries.iter().map(|&(_, at)| in_50_ms(at)).max().unwrap_or(0);
        let mut chart = panel(
            &area,
            &format!("{name}: up to {peak} retries in 50 ms"),
            0.0..4.0,
            0.0..51.0,
            "client",
        )?;
        chart.draw_series(retries.iter().map(|&(client, at)| {
            Circle::new((at.as_secs_f64(), f64::from(client)), 2, BLUE.filled())
        }))?;
    }
    Ok(page.present()?)
}

/// Each retry's client and time.
fn retries(policy: RetryPolicy) -> Result<Vec<(u32, Duration)>, BoxError> {
    let layer = RetryLayer::new(AnyError).policy(policy);
    let client = |number| {
        let backend = Scripted::failing(usize::MAX);
        let call = layer.layer(backend.clone()).oneshot(());
        async move {
            let _ = call.await;
            backend.arrivals().into_iter().skip(1).map(|at| (number, at)).collect::<Vec<_>>()
        }
    };
    let paused = runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
    Ok(paused
        .block_on(async { (1..=50).map(client).collect::<JoinSet<_>>().join_all().await.concat() }))
}

fn page<'a>(path: &'a Path, size: (u32, u32), title: &str) -> Result<Area<'a>, BoxError> {
    let page = SVGBackend::new(path, size).into_drawing_area();
    page.fill(&WHITE)?;
    Ok(page.margin(8, 4, 4, 4).titled(title, ("sans-serif", 22))?)
}

fn panel<'a, 'b>(
    area: &'a Area<'b>,
    caption: &str,
    seconds: Range<f64>,
    y: Range<f64>,
    y_name: &str,
) -> Result<Chart<'a, 'b>, BoxError> {
    let mut chart = ChartBuilder::on(area)
        .caption(caption, ("sans-serif", 18).into_font().style(FontStyle::Bold))
        .margin(4)
        .margin_right(24)
        .x_label_area_size(20)
        .y_label_area_size(60)
        .build_cartesian_2d(seconds, y)?;
    chart
        .configure_mesh()
        .disable_mesh()
        .axis_style(GREY)
        .label_style(("sans-serif", 15))
        .y_labels(4)
        .y_desc(y_name)
        .x_label_formatter(&|seconds| format!("{seconds} s"))
        .y_label_formatter(&|value| format!("{value}"))
        .draw()?;
    Ok(chart)
}
