// Names reach the page as text nodes alone, so they stay text.
"use strict";

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);

const [INK, IDLE, BUSY, SLOWEST, OVER] = ["#1c2430", "#e9ecf0", "#0072b2", "#e69f00", "#c4261d"];
const CATEGORY_COLOURS = ["#0072b2", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#e6c84f"];
const AXIS = 64; // The pixels left of a chart, for its labels.
const PAGE = 200; // The rows of copies that are shown at a time.

const sum = (values) => values.reduce((a, b) => a + b, 0);
const most = (values) => values.reduce((a, b) => Math.max(a, b), 0);
const grouped = (count) => count.toLocaleString("en-US");
const highest = most(data.ipus.map((ipu) => ipu.top));

function bytes(count) {
  const unit = Math.min(5, Math.floor(Math.log2(Math.max(count, 1)) / 10));
  const scaled = count / 1024 ** unit;
  const decimals = unit === 0 || scaled >= 100 ? 0 : scaled < 10 ? 2 : 1;
  return `${scaled.toFixed(decimals)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][unit]}`;
}

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children); // A string becomes a text node.
  return made;
}

function fillTable(id, rows) {
  const body = element("tbody");
  for (const row of rows) body.append(element("tr", ...row.map((cell) => element("td", cell))));
  $(id).tBodies[0].replaceWith(body);
}

function fillKey(id, entries) {
  const entry = ([label, colour]) => {
    const swatch = element("i");
    swatch.style.background = colour;
    return element("span", swatch, label);
  };
  $(`${id}-key`).replaceChildren(...entries.map(entry));
}

// Clears a canvas. In what it returns, x runs from 0 to 1 and y is in pixels.
function chart(id, height, describe) {
  const canvas = $(id);
  canvas.style.height = `${height}px`;
  const width = canvas.clientWidth - AXIS;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  canvas.onmousemove = ({ offsetX, offsetY }) => {
    const x = (offsetX - AXIS) / width;
    $(`${id}-tip`).textContent = x >= 0 && x < 1 ? describe(x, offsetY) : "";
  };
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { font: "11px system-ui", textAlign: "right", textBaseline: "middle" });
  return {
    width,
    box(colour, from, to, y, tall) {
      const [left, right] = [Math.round(from * width), Math.round(to * width)];
      pen.fillStyle = colour;
      pen.fillRect(AXIS + left, y, Math.max(1, right - left), tall);
    },
    label(text, y, colour = INK) {
      pen.fillStyle = colour;
      pen.fillText(text, AXIS - 6, Math.min(height - 6, Math.max(6, y)));
    },
  };
}

// A chart with a labelled row for each IPU.
function ipuChart(id, describe) {
  const count = data.ipus.length;
  const pitch = Math.max(1, Math.min(22, Math.floor(512 / count)));
  const ipuAt = (y) => Math.max(0, Math.min(count - 1, Math.floor(y / pitch)));
  const { box, label, width } = chart(id, count * pitch, (x, y) => describe(x, ipuAt(y)));
  const every = 2 ** Math.max(0, Math.ceil(Math.log2(16 / pitch)));
  for (let ipu = 0; ipu < count; ipu += every) label(`IPU ${ipu}`, (ipu + 0.5) * pitch);
  const tall = pitch > 4 ? pitch - 1 : pitch;
  const bar = (colour, ipu, from, to) => box(colour, from, to, ipu * pitch, tall);
  return { ipuAt, width, bar };
}

function showVerdict() {
  const lines = data.summary.trimEnd().split("\n");
  const fit = lines.findIndex((line) => line.startsWith("Fits:"));
  $("verdict").textContent = data.fits ? "It fits" : "It does not fit";
  document.title = `${$("verdict").textContent} · tilewright`;
  document.querySelector("header").classList.toggle("fails", !data.fits);
  $("headroom").textContent = lines[fit];
  $("shortfall").textContent = data.shortfall;
  $("device").textContent = `${lines[0]}. ${lines.slice(fit + 1).join(" ")}`;
  $("summary").textContent = data.summary;
}

