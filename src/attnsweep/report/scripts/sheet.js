// Shapes and text in an SVG element. Colours and fonts are attributes, so that a saved picture keeps them.

const INK = "#1c1c1c",
  GREY = "#6b7178",
  GRID = "#e3e5e8",
  FONT = 12.5,
  LINE = 16,
  FAMILY = "system-ui, sans-serif";
const LIGHT = {paper: "#ffffff", [GRID]: GRID, [INK]: INK, [GREY]: GREY};
const DARK = {paper: "#15181c", [GRID]: "#2f353c", [INK]: "#e8eaed", [GREY]: "#a3abb5"};
// D3's name for each marker, and how far it is turned.
const SYMBOLS = {
  circle: ["Circle", 0],
  square: ["Square", 0],
  diamond: ["Square", 45],
  triangle: ["Triangle", 0],
  nabla: ["Triangle", 180],
  plus: ["Cross", 0],
  cross: ["Cross", 45],
  star: ["Star", 0],
};
const ruler = element("canvas").getContext("2d");

function textWidth(text, size = FONT, bold = false) {
  ruler.font = `${bold ? "bold " : ""}${size}px ${FAMILY}`;
  return ruler.measureText(text).width;
}

// A number stays with the word before it, as in "concurrency 32".
function wrapped(text, width, size = FONT, bold = false) {
  return text
    .split("\n")
    .filter(Boolean)
    .flatMap(paragraph =>
      (paragraph.match(/[^ ]{1,36}(?: \d[^ ]{0,11}(?![^ ]))?/gu) ?? []).reduce((lines, word) => {
        const longer = `${lines.at(-1)} ${word}`;
        return lines.length && textWidth(longer, size, bold) <= width
          ? [...lines.slice(0, -1), longer]
          : [...lines, word];
      }, []),
    );
}

class Sheet {
  constructor(theme) {
    this.theme = theme;
    this.svg = d3.create("svg").attr("font-family", FAMILY).attr("font-size", FONT);
  }

  // On dark paper a dark colour is lightened, and keeps its hue.
  paint(colour) {
    if (this.theme[colour] || this.theme === LIGHT) return this.theme[colour] ?? colour;
    const lifted = d3.hcl(colour);
    lifted.l = Math.max(lifted.l, 30 + 0.65 * lifted.l);
    return lifted.hex();
  }

  // Text is too faint in a mark's own colour.
  inkLike(colour) {
    return this.theme === LIGHT ? d3.rgb(colour).darker(0.8).hex() : this.paint(colour);
  }

  inkOn(colour) {
    return d3.hcl(this.paint(colour)).l > 52 ? INK : LIGHT.paper;
  }

  // `y` is half-way up the letters. `ink` is painted as it is given.
  text([x, y], text, {align = "start", ink = this.theme[INK], size = FONT, bold = false, halo = false} = {}) {
    if (!text) return d3.select(null);
    const made = this.svg
      .append("text")
      .text(text.replace(/\p{Cc}/gu, ""))
      .attr("x", x)
      .attr("y", y + 0.35 * size)
      .attr("text-anchor", align)
      .attr("fill", ink)
      .attr("font-size", size)
      .attr("font-weight", bold ? "bold" : null);
    return halo
      ? made
          .attr("stroke", this.theme.paper)
          .attr("stroke-width", 4)
          .attr("stroke-linejoin", "round")
          .attr("paint-order", "stroke")
      : made;
  }

  // From its top. Returns its height.
  paragraph([x, y], lines, look = {}) {
    const step = ((look.size ?? FONT) * LINE) / FONT;
    lines.forEach((line, at) => this.text([x, y + (at + 0.5) * step], line, look));
    return lines.length * step;
  }

  lines(paths, colour, {width = 1, opacity = 1, dashed = false} = {}) {
    if (!paths.length) return d3.select(null);
    return this.svg
      .append("path")
      .attr("d", paths.map(d3.line()).join(""))
      .attr("fill", "none")
      .attr("stroke", this.paint(colour))
      .attr("stroke-width", width)
      .attr("opacity", opacity)
      .attr("stroke-dasharray", dashed ? "5 4" : null);
  }

  box([[a, b], [c, d]], colour, opacity = 1) {
    return this.svg
      .append("rect")
      .attr("x", Math.min(a, c))
      .attr("y", Math.min(b, d))
      .attr("width", Math.abs(c - a))
      .attr("height", Math.abs(d - b))
      .attr("fill", this.paint(colour))
      .attr("opacity", opacity);
  }

  marker([x, y], look) {
    if (!SYMBOLS[look.shape]) return d3.select(null);
    const [name, turn] = SYMBOLS[look.shape],
      colour = this.paint(look.colour),
      isRing = look.size > 10;
    return this.svg
      .append("path")
      .attr(
        "d",
        d3
          .symbol()
          .type(d3[`symbol${name}`])
          .size(0.9 * look.size ** 2),
      )
      .attr("transform", `translate(${x} ${y}) rotate(${turn})`)
      .attr("stroke", look.hollow ? colour : null)
      .attr("stroke-width", 1.4)
      .attr("fill", !look.hollow ? colour : isRing ? "none" : this.theme.paper);
  }
}
