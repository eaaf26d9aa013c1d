"use strict";

// Zoom and search for the flame graph. It listens on the document, as the graph may come later.
{
  const drawn = new WeakMap();

  // Each box as it was served, in percent of the whole. Callers come before what they call.
  function boxesOf(figure) {
    const measure = (box) => {
      const [x, y, width] = ["x", "y", "width"].map((name) => parseFloat(box.getAttribute(name)));
      return { box, x, y, width };
    };
    if (!drawn.has(figure)) drawn.set(figure, [...figure.querySelectorAll(".box")].map(measure));
    return drawn.get(figure);
  }

  const spans = (outer, inner) => {
    const middle = inner.x + inner.width / 2;
    return outer.y <= inner.y && outer.x < middle && middle < outer.x + outer.width;
  };

  function zoom(target) {
    const boxes = boxesOf(target.closest(".flame"));
    const chosen = boxes.find(({ box }) => box === target);
    for (const each of boxes) {
      const isInside = spans(chosen, each);
      const isCaller = !isInside && spans(each, chosen);
      each.box.classList.toggle("away", !isInside && !isCaller);
      each.box.classList.toggle("caller", isCaller);
      each.box.setAttribute("x", `${isInside ? (100 * (each.x - chosen.x)) / chosen.width : 0}%`);
      each.box.setAttribute("width", `${isInside ? (100 * each.width) / chosen.width : 100}%`);
    }
    search(target.closest(".flame"));
  }

  // The share is of what is in view, and leaves out the callers above a function that is zoomed to.
  function search(figure) {
    const wanted = figure.querySelector("input").value.trim().toLowerCase();
    let share = 0;
    let outermost = null;
    for (const each of boxesOf(figure)) {
      const fits = wanted !== "" && each.box.dataset.name.toLowerCase().includes(wanted);
      each.box.classList.toggle("found", fits);
      if (fits && !each.box.matches(".away, .caller") && !(outermost && spans(outermost, each))) {
        outermost = each;
        share += parseFloat(each.box.getAttribute("width"));
      }
    }
    let said = "not in the graph";
    if (outermost) said = `${share.toFixed(1)}% of ${figure.querySelector(".caller") ? "this view" : "the graph"}`;
    else if (figure.querySelector(".found.caller")) said = "only among the callers";
    else if (figure.querySelector(".found")) said = "not in this view; zoom out to see it";
    figure.querySelector("[data-found]").textContent = wanted && said;
  }

  function reset(figure) {
    figure.querySelector("input").value = "";
    zoom(figure.querySelector(".box"));
  }

  function describe(box) {
    const line = box.closest(".flame").querySelector("[data-pointed]");
    line.textContent = box.querySelector("title").textContent;
  }

  function on(type, selector, act) {
    document.addEventListener(type, (event) => {
      const target = event.target.closest?.(`.flame ${selector}`);
      if (target) act(target, event);
    });
  }

  on("click", ".box", zoom);
  on("keydown", ".box", (box, event) => event.key === "Enter" && zoom(box));
  on("pointerover", ".box", describe);
  on("focusin", ".box", describe);
  on("input", "input", (input) => search(input.closest(".flame")));
  on("click", "button", (button) => reset(button.closest(".flame")));
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") document.querySelectorAll(".flame").forEach(reset);
  });
}
