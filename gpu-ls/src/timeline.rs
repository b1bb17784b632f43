//! The plan as a picture: a row for each GPU, with time running across.

use crate::args::LsArgs;
use crate::plan::{Occupancy, Stretch, stretches, table};
use anyhow::Result;
use console::{Style, measure_text_width};
use gpu_core::cli;
use gpu_core::model::{Host, Index};
use gpu_core::site::Site;
use gpu_core::sys::clock::show_time;
use gpu_core::sys::text::{join, printable};
use gpu_core::sys::user;
use gpu_core::table::{cut, paint};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use std::collections::{BTreeMap, BTreeSet};

const SHORTEST_VIEW: SignedDuration = SignedDuration::from_hours(1);
/// Without `--until`, whatever lies further off is only listed, so that today can still be read.
const LONGEST_VIEW: SignedDuration = SignedDuration::from_hours(24);
/// The minutes between two marks of the axis. The first that leaves room for their labels is taken.
const STEPS: [i64; 14] = [1, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440, 2880, 10080, 40320];
/// The columns that the widest label needs.
const MARK: usize = 11;
const MOST_NOTES: usize = 10;
const IDLE: char = '.';

/// How a use is drawn, and what the legend calls it.
fn look(what: Occupancy, yields: bool) -> (char, &'static str, Style) {
    let style = Style::new();
    match what {
        Occupancy::Claimed if yields => ('~', "yields", style.cyan()),
        Occupancy::Claimed => ('=', "claimed", style.blue()),
        Occupancy::Waiting => ('-', "expected", style.yellow()),
        Occupancy::Busy => ('?', "used unclaimed", style.red()),
        Occupancy::Booked => ('#', "booked", style.magenta()),
        Occupancy::Maintenance => ('x', "on hold", style.dim()),
        Occupancy::Error => ('!', "faulty", style.red()),
    }
}

/// Which time each column stands for.
struct Scale {
    from: Timestamp,
    until: Timestamp,
    columns: usize,
}

impl Scale {
    /// The nearest border between two columns.
    fn column(&self, time: Timestamp) -> usize {
        let whole = self.until.duration_since(self.from).as_secs_f64();
        let part = time.duration_since(self.from).as_secs_f64() / whole;
        (part.clamp(0.0, 1.0) * self.columns as f64).round() as usize
    }
}

/// Prints the picture, or the rows if the flags ask for those.
pub fn print(site: &Site, host: &Host, args: &LsArgs) -> Result<()> {
    if !args.wants_picture() {
        return table(site, host, args)?.finish();
    }
    let width = args.output.width().unwrap_or(80);
    cli::print(&(lines(site, host, args, width)?.join("\n") + "\n"))
}

/// No line is wider than `width`.
pub fn lines(site: &Site, host: &Host, args: &LsArgs, width: usize) -> Result<Vec<String>> {
    let all = stretches(site, host);
    let indices: Vec<Index> = host.gpus.indices().into_iter().collect();
    let margin = indices.iter().map(|it| it.to_string().len()).fold(3, usize::max) + 1;
    let until = match args.horizon()? {
        Some(horizon) => horizon.max(host.now + SignedDuration::from_mins(1)),
        None => end_of_view(&all, host.now),
    };
    let scale = Scale { from: host.now, until, columns: width.saturating_sub(margin).max(MARK) };
    let mut lines = Vec::new();
    if !args.output.no_header {
        lines.push(paint(&format!("{:margin$}{}", "GPU", axis(&scale)), Style::new().bold()));
    }
    let mut legend = BTreeSet::new();
    for index in indices {
        let here = all.iter().filter(|it| it.index() == Some(index) && it.from < Some(until));
        lines.push(format!("{:margin$}{}", index.to_string(), row(here, &scale, &mut legend)));
    }
    if !args.output.no_header {
        let keys = legend.iter().map(|(sign, meaning)| format!("{sign} {meaning}"));
        lines.push(paint(&format!("{:margin$}{}", "", join(keys, "  ")), Style::new().dim()));
    }
    lines.extend(notes(&all, host.now, until));
    Ok(lines.iter().map(|line| cut(line, width)).collect())
}

/// A little after the last thing that is known to happen within the longest view.
fn end_of_view(all: &[Stretch], now: Timestamp) -> Timestamp {
    let times = all.iter().flat_map(|it| [it.from, it.until]).flatten();
    let spans = times.map(|time| time.duration_since(now)).filter(|span| *span <= LONGEST_VIEW);
    now + spans.max().unwrap_or_default().mul_f64(1.15).max(SHORTEST_VIEW)
}

/// Such as `|now      |14:00     |16:00`, with the marks at round times of the local clock.
fn axis(scale: &Scale) -> String {
    let minutes = scale.until.duration_since(scale.from).as_mins().max(1);
    let has_room = |step: &i64| step * scale.columns as i64 / minutes >= MARK as i64;
    let step = 60 * STEPS.into_iter().find(has_room).unwrap_or(minutes);
    let zone = TimeZone::system();
    let local = scale.from.as_second() + i64::from(zone.to_offset(scale.from).seconds());
    let first = scale.from.as_second() + step - local.rem_euclid(step.min(86_400));
    let mut axis = String::from("|now");
    for second in (first..scale.until.as_second()).step_by(step as usize) {
        let Ok(time) = Timestamp::from_second(second) else { break };
        let local = zone.to_datetime(time);
        let format = match step {
            86_400.. => "|%a %b %d",
            _ if local.date() == zone.to_datetime(scale.from).date() => "|%H:%M",
            _ => "|%a %H:%M",
        };
        let (column, label) = (scale.column(time), local.strftime(format).to_string());
        if column > axis.len() && column + label.len() <= scale.columns {
            axis = format!("{axis:column$}{label}");
        }
    }
    axis
}

