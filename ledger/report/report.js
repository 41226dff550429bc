// The page is whole without this script. It only shows, hides, copies and marks what is there, and never parses text
// as markup. The address says what is open and `history.state` has the rest, so Back and reload give the same view.
"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const numbers = (text) => (text ? text.split(" ").map(Number) : []);
const remember = (changes) => history.replaceState({ ...history.state, ...changes }, "");

function element(name, properties, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children);
  return made;
}

// Marking words

const escaped = (word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
const patternOf = (words) => (words?.trim() ? new RegExp(words.trim().split(/\s+/).map(escaped).join("\\s+"), "giu") : null);

// The text of an element with its nodes and where each starts, leaving out what it quotes of other records.
function textOf(root) {
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_ALL, (node) =>
    node.matches?.(".cited, dt, h5, summary") ? NodeFilter.FILTER_REJECT : NodeFilter.FILTER_ACCEPT,
  );
  const nodes = [];
  let text = "";
  for (let node; (node = walker.nextNode()); ) {
    if (node.nodeType === Node.TEXT_NODE) nodes.push([node, text.length]);
    text += node.data ?? (node.matches("div, p, li, dd, td") ? " " : "");
  }
  return { text, nodes };
}

function mark(root, pattern) {
  const { text, nodes } = textOf(root);
  for (const { index, 0: found } of [...text.matchAll(pattern)].slice(0, 200).reverse()) {
    for (const [node, start] of nodes.filter(([node, start]) => start < index + found.length && start + node.length > index)) {
      const range = new Range();
      range.setStart(node, Math.max(0, index - start));
      range.setEnd(node, Math.min(node.length, index + found.length - start));
      range.surroundContents(element("mark"));
    }
  }
  return root.querySelector("mark");
}

// The graph and the cards of one run

const MOST_TURNS = 200;
const LONG_TURN = 1200;

class Board {
  constructor(run) {
    this.graph = run.querySelector(".graph");
    this.panel = run.querySelector(".cards");
    this.status = run.querySelector(".lit");
    this.rows = all(".row", run);
    this.nodes = all(".graph .node", run);
    this.lines = all(".line", run);
    this.cards = all(".card", run);
    this.rows.forEach((row) => (row.tabIndex = -1));
    const focus = this.rows.findIndex((row) => row.matches(".focus"));
    const decision = this.rows.findLastIndex((row) => row.dataset.kind === "decision");
    this.first = [focus, decision, 0].find((row) => row >= 0);
  }

  isSet = (row) => this.rows[row].dataset.kind === "set";

  // The rows that `start` reaches by the links in `field`, in the order of the links, going on from those that `passes`.
  reach(start, field, passes) {
    const found = new Set();
    for (const waiting = [start]; waiting.length; ) {
      const row = waiting.pop();
      if (!found.has(row) && (row === start || passes(row))) waiting.push(...numbers(this.rows[row].dataset[field]).reverse());
      found.add(row);
    }
    return found;
  }

  select(chosen) {
    if (chosen === this.chosen) return;
    this.rows[this.chosen]?.setAttribute("tabindex", -1);
    this.cards[this.chosen]?.classList.remove("chosen");
    this.chosen = chosen;
    this.rows[chosen].tabIndex = 0;
    this.cards[chosen].classList.add("chosen");
    const grounds = this.reach(chosen, "rests", () => true);
    const bound = this.isSet(chosen) ? new Set() : this.reach(chosen, "binds", this.isSet);
    const role = (row) => (row === chosen ? "chosen" : bound.has(row) ? "direct" : grounds.has(row) ? "indirect" : "");
    const light = (each, value) => (each.dataset.lit ?? "") === value || (each.dataset.lit = value);
    this.rows.forEach((each, row) => light(each, role(row)));
    this.nodes.forEach((each, row) => light(each, role(row)));
    for (const line of this.lines) {
      const [earlier, later] = numbers(line.dataset.rows);
      light(line, later === chosen && bound.has(earlier) ? "direct" : grounds.has(later) ? "indirect" : "");
    }
    const [evidence, others] = [bound, grounds].map((rows) => [...rows].filter((row) => row !== chosen && !this.isSet(row)));
    const beyond = [...grounds].some((row) => "beyond" in this.rows[row].dataset);
    this.status.textContent = this.describe(evidence.length, others.length - evidence.length, beyond);
    if ("turn" in this.rows[chosen].dataset) this.converse(others.sort((a, b) => a - b), "The conversation before it");
    else this.converse(evidence);
    this.panel.scrollTop = 0;
    this.reveal();
  }

