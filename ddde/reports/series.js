// A scored series: one chart for each sensor, drawn at the page's width over the stretch that is chosen.
if (data.series) {
  const { sensors, lines, events, dated } = data.series;
  const COLOURS = ["#2f5fa8", "#2c8a5b", "#8a5bb5", "#b5851f", "#566072"];
  const FLAG = "#d1352b";
  const [HEIGHT, LEFT, TOP, BOTTOM] = [120, 62, 20, 20];
  const whole = [Math.min(...lines.map((line) => line.times[0])), Math.max(...lines.map((line) => line.times.at(-1)))];
  let view = { span: whole, event: null };

  const short = (number) => String(Number(number.toPrecision(5)));
  const text = (x, y, anchor, words, fill = "#566072") => element("text", { x, y, fill, "text-anchor": anchor }, words);

  function timeLabel(time) {
    if (!dated) return String(Number(time.toPrecision(8)));
    const seconds = view.span[1] - view.span[0];
    return new Date(1000 * time).toISOString().slice(0, seconds > 864e3 ? 10 : seconds > 3600 ? 16 : 19).replace("T", " ");
  }

  function chart(sensor) {
    const width = byId("series").clientWidth;
    const [start, end] = view.span;
    const x = (time) => LEFT + ((width - LEFT) * (time - start)) / (end - start || 1);
    const shown = lines.map((line, place) => (view.event && view.event.line !== place ? [] : line.times
      .map((time, i) => ({ time, value: line.values[sensor][i], flagged: line.blamed[i] === sensor }))
      .filter(({ time, value }) => value !== null && time >= start && time <= end)));
    const values = shown.flat().map(({ value }) => value);
    const [low, high] = [Math.min, Math.max].map((pick) => values.reduce((a, b) => pick(a, b), values[0] ?? 0));
    const y = (value) => HEIGHT - BOTTOM - (HEIGHT - TOP - BOTTOM - 4) * ((value - low) / (high - low || 1)) - 2;
    const band = (from, to, fill) => element("rect", { x: from, width: Math.max(to - from, 2), y: TOP, height: HEIGHT - TOP - BOTTOM, fill, opacity: 0.12 });
    const inView = events.filter((each) => each.end >= start && each.start <= end && shown[each.line].length);
    const selection = band(-9, -9, COLOURS[0]);
    const svg = element("svg", { width, height: HEIGHT, role: "img", "aria-label": sensors[sensor], "data-span": view.span },
      text(LEFT, 13, "start", sensors[sensor], "#1d2430"),
      text(LEFT - 5, TOP + 9, "end", short(high)),
      text(LEFT - 5, HEIGHT - BOTTOM, "end", short(low)),
      text(LEFT, HEIGHT - 5, "start", timeLabel(start)),
      ...(width > 600 ? [text(x((start + end) / 2), HEIGHT - 5, "middle", timeLabel((start + end) / 2))] : []),
      text(width, HEIGHT - 5, "end", timeLabel(end)),
      ...inView.map((each) => band(x(Math.max(each.start, start)), x(Math.min(each.end, end)), FLAG)),
      ...shown.map((points, place) => element("path", {
        d: points.map(({ time, value }, i) => `${i ? "L" : "M"}${x(time).toFixed(1)} ${y(value).toFixed(1)}`).join(""),
        fill: "none",
        stroke: COLOURS[place % COLOURS.length],
      })),
      ...shown.flat().filter(({ flagged }) => flagged).map(({ time, value }) => element("circle", { cx: x(time), cy: y(value), r: 2, fill: FLAG })),
      selection);

    let from = null;
    const at = (event) => Math.min(Math.max(event.clientX - svg.getBoundingClientRect().left, LEFT), width);
    svg.onpointerdown = (event) => {
      from = at(event);
      svg.setPointerCapture(event.pointerId);
    };
    // The browser cancels a touch once it takes it for scrolling.
    svg.onpointercancel = () => {
      from = null;
      selection.setAttribute("width", 0);
    };
    svg.onpointermove = (event) => {
      if (from === null) return;
      selection.setAttribute("x", Math.min(from, at(event)));
      selection.setAttribute("width", Math.abs(from - at(event)));
    };
    svg.onpointerup = (event) => {
      const ends = [from ?? at(event), at(event)].sort((a, b) => a - b);
      from = null;
      if (ends[1] - ends[0] > 5) draw({ ...view, span: ends.map((place) => start + ((end - start) * (place - LEFT)) / (width - LEFT)) });
    };
    return svg;
  }

  function draw(next = view) {
    view = next;
    const first = view.event?.sensor;
    const order = [...sensors.keys()].sort((a, b) => (b === first) - (a === first));
    const legend = lines.map(({ name }, place) => element("small", { style: `color: ${COLOURS[place % COLOURS.length]}` }, name && `${name}\u2003`));
    byId("series").replaceChildren(element("p", {}, ...legend), ...order.map(chart));
  }

  document.querySelectorAll("#events tbody tr").forEach((row, place) => {
    row.onclick = () => {
      draw({ span: events[place].around, event: events[place] });
      byId("whole").scrollIntoView();
    };
  });
  byId("whole").onclick = () => draw({ span: whole, event: null });
  // Each button moves the two ends by these shares of the stretch that is shown.
  const MOVES = { closer: [0.25, -0.25], wider: [-0.5, 0.5], earlier: [-0.5, -0.5], later: [0.5, 0.5] };
  for (const [id, shares] of Object.entries(MOVES)) {
    byId(id).onclick = () => {
      const [from, to] = view.span.map((time, side) => time + shares[side] * (view.span[1] - view.span[0]));
      const start = Math.max(Math.min(from, whole[1] - (to - from)), whole[0]);
      draw({ ...view, span: [start, Math.min(start + to - from, whole[1])] });
    };
  }
  window.addEventListener("resize", () => draw());
  draw();
}
