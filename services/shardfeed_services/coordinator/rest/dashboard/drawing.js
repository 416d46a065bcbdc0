// Elements, numbers and charts. Strings only ever become text nodes, so names and data cannot turn into markup.

const SPAN_SECONDS = 300;
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export const short = (number) => compact.format(number);
export const whole = (number) => Math.round(number).toLocaleString("en");
export const percent = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
export const plural = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

export function size(bytes) {
  const power = Math.min(5, Math.floor(Math.log10(Math.max(1, bytes)) / 3));
  return `${(bytes / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB", "PB"][power]}`;
}

export function age(seconds) {
  if (seconds < 60) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  return seconds < 3600 ? `${Math.floor(seconds / 60)} min` : `${Math.floor(seconds / 3600)} h`;
}

// make("td.number", "12") is <td class="number">12</td>. Children that are null or false are left out.
export function make(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.flat().filter((child) => child !== null && child !== false));
  return element;
}

export const titled = (element, title) => Object.assign(element, { title });

export function meter(share, tone) {
  const fill = make(`i.${tone}`);
  fill.style.width = `${100 * Math.min(1, share)}%`;
  return make("span.meter", fill);
}

// A heading that starts with ">" is that of a column of numbers.
export function table(headings, rows) {
  const cell = (tag, content, column) => make(headings[column].startsWith(">") ? `${tag}.number` : tag, content);
  const head = make("tr", headings.map((heading, column) => cell("th", heading.replace(">", ""), column)));
  const body = rows.map((row) => make("tr", row.map((content, column) => cell("td", content, column))));
  return make("div.scroll", make("table", make("thead", head), make("tbody", body)));
}

function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

// Points are [seconds ago, samples a second], oldest first.
export function plot(points) {
  const span = Math.min(SPAN_SECONDS, Math.ceil(Math.max(1, points[0][0]) / 30) * 30);
  const peak = Math.max(1, ...points.map(([, rate]) => rate));
  const unit = 10 ** Math.floor(Math.log10(peak)) / 2;
  const top = (Math.floor(peak / unit) + 1) * unit;
  const x = (ago) => 100 - (100 * ago) / span;
  const line = points.map(([ago, rate]) => `${x(ago)},${100 - (100 * rate) / top}`).join(" ");
  const svg = shape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": "Samples a second" });
  svg.append(
    shape("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" }),
    shape("polygon", { class: "area", points: `${x(points[0][0])},100 ${line} ${x(points.at(-1)[0])},100` }),
    shape("polyline", { class: "line", points: line }),
  );
  return make(
    "figure.plot",
    make("figcaption", "Samples a second"),
    make("div.scale", [top, top / 2, 0].map((value) => make("span", short(value)))),
    svg,
    make("div.ends", make("span", `${span < 120 ? `${span} s` : `${span / 60} min`} ago`), make("span", "now")),
  );
}

export function histogram(bars) {
  const top = Math.max(...bars.map((bar) => bar.count));
  const columns = bars.map((bar) => {
    const fill = make("i");
    fill.style.height = `${(100 * bar.count) / top}%`;
    return titled(make("span", fill), `${bar.label}: ${whole(bar.count)}`);
  });
  const few = bars.length <= 10;
  const labels = few ? bars.map((bar) => bar.label) : [bars[0].label.split(" to ")[0], bars.at(-1).label.split(" to ").at(-1)];
  return make("div.histogram", make("div.bars", columns), make(few ? "div.ends.each" : "div.ends", labels.map((text) => make("span", text))));
}