  describe(direct, more, beyond) {
    const row = this.rows[this.chosen];
    let rests = `rests on ${more ? plural(more, "record") : "no record"}`;
    if (direct) rests = `bound ${plural(direct, "record")} as evidence${more ? `, and rests on ${plural(more, "other")}` : ""}`;
    else if (row.dataset.kind === "decision" && !beyond) rests = `bound no evidence, and ${rests}`;
    const limit = beyond ? " here. Some links lead to records that this graph does not have" : "";
    return `The chosen ${row.querySelector(".kind").textContent} ${rests}${limit}.`;
  }

  // Put the evidence itself on the card. In the file, each call's copy of its context would take quadratic room.
  // With a heading the texts are more than the bound evidence, so they stand above its list and not in its place.
  converse(evidence, heading) {
    this.conversation?.remove();
    const list = this.cards[this.chosen].querySelector(heading ? "h5:has(+ ol.cited)" : ".bound");
    if (!list || !evidence.length) return;
    const turns = evidence.slice(-MOST_TURNS).map((row) => {
      const card = this.cards[row];
      let text = card.querySelector(".text").cloneNode(true);
      if (text.textContent.length > LONG_TURN) {
        text = element("details", {}, element("summary", {}, this.rows[row].querySelector(".gist").lastChild.cloneNode(true)), text);
      }
      const what = element("a", { href: `#${card.id}` }, card.querySelector(".what").cloneNode(true));
      return element("li", {}, what, " ", ...all("h4 .flag", card).map((flag) => flag.cloneNode(true)), text);
    });
    const earlier = evidence.length - turns.length;
    const note = earlier ? [element("p", { className: "muted" }, `${plural(earlier, "earlier record")} are lit in the graph.`)] : [];
    this.conversation = element("div", { className: "cited conversation" }, ...note, element("ol", {}, ...turns));
    if (heading) this.conversation.prepend(element("h5", {}, heading));
    list.before(this.conversation);
  }

  // Rows have one height, so this needs no layout of the strips that are out of sight.
  reveal() {
    const row = this.rows[this.chosen];
    const folded = row.closest("details");
    if (folded) folded.open = true;
    const names = this.graph.querySelector(".lanes")?.offsetHeight ?? 0;
    const height = parseFloat(getComputedStyle(this.graph).getPropertyValue("--row"));
    const top = this.chosen * height + (folded ? height : 0);
    const visible = this.graph.clientHeight - names;
    if (top < this.graph.scrollTop || top + height > this.graph.scrollTop + visible) this.graph.scrollTop = top - visible / 2;
  }
}

const boards = new Map();

function boardOf(view) {
  if (!boards.has(view) && view.querySelector(".row")) boards.set(view, new Board(view));
  return boards.get(view);
}

// Going to a place

// Show what the address names. Return where to scroll and what to focus on arriving there.
function route() {
  const target = byId(location.hash.slice(1));
  const view = target?.closest(".view") ?? all(".view")[history.state?.view ?? 0];
  if (!view) return {};
  remember({ view: all(".view").indexOf(view) });
  all(".view").forEach((each) => each.classList.toggle("shown", each === view));
  byId("place").textContent = view.dataset.name ?? "";
  all("main mark").forEach((each) => each.replaceWith(...each.childNodes));
  const board = boardOf(view);
  const row = board?.cards.indexOf(target) ?? -1;
  board?.select(row < 0 ? board.first : row);
  const pattern = patternOf(history.state.words ?? byId("search").defaultValue);
  const marked = pattern && (row >= 0 || target?.matches("tr") ? [target] : all(".snippet")).map((each) => mark(each, pattern))[0];
  if (marked && target) {
    marked.closest("details")?.setAttribute("open", "");
    if (row >= 0) board.panel.scrollTop += marked.getBoundingClientRect().top - board.panel.getBoundingClientRect().top - board.panel.clientHeight / 2;
  }
  if (row < 0) return { sight: target, focus: target?.querySelector("h2") ?? target };
  const isStacked = board.panel.offsetTop > board.graph.offsetTop;
  return { sight: isStacked ? board.panel : board.status, focus: board.rows[row], marked };
}

