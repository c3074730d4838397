// A cursor across all plots, and the values under it. The page is complete without this.
"use strict";
const slotSecs = Number(document.querySelector(".charts").dataset.slotSecs);

function add(parent, className, text = "") {
  const element = parent.appendChild(document.createElement("div"));
  return Object.assign(element, { className, textContent: text });
}

function valueText(value, unit) {
  if (!unit.includes("B")) return `${value.toFixed(2)} ${unit}`;
  let power = 0;
  for (; value >= 1000 && power < 6; power++) value /= 1024;
  const prefix = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"][power];
  return `${Number(value.toPrecision(3))} ${prefix}${unit.slice(unit.indexOf("B"))}`;
}

function timeText(secs) {
  if (secs < 60) return `${Number(secs.toFixed(2))}s`;
  const days = Math.floor(secs / 86400);
  return (days ? `${days}d ` : "") + new Date(secs * 1000).toISOString().slice(11, 19);
}

function traceText(trace, slot, unit) {
  if (!trace.means[slot]) return `${trace.label}: not measured`;
  const [mean, peak] = [trace.means, trace.peaks].map((all) => valueText(Number(all[slot]), unit));
  return `${trace.label}: ${mean}` + (peak === mean ? "" : `, peak ${peak}`);
}

const plots = [...document.querySelectorAll(".plot")].map((box) => ({
  box,
  traces: [...box.querySelectorAll("g")].reverse().map((group) => ({
    label: group.dataset.label,
    style: group.getAttribute("class"),
    means: group.dataset.mean.split(","),
    peaks: group.dataset.peak.split(","),
  })),
}));

function clear() {
  document.querySelectorAll(".cursor, .readout").forEach((element) => element.remove());
}

function show({ box, traces }, event) {
  clear();
  const { left, width } = box.getBoundingClientRect();
  const count = traces[0].means.length;
  const slot = Math.max(0, Math.min(count - 1, Math.floor(((event.clientX - left) / width) * count)));
  const share = (slot + 0.5) / count;
  for (const plot of plots) add(plot.box, "cursor").style.left = `${share * 100}%`;

  const readout = add(box, "readout", timeText(slot * slotSecs));
  for (const trace of traces) add(readout, `key ${trace.style}`, traceText(trace, slot, box.dataset.unit));
  const beside = share * width + (share < 0.5 ? 10 : -10 - readout.offsetWidth);
  readout.style.left = `${Math.max(0, Math.min(beside, width - readout.offsetWidth))}px`;
}

for (const plot of plots) {
  plot.box.addEventListener("pointermove", (event) => show(plot, event));
  plot.box.addEventListener("pointerleave", clear);
}
