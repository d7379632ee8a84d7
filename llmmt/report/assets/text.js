// Searching text, and marking it. Users' text reaches the page only through append(), which makes
// text nodes of strings.
const graphemes = new Intl.Segmenter(undefined, { granularity: "grapheme" });
const words = new Intl.Segmenter(undefined, { granularity: "word" });

function make(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// Removes the differences that a search ignores: case, width, and the style of quotes and dashes.
function fold(text) {
  return text
    .normalize("NFKC")
    .toLowerCase()
    .replace(/ς/g, "σ")
    .replace(/[‘’‚‛ʼ]/g, "'")
    .replace(/[“”„‟]/g, '"')
    .replace(/[‐‒–—−]/g, "-");
}

// A pattern for folded text, or null if the query is blank.
function patternFor(query) {
  const literal = fold(query).trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return literal ? new RegExp(literal.replace(/\s+/g, "\\s+"), "g") : null;
}

// For each position in `text`, whether it is in a match. Folding changes lengths, so the matches
// are mapped back a grapheme at a time.
function hitsIn(text, pattern) {
  const hits = Array(text.length).fill(false);
  if (!pattern) return hits;
  const parts = Array.from(graphemes.segment(text), (part) => ({ ...part, folded: fold(part.segment) }));
  const origins = parts.flatMap((part) => Array(part.folded.length).fill(part));
  for (const match of parts.map((part) => part.folded).join("").matchAll(pattern)) {
    const last = origins[match.index + match[0].length - 1];
    hits.fill(true, origins[match.index].index, last.index + last.segment.length);
  }
  return hits;
}

// For each position in `text`, whether it is in a word that `other` lacks.
function ownWordsIn(text, other) {
  const shared = new Set(Array.from(words.segment(other), ({ segment }) => segment));
  const own = Array(text.length).fill(false);
  for (const { segment, index } of words.segment(text)) {
    if (segment.trim() && !shared.has(segment)) own.fill(true, index, index + segment.length);
  }
  return own;
}

// Cuts `start` to `end` into [flag, start, end] wherever the flags change.
function* stretches(flags, start, end) {
  for (let at = start + 1; at <= end; at++) {
    if (at < end && flags[at] === flags[start]) continue;
    yield [flags[start], start, at];
    start = at;
  }
}

// Nodes for `text`, with the matches highlighted and the words that `other` lacks underlined.
function marked(text, pattern, other = text) {
  const own = ownWordsIn(text, other);
  return [...stretches(hitsIn(text, pattern), 0, text.length)].flatMap(([isHit, from, to]) => {
    const nodes = Array.from(stretches(own, from, to), ([isOwn, start, end]) =>
      isOwn ? make("u", {}, text.slice(start, end)) : text.slice(start, end),
    );
    return isHit ? make("mark", {}, ...nodes) : nodes;
  });
}
