import { SAMPLES_KEPT } from './worker.js';

const SVG = 'http://www.w3.org/2000/svg';
const NARROWEST = 20;

// A line from zero up to the largest value, with the newest value at the right.
export function plot(values, label) {
  const [width, top] = [Math.min(Math.max(values.length, NARROWEST), SAMPLES_KEPT), Math.max(...values, 1)];
  const [svg, line] = ['svg', 'polyline'].map((tag) => document.createElementNS(SVG, tag));
  const attributes = { viewBox: `0 0 ${width - 1} 100`, preserveAspectRatio: 'none', role: 'img', 'aria-label': label };
  for (const [name, value] of Object.entries(attributes)) svg.setAttribute(name, value);
  const point = (value, index) => `${width - values.length + index},${(100 - (100 * value) / top).toFixed(1)}`;
  line.setAttribute('points', values.map(point).join(' '));
  svg.append(line);
  return svg;
}
