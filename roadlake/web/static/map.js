// Draw the whole page from the address and the service's answers, whenever either changes.

import { choose, chosen, dropToken, onChoice } from "./address.js";
import { ask, onAnswer, takeAsked, tryAgain } from "./answers.js";
import { showCalendar } from "./calendar.js";
import { cameraOf } from "./camera.js";
import { openCanvas } from "./canvas.js";
import { clockOf } from "./clock.js";
import { byId, fill } from "./page.js";
import { showNotes, showPanel, showProfiles, showTabs } from "./panel.js";
import { setUpSearch, showSearch } from "./search.js";
import { BACKGROUND, backgroundTiles } from "./styles.js";
import { showTimebar } from "./timebar.js";
import { changes } from "./views/changes.js";
import { coverage } from "./views/coverage.js";
import { errors } from "./views/errors.js";
import { route } from "./views/route.js";
import { speeds } from "./views/speeds.js";
import { vehicle } from "./views/vehicle.js";

// A view has a `title`, and `draw` gives what it shows: `sources`, `layers`, `bounds`, `notes`,
// `details`, `overview`, the changes that `close` the details, and what a click does as `pick`.
const VIEWS = { speeds, route, vehicle, errors, changes, coverage };
const POLL_MS = 5000;

let polls = 0;
let shown = {};
let background;
let isDue = false;
let canvas;
let follow;

function redraw() {
  if (isDue || !canvas) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    draw();
  });
}

function askState() {
  const query = { profile: chosen.profile };
  return ask("state", "map/state", query, { version: polls, patience: 20_000 });
}

function contextOf({ value: project, error }) {
  const { profile } = project;
  const clock = clockOf(project.timezone ?? "UTC");
  const time = chosen.time ?? project.latest ?? project.now;
  return { project, profile, clock, time, day: clock.dayAround(time), isCutOff: Boolean(error) };
}

function draw() {
  const name = Object.hasOwn(VIEWS, chosen.view) ? chosen.view : "speeds";
  const [view, state] = [VIEWS[name], askState()];
  const project = state.value;
  byId("map").ariaBusy = true;
  // That is of another profile.
  if (project && state.isLoading) return;
  const hasTime = Boolean(view.hasTime && project?.map);
  byId("timebar").hidden = !hasTime;
  showTabs(VIEWS, name);
  shown = {};
  if (project) {
    const context = contextOf(state);
    if (hasTime) {
      const { day, profile } = context;
      const options = { version: project.version };
      context.activity = ask(`day ${day.since}`, "map/day", { ...day, profile }, options).value;
      showTimebar(context);
      showCalendar(context, redraw);
    }
    shown = project.map || view.needsNoMap ? view.draw(context) : { notes: [project.problem] };
    showProfiles(context);
    showSearch(context);
    follow({ ...shown, leavesRoads: view.leavesRoads }, project);
    showMap(project);
  }
  const answers = takeAsked();
  const isLoading = answers.some((answer) => answer.isLoading);
  showPanel(shown, isLoading);
  showNotes(shown.notes ?? [], answers, canvas.failed);
  byId("map").ariaBusy = isLoading || !canvas.isIdle();
}

function showMap(project) {
  // The browser lets the page reach only the host that the settings named when it was loaded.
  background ??= JSON.stringify(project.background);
  if (background !== JSON.stringify(project.background)) return location.reload();
  const { sources = {}, layers = [] } = shown;
  if (!project.background) return canvas.show(sources, layers);
  const behind = { background: backgroundTiles(project.background) };
  canvas.show({ ...behind, ...sources }, [BACKGROUND, ...layers]);
}

function poll() {
  polls += 1;
  tryAgain();
  if (!askState().error) canvas.tryAgain();
  redraw();
}

async function start() {
  askState();
  canvas = await openCanvas({ onPick: (click) => shown.pick?.(click), onChange: redraw });
  follow = cameraOf(canvas.map);
  addEventListener("click", ({ target }) => {
    const changes = target.closest("[data-choose]")?.dataset.choose;
    if (changes) choose(JSON.parse(changes));
  });
  addEventListener("keydown", ({ key }) => {
    if (key === "Escape" && shown.close && !byId("calendar").open) choose(shown.close);
  });
  setUpSearch(redraw);
  onChoice(redraw);
  onAnswer(redraw);
  setInterval(() => document.hidden || poll(), POLL_MS);
  document.addEventListener("visibilitychange", () => document.hidden || poll());
  redraw();
}

dropToken();
start().catch((error) => {
  fill(byId("notes"), "The map cannot be drawn. It needs a browser with WebGL turned on.");
  throw error;
});
