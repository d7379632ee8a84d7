"use strict";
// Users' text reaches the page only through append(), which makes text nodes of strings.
const PAGE_SIZE = 20;
const byId = (id) => document.getElementById(id);
const metric = () => document.querySelector("#metrics :checked").value;
const baseline = JSON.parse(byId("baseline").textContent);
const parsed = new Map();
let found = [];

function make(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function chosenSets() {
  const { langs, set } = byId("set").selectedOptions[0].dataset;
  return [...document.querySelectorAll("script[data-set]")]
    .filter(({ dataset }) => dataset.langs === langs && (!set || dataset.set === set))
    .map((node) => {
      if (!parsed.has(node)) parsed.set(node, JSON.parse(node.textContent));
      return parsed.get(node);
    });
}

function offerSystems() {
  const runs = [...new Set(chosenSets().flatMap((set) => Object.keys(set.outputs)))];
  const system = (run) => run.split("@")[0];
  const choose = (select, fallback) => {
    const wanted = runs.includes(select.value) ? select.value : fallback;
    select.replaceChildren(...runs.map((run) => new Option(run, run)));
    return (select.value = wanted);
  };
  const b = choose(byId("b"), runs.find((run) => system(run) === baseline) ?? runs[0]);
  choose(byId("a"), runs.find((run) => system(run) !== system(b)) ?? runs.at(-1));
}

function search() {
  const [a, b, order] = ["a", "b", "order"].map((id) => byId(id).value);
  const wanted = byId("find").value.toLowerCase();
  const sign = Number(document.querySelector("#metrics :checked").dataset.sign);
  found = [];
  for (const set of chosenSets()) {
    if (![a, b].every((run) => Object.hasOwn(set.outputs, run))) continue;
    const sides = [set.sources, set.references, ...set.more_references, set.outputs[a], set.outputs[b]];
    const [ours, theirs] = [a, b].map((run) => set.scores[run][metric()]);
    set.sources.forEach((_, line) => {
      if (wanted && !sides.some((side) => side[line].toLowerCase().includes(wanted))) return;
      found.push({ set, line, gap: sign * (ours[line] - theirs[line]) });
    });
  }
  const rank = { apart: Math.abs, a: (gap) => gap, b: (gap) => -gap, line: () => 0 }[order];
  found.sort((x, y) => rank(y.gap) - rank(x.gap));
  const count = (lead) => found.filter(({ gap }) => Math.sign(gap) === lead).length.toLocaleString("en");
  const title = document.querySelector("#metrics :checked").parentNode.textContent;
  byId("tally").textContent =
    `Of ${found.length.toLocaleString("en")} sentences, by ${title}: ${a} is ahead on ${count(1)}, ` +
    `${b} on ${count(-1)}, and ${count(0)} are level. Words that only one of them has are marked.`;
  byId("rows").replaceChildren();
  showMore();
}

const segmenter = new Intl.Segmenter(undefined, { granularity: "word" });
const words = (text) => Array.from(segmenter.segment(text), ({ segment }) => segment);

function marked(text, other) {
  const shared = new Set(words(other));
  return words(text).map((word) => (shared.has(word) || !word.trim() ? word : make("mark", {}, word)));
}

function card({ set, line, gap }) {
  // The language picks the font: Japanese and Chinese share characters and draw them differently.
  const [from, to] = set.langs.split("-").map((code) => code.replace("_", "-"));
  const row = (heading, lang, text) =>
    make("tr", {}, make("th", {}, ...heading), make("td", { lang, dir: "auto" }, ...text));
  const output = (run, other, lead) => {
    const className = lead > 0 ? "better" : lead < 0 ? "worse" : "";
    const score = make("b", { className }, set.scores[run][metric()][line].toFixed(1));
    return row([score, run], to, marked(set.outputs[run][line], set.outputs[other][line]));
  };
  const [a, b] = [byId("a").value, byId("b").value];
  const table = make(
    "table",
    { className: "text" },
    make("caption", {}, `${set.test_set}, line ${line + 1}`),
    row(["source"], from, [set.sources[line]]),
    row(["reference"], to, [set.references[line]]),
    ...set.more_references.map((lines, n) => row([`reference ${n + 2}`], to, [lines[line]])),
    output(a, b, gap),
    output(b, a, -gap),
  );
  return make("article", {}, table);
}

function showMore() {
  const shown = byId("rows").childElementCount;
  byId("rows").append(...found.slice(shown, shown + PAGE_SIZE).map(card));
  byId("more").hidden = shown + PAGE_SIZE >= found.length;
}

function showSet() {
  offerSystems();
  search();
}

byId("metrics").addEventListener("change", () => {
  for (const part of document.querySelectorAll("[data-metric]")) part.hidden = part.dataset.metric !== metric();
  search();
});
byId("set").addEventListener("change", showSet);
for (const id of ["a", "b", "order"]) byId(id).addEventListener("change", search);
byId("find").addEventListener("input", search);
byId("more").addEventListener("click", showMore);
showSet();
