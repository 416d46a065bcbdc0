// Turns /v1/status and a dataset's preview into elements.

import { age, histogram, make, meter, percent, plot, plural, short, size, table, titled, whole } from "./drawing.js";

const WAITING_SHARE = 0.05; // as for the headline
const RANK_ROWS = 4;
const WORKER_TONES = { live: "good", drained: "waiting", left: "idle", lost: "broken" };

const badge = (text, tone) => make(`span.badge.${tone}`, text);
const figure = (value, label) => make("div.figure", make("b", value), make("span", label));
const waitTone = (share) => (share < WAITING_SHARE ? "good" : "waiting");
const total = (items, value) => items.reduce((sum, item) => sum + value(item), 0);

export function headline(status) {
  const { level, text, advice } = status.headline;
  const running = status.jobs.filter((job) => job.running);
  const up = status.workers.filter((worker) => ["live", "drained"].includes(worker.state));
  return make(
    `div.card.banner.${level}`,
    make("div.words", make("h2", text), make("p", advice)),
    figure(short(total(running, (job) => job.samples_per_second)), "samples/s"),
    figure(whole(running.length), running.length === 1 ? "job running" : "jobs running"),
    figure(`${up.length}/${status.workers.length}`, "workers up"),
  );
}

function rankRow(rank) {
  const running = rank.state === "running";
  return [
    `${rank.rank}`,
    make("span.share", meter(rank.wait_share, waitTone(rank.wait_share)), percent(rank.wait_share)),
    running ? rank.bottleneck || "starting" : badge(rank.state, rank.state === "silent" ? "broken" : "idle"),
    whole(rank.samples_per_second),
    `${rank.epoch} / ${whole(rank.step)}`,
  ];
}

function ranks(job) {
  const worst = job.ranks.toSorted((a, b) => b.wait_share - a.wait_share).slice(0, RANK_ROWS);
  const rows = table(["Rank", "Waiting", "Limit", ">Samples/s", ">Epoch / step"], worst.map(rankRow));
  const squares = job.ranks.map((rank) =>
    titled(
      make(`i.${rank.state === "running" ? waitTone(rank.wait_share) : "idle"}`),
      `Rank ${rank.rank}: waits ${percent(rank.wait_share)}, ${rank.state}`,
    ),
  );
  return make("div", rows, job.ranks.length > RANK_ROWS && make("div.squares", squares));
}

export function job(job, status) {
  const names = job.datasets.map((id) => status.datasets.find((it) => it.id === id)?.name).filter(Boolean);
  const facts = [names.join(", "), plural(job.world_size, "rank"), `seed ${job.seed}`, `${short(job.delivered)} samples`];
  const points = status.throughput[job.name] ?? [];
  return make(
    "article.card.job",
    make(
      "div.title",
      make("h3", job.name),
      job.running ? badge("running", "good") : badge("ended", "idle"),
      job.failovers > 0 && badge(plural(job.failovers, "failover"), "waiting"),
      job.bad > 0 && badge(plural(job.bad, "bad sample"), "broken"),
      make("span.quiet", facts.filter(Boolean).join(" · ")),
      make(
        "span.share.progress",
        `Epoch ${job.epoch}, step ${whole(job.step)}${job.steps ? ` of ${whole(job.steps)}` : ""}`,
        job.steps !== null && meter(job.step / job.steps, "accent"),
      ),
    ),
    job.conflict !== null && make("p.fault", job.conflict),
    job.running && make("div.halves", plot([...points, [0, job.samples_per_second]]), ranks(job)),
  );
}

function workerRow({ id, state, address, heartbeat_age_seconds, shards, stats }) {
  const images = stats.cache_hits + stats.cache_misses;
  const held = Object.entries(shards);
  return [
    make("b", id),
    badge(state, WORKER_TONES[state]),
    make("span.quiet", address),
    `${age(heartbeat_age_seconds)} ago`,
    titled(make("span", whole(total(held, ([, count]) => count))), held.map(([name, count]) => `${name}: ${count}`).join("\n")),
    short(stats.samples),
    size(stats.bytes),
    images ? percent(stats.cache_hits / images) : "–",
    whole(stats.bad_samples),
  ];
}

export function workers(status) {
  const headings = ["Worker", "State", "Address", ">Heartbeat", ">Shards", ">Samples", ">Sent", ">Cache hits", ">Bad"];
  return make("div.card", table(headings, status.workers.map(workerRow)));
}

function fieldRow(field) {
  const dimensions = field.shape?.length ? `[${field.shape.map((side) => (side < 0 ? "?" : side)).join(" × ")}]` : "";
  const classes = field.class_count ? `, ${whole(field.class_count)} classes` : "";
  return [make("b", field.name), `${field.dtype ?? field.kind}${dimensions}${classes}`, size(field.bytes)];
}

function fieldPreview(field) {
  const pictures = field.thumbnails.map((src) => Object.assign(make("img"), { src, alt: `A sample of ${field.name}` }));
  const parts = [
    field.error !== null && make("p.fault", field.error),
    pictures.length > 0 && make("div.thumbnails", pictures),
    field.histogram.length > 0 && histogram(field.histogram),
    field.texts.length > 0 && make("ul.texts", field.texts.slice(0, 4).map((text) => make("li", text))),
  ].filter(Boolean);
  return parts.length > 0 && make("figure", make("figcaption", field.measure ? `${field.name}: ${field.measure}` : field.name), parts);
}

// `preview` is the REST API's, or an Error, or undefined while it loads.
export function dataset(dataset, preview) {
  const facts = [plural(dataset.count, "sample"), size(dataset.bytes), dataset.formats.join(", "), plural(dataset.shards, "shard")];
  const shown = preview?.fields?.map(fieldPreview) ?? make("p.quiet", preview?.message ?? "No preview yet.");
  return make(
    "article.card.dataset",
    make(
      "div.title",
      make("h3", dataset.name),
      badge(`version ${dataset.version}`, "idle"),
      dataset.unreadable_shards > 0 && badge(`${plural(dataset.unreadable_shards, "shard")} unreadable`, "broken"),
      make("span.quiet", facts.join(" · ")),
      titled(make("code.path", dataset.paths.join(", ")), dataset.paths.join("\n")),
    ),
    dataset.conflicts.map((line) => make("p.fault", line)),
    dataset.notes.map((line) => make("p.quiet", line)),
    make("div.schema", table(["Field", "Type", ">Size"], dataset.fields.map(fieldRow)), make("div.previews", shown)),
  );
}
