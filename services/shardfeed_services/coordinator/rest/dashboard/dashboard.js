// Logs in, polls the coordinator and keeps the page current.

import { make } from "./drawing.js";
import * as panels from "./panels.js";

const POLL_MILLISECONDS = 2000;
const RETRY_PREVIEW_MILLISECONDS = 30000;
const element = (id) => document.getElementById(id);
const previews = new Map(); // by dataset id
let status = null;
let previewing = false;

function setToken(token, refusal = "") {
  if (token) sessionStorage.setItem("token", token);
  else sessionStorage.removeItem("token");
  status = null;
  previews.clear();
  for (const id of ["headline", "jobs", "workers", "datasets"]) element(id).replaceChildren();
  element("refusal").textContent = refusal;
  element("link").textContent = "";
  element("login").hidden = Boolean(token);
  element("logout").hidden = !token;
  document.querySelector("main").hidden = true;
  refresh();
}

// The fragment never reaches a server, and is taken out of the address bar and the history at once.
function logInFromAddress() {
  const given = location.hash.match(/^#token=(.+)/)?.[1];
  if (given) history.replaceState(null, "", location.pathname);
  setToken(given ? decodeURIComponent(given) : sessionStorage.getItem("token"));
}

async function get(path, seconds) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(path, { headers: { Authorization: `Bearer ${token}` }, signal: AbortSignal.timeout(1000 * seconds) });
  const body = await response.json();
  if (token !== sessionStorage.getItem("token")) throw new Error("logged out");
  if (response.status === 401) setToken(null, "That token was refused.");
  if (!response.ok) throw new Error(body.detail);
  return body;
}

// Only what has changed is replaced, so that selected text and tooltips last.
function show(id, children, otherwise = "") {
  const parent = element(id);
  const wanted = children.length ? children : [make("p.card.quiet", otherwise)];
  wanted.forEach((child, at) => {
    const old = parent.children[at];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.children.length > wanted.length) parent.lastElementChild.remove();
}

function draw() {
  if (!status) return;
  const more = (count, path) => (count > 0 ? [make("p.quiet", `${count} more are listed at ${path}.`)] : []);
  const datasets = status.datasets.map((dataset) => panels.dataset(dataset, previews.get(dataset.id)));
  const workers = status.workers.length ? [panels.workers(status)] : [];
  show("headline", [panels.headline(status)]);
  show("jobs", status.jobs.map((job) => panels.job(job, status)), "No jobs yet.");
  show("workers", [...workers, ...more(status.worker_count - status.workers.length, "/v1/workers")], "No workers yet.");
  show("datasets", [...datasets, ...more(status.dataset_count - datasets.length, "/v1/datasets")], "Add one with shardfeed register PATH.");
  document.querySelector("main").hidden = false;
}

// One at a time: the workers have trainers to serve.
async function loadPreviews() {
  if (previewing) return;
  previewing = true;
  for (const { id, name, unreadable_shards } of status.datasets) {
    if (!status || previews.has(id) || unreadable_shards) continue;
    try {
      previews.set(id, await get(`v1/datasets/${encodeURIComponent(name)}/preview`, 60));
    } catch (error) {
      previews.set(id, error);
      setTimeout(() => previews.delete(id), RETRY_PREVIEW_MILLISECONDS);
    }
    draw();
  }
  previewing = false;
}

async function refresh() {
  if (!sessionStorage.getItem("token") || document.hidden) return;
  let trouble = "";
  try {
    status = await get("v1/status", 10);
  } catch (error) {
    trouble = `The coordinator cannot answer: ${error.message}`;
  }
  if (!sessionStorage.getItem("token")) return;
  element("link").textContent = trouble || "Live";
  document.body.classList.toggle("stale", Boolean(trouble));
  if (trouble) return;
  draw();
  loadPreviews();
}

async function poll() {
  try {
    await refresh();
  } finally {
    setTimeout(poll, POLL_MILLISECONDS);
  }
}

element("login").addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(element("token").value.trim());
  element("login").reset();
});
element("logout").addEventListener("click", () => setToken(null));
addEventListener("hashchange", logInFromAddress);
logInFromAddress();
setTimeout(poll, POLL_MILLISECONDS);
