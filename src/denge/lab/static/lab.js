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

// One request at a time: a dragged slider then skips positions instead of queueing redraws.
function connectWidget(form) {
  const view = form.querySelector(".shiny-html-output");
  const waiting = []; // the names of pressed buttons, and null for "a control moved"
  let busy = false;

  function sendNext() {
    busy = waiting.length > 0;
    form.setAttribute("aria-busy", busy);
    if (busy) {
      Shiny.setInputValue(form.id, { settings: settingsOf(form), button: waiting.shift() }, { priority: "event" });
    }
  }

  function ask(button) {
    showSliderValues(form);
    if (button || waiting.length === 0) waiting.push(button);
    if (!busy) sendNext();
  }

  new MutationObserver(() => {
    if (!view.hasChildNodes()) return;
    const changes = JSON.parse(view.firstElementChild?.dataset.changes ?? "{}");
    for (const [name, value] of Object.entries(changes)) form.elements[name].value = value;
    showSliderValues(form);
    sendNext();
  }).observe(view, { childList: true });

  view.setAttribute("aria-live", "polite");
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", () => ask(null));
  form.querySelectorAll("button").forEach((button) => button.addEventListener("click", () => ask(button.value)));
  ask(null);
}

Shiny.initializedPromise.then(() => {
  document.querySelectorAll("form.widget").forEach(connectWidget);
  for (const button of document.querySelectorAll("#training button")) {
    button.addEventListener("click", () => {
      const settings = settingsOf(document.getElementById("playground"));
      Shiny.setInputValue("command", { settings, button: button.value }, { priority: "event" });
    });
  }
});

$(document).on("shiny:disconnected", () => (document.getElementById("disconnected").hidden = false));