function arrive(isInSight = false) {
  const { sight, focus, marked } = route();
  if (!isInSight || sight?.matches(".cards")) sight?.scrollIntoView();
  marked?.scrollIntoView({ block: "nearest" });
  if (focus && !focus.matches(".row")) focus.tabIndex = -1;
  focus?.focus({ preventScroll: true });
  remember({ top: scrollY });
}

function go(link, how = "pushState") {
  const words = link.closest("#results") ? byId("search").value : link.matches(".value") ? link.textContent : "";
  remember({ top: scrollY });
  history[link.hash === location.hash ? "replaceState" : how]({ ...history.state, words }, "", link.hash);
  arrive(link.matches(".row"));
}

// A browser would restore the scroll before the view that it belongs to is shown.
history.scrollRestoration = "manual";

function restore() {
  arrange();
  if (!history.state) return arrive();
  route();
  scrollTo(0, history.state.top);
}

// The table of runs

function arrange() {
  const table = document.querySelector("#outcomes table");
  if (!table) return;
  const { filter = "", flagged = false, column, descending } = history.state ?? {};
  [byId("filter").value, byId("flagged").checked] = [filter, flagged];
  const rows = [...table.tBodies[0].rows];
  const pattern = patternOf(filter);
  rows.forEach((row, at) => {
    row.dataset.at ??= at;
    row.hidden = (flagged && !("flagged" in row.dataset)) || (pattern && row.textContent.search(pattern) < 0);
  });
  byId("listed").textContent = `${rows.filter((row) => !row.hidden).length.toLocaleString("en")} of ${plural(rows.length, "row")}`;
  [...table.tHead.rows[0].cells].forEach((cell, at) => {
    if (!cell.firstElementChild) cell.append(element("button", { value: at }, ...cell.childNodes));
    cell.ariaSort = at === column ? (descending ? "descending" : "ascending") : null;
  });
  const { compare } = new Intl.Collator("en", { numeric: true });
  const key = (row) => (column === undefined ? row.dataset.at : (row.cells[column].dataset.order ?? row.cells[column].textContent));
  const sorted = rows.toSorted((a, b) => compare(key(a), key(b)) * (descending ? -1 : 1));
  if (sorted.some((row, at) => row !== rows[at])) table.tBodies[0].append(...sorted);
}

// Searching a report. The viewer's search is a form.

const HITS_AT_ONCE = 100;
let index;

function hit([target, text], pattern) {
  const at = text.search(pattern);
  const snippet = element("span", {}, text.slice(Math.max(0, at - 40), at + 140));
  mark(snippet, pattern);
  const what = target.querySelector(".what")?.textContent ?? (target.matches("tr") ? "history" : "run");
  const place = [target.closest(".view").dataset.name, what].filter(Boolean).join(": ");
  return element("a", { href: `#${target.id}` }, element("b", {}, place), snippet);
}

function find() {
  const [results, pattern] = [byId("results"), patternOf(byId("search").value)];
  results.hidden = !pattern;
  if (!pattern) return;
  index ??= all(".run, .card, tr[id]").map((each) => [each, each.dataset.name ?? textOf(each).text]);
  const found = index.filter(([, text]) => text.search(pattern) >= 0);
  const more = element("button", {}, "Show more");
  more.onclick = () => {
    const hits = found.splice(0, HITS_AT_ONCE).map((each) => hit(each, pattern));
    more.before(...hits);
    if (more.matches(":focus")) hits[0].focus();
    more.hidden = !found.length;
  };
  results.replaceChildren(element("p", { role: "status" }, `${plural(found.length, "result")}. ${results.dataset.note}`), more);
  more.onclick();
}

