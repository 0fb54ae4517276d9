// Vega-Lite descriptions of the page's charts, from the data that page_data.py writes.
// Users' text enters only as data and as axis titles, never as a field's name or an expression.

const DATA = JSON.parse(document.getElementById("data").textContent);
const INK = "currentColor"; // follows the theme, and the printer
const CHOSEN = "#8c62d9"; // a row beyond the best seven of its family
const OTHER = "#8a9199";
const SHAPES = ["circle", "square", "diamond", "triangle-up", "triangle-down", "cross"];
const SYMBOLS = ["●", "■", "◆", "▲", "▼", "✚"];
const DIGITS = ",.5~g";

const CONFIG = {
  font: "system-ui, sans-serif",
  background: null,
  view: { stroke: null },
  aria: false,
  axis: {
    labelColor: INK, titleColor: INK, domainColor: OTHER, tickColor: OTHER, gridColor: OTHER,
    gridOpacity: 0.2, labelFontSize: 13, titleFontSize: 13, titleFontWeight: "normal",
    labelLimit: 0, tickCount: 5,
  },
  scale: { zero: false },
};

const combination = (id) => DATA.combinations[id];
const isBaseline = (id) => combination(id).base === id;
const nameOf = (id) => combination(id).label + (isBaseline(id) ? " (baseline)" : "");
const colourOf = (id) => (isBaseline(id) ? INK : (DATA.colours[combination(id).colour] ?? CHOSEN));
const keyOf = (id) => ({ symbol: "━", colour: colourOf(id), text: nameOf(id) });

const number = (field, title, more) => ({ field, type: "quantitative", title, ...more });
const tip = (field, title) => number(field, title, { format: DIGITS });
const own = (field) => ({ field, type: "nominal", scale: null });
// `tooltipTable` puts in the name, since the tooltip of a nearest point can hold only numbers.
const NAME_TIP = number("id", "combination", { format: "d" });
const INTERVAL_TIPS = [tip("low", "95% from"), tip("high", "to")];
const STEPS = number("step", "env steps", {
  scale: { zero: true, nice: false }, axis: { format: ",d", tickMinStep: 1, tickCount: 4 },
});

// Invisible points; the one nearest to the pointer shows, with its values.
function hover(tooltip) {
  return {
    mark: { type: "point", filled: true, size: 60 },
    params: [{
      name: "near", select: { type: "point", nearest: true, on: "pointerover", clear: "pointerout" },
    }],
    encoding: { opacity: { condition: { param: "near", empty: false, value: 1 }, value: 0 }, tooltip },
  };
}

function along(id, values, more = () => ({})) {
  const colour = colourOf(id);
  return DATA.schedules[combination(id).steps]
    .map((step, i) => ({ id, colour, step, y: values?.[i], ...more(i) }))
    .filter((point) => point.y != null);
}

function curveLayers(values, title, scale, tips = []) {
  const lone = values.length === new Set(values.map((point) => point.id)).size;
  return {
    data: { values },
    encoding: { x: STEPS, y: number("y", title, { scale }), color: own("colour"), detail: { field: "id" } },
    layer: [
      { mark: { type: "line", strokeWidth: 2, point: lone } },
      hover([NAME_TIP, number("step", "env steps", { format: ",d" }), tip("y", "IQM"), ...tips]),
    ],
  };
}

// The IQM of each of `ids` with its band and, if asked, the seeds behind it.
function curves(ids, optimum, withSeeds) {
  const values = ids.flatMap((id) => {
    const { iqm, band } = combination(id);
    return along(id, iqm, (i) => ({ low: band?.[0][i], high: band?.[1][i] }));
  });
  const banded = values.filter((point) => point.low != null);
  const spec = curveLayers(values, "greedy return", {}, banded.length ? INTERVAL_TIPS : []);
  const seeds = (withSeeds ? ids : []).flatMap((id) =>
    (combination(id).seeds ?? []).flatMap((curve, k) => along(id, curve, () => ({ line: `${id} ${k}` }))));
  if (banded.length) spec.layer.unshift({
    data: { values: banded }, mark: { type: "area", opacity: 0.16 },
    encoding: { y: number("low"), y2: { field: "high" } },
  });
  if (seeds.length) spec.layer.unshift({
    data: { values: seeds }, mark: { type: "line", strokeWidth: 0.7, opacity: 0.3 },
    encoding: { detail: { field: "line" } },
  });
  const legend = ids.map(keyOf);
  if (optimum == null || !values.length) return { spec, legend, empty: !values.length };
  const rule = {
    data: { values: [{ y: optimum }] }, mark: { type: "rule", color: OTHER, strokeDash: [2, 3] },
    encoding: { y: number("y", "greedy return") },
  };
  legend.push({ symbol: "┄", colour: OTHER, text: `optimum ${+optimum.toPrecision(4)}` });
  return { spec: { layer: [rule, spec] }, legend };
}

