//! A plan as a picture that needs no other program or file: streams, nodes with their patterns, and printed rows.

use std::fmt::{self, Display, Formatter};

use itertools::Itertools;
use unicode_width::UnicodeWidthStr;

use super::layers::{self, Point, Size};
use super::{Figure, Kernel, Output, Plan, Purpose};

/// The advance of one column of the monospaced font, rounded up.
const COLUMN: usize = 8;
const LINE: usize = 18;
const PADDING: usize = 8;

const STYLE: &str = "text{font:13px monospace;fill:#1c2430;text-anchor:middle;white-space:pre}\
.title{font-weight:bold}.note{fill:#5a6472}\
rect,ellipse{stroke:#5a6472;fill:#fff}.stream{fill:#dcecfb}.table{fill:#e9e1f7}.node{fill:#f3f4f6}.rows{fill:#ddf3e1}\
.event{fill:#fff3d1}.operator{fill:none}.page{stroke:none}path{fill:none;stroke:#5a6472;stroke-width:1.3}\
marker path{fill:#5a6472;stroke:none}";

const ARROW_TIP: &str = concat!(
    r#"<marker id="tip" markerWidth="7" markerHeight="6" refX="7" refY="3" orient="auto">"#,
    r#"<path d="M0 0L7 3L0 6z"/></marker>"#
);

/// A box of the picture.
struct Card<'a> {
    class: &'static str,
    title: &'a str,
    note: Option<String>,
    figure: Option<&'a Figure>,
}

