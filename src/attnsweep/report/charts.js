const byId = id => document.getElementById(id);
const data = JSON.parse(byId("figures").textContent);
// Bokeh's name and the legend's sign for each of the plots' markers.
const MARKERS = [["circle", "●"], ["square", "■"], ["diamond", "◆"], ["triangle", "▲"],
  ["inverted_triangle", "▼"], ["plus", "✚"], ["x", "✕"], ["star", "★"]];
const dark = matchMedia("(prefers-color-scheme: dark)");
const hidden = new Set();
let views = [], drawing = Promise.resolve();

const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const ink = name => getComputedStyle(document.body).getPropertyValue(name).trim();
const workload = () => data.workloads[byId("workload").selectedIndex];
const shown = () => data.cells.filter(cell => !hidden.has(cell.id));

async function loadLibrary() {
  const packed = Uint8Array.from(atob(byId("library").textContent), letter => letter.charCodeAt(0));
  const source = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  document.head.append(element("script", {textContent: await new Response(source).text()}));
}

function chart(name, options) {
  const plot = Bokeh.Plotting.figure({height: 380, sizing_mode: "stretch_width", tools: [], toolbar_location: null,
    background_fill_color: null, border_fill_color: null, outline_line_color: null, ...options});
  plot.name = name;
  const faint = ink("--faint");
  for (const axis of [...plot.xaxes, ...plot.yaxes]) {
    axis.setv({axis_label_text_color: faint, axis_label_text_font_style: "normal", major_label_text_color: faint,
      axis_line_color: faint, major_tick_line_color: faint, minor_tick_line_color: null,
      formatter: new Bokeh.NumeralTickFormatter({format: "0,0.[00]"})});
  }
  for (const grid of plot.center) grid.grid_line_color = ink("--rule");
  return plot;
}

// `place` gives a mark's x and y, each as [value, low, high]. The tooltip gives the figures that are `named`.
function drawCells(plot, named, place) {
  const {marks, loads, joined} = workload();
  const renderers = shown().map((cell, at) => {
    const own = marks.filter(mark => mark.cell === cell.id && named.every(name => mark.figures[name]));
    const places = own.map(mark => place(mark, at));
    const [x, left, right, y, low, high] = [0, 1].flatMap(axis => [0, 1, 2].map(end => places.map(each => each[axis][end])));
    const color = cell.colour, [marker] = MARKERS[cell.marker];
    plot.segment({x0: [...left, ...x], x1: [...right, ...x], y0: [...y, ...low], y1: [...y, ...high], color, alpha: 0.4});
    if (joined) plot.line({x, y, color, line_width: 1.5});
    const source = new Bokeh.ColumnDataSource({data: {x, y, cell: own.map(() => cell.name),
      load: own.map(mark => `${loads[mark.load]}; ${mark.remarks}`),
      ...Object.fromEntries(named.map(name => [name, own.map(mark => mark.figures[name][3])]))}});
    const dots = plot.scatter({x: {field: "x"}, y: {field: "y"}, source, color, size: 10, marker,
      line_width: marker === "x" ? 3 : 1});
    dots.name = "marks";
    return dots;
  });
  // Bokeh puts a field's value into the tooltip as text.
  const lines = ["<b>@cell</b>", "@load", ...named.map(name => `${data.titles[name]}: <b>@${name}</b>`)];
  const tooltips = `<div style="max-width: 14rem; color: #1c1c1c">${lines.join("<br>")}</div>`;
  plot.add_tools(new Bokeh.HoverTool({renderers, tooltips, attachment: "vertical", limit: 2}));
}