function diagnostic(ids, index) {
  const values = ids.flatMap((id) => along(id, combination(id).more[index]));
  const scale = index === 0 && values.every((point) => point.y > 0) ? { type: "log", nice: false } : {};
  return { spec: curveLayers(values, null, scale), empty: !values.length };
}

// A dot for each seed, in a row for each of `ids`.
function seedDots(ids, index) {
  const values = ids.flatMap((id, row) => combination(id).scores[index].map((score, k) => {
    const [run, seed] = combination(id).runs[k];
    const place = -row + ((k * 0.618) % 1) * 0.5 - 0.25;
    return { id, colour: colourOf(id), score, run, seed, place };
  })).filter((point) => point.score != null);
  const spec = {
    data: { values }, mark: { type: "point", filled: true, size: 45, opacity: 0.6 },
    encoding: {
      x: number("score", DATA.measures[index]), color: own("colour"),
      y: number("place", null, { axis: null, scale: { domain: [0.5 - ids.length, 0.5] } }),
      tooltip: [NAME_TIP, { field: "run" }, { field: "seed" }, tip("score", "score")],
    },
  };
  return { spec, empty: !values.length };
}

function earnings(points, coloured) {
  const values = points.filter(([, x, y]) => x != null && y != null).map(([id, x, y]) =>
    ({ id, x, y, colour: coloured.includes(id) ? colourOf(id) : OTHER }));
  const spec = {
    data: { values }, mark: { type: "point", filled: true, size: 70, opacity: 0.85 },
    encoding: {
      x: number("x", "shaped return"), y: number("y", "true return"), color: own("colour"),
      tooltip: [NAME_TIP, tip("x", "shaped"), tip("y", "true")],
    },
  };
  return { spec, empty: !values.length };
}

function acrossScale(values) {
  const [low, high] = values.reduce(([a, b], x) => [Math.min(a, x), Math.max(b, x)], [Infinity, -Infinity]);
  return low > 0 && high / low >= 10 ? { type: "log", nice: false, padding: 12 } : { padding: 12 };
}

// Lines are told apart by shape, since a colour stands for one combination.
function shaped(points) {
  const names = [...new Set(points.map((point) => point.line))];
  const legend = names.map((text, i) => ({ symbol: SYMBOLS[i % 6], colour: INK, text }));
  return [points.map((p) => ({ ...p, shape: SHAPES[names.indexOf(p.line) % 6] })), legend];
}

// Scores with intervals against a number. Where it does not apply, a score is a level.
function lines({ x, y, points }) {
  const known = points.filter((point) => point.y != null);
  const levels = known.filter((point) => point.x == null);
  const [values, legend] = shaped(known.filter((point) => point.x != null));
  const across = number("x", x, { scale: acrossScale(values.map((p) => p.x)), axis: { format: "~g" } });
  const tooltip = [{ field: "line", title: "line" }, tip("y", "value"), ...INTERVAL_TIPS];
  const layer = [
    { mark: { type: "rule", color: INK }, encoding: { x: across, y: number("low", y), y2: { field: "high" } } },
    { mark: { type: "line", color: OTHER }, encoding: { x: across, y: number("y", y), detail: { field: "line" } } },
    {
      mark: { type: "point", color: INK, filled: true, size: 70, opacity: 1 },
      encoding: { x: across, y: number("y", y), shape: own("shape"), tooltip: [...tooltip, tip("x", "at")] },
    },
  ].slice(values.some((point) => point.low != null) ? 0 : 1);
  if (levels.length) layer.push({
    data: { values: levels }, mark: { type: "rule", color: INK, strokeDash: [6, 4] },
    encoding: { y: number("y", y), tooltip },
  });
  legend.push(...levels.map(({ line }) => ({ symbol: "╌", colour: INK, text: line })));
  return { spec: { data: { values }, layer }, legend, empty: !values.length };
}