/// `text` as the content of an element. What XML cannot hold is spelt out.
fn escaped(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn printable(text: &str) -> String {
    let is_hidden = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
    text.chars().map(|c| if is_hidden(c) { c.escape_debug().to_string() } else { c.into() }).collect()
}

fn width(text: &str) -> usize {
    COLUMN * printable(text).width()
}

/// Writes `text` on the line whose top has its middle at `at`.
fn write_text(f: &mut Formatter<'_>, class: &str, text: &str, (x, y): Point) -> fmt::Result {
    writeln!(f, r#"<text class="{class}" x="{x}" y="{}">{}</text>"#, y + LINE - 5, escaped(text))
}

fn write_box(f: &mut Formatter<'_>, class: &str, (x, y): Point, (width, height): Size, radius: usize) -> fmt::Result {
    writeln!(f, r#"<rect class="{class}" x="{x}" y="{y}" width="{width}" height="{height}" rx="{radius}"/>"#)
}

impl Figure {
    fn size(&self) -> Size {
        if self.is_event {
            return (width(&self.text) + 3 * PADDING, LINE + PADDING);
        }
        let (across, tallest) = self.operands_size();
        (across.max(width(&self.text)) + 2 * PADDING, LINE + tallest + PADDING)
    }

    fn operands_size(&self) -> Size {
        let (across, tallest) =
            self.operands.iter().map(Self::size).fold((0, 0), |all, one| (all.0 + one.0 + PADDING, all.1.max(one.1)));
        (across.saturating_sub(PADDING), tallest)
    }

    /// Draws it with the middle of its top at `(x, y)`.
    fn draw(&self, f: &mut Formatter<'_>, (x, y): Point) -> fmt::Result {
        let size = self.size();
        if self.is_event {
            let (rx, ry) = (size.0 / 2, size.1 / 2);
            writeln!(f, r#"<ellipse class="event" cx="{x}" cy="{}" rx="{rx}" ry="{ry}"/>"#, y + ry)?;
            return write_text(f, "alias", &self.text, (x, y + PADDING / 2));
        }
        write_box(f, "operator", (x - size.0 / 2, y), size, 0)?;
        write_text(f, "title", &self.text, (x, y))?;
        let (across, tallest) = self.operands_size();
        let mut left = x - across / 2;
        self.operands.iter().try_for_each(|operand| {
            let (width, height) = operand.size();
            left += width + PADDING;
            operand.draw(f, (left - PADDING - width / 2, y + LINE + (tallest - height) / 2))
        })
    }
}

impl Card<'_> {
    fn size(&self) -> Size {
        let (across, down) = self.figure.map_or((0, 0), |figure| (figure.size().0, figure.size().1 + PADDING / 2));
        let widest = across.max(width(self.title)).max(self.note.as_deref().map_or(0, width));
        (widest + 3 * PADDING, LINE * (1 + usize::from(self.note.is_some())) + down + 2 * PADDING)
    }

    fn draw(&self, f: &mut Formatter<'_>, (x, y): Point) -> fmt::Result {
        let size = self.size();
        let (middle, top) = (x + size.0 / 2, y + PADDING);
        write_box(f, self.class, (x, y), size, if self.class == "node" { 3 } else { LINE - 2 })?;
        write_text(f, "title", self.title, (middle, top))?;
        self.note.iter().try_for_each(|note| write_text(f, "note", note, (middle, top + LINE)))?;
        self.figure.iter().try_for_each(|figure| figure.draw(f, (middle, top + 2 * LINE + PADDING / 2)))
    }
}

impl Plan {
    /// The plan as an SVG document. Like its text, this depends on nothing but the program.
    pub fn svg(&self) -> impl Display + '_ {
        fmt::from_fn(|f| {
            let (cards, arrows) = self.cards();
            let layout = layers::arrange(&cards.iter().map(Card::size).collect_vec(), &arrows);
            let (width, height) = layout.size;
            let size = format!(r#"width="{width}" height="{height}" viewBox="0 0 {width} {height}""#);
            writeln!(f, r#"<svg xmlns="http://www.w3.org/2000/svg" {size}>"#)?;
            writeln!(f, "<style>{STYLE}</style>\n{ARROW_TIP}")?;
            write_box(f, "page", (0, 0), layout.size, 0)?;
            for points in &layout.routes {
                let curve = |(&(x0, y0), &(x, y)): (&Point, &Point)| format!("C{0} {y0} {0} {y} {x} {y}", (x0 + x) / 2);
                let curves = points.iter().tuple_windows().map(curve).join("");
                writeln!(f, r#"<path d="M{} {}{curves}" marker-end="url(#tip)"/>"#, points[0].0, points[0].1)?;
            }
            cards.iter().zip(layout.corners).try_for_each(|(card, corner)| card.draw(f, corner))?;
            writeln!(f, "</svg>")
        })
    }

    /// The boxes, and the arrows between them.
    fn cards(&self) -> (Vec<Card<'_>>, Vec<(usize, usize)>) {
        let (mut cards, mut arrows, mut card_of) = (Vec::new(), Vec::new(), vec![None; self.streams.len()]);
        for (id, stream) in self.streams.iter().enumerate().filter(|(_, stream)| !stream.readers.is_empty()) {
            let note =
                stream.ticks.as_ref().map(|ticks| format!("every {}", crate::time::format_duration(ticks.period)));
            card_of[id] = Some(cards.len());
            cards.push(Card {
                class: if stream.is_table() { "table" } else { "stream" },
                title: &stream.name,
                note,
                figure: None,
            });
        }
        for node in &self.nodes {
            let (own, feeds) = (cards.len(), node.feeds.iter().map(|&feed| &self.feeds[feed]));
            let (job, figure) = match &node.kernel {
                Kernel::Join(join) => ("", self.queries[join.statement as usize].figure.as_ref()),
                Kernel::Reactor(_) => ("Esper; ", None),
                Kernel::Suppress(suppress) if suppress.purpose == Purpose::Throttle => ("THROTTLE; ", None),
                Kernel::Suppress(_) => ("drops repeats; ", None),
                Kernel::Enrich(_) => ("look-up; ", None),
                Kernel::Meter(_) => ("checks RATE; ", None),
            };
            let routes = feeds.clone().map(|feed| feed.route.label()).unique().join(", ");
            let note = format!("{job}stage {}, {routes}", node.stage + 1);
            cards.push(Card { class: "node", title: &node.name, note: Some(note), figure });
            arrows.extend(feeds.filter_map(|feed| Some((card_of[feed.stream]?, own))));
            for output in &node.outputs {
                match output {
                    Output::Insert(insert) => arrows.extend(card_of[insert.stream].map(|stream| (own, stream))),
                    Output::Print(query) => {
                        arrows.push((own, cards.len()));
                        cards.push(Card {
                            class: "rows",
                            title: &self.queries[*query].name,
                            note: Some("rows".into()),
                            figure: None,
                        });
                    }
                }
            }
        }
        (cards, arrows.into_iter().unique().collect())
    }
}
