// Signing in, keeping the page current, and what each control does.

import { Refusal, ask, pause, reason, token } from "./api.js";
import { refreshClients } from "./clients.js";
import { drawDetails, drawTotals } from "./details.js";
import { closeDialog } from "./dialog.js";
import { byId, html, onSubmit, show } from "./dom.js";
import { drawExplanation } from "./explanation.js";
import { refreshLag } from "./lag.js";
import { drawMap } from "./map.js";
import { Overlay } from "./overlay.js";
import { Question } from "./question.js";
import { clearWatch, stopWatching, watch } from "./watch.js";
import { clock } from "./words.js";

const LATE_MILLISECONDS = 5000;
const STAKE_REST_MILLISECONDS = 2000;
/** Only the panel that is shown asks its questions. */
const PANELS = { overview: refreshOverview, clients: refreshClients, lag: refreshLag };

const overlay = new Overlay();
const stake = new Question("at-stake", draw, STAKE_REST_MILLISECONDS);
const view = { here: null, selected: "", routes: null, explanation: null, stake };
let isAdmin = false;
let answeredAt = null;
/** What the open explanation answers, and of which overlay. */
let question = null;

function draw() {
  if (!isAdmin || panel() !== "overview" || !overlay.brokers.size) return;
  drawTotals(overlay);
  drawMap(overlay, view);
  drawDetails(overlay, view);
}

/** The one that the address names, so that a link and the Back button work. */
function panel() {
  const name = location.hash.slice(1);
  return isAdmin && Object.hasOwn(PANELS, name) ? name : "overview";
}

function showPanel() {
  byId("main").dataset.panel = panel();
  for (const link of byId("panels").children) {
    link.ariaCurrent = link.hash === `#${panel()}` ? "page" : null;
  }
  for (const name of ["clients", "lag"]) byId(`${name}-panel`).hidden = name !== panel();
  return isAdmin && PANELS[panel()](overlay);
}

/** Poll until the broker asks for a token. */
async function keepCurrent() {
  for (;;) {
    const late = setTimeout(() => showOutage("the broker is slow to answer"), LATE_MILLISECONDS);
    try {
      if (!document.hidden || !answeredAt) await refresh();
    } catch (error) {
      if (error instanceof Refusal && error.status === 401) return askForToken(error.message);
      showOutage(reason(error));
    } finally {
      clearTimeout(late);
    }
    await pause();
  }
}

async function refresh() {
  // A reload of the broker's file may change a user's rights at any time.
  const session = await ask("session");
  if (session.admin) overlay.take(await ask("status"));
  answeredAt = Date.now();
  showSession(session);
  showOutage(null);
  await showPanel();
}

function refreshOverview() {
  showOrigins();
  if (question && question.overlay !== overlay.fingerprint) explain(question);
  return fetchDetails();
}

function showSession({ cluster, broker, user, admin }) {
  view.here = broker;
  isAdmin = admin;
  byId("panels").hidden = !admin;
  document.title = `${cluster} · Contrada`;
  show(byId("where"), `${cluster}, seen from ${broker}`);
  show(byId("user"), user);
  byId("sign-out").hidden = !user;
  byId("sign-in").hidden = true;
  byId("main").hidden = false;
  byId("main").classList.toggle("limited", !admin);
}

function showOrigins() {
  const others = [...overlay.brokers.keys()].filter((name) => name !== view.here);
  const options = others.map((name) => html("option", { value: name }, name));
  show(byId("origins"), options);
  byId("origin").placeholder = view.here;
}

function showOutage(why) {
  const since = answeredAt ? `. The page shows how things stood at ${clock(answeredAt)}` : "";
  show(byId("outage"), why && `Not live: ${why}${since}. Trying again…`);
  byId("outage").hidden = !why;
  byId("main").classList.toggle("stale", Boolean(why));
  byId("health").className = why ? "bad" : "good";
  show(byId("health"), why ? "not live" : "live");
  if (why) overlay.freeze();
  draw();
}

function askForToken(refusal) {
  show(byId("sign-in-error"), token.get() && refusal);
  token.forget();
  clearWatch();
  closeDialog();
  [answeredAt, question, isAdmin] = [null, null, false];
  for (const id of ["where", "health", "user"]) show(byId(id));
  for (const id of ["main", "panels", "outage", "sign-out"]) byId(id).hidden = true;
  byId("sign-in").hidden = false;
  byId("token").focus();
}

async function fetchDetails() {
  if (overlay.brokers.get(view.selected)?.retiring) stake.renew({ broker: view.selected });
  const link = overlay.links.get(view.selected);
  if (!link) return;
  const [one, other] = link.ends;
  // The next poll says what is wrong.
  const routes = await ask("link", JSON.stringify({ one, other })).catch(() => null);
  if (view.selected !== link.key) return;
  view.routes = routes;
  draw();
}

function select(key) {
  Object.assign(view, { selected: key === view.selected ? "" : key, routes: null });
  draw();
  byId("details").scrollTop = 0;
  // The button that was pressed may have gone with the panel that held it.
  if (document.activeElement === document.body) byId("details").focus();
  fetchDetails();
}

async function explain(asked) {
  const mine = (question = asked && { ...asked, overlay: overlay.fingerprint });
  let [explanation, failure] = [null, null];
  try {
    if (asked) explanation = await ask(`explain?${new URLSearchParams(asked.scope)}`, asked.event);
  } catch (error) {
    failure = reason(error);
  }
  if (question !== mine) return;
  view.explanation = explanation;
  byId("clear").hidden = !asked;
  show(byId("explain-error"), failure);
  drawExplanation(explanation, asked?.scope.client);
  draw();
}

function explainTyped() {
  const scope = { origin: byId("origin").value.trim(), client: byId("client").value.trim() };
  return explain({ event: byId("event").value, scope });
}

function explainWatched(event, origin) {
  byId("event").value = event;
  byId("origin").value = origin;
  byId("explain").scrollIntoView({ block: "nearest" });
  return explainTyped();
}

onSubmit("sign-in", () => {
  token.set(byId("token").value.trim());
  // A fresh page keeps nothing of what another user saw.
  location.reload();
});
onSubmit("watch-form", () => watch(byId("filter").value));
onSubmit("explain-form", explainTyped);
byId("view").addEventListener("click", () => watch(byId("filter").value, true));
byId("stop").addEventListener("click", stopWatching);
byId("clear").addEventListener("click", () => explain(null));
byId("sign-out").addEventListener("click", () => {
  token.forget();
  location.reload();
});
byId("event").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey) return;
  event.preventDefault();
  byId("explain-form").requestSubmit();
});
byId("map").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" && event.key !== " ") return;
  event.preventDefault();
  select(event.target.dataset.select ?? "");
});
document.addEventListener("keydown", (event) => event.key === "Escape" && select(""));
document.addEventListener("click", ({ target }) => {
  if (!(target instanceof Element)) return;
  /** @type {HTMLElement | null} */
  const control = target.closest("[data-select], [data-explain]");
  const chosen = control?.dataset;
  if (chosen?.explain) explainWatched(chosen.explain, chosen.origin);
  else if (chosen) select(chosen.select);
});
addEventListener("hashchange", showPanel);
new ResizeObserver(draw).observe(byId("map-frame"), { box: "border-box" });

clearWatch();
drawExplanation(null);
keepCurrent();