function steerSearch(event) {
  const [search, results] = [byId("search"), byId("results")];
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step && results.hidden) find();
  const stops = [search, ...all("a, button:not([hidden])", results)];
  if (step) stops[stops.indexOf(event.target) + step]?.focus();
  else if (event.key === "Enter" && event.target === search) stops[1]?.click();
  else if (event.key === "Escape") (search.focus(), (results.hidden = true));
  else return;
  event.preventDefault();
}

// New runs in the viewer

const POLL_MS = 2000;

async function watch(news) {
  const size = document.hidden ? news.dataset.size : await (await fetch(news.dataset.ask)).text();
  if (!size) return; // files do not grow
  const live = byId("live");
  if (size !== news.dataset.size && live && !live.contains(document.activeElement)) {
    const fresh = new DOMParser().parseFromString((await (await fetch(location.href)).text()).replace(/<style>.*?<\/style>/s, ""), "text/html");
    for (const id of ["live", "checks"]) byId(id).replaceWith(fresh.getElementById(id));
    news.dataset.size = size;
    arrange();
  }
  news.hidden = size === news.dataset.size;
  setTimeout(watch, POLL_MS, news);
}

// Events

function saveCsv(button) {
  const bytes = Uint8Array.from(atob(button.dataset.csv), (letter) => letter.charCodeAt(0));
  const download = `${button.closest(".run")?.dataset.name ?? "outcomes"}.csv`;
  element("a", { href: URL.createObjectURL(new Blob([bytes], { type: "text/csv" })), download }).click();
}

function onClick(event) {
  const { target } = event;
  const board = target.matches(".graph .node") && boards.get(target.closest(".run"));
  const link = board ? board.rows[board.nodes.indexOf(target)] : target.closest("a[href^='#']");
  if (byId("results") && (link || !target.closest(".search"))) byId("results").hidden = true;
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    go(link);
  } else if (target.matches("#outcomes th button")) {
    const column = Number(target.value);
    remember({ column, descending: column === history.state.column && !history.state.descending });
    arrange();
  } else if (target.matches("[data-csv]")) saveCsv(target);
  else if (target.matches("[data-print]")) window.print();
}

function onInput({ target }) {
  if (target.matches("#search") && byId("results")) find();
  if (!target.matches("#filter, #flagged")) return;
  remember({ filter: byId("filter").value, flagged: byId("flagged").checked });
  arrange();
}

function onKey(event) {
  if (event.target.closest(".search") && byId("results")) return steerSearch(event);
  const board = event.target.matches(".row") && boards.get(event.target.closest(".run"));
  const row = board && board.rows[board.chosen + { ArrowDown: 1, ArrowUp: -1 }[event.key]];
  if (!row) return;
  event.preventDefault();
  go(row, "replaceState");
}

// Paper cannot be unfolded.
let folded = [];
window.addEventListener("beforeprint", () => {
  folded = all(".shown details:not([open])");
  folded.forEach((details) => (details.open = true));
});
window.addEventListener("afterprint", () => folded.forEach((details) => (details.open = false)));

// Set before the body is read, or the browser would lay out every record in full while the page loads.
document.documentElement.classList.add("scripted");

document.addEventListener("DOMContentLoaded", () => {
  if (!byId("search")) return; // the page for files that did not verify
  document.addEventListener("click", onClick);
  document.addEventListener("input", onInput);
  document.addEventListener("keydown", onKey);
  window.addEventListener("popstate", restore);
  let resting;
  window.addEventListener("scroll", () => {
    clearTimeout(resting);
    resting = setTimeout(() => remember({ top: scrollY }), 150);
  });
  restore();
  if (byId("news")) setTimeout(watch, POLL_MS, byId("news"));
});
