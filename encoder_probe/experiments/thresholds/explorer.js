"use strict";
// The field explorer. explorer.py packs its data.
(() => {
  // explorer.py has the same constants.
  const MAX_SHADE = 63;
  const PREDICTED = 64;
  const MEASURED = 128;
  const OFFSET_SCALE = 30000;
  const OUTSIDE_SRGB = 2;

  const element = (id) => document.getElementById(id);
  const data = JSON.parse(element("explorer-data").textContent);
  const bytes = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const offsets = new Int16Array(bytes(data.offsets).buffer);
  const flags = bytes(data.flags);
  const differs = bytes(data.differs);
  const score = (value) => (value === null ? "not finished" : value.toFixed(3));
  const CIVIDIS = [[240, 205, 30], [188, 175, 111], [124, 123, 120], [65, 77, 107], [0, 34, 78]];

  function shade(level) {
    const position = (level / MAX_SHADE) * (CIVIDIS.length - 1);
    const low = Math.min(Math.floor(position), CIVIDIS.length - 2);
    return `rgb(${CIVIDIS[low].map((value, i) => value + (position - low) * (CIVIDIS[low + 1][i] - value))})`;
  }

  function draw(side, cell) {
    const encoder = element(`${side}-encoder`).selectedIndex;
    const pen = element(`${side}-field`).getContext("2d");
    const half = pen.canvas.width / 2;
    const place = (a, b) => [half + 0.96 * half * a, half - 0.96 * half * b];
    const field = bytes(data.fields[encoder]);
    const iou = data.iou[encoder][cell];
    pen.reset();
    let measured = 0;
    for (let i = cell * data.samples; iou !== null && i < (cell + 1) * data.samples; i++) {
      const [x, y] = place(offsets[2 * i] / OFFSET_SCALE, offsets[2 * i + 1] / OFFSET_SCALE);
      pen.fillStyle = pen.strokeStyle = shade(field[i] & MAX_SHADE);
      pen.lineWidth = 2.5;
      pen.beginPath();
      pen.arc(x, y, field[i] & PREDICTED ? 9 : 5, 0, 2 * Math.PI);
      pen.stroke();
      if (field[i] & MEASURED) {
        pen.fill();
        measured++;
      }
      if (flags[i] & OUTSIDE_SRGB) {
        pen.strokeStyle = "#d55e00";
        pen.lineWidth = 1.5;
        pen.stroke(new Path2D(`M${x - 4} ${y - 4}l8 8m0 -8l-8 8`));
      }
    }
    pen.strokeStyle = "#000";
    pen.lineWidth = 3;
    pen.setLineDash([12, 8]);
    pen.stroke(new Path2D(`M${data.outlines[cell].map(([a, b]) => place(a, b)).join("L")}Z`));
    const subset = data.samples < data.allSamples ? ` (${data.samples} of ${data.allSamples} samples are drawn)` : "";
    element(`${side}-facts`).textContent =
      `IoU ${score(iou)}; ${measured} measured, ${iou === null ? 0 : data.samples - measured} interpolated${subset}`;
    return encoder;
  }

  function verdict(left, right) {
    if (left === right || !data.tested) return "";
    if (!differs[left * data.encoders.length + right]) return "Over all cells, the paired test cannot tell these two apart.";
    const better = data.encoders[Math.min(left, right)];
    return `Over all cells, ${better} scores higher, by the paired test.`;
  }

  function update() {
    const cell = element("chroma").selectedIndex * data.hues.length + element("hue").selectedIndex;
    const left = draw("left", cell);
    const right = draw("right", cell);
    element("swatch").style.background = `rgb(${data.swatch[cell]})`;
    element("cell-facts").textContent =
      `chance ${score(data.chance[cell])}, ceiling ${score(data.ceiling[cell])}, sampled radius ${data.radius[cell].toFixed(1)} in CIELAB`;
    element("verdict").textContent = verdict(left, right);
  }

  const choices = { chroma: data.chromas, hue: data.hues, "left-encoder": data.encoders, "right-encoder": data.encoders };
  for (const [id, values] of Object.entries(choices)) {
    element(id).append(...values.map((value) => new Option(value, value)));
    element(id).addEventListener("change", update);
  }
  element("left-encoder").value = data.firstModels[0];
  element("right-encoder").value = data.firstModels[1] ?? data.encoders[0];
  update();
})();