function drawHeat() {
  const full = Math.max(1, data.room ?? highest);
  const colour = (end) =>
    end === 0 ? IDLE : end > full ? OVER : `hsl(205 75% ${90 - (68 * end) / full}%)`;
  const { bar, ipuAt } = ipuChart("heat", (x, ipu) => {
    const tile = Math.floor(x * data.tiles);
    let next = 0;
    const [, end] = data.ipus[ipu].runs.find(([count]) => (next += count) > tile);
    return `IPU ${ipu}, tile ${tile}: ${end ? bytes(end) : "unused"}`;
  });
  data.ipus.forEach(({ runs }, ipu) => {
    let next = 0;
    const spans = runs.map(([count, end]) => [end, next, (next += count)]);
    // Where tiles share a pixel, the fullest is drawn last.
    for (const [end, from, to] of spans.sort((a, b) => a[0] - b[0])) {
      bar(colour(end), ipu, from / data.tiles, to / data.tiles);
    }
  });
  const marks = [1, 2, 3, 4].map((quarters) => Math.ceil((full * quarters) / 4));
  const over = data.room === null ? [] : [["too full", OVER]];
  fillKey("heat", [["unused", IDLE], ...marks.map((end) => [bytes(end), colour(end)]), ...over]);
  $("heat").onclick = ({ offsetY }) => {
    $("ipu").selectedIndex = ipuAt(offsetY);
    showIpu();
  };
}

function drawLive({ live, steps, peak }) {
  const height = 230;
  const { box, label } = chart("live", height, (x) => {
    const moment = live.findLast(({ at }) => at <= x * steps);
    if (!moment) return "";
    const parts = moment.bytes.map((size, at) => size && `${data.categories[at]} ${bytes(size)}`);
    return `From ${moment.op}: ${parts.filter(Boolean).join(", ") || "nothing"}`;
  });
  if (!live.length) return;
  const top = Math.max(1, sum(live[peak].bytes));
  // A limit far above the peak would flatten the chart.
  const limit = data.room === null ? Infinity : data.room - data.reserve;
  const ceiling = limit < 2 * top ? Math.max(limit, top) : top;
  const y = (size) => Math.round(height - ((height - 10) * size) / ceiling);
  const draw = (index) => {
    const [from, to] = [live[index].at / steps, (live[index + 1]?.at ?? steps) / steps];
    let base = 0;
    live[index].bytes.forEach((size, category) => {
      box(CATEGORY_COLOURS[category], from, to, y(base + size), y(base) - y(base + size));
      base += size;
    });
    if (index === peak) box(INK, from - 0.005, to + 0.005, y(top) - 6, 4);
  };
  [...live.keys(), peak].forEach(draw);
  const ticks = [0, Math.round(ceiling / 2), ceiling];
  for (const size of ticks) label(bytes(size), y(size));
  const key = data.categories.map((name, at) => [name, CATEGORY_COLOURS[at]]);
  const used = key.filter((_, at) => live.some((moment) => moment.bytes[at]));
  if (limit <= ceiling) {
    box(OVER, 0, 1, y(limit) - 1, 2);
    used.push([`room after code, ${bytes(limit)}`, OVER]);
  }
  fillKey("live", [...used, ["peak", INK]]);
}

function showIpu() {
  const ipu = data.ipus[$("ipu").selectedIndex];
  const peak = ipu.live[ipu.peak];
  fillKey("live", []);
  drawLive(ipu);
  $("live-note").textContent = peak
    ? `Its fullest tile, ${ipu.tile}, over its ${grouped(ipu.steps)} steps. ` +
      `With code and gaps, addresses reach ${bytes(ipu.top)}.`
    : "This IPU runs nothing.";
  $("peak-note").textContent = peak ? `${bytes(sum(peak.bytes))} live at ${peak.op}` : "";
  const rows = ipu.largest.map((v) => [v.name || "—", v.category, bytes(v.here), bytes(v.all)]);
  const [count, size] = ipu.rest;
  fillTable("largest", count ? [...rows, [`${grouped(count)} more`, "", bytes(size), ""]] : rows);
}

function drawTurns() {
  const total = Math.max(1, sum(data.cycles));
  const { bar } = ipuChart("timeline", (_, at) => `IPU ${at}: ${grouped(data.cycles[at])} cycles`);
  let start = 0;
  data.cycles.forEach((cycles, ipu) => {
    bar(IDLE, ipu, 0, 1);
    if (cycles) bar(BUSY, ipu, start / total, (start += cycles) / total);
  });
  $("timeline-note").textContent =
    "Not pipelined: the IPUs run in turn, and each bar is one's share of the estimated cycles. " +
    "--micro-batches overlaps them.";
  fillKey("timeline", [["working", BUSY], ["idle", IDLE]]);
}