function heatMap({ titles, ticks, cells }) {
  const values = cells.map(([i, j, id, value, text]) =>
    ({ id, value, text, x: ticks[0][i], y: ticks[1][j], i, j }));
  const known = values.filter((cell) => cell.value != null);
  const sorted = known.map((cell) => cell.value).sort((a, b) => a - b);
  const middle = (sorted[0] + sorted.at(-1)) / 2;
  const written = cells.length <= 600;
  const side = (field, by, title, order, axis) =>
    ({ field, type: "ordinal", title, sort: { field: by, op: "min", order }, axis: { labelOverlap: true, ...axis } });
  const tooltip = [NAME_TIP, { field: "text", title: "IQM" }];
  const blank = values.filter((cell) => cell.value == null);
  const layer = [{ data: { values: blank }, mark: { type: "rect", color: OTHER, opacity: 0.25 }, encoding: { tooltip } }];
  if (known.length) layer.push({
    data: { values: known }, mark: "rect",
    encoding: { color: number("value", null, { scale: { scheme: "cividis" }, legend: null }), tooltip },
  });
  if (written) layer.push({
    data: { values: values.map((c) => ({ ...c, ink: c.value == null ? INK : c.value < middle ? "#fff" : "#000" })) },
    mark: { type: "text", fontSize: 12 }, encoding: { text: { field: "text" }, fill: own("ink"), tooltip },
  });
  const encoding = {
    x: side("x", "i", titles[0], "ascending", { labelAngle: ticks[0].some((t) => t.length > 6) ? -40 : 0 }),
    y: side("y", "j", titles[1], "descending"),
  };
  const size = written ? { width: { step: 56 }, height: { step: 24 }, autosize: "pad" } : {};
  return { spec: { encoding, layer, ...size } };
}

function trials({ x, points }) {
  const numeric = points.every((point) => typeof point.x === "number");
  const across = numeric
    ? number("x", x, { scale: acrossScale(points.map((p) => p.x)), axis: { format: "~g" } })
    : { field: "x", type: "nominal", title: x };
  const tooltip = [{ field: "x", title: "at" }, tip("y", "score"), { field: "seeds" }];
  const sound = points.filter((p) => p.y != null).map((p) => ({ ...p, size: p.seeds > 1 ? 110 : 20 }));
  const lost = points.filter((point) => point.y == null);
  const layer = [{
    data: { values: sound }, mark: { type: "point", color: INK, filled: true, opacity: 0.55 },
    encoding: { x: across, y: number("y", "score"), size: number("size", null, { scale: null }), tooltip },
  }];
  if (lost.length) layer.push({
    data: { values: lost }, mark: { type: "text", text: "✕", color: INK, y: "height", dy: -6 },
    encoding: { x: across },
  });
  return { spec: { layer }, empty: !sound.length };
}

function evaluation(points) {
  const [values, legend] = shaped(points);
  const y = { field: "physics", type: "nominal", title: null, sort: null };
  const yOffset = { field: "line", sort: null };
  const tooltip = [{ field: "line", title: "agent" }, { field: "physics" }, tip("y", "return"), ...INTERVAL_TIPS];
  const layer = [
    { mark: { type: "rule", color: INK }, encoding: { x: number("low", "return"), x2: { field: "high" } } },
    {
      mark: { type: "point", color: INK, filled: true, size: 70, opacity: 1 },
      encoding: { x: number("y", "return"), shape: own("shape"), tooltip },
    },
  ].slice(values.some((point) => point.low != null) ? 0 : 1);
  const height = Math.min(80 + 13 * values.length, 900);
  return { spec: { data: { values }, encoding: { y, yOffset }, layer, height }, legend };
}
