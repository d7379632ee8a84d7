// The list of sentences. It is drawn from the controls, which view.js sets from the address.
const PAGE_SIZE = 20;
const byId = (id) => document.getElementById(id);
const all = (selector) => [...document.querySelectorAll(selector)];
const count = (number) => number.toLocaleString("en");
const chosenText = (id) => byId(id).selectedOptions[0].text;
const metricButton = () => document.querySelector("#metrics :checked");
const { baseline, labels } = JSON.parse(byId("settings").textContent);
const parsed = new Map();
let found = [];

function chosenSets() {
  const { langs, set } = byId("set").selectedOptions[0].dataset;
  return all("script[data-set]")
    .filter(({ dataset }) => dataset.langs === langs && (!set || dataset.set === set))
    .map((node) => {
      if (!parsed.has(node)) parsed.set(node, JSON.parse(node.textContent));
      return parsed.get(node);
    });
}

const hasRun = (set, run) => Object.hasOwn(set.outputs, run);

// Fills A and B with the runs of the chosen sets. By default B is the baseline, and A another system.
function offerSystems(wantedA, wantedB) {
  const runs = [...new Set(chosenSets().flatMap((set) => Object.keys(set.outputs)))];
  const system = (run) => run?.split("@")[0];
  const besides = (other) => runs.filter((run) => system(run) !== system(other));
  const rivals = besides(wantedA);
  const b = runs.includes(wantedB)
    ? wantedB
    : (rivals.find((run) => system(run) === baseline) ?? rivals[0] ?? runs[0]);
  const a = runs.includes(wantedA) ? wantedA : (besides(b)[0] ?? runs.at(-1));
  for (const [id, chosen] of [["a", a], ["b", b]]) {
    byId(id).replaceChildren(...runs.map((run) => new Option(run, run, false, run === chosen)));
  }
}

// The indices of a run's lines that have `fault`, which may be "any".
function faultyLines(set, run, fault) {
  const names = Object.keys(set.faults[run]).filter((name) => name === fault || (fault === "any" && name !== "truncated"));
  return new Set(names.flatMap((name) => set.faults[run][name]));
}

const squeezedLength = (text) => text.replace(/\s/g, "").length;

function listSentences() {
  const [a, b, order, fault] = ["a", "b", "order", "fault"].map((id) => byId(id).value);
  const pattern = patternFor(byId("find").value);
  const { value: metric, dataset } = metricButton();
  found = [];
  for (const set of chosenSets().filter((set) => hasRun(set, a))) {
    const runs = b !== a && hasRun(set, b) ? [a, b] : [a];
    const sides = [set.sources, set.references, ...set.more_references, ...runs.map((run) => set.outputs[run])];
    for (const line of fault ? faultyLines(set, a, fault) : set.sources.keys()) {
      if (pattern && !sides.some((side) => fold(side[line]).search(pattern) >= 0)) continue;
      const [merit, rival] = runs.map((run) => dataset.sign * set.scores[run][metric][line]);
      found.push({ set, line, runs, merit, gap: merit - (rival ?? merit) });
    }
  }
  const rank = {
    apart: ({ gap }) => Math.abs(gap),
    a: ({ gap }) => gap,
    b: ({ gap }) => -gap,
    worst: ({ merit }) => -merit,
    length: ({ set, line }) => Math.abs(squeezedLength(set.outputs[a][line]) - squeezedLength(set.references[line])),
    line: () => 0,
  }[order];
  const sets = chosenSets();
  for (const row of found) row.rank = rank(row);
  found.sort((x, y) => y.rank - x.rank || sets.indexOf(x.set) - sets.indexOf(y.set) || x.line - y.line);
  byId("tally").textContent = tally(a, b);
  byId("rows").replaceChildren();
  showMore();
}

// Names every choice in words, since the controls are not printed.
function tally(a, b) {
  const [fault, query] = [byId("fault").value, byId("find").value.trim()];
  const conditions = [
    ...(fault ? [`where ${a} ${fault === "any" ? "has a fault" : `is marked “${labels[fault]}”`}`] : []),
    ...(query ? [`with “${query}”`] : []),
  ];
  const sentences = `${count(found.length)} sentence${found.length === 1 ? "" : "s"}`;
  const chosen = `${[`${sentences} of ${chosenText("set")}`, ...conditions].join(", ")}.`;
  const compared = found.filter(({ runs }) => runs.length > 1);
  if (!compared.length) return chosen;
  const ahead = (lead) => count(compared.filter(({ gap }) => Math.sign(gap) === lead).length);
  return (
    `${chosen} Scored by ${metricButton().parentNode.textContent}, ${a} is ahead on ${ahead(1)}, ${b} on ` +
    `${ahead(-1)}, and they tie on ${ahead(0)}. Words that only one of them has are underlined.`
  );
}

function card({ set, line, runs, gap }) {
  // The language picks the font: Japanese and Chinese share characters and draw them differently.
  const [from, to] = set.langs.split("-").map((code) => code.replace("_", "-"));
  const pattern = patternFor(byId("find").value);
  const row = (heading, lang, text, other) =>
    make("tr", {}, make("th", {}, ...heading), make("td", { lang, dir: "auto" }, ...marked(text, pattern, other)));
  const output = (run, place) => {
    const lead = place ? -gap : gap;
    const className = lead > 0 ? "better" : lead < 0 ? "worse" : "";
    const score = make("b", { className }, set.scores[run][metricButton().value][line].toFixed(1));
    const faults = Object.keys(set.faults[run]).filter((fault) => set.faults[run][fault].includes(line));
    const badges = faults.map((fault) => make("span", { className: "fault" }, labels[fault]));
    const heading = make("div", {}, make("span", {}, run), ...badges, score);
    return row([heading], to, set.outputs[run][line], set.outputs[runs.at(place - 1)][line]);
  };
  const table = make(
    "table",
    { className: "text" },
    make("caption", {}, `${set.test_set}, line ${set.line_numbers[line]}`),
    row(["source"], from, set.sources[line]),
    ...(set.references[line] ? [row(["reference"], to, set.references[line])] : []),
    ...set.more_references.map((lines, n) => row([`reference ${n + 2}`], to, lines[line])),
    ...runs.map(output),
  );
  return make("article", {}, table);
}

function showMore() {
  const before = byId("rows").childElementCount;
  byId("rows").append(...found.slice(before, before + PAGE_SIZE).map(card));
  const shown = byId("rows").childElementCount;
  byId("more").hidden = byId("shown").hidden = shown === found.length;
  byId("shown").textContent = `The first ${count(shown)} of ${count(found.length)}, starting with ${chosenText("order")}.`;
}

byId("more").addEventListener("click", showMore);