function drawPipeline() {
  const { stages, microBatches } = data;
  const [length, slowest] = [microBatches + stages.at(-1).delay, Math.max(1, most(data.cycles))];
  const isActive = (cycle) => ({ delay }) => delay <= cycle && cycle < delay + microBatches;
  const stagesOf = data.ipus.map((_, ipu) => stages.filter((stage) => stage.ipu === ipu));
  const { bar, width } = ipuChart("timeline", (x, ipu) => {
    const cycle = Math.floor(x * length);
    const work = stagesOf[ipu].filter(isActive(cycle)).map(
      (s) => `stage ${s.number} on micro-batch ${cycle - s.delay}, ${grouped(s.cycles)} cycles`,
    );
    return `IPU ${ipu}, pipeline cycle ${cycle}: ${work.join("; ") || "bubble"}`;
  });
  // A very long pipeline is sampled, so that a column is never thinner than 3 pixels.
  const columns = Math.min(length, Math.floor(width / 3));
  stagesOf.forEach((own, ipu) => {
    bar(IDLE, ipu, 0, 1);
    for (let column = 0; column < columns; column++) {
      const active = own.filter(isActive(Math.floor((column * length) / columns)));
      if (!active.length) continue;
      const share = Math.min(1, sum(active.map((stage) => stage.cycles)) / slowest);
      const [from, to] = [column / columns, (column + 1) / columns];
      bar("#b9d9ec", ipu, from, to);
      const gap = width / columns > 8 ? 1 / width : 0;
      bar(data.cycles[ipu] === slowest ? SLOWEST : BUSY, ipu, from, from + share / columns - gap);
    }
  });
  const bubble = (100 * (1 - microBatches / length)).toFixed(1);
  $("timeline-note").textContent =
    `${grouped(microBatches)} micro-batches take ${grouped(length)} pipeline cycles, each as long ` +
    `as the slowest IPU's ${grouped(slowest)} estimated cycles. The bubble is ${bubble}%.`;
  const key = [["working", BUSY], ["the slowest IPU", SLOWEST], ["waiting for it", "#b9d9ec"]];
  fillKey("timeline", [...key, ["bubble", IDLE]]);
}

const table = { column: "bytes", direction: -1, shown: PAGE };

function showCopies() {
  const { column, direction, shown } = table;
  const words = $("search").value.toLowerCase();
  const has = (name) => name.toLowerCase().includes(words);
  const found = data.copies.filter((copy) => has(copy.tensor) || has(copy.reader));
  found.sort((a, b) => direction * ((a[column] > b[column]) - (a[column] < b[column])));
  const row = (copy) => [copy.tensor, copy.reader, copy.step, copy.from, copy.to, bytes(copy.bytes)];
  fillTable("copies", found.slice(0, shown).map(row));
  const size = bytes(sum(found.map((copy) => copy.bytes)));
  $("count").textContent = `${grouped(found.length)} of ${grouped(data.copies.length)}, ${size}`;
  $("more").hidden = found.length <= shown;
  for (const { value, parentNode } of $("copies").querySelectorAll("button")) {
    parentNode.ariaSort = value !== column ? null : direction > 0 ? "ascending" : "descending";
  }
}

function updateCopies(change) {
  Object.assign(table, change);
  showCopies();
}

function drawCharts() {
  drawHeat();
  showIpu();
  data.stages.length ? drawPipeline() : drawTurns();
}

for (const button of $("copies").querySelectorAll("button")) {
  const column = button.value;
  button.onclick = () =>
    updateCopies({ column, direction: table.column === column ? -table.direction : 1 });
}
$("search").oninput = () => updateCopies({ shown: PAGE });
$("more").onclick = () => updateCopies({ shown: 2 * table.shown });
data.ipus.forEach((_, ipu) => $("ipu").add(new Option(`IPU ${ipu}`)));
$("ipu").selectedIndex = Math.max(0, data.ipus.findIndex((ipu) => ipu.top === highest));
$("ipu").onchange = showIpu;
onresize = drawCharts;
showVerdict();
showCopies();
drawCharts();
