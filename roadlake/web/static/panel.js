// The panel beside the map: the choice of a view, the state of things in words, and the details.

import { choose } from "./address.js";
import { byId, element, fill } from "./page.js";
import { choice } from "./parts.js";

const FLEETS = { car: "Cars", truck: "Trucks", bus: "Buses", bike: "Bicycles" };
// Most answers come sooner, and a note would only flicker.
const PATIENCE_MS = 400;
let slowLoading;
let lastSubject;

export function showTabs(views, current) {
  const tabs = Object.entries(views).map(([name, { title, leavesRoads }]) => {
    const changes = { view: name === "speeds" ? null : name, spot: null, kind: null };
    if (leavesRoads) changes.at = null;
    return choice(title, changes, { ariaPressed: name === current });
  });
  fill(byId("views"), tabs);
}

export function showProfiles({ project, profile }) {
  const select = byId("profile");
  const names = [...new Set([...project.profiles, profile])];
  const options = names.map((value) => element("option", { value }, FLEETS[value]));
  fill(select, options);
  select.hidden = names.length < 2;
  select.value = profile;
  select.onchange = () => choose({ profile: select.value, vehicle: null, event: null, fix: null });
}

export function showPanel({ details, overview, close }, isLoading) {
  const closer = close && choice("×", close, { id: "close", ariaLabel: "Close" });
  const content = [details].flat().filter(Boolean);
  fill(byId("details"), content.length ? [closer, content] : []);
  fill(byId("overview"), overview);
  // On a phone, new details would lie above what has been scrolled to.
  const subject = content[0]?.textContent;
  const staysInSight = getComputedStyle(byId("details")).position === "sticky";
  if (subject && subject !== lastSubject && !staysInSight) byId("panel").scrollTop = 0;
  lastSubject = subject;

  if (isLoading) slowLoading ??= setTimeout(() => (byId("panel").ariaBusy = true), PATIENCE_MS);
  else {
    clearTimeout(slowLoading);
    slowLoading = undefined;
    byId("panel").ariaBusy = false;
  }
}

/** `notes` are the view's own. Failures come first. */
export function showNotes(notes, answers, failedSources) {
  const failed = answers.filter((answer) => answer.error);
  const failures = [...new Set(failed.map(({ error }) => error.message))];
  const mayPass = failed.some(({ error }) => error.mayPass);
  if (!mayPass && failedSources.has("background")) {
    failures.push("The background map cannot be loaded. See http.background in the settings.");
  }
  const lacksRoads = [...failedSources].some((id) => id !== "background");
  if (lacksRoads && !failed.length) failures.push("Some roads could not be loaded.");
  if (failed.some((answer) => answer.value)) failures.push("What you see may be out of date.");
  if (mayPass || lacksRoads) failures.push("The page keeps trying.");
  fill(
    byId("notes"),
    failures.length ? element("p", { className: "failed" }, failures.join(" ")) : null,
    notes.filter(Boolean).map((text) => element("p", {}, text)),
    element("p", { id: "loading" }, "Loading…"),
  );
}
