
// The page's behaviour: tables that sort and filter, and charts that follow the chosen row.

const PAGE_ROWS = 50;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function tooltipTable(values) {
  const rows = Object.entries(values).map(([key, value]) => element("tr", {},
    element("td", { className: "key" }, key),
    element("td", { className: "value" }, key === "combination" ? nameOf(+value) : value)));
  return element("table", {}, ...rows).outerHTML;
}

// Each chart is drawn in a task of its own, so that the page answers between them.
async function draw(plot, spec, choose) {
  await new Promise((resume) => setTimeout(resume));
  if (!plot.isConnected) return;
  const height = plot.closest(".small") ? 190 : 290;
  const sized = { width: plot.clientWidth, height, autosize: { type: "fit", contains: "padding" }, ...spec };
  const options = { mode: "vega-lite", renderer: "svg", actions: false, ast: true, config: CONFIG };
  options.tooltip = { formatTooltip: tooltipTable };
  const holder = element("div");
  plot.replaceChildren(holder);
  plot.finalize?.();
  const { view, finalize } = await vegaEmbed(holder, sized, options);
  plot.finalize = finalize;
  view.addEventListener("click", (_, item) => {
    const id = item?.datum?.id ?? item?.datum?.datum?.id;
    if (id != null) choose?.(id);
  });
}

function legendOf(keys) {
  return element("ul", { className: "legend" }, ...keys.map(({ symbol, colour, text }) =>
    element("li", {}, element("i", { style: `color: ${colour}` }, symbol), text)));
}

function figure(caption, { spec, legend = [], empty }, choose) {
  const plot = element("div", { className: "plot", role: "img", ariaLabel: caption });
  if (empty) plot.append(element("p", { className: "note" }, "No run has a value to show here."));
  else (plot.redraw = () => draw(plot, spec, choose))();
  return element("figure", {}, element("figcaption", {}, caption), plot, legendOf(legend));
}

function replace(parent, ...children) {
  parent.querySelectorAll(".plot").forEach((plot) => plot.finalize?.());
  parent.replaceChildren(...children);
}

// Makes a table sortable and filterable. Only a page of its rows is in the document at a time.
function listing(box, choose) {
  const table = box.querySelector("table");
  const [body, heads] = [table.tBodies[0], [...table.tHead.rows[0].cells]];
  const names = heads.map((head) => head.textContent);
  let rows = [...body.rows, ...(box.querySelector("template")?.content.children ?? [])];
  let [limit, current] = [PAGE_ROWS, null];
  const filter = element("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter the rows" });
  const count = element("span", { className: "count" });
  const more = element("button", { onclick: () => show(limit + 10 * PAGE_ROWS) }, "Show more");

  function show(most = limit) {
    const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    const text = (row) => (row.words ??= [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase());
    const found = rows.filter((row) => words.every((word) => text(row).includes(word)));
    body.replaceChildren(...found.slice(0, (limit = most)));
    for (const row of body.rows) {
      [...row.cells].forEach((cell, i) => (cell.dataset.name = names[i]));
      if (choose) row.tabIndex = 0;
    }
    mark(current);
    more.hidden = found.length <= limit;
    count.textContent = `${body.rows.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")} rows.`
      + (choose ? " Choose one to see it beside its baseline." : "");
  }

  function mark(id) {
    current = id;
    for (const row of body.rows) row.setAttribute("aria-current", id != null && +row.dataset.id === id);
  }

  function sort(column) {
    const down = heads[column].ariaSort !== "descending";
    heads.forEach((head, i) => (head.ariaSort = i !== column ? null : down ? "descending" : "ascending"));
    const numeric = "key" in rows[0].cells[column].dataset;
    const words = new Intl.Collator("en", { numeric: true });
    const keyed = rows.map((row) => [numeric ? parseFloat(row.cells[column].dataset.key) : row.cells[column].textContent, row]);
    const order = (a, b) => (down ? 1 : -1) * (numeric ? b - a : words.compare(a, b));
    keyed.sort(([a], [b]) => (Number.isNaN(a) || Number.isNaN(b) ? Number.isNaN(a) - Number.isNaN(b) : order(a, b)));
    rows = keyed.map(([, row]) => row);
    table.createCaption().textContent = `Sorted by “${names[column]}”${down ? "" : ", reversed"}.`;
    show(PAGE_ROWS);
  }

  heads.forEach((head, i) => {
    head.replaceChildren(element("button", {}, names[i]));
    head.onclick = () => sort(i);
  });
  filter.oninput = () => show(PAGE_ROWS);
  body.onclick = body.onkeydown = (event) => {
    const row = event.target.closest("tr");
    if (row && (event.type === "click" || event.key === "Enter")) choose?.(+row.dataset.id);
  };
  box.prepend(element("div", { className: "tools" }, filter, count, more));
  show();
  return mark;
}

