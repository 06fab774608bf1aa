// Sends each widget's form to the server, and shows what its buttons changed. Nothing is computed here.
"use strict";

const settingsOf = (form) => Object.fromEntries(new FormData(form));

function showSliderValues(form) {
  for (const slider of form.querySelectorAll("input[type=range]")) {
    const label = JSON.parse(slider.dataset.labels)[slider.value];
    slider.setAttribute("aria-valuetext", label);
    slider.parentElement.querySelector(".value").textContent = label;
  }
}

// The address holds each control that is off its default, so that Back, a reload and a shared link keep it.
function saveInAddress(form) {
  const query = new URLSearchParams(location.search);
  for (const input of form.querySelectorAll("input[type=range], input:checked")) {
    const key = `${form.id}.${input.name}`;
    const isSlider = input.type === "range";
    if (isSlider ? input.value === input.defaultValue : input.defaultChecked) query.delete(key);
    else query.set(key, isSlider ? JSON.parse(input.dataset.values)[input.value] : input.value);
  }
  if (`?${query}` !== location.search) history.replaceState(null, "", `?${query}`);
  const other = document.getElementById("language");
  query.set("lang", other.lang);
  other.search = query;
}

function loadFromAddress(form) {
  const query = new URLSearchParams(location.search);
  for (const input of form.querySelectorAll("input")) {
    const value = query.get(`${form.id}.${input.name}`);
    const place = input.type === "range" ? JSON.parse(input.dataset.values).indexOf(value) : -1;
    if (place >= 0) input.value = place;
    else if (input.type === "radio" && input.value === value) input.checked = true;
  }
}

// Radio buttons that are drawn as a matrix. Left alone, every arrow key would go through them in a line.
function followGrid(fieldset) {
  const columns = Number(fieldset.dataset.columns);
  const moves = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };
  fieldset.addEventListener("keydown", (event) => {
    if (!(event.key in moves)) return;
    event.preventDefault();
    const cells = fieldset.form.querySelectorAll(".matrix label").length;
    const now = event.target.value % cells;
    const row = Math.floor(now / columns) + moves[event.key][0];
    const column = (now % columns) + moves[event.key][1];
    if (row < 0 || row * columns >= cells || column < 0 || column >= columns) return;
    const next = fieldset.querySelectorAll("input")[row * columns + column];
    next.focus({ preventScroll: true });
    next.click();
  });
}

// One request at a time: a dragged slider then skips positions instead of queueing redraws.
function connectWidget(form) {
  const view = form.querySelector(".shiny-html-output");
  const buttons = form.querySelectorAll("button");
  const waiting = []; // each has a button's name, or null for "a control moved", and the controls moved since
  let sent = null;

  function sendNext() {
    sent = waiting.shift() ?? null;
    form.setAttribute("aria-busy", sent !== null);
    if (sent) Shiny.setInputValue(form.id, { settings: settingsOf(form), button: sent.button }, { priority: "event" });
    else saveInAddress(form);
  }

  function ask(button) {
    showSliderValues(form);
    if (button || waiting.at(-1)?.button !== null) waiting.push({ button, moved: new Set() });
    if (!sent) sendNext();
  }

  new MutationObserver(() => {
    if (!view.hasChildNodes()) return;
    const { changes = "{}", spent = "[]" } = view.firstElementChild?.dataset ?? {};
    for (const [name, value] of Object.entries(JSON.parse(changes))) {
      if (!sent?.moved.has(name)) form.elements[name].value = value;
    }
    buttons.forEach((button) => button.setAttribute("aria-disabled", JSON.parse(spent).includes(button.value)));
    showSliderValues(form);
    sendNext();
  }).observe(view, { childList: true });

  view.setAttribute("aria-live", "polite");
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", (event) => {
    for (const request of [sent, ...waiting]) request?.moved.add(event.target.name);
    ask(null);
  });
  form.addEventListener("change", () => saveInAddress(form));
  buttons.forEach((button) => button.addEventListener("click", () => ask(button.value)));
  form.querySelectorAll("[data-columns]").forEach(followGrid);
  loadFromAddress(form);
  ask(null);
}

const UNDER_WAY = ["starting", "repairing", "training"].map((state) => `.run[data-state=${state}]`).join();

function connectTraining(panel) {
  let wanted = null; // the run to bring into view once it is drawn
  for (const button of panel.querySelectorAll("button")) {
    button.addEventListener("click", () => {
      const settings = settingsOf(document.getElementById("playground"));
      wanted = button.value === "fix" ? "fixed" : null;
      Shiny.setInputValue("command", { settings, button: button.value }, { priority: "event" });
    });
  }
  new MutationObserver(() => {
    const run = panel.querySelector(UNDER_WAY);
    if (!wanted || !run) return;
    if (run.classList.contains(wanted)) run.scrollIntoView({ block: "nearest" });
    wanted = null;
  }).observe(panel, { childList: true, subtree: true });

  $(document).on("shiny:disconnected", () => {
    document.getElementById("progress").replaceChildren();
    for (const run of panel.querySelectorAll(UNDER_WAY)) {
      run.dataset.state = "interrupted";
      run.querySelector(".state").textContent = panel.dataset.interrupted;
    }
  });
}

Shiny.initializedPromise.then(() => {
  document.querySelectorAll("form.widget").forEach(connectWidget);
  document.querySelectorAll("#training").forEach(connectTraining);
});

$(document).on("shiny:disconnected", () => (document.getElementById("disconnected").hidden = false));
// A page that Back takes from the browser's cache has lost its connection.
addEventListener("pageshow", (event) => event.persisted && location.reload());
