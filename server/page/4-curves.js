
// curve draws a metric by step, with a line for each series of { name, color, points }.
function curve(metric, series) {
  const width = 300, height = 150, left = 44, right = 10, top = 8, bottom = 18, mostPoints = 600;
  const range = axis => {
    const values = series.flatMap(s => s.points.map(point => point[axis]));
    const low = values.reduce((a, b) => Math.min(a, b)), high = values.reduce((a, b) => Math.max(a, b));
    return low === high ? [low - 1, high + 1] : [low, high];
  };
  const [first, last] = range(0), [low, high] = range(1);
  const x = step => left + (width - left - right) * (step - first) / (last - first);
  const y = value => top + (height - top - bottom) * (high - value) / (high - low);
  const plot = svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${metric} by step` });
  for (const value of [low, (low + high) / 2, high]) {
    plot.append(svg("line", { x1: left, x2: width - right, y1: y(value), y2: y(value) }),
      svg("text", { x: left - 4, y: y(value) + 3, "text-anchor": "end" }, figure(value)));
  }
  plot.append(svg("text", { x: left, y: height - 3 }, `step ${first}`),
    svg("text", { x: width - right, y: height - 3, "text-anchor": "end" }, String(last)));
  for (const { name, color, points } of series) {
    const group = svg("g", {}, svg("polyline", { points: points.map(([step, value]) => `${x(step)},${y(value)}`).join(" ") }));
    for (const [step, value] of points.length > mostPoints ? points.slice(-1) : points) {
      group.append(svg("circle", { cx: x(step), cy: y(value), r: points.length > 40 ? 1 : 2.2 },
        svg("title", {}, `${name}, step ${step}: ${figure(value)}`)));
    }
    group.style.color = color;
    plot.append(group);
  }
  return html("figure", {}, html("figcaption", {}, metric), plot);
}
