// The view lives in the address, as #SECTION?CONTROL=VALUE&..., so that it can be shared and Back
// returns to it. Every change goes to the address first, and the page is then drawn from there.
const SELECTS = ["along", "set", "fault", "order"].filter(byId);
const PAGE_WIDE = ["metric", "along"];
const links = new Map(all('a[href^="#"]').map((link) => [link, parse(link.hash)]));
let isTyping = false;

function parse(hash) {
  const [section, ...query] = hash.slice(1).split("?");
  return { section, view: Object.fromEntries(new URLSearchParams(query.join("?"))) };
}

function address(section, view) {
  const query = String(new URLSearchParams(Object.entries(view).filter(([, value]) => value)));
  return `#${section}${query && "?"}${query}`;
}

// A value that this report does not have, as in a link to an earlier one, gives way to the default.
function draw() {
  const { view } = parse(location.hash);
  const chosen = (choices, value) => choices.find((choice) => choice.value === value) ?? choices[0];
  chosen(all("#metrics input"), view.metric).checked = true;
  // A direction alone means all its sets, and a direction with one set has no such option.
  const firstOfDirection = [...byId("set").options].find(({ dataset }) => dataset.langs === view.set);
  const wanted = { ...view, set: firstOfDirection?.value ?? view.set };
  for (const id of SELECTS) chosen([...byId(id).options], wanted[id]).selected = true;
  if (!isTyping) byId("find").value = view.find ?? "";
  for (const part of all("[data-metric]")) part.hidden = part.dataset.metric !== metricButton().value;
  for (const part of all("[data-along]")) part.hidden = part.dataset.along !== byId("along").value;
  offerSystems(view.a, view.b);
  listSentences();
  // A link to a section keeps the whole view, and a link to lines keeps only what is page-wide.
  const pageWide = Object.fromEntries(PAGE_WIDE.map((name) => [name, view[name]]));
  for (const [link, own] of links) {
    link.href = address(own.section, own.view.set ? { ...pageWide, ...own.view } : view);
  }
}

// Where the reader has been, the browser restores the scroll position. A new address has no state.
function arrive() {
  isTyping = false;
  draw();
  if (!history.state) byId(parse(location.hash).section)?.scrollIntoView();
  history.replaceState({}, "");
}

// The keystrokes of one search make one step of history.
function record({ target }) {
  let { section, view } = parse(location.hash);
  if (target.closest("#sentences")) {
    section = "sentences";
    for (const id of ["set", "a", "b", "fault", "order", "find"]) view[id] = byId(id).value;
  } else {
    view[target.name || target.id] = target.value;
  }
  const isSearch = target.id === "find";
  history[isSearch && isTyping ? "replaceState" : "pushState"]({}, "", address(section, view));
  isTyping = isSearch;
  draw();
}

function follow(event) {
  if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  const { hash } = event.currentTarget;
  history[hash === location.hash ? "replaceState" : "pushState"](null, "", hash);
  arrive();
}

function saveChart({ currentTarget }) {
  const chart = [...currentTarget.closest("figure").querySelectorAll("svg")].find((x) => x.getClientRects().length);
  const file = new Blob([new XMLSerializer().serializeToString(chart)], { type: "image/svg+xml" });
  const name = chart.getAttribute("aria-label").replace(/[^\p{L}\p{N}+-]+/gu, "_");
  make("a", { href: URL.createObjectURL(file), download: `${name}.svg` }).click();
}

const openedForPrint = [];
addEventListener("beforeprint", () => {
  openedForPrint.push(...all("details:not([open])"));
  for (const details of openedForPrint) details.open = true;
});
addEventListener("afterprint", () => {
  for (const details of openedForPrint.splice(0)) details.open = false;
});
addEventListener("popstate", arrive);
for (const link of links.keys()) link.addEventListener("click", follow);
for (const control of all("select, #metrics input")) control.addEventListener("change", record);
for (const button of all(".save")) button.addEventListener("click", saveChart);
byId("find").addEventListener("input", record);
arrive();