function frontier() {
  // The marks set the scale, since one wide interval would crowd them into a corner.
  const fromZero = name => {
    const values = workload().marks.filter(mark => !hidden.has(mark.cell)).map(mark => mark.figures[name]?.[0] ?? 0);
    return [0, 1.2 * Math.max(0, ...values) || 1];
  };
  const plot = chart("frontier", {x_axis_label: data.titles.per_user, y_axis_label: data.titles.per_gpu,
    x_range: fromZero("per_user"), y_range: fromZero("per_gpu")});
  drawCells(plot, ["per_user", "per_gpu"], mark => [mark.figures.per_user, mark.figures.per_gpu]);
  const best = workload().marks.filter(mark => mark.frontier && !hidden.has(mark.cell));
  const [x, y] = ["per_user", "per_gpu"].map(name => best.map(mark => mark.figures[name][0]));
  plot.scatter({x, y, size: 20, fill_color: null, line_color: ink("--ink")});
  return plot;
}

function againstLoad() {
  const {marks, loads, limits, joined} = workload(), metric = byId("metric").value, count = shown().length;
  const drawn = limits[metric] ?? [];
  const ends = [...marks.flatMap(mark => mark.figures[metric]?.slice(0, 3) ?? []), ...drawn];
  const least = Math.min(...ends), most = Math.max(...ends), log = least > 0 && most / least > 20;
  const plot = chart("against-load", {y_axis_label: data.titles[metric], y_axis_type: log ? "log" : "linear",
    x_range: [-0.5, loads.length - 0.5], y_range: log ? [least / 1.3, most * 1.3] : [0, most * 1.1]});
  plot.xaxes[0].setv({ticker: new Bokeh.FixedTicker({ticks: [...loads.keys()]}),
    major_label_overrides: new Map(loads.entries()), major_label_orientation: loads.length > 4 ? 0.8 : 0});
  if (log) {
    const ticks = [0.01, 0.1, 1, 10, 100, 1e3, 1e4, 1e5, 1e6].flatMap(power => [power, 2 * power, 5 * power]);
    plot.yaxes[0].ticker = new Bokeh.FixedTicker({ticks});
  }
  drawCells(plot, [metric], (mark, at) => {
    const x = mark.load + (at - (count - 1) / 2) * (joined ? 0.2 : 0.7) / count;
    return [[x, x, x], mark.figures[metric]];
  });
  for (const limit of drawn) {
    plot.add_layout(new Bokeh.Span({name: "limit", location: limit, dimension: "width", line_dash: "dashed", line_color: "#D55E00"}));
    plot.add_layout(new Bokeh.Label({x: -0.48, y: limit, text: `limit ${limit} ms`, text_color: "#D55E00", text_font_size: "12px"}));
  }
  return plot;
}

// One after another, so that quick changes leave one pair of charts.
function draw() {
  byId("charts").ariaBusy = "true";
  const own = drawing = drawing.then(async () => {
    for (const view of views) {
      view.model.document.clear();
      view.remove();
    }
    views = await Promise.all([frontier(), againstLoad()].map(plot => Bokeh.Plotting.show(plot, byId(plot.name))));
    if (own === drawing) byId("charts").ariaBusy = "false";
  });
  return own;
}

function listMetrics() {
  const chosen = byId("metric").value;
  byId("metric").replaceChildren(
    ...Object.keys(workload().limits).map(name => new Option(data.titles[name], name, false, name === chosen)));
}

await loadLibrary();
byId("workload").append(...data.workloads.map(each => new Option(each.name)));
byId("workload").addEventListener("change", listMetrics);
listMetrics();
for (const cell of data.cells) {
  const box = element("input", {type: "checkbox", checked: true}), label = element("label");
  box.addEventListener("change", () => box.checked ? hidden.delete(cell.id) : hidden.add(cell.id));
  label.append(box, element("span", {textContent: MARKERS[cell.marker][1], style: `color: ${cell.colour}`, ariaHidden: "true"}), cell.name);
  byId("cells").append(label);
}
for (const source of [byId("charts"), dark]) source.addEventListener("change", draw);
byId("charts").hidden = false;
await draw();
byId("still").hidden = true;