function explore(section) {
  const task = DATA.tasks[section.dataset.task];
  const [main, detail, overview] = [".main", ".detail", ".overview"].map((x) => section.querySelector(x));

  function choose(id) {
    const { base, label } = combination(id);
    const pair = base == null || base === id ? [id] : [base, id];
    const family = task.ranked.filter((other) => combination(other).base === base && other !== base);
    const best = family.filter((other) => combination(other).colour != null);
    const shown = [...new Set([pair[0], ...best.sort((a, b) => a - b), id])];
    const peers = base == null ? "without a baseline" : "compared with this baseline";
    const which = best.length < family.length ? `The best ${best.length} of ${family.length}` : "All that are";
    const cut = pair.map(combination).find(({ seeds, runs }) => seeds?.length < runs.length);
    const drawn = cut ? `, with up to ${cut.seeds.length} seeds of each` : ", with every seed";
    replace(
      main,
      figure(`${which} ${peers}: IQM and 95% band`, curves(shown, task.optimum), pick),
      figure(`${label}${pair.length > 1 ? " beside its baseline" : ""}${drawn}`, curves(pair, task.optimum, true)),
    );
    const diagnostics = combination(id).more.map((_, i) => figure(DATA.diagnostics[i], diagnostic(pair, i)));
    const dots = DATA.measures.map((name, i) => figure(`${name} of each seed`, seedDots(pair, i)));
    const exploited = task.earnings?.filter(([other]) => combination(other).base === base && (family.length < 500 || shown.includes(other)));
    if (exploited) diagnostics.push(figure(
      "Late in training: far right and low, an agent collects its shaping and neglects the task",
      earnings(exploited, shown), pick,
    ));
    replace(detail, element("h3", {}, `Seeds and diagnostics of ${label}`), legendOf(pair.map(keyOf)),
      element("div", { className: "charts small" }, ...dots, ...diagnostics));
    marks.forEach((mark) => mark(id));
  }

  function pick(id) {
    choose(id);
    if (main.getBoundingClientRect().top < 0) main.scrollIntoView({ behavior: "smooth" });
  }

  const marks = [...section.querySelectorAll(".listing")].map((box) => listing(box, pick));
  choose(task.first);
  const responses = task.responses.map((response) => figure(
    response.y + (response.cells ? ". Lighter is better; ✕ marks diverged runs" : ", with 95% intervals"),
    response.cells ? heatMap(response) : lines(response), pick,
  ));
  const wide = task.responses.some((response) => response.ticks?.[0].length > 6);
  if (responses.length) overview.append(
    element("h3", {}, "Across the grid"), element("div", { className: wide ? "" : "charts" }, ...responses));
}

for (const section of document.querySelectorAll(".task")) {
  if (section.open) explore(section);
  else section.addEventListener("toggle", () => explore(section), { once: true });
}
document.querySelectorAll("body > .listing").forEach((box) => listing(box));
document.getElementById("search")?.append(...DATA.search.map((own) => figure(`Score against ${own.x}`, trials(own))));
document.getElementById("evaluation")?.append(figure("The return on each physics", evaluation(DATA.evaluation)));
if (DATA.regret) document.getElementById("regret").append(figure("What each shaping's optimum costs", lines(DATA.regret)));

for (const text of document.querySelectorAll(".copy")) {
  const copy = () => {
    getSelection().selectAllChildren(text);
    navigator.clipboard?.writeText(text.textContent + "\n").catch(() => {}); // it stays selected
  };
  text.after(element("button", { onclick: copy }, "Copy"));
}

let [width, timer] = [document.body.clientWidth, 0];
addEventListener("resize", () => {
  clearTimeout(timer);
  timer = setTimeout(() => {
    if (width !== (width = document.body.clientWidth)) document.querySelectorAll(".plot").forEach((plot) => plot.redraw?.());
  }, 200);
});