fn row<'a>(
    stretches: impl Iterator<Item = &'a Stretch>,
    scale: &Scale,
    legend: &mut BTreeSet<(char, &'static str)>,
) -> String {
    let mut cells: Vec<Vec<&Stretch>> = vec![Vec::new(); scale.columns];
    for stretch in stretches {
        let first = scale.column(stretch.from.unwrap_or(scale.from)).min(scale.columns - 1);
        // Even the shortest gets a column.
        let end = stretch.until.map_or(scale.columns, |time| scale.column(time)).max(first + 1);
        cells[first..end].iter_mut().for_each(|cell| cell.push(stretch));
    }
    for cell in &mut cells {
        let foremost = cell.iter().map(|it| it.what).min();
        cell.retain(|it| Some(it.what) == foremost);
    }
    // One user's jobs in a row are one bar, and so are shares while the same users have them.
    let key = |cell: &[&Stretch]| -> BTreeSet<_> {
        cell.iter().map(|it| (it.what, it.user, it.yields)).collect()
    };
    let mut row = String::new();
    let mut drawn = 0;
    for run in cells.chunk_by(|left, right| key(left) == key(right)) {
        drawn += run.len();
        let last = &run[run.len() - 1];
        let Some(first) = last.first() else {
            legend.insert((IDLE, "idle"));
            row += &paint(&IDLE.to_string().repeat(run.len()), Style::new().dim());
            continue;
        };
        let (sign, meaning, style) = look(first.what, last.iter().all(|it| it.yields));
        legend.insert((sign, meaning));
        let until = last.iter().map(|it| it.until.unwrap_or(Timestamp::MAX)).max();
        let end = match until {
            Some(until) if drawn == scale.columns && until == Timestamp::MAX => ">".into(),
            Some(until) if drawn == scale.columns && until > scale.until => {
                format!("{}>", show_time(until))
            }
            Some(until) if scale.column(until) <= drawn => show_time(until),
            _ => String::new(),
        };
        let users: BTreeSet<_> = last.iter().filter_map(|it| it.user).map(user::name).collect();
        row += &paint(&bar(&printable(&join(users, "+")), sign, &end, run.len()), style);
    }
    row
}

/// Such as `|alice=====14:30`. The end is left out where room is short, and then the name is cut.
fn bar(name: &str, sign: char, end: &str, width: usize) -> String {
    if width < 3 {
        return sign.to_string().repeat(width);
    }
    let start = format!("|{}", console::truncate_str(name, width - 2, ""));
    let room = width - measure_text_width(&start);
    let end = match end {
        _ if end.len() < room => end,
        _ if end.ends_with('>') && room > 1 => ">",
        _ => "",
    };
    format!("{start}{}{end}", sign.to_string().repeat(room - end.len()))
}

/// A line for each booking and each waiter, since a bar may be too short to read, or out of view.
fn notes(all: &[Stretch], now: Timestamp, end_of_view: Timestamp) -> Vec<String> {
    let mut by_claim = BTreeMap::<_, Vec<&Stretch>>::new();
    for stretch in all.iter().filter(|it| matches!(it.what, Occupancy::Waiting | Occupancy::Booked))
    {
        let order = (stretch.what == Occupancy::Waiting, stretch.from.unwrap_or(Timestamp::MAX));
        by_claim.entry((order, &stretch.id)).or_default().push(stretch);
    }
    let note = |parts: &Vec<&Stretch>| {
        let Stretch { what, from, until, user, label, .. } = parts[0];
        let indices = join(parts.iter().filter_map(|it| it.index()), ",");
        let gpus = format!("GPU{} {indices}", if parts.len() == 1 { "" } else { "s" });
        let when = |time: Timestamp| {
            if time.as_second() <= now.as_second() { "now".into() } else { show_time(time) }
        };
        let says = match (what, from, until) {
            (Occupancy::Booked, Some(from), Some(until)) => {
                let unseen = if *from >= end_of_view { ", which is out of view" } else { "" };
                format!("has booked {gpus} from {} to {}{unseen}", when(*from), when(*until))
            }
            (_, Some(from), _) => format!("starts by {} on {gpus}", when(*from)),
            (_, None, _) => "waits, and no start can be told".into(),
        };
        let name = label.tag.as_ref().map(|tag| tag.as_str()).or(label.command.as_deref());
        let name = name.map(|name| format!(" ({})", cut(&printable(name), 20))).unwrap_or_default();
        format!("{}{name} {says}", printable(&user.map(user::name).unwrap_or_default()))
    };
    let mut notes: Vec<String> = by_claim.values().take(MOST_NOTES).map(note).collect();
    if by_claim.len() > MOST_NOTES {
        notes.push(format!("and {} more; -o all lists them", by_claim.len() - MOST_NOTES));
    }
    notes
}
