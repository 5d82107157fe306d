// Every connector at a glance.

import { count, duration, el, stateBadge, table } from './dom.js';
import { plot } from './plot.js';
import { connectors } from './worker.js';

export const linkTo = (name) => `#/connector?${new URLSearchParams({ name })}`;

export function overviewPage() {
  const list = table(['Name', 'State', 'Tasks', 'Records/s', '', 'Lag', '', 'Held up by'], 'This worker has no connectors yet.');
  const row = ([name, { state, tasks, rate, lag, samples }]) => [
    el('a', { href: linkTo(name) }, name),
    stateBadge(state),
    count(tasks.filter((task) => task.task_id !== null).length),
    count(rate),
    plot(samples.map((sample) => sample.rate), 'Records a second'),
    duration(lag),
    plot(samples.map((sample) => sample.lag), 'Lag'),
    tasks.find((task) => task.error)?.error,
  ];
  return { parts: [el('h1', {}, 'Connectors'), el('section', {}, list)], refresh: () => list.show([...connectors].map(row)) };
}
