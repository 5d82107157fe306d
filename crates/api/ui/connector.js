// One connector: what it is doing, and the controls for it.

import { button, code, confirmed, count, duration, el, errorText, section, stateBadge, table, time } from './dom.js';
import { plot } from './plot.js';
import { call, connectors, pathOf, stateOf } from './worker.js';

const LETTERS_SHOWN = 50;

export function connectorPage(name) {
  const path = pathOf(name);
  const [problem, unread, state, throughput, lag] = [errorText(), errorText(), el('span'), el('section', { id: 'throughput' }), el('section')];
  const tasks = table(['Task', 'State', 'Worker', 'Records', 'Skipped', 'Held up by'], 'No such connector.');
  const partitions = table(['Partition', 'Follows', 'Lag', 'Offset', ''], 'Nothing is committed yet.');
  const errors = table(['Time', 'Task', 'Error'], 'None on this worker.');
  const letters = table(['Time', 'Position', 'Reason', 'Payload'], 'None.');
  const config = table(['Key', 'Value'], '');
  letters.hidden = true;
  let details = { offsets: [] };

  const attempt = (action) => async () => {
    problem.textContent = '';
    await action().catch((error) => (problem.textContent = error.message));
  };
  const command = (verb, method, route, effect) => button(verb, attempt(async () => {
    if (await confirmed(`${verb} ${name}?`, verb, el('p', {}, effect))) await call(method, path + route);
  }));

  // Offsets can change only while it is stopped. Afterwards it goes back to how it was.
  async function editOffsets(method, body) {
    const before = (await call('GET', `${path}/status`)).connector.state;
    await call('PUT', `${path}/stop`);
    try {
      await call(method, `${path}/offsets`, body);
    } finally {
      if (before !== 'STOPPED') await call('PUT', `${path}/${before === 'PAUSED' ? 'pause' : 'resume'}`);
    }
  }

  const reset = button('Reset offsets', attempt(async () => {
    const effect = el('p', {}, 'It forgets how far it has read and starts over, so records are delivered again.');
    if (await confirmed(`Reset the offsets of ${name}?`, 'Reset', effect)) await editOffsets('DELETE');
  }));

  const rewind = (key) => Object.assign(button('Rewind', attempt(async () => {
    const current = details.offsets.find((row) => JSON.stringify(row.key) === JSON.stringify(key));
    const input = el('input', { name: 'offset', value: JSON.stringify(current.value) });
    const field = el('label', {}, 'New offset', input, el('small', {}, 'Records past it are delivered again. Leave it empty to start the partition over.'));
    if (await confirmed(`Rewind ${Object.values(key).join('/')}?`, 'Rewind', field)) {
      await editOffsets('PATCH', { offsets: [{ partition: key, offset: JSON.parse(input.value.trim() || 'null') }] });
    }
  })), { ariaLabel: `Rewind ${Object.values(key).join('/')}` });

  let oldest;
  async function showPage(query) {
    const found = await call('GET', `/offtake${path}/dead-letters?limit=${LETTERS_SHOWN}${query}`);
    letters.show(found.map((letter) => [time(letter.kept_at), code(letter.position), letter.reason, code(letter.payload)]));
    letters.hidden = false;
    showOlder.disabled = found.length < LETTERS_SHOWN;
    oldest = found.at(-1)?.cursor;
  }
  const showLetters = button('Show the latest', attempt(() => showPage('')));
  const showOlder = Object.assign(button('Older', attempt(() => showPage(`&before=${oldest}`))), { disabled: true });

  function partitionRows(lags) {
    const labelOf = (row) => (row.key ? Object.values(row.key).join('/') : `task ${row.task_id}`);
    const committed = new Map(details.offsets.map((row) => [labelOf(row), row]));
    const lagOf = (label) => lags[label] ?? lags[label.split('/').pop()];
    return [...new Set([...Object.keys(details.lineage), ...committed.keys()])].sort().map((label) => {
      const row = committed.get(label);
      const lag = details.ended.some((key) => labelOf({ key }) === label) ? 'ended' : duration(lagOf(label));
      return [label, details.lineage[label]?.join('\n'), lag, row && code(Object.values(row.value).join()), row?.key && rewind(row.key)];
    });
  }

  function showPlot(place, title, values, format) {
    const figures = values.length ? `now ${format(values.at(-1)) || 'unknown'}, peak ${format(Math.max(...values))}` : '';
    place.replaceChildren(el('h2', {}, title, ' ', el('small', {}, figures)), plot(values, title), el('small', {}, `last ${values.length} s`));
  }

  let isLoading = false;
  async function refresh() {
    const live = connectors.get(name);
    tasks.show((live?.tasks ?? []).map((task) => [
      count(task.task_id), stateBadge(stateOf(task)), task.worker_id, count(task.progress?.records), count(task.progress?.skipped), task.error,
    ]));
    if (!live) return;
    state.replaceChildren(stateBadge(live.state));
    showPlot(throughput, 'Records a second', live.samples.map((sample) => sample.rate), count);
    showPlot(lag, 'Lag', live.samples.map((sample) => sample.lag), duration);
    if (isLoading) return;
    isLoading = true;
    try {
      details = await call('GET', `/offtake${path}`);
      unread.textContent = details.offsets_error ?? '';
      partitions.show(partitionRows(live.lags));
      errors.show(details.errors.map((error) => [time(error.at), count(error.task_id), error.text]));
      config.show(Object.entries(details.config).map(([key, value]) => [code(key), code(value)]));
    } catch (error) {
      unread.textContent = error.message;
    }
    isLoading = false;
  }

  const parts = [
    el('div', { className: 'actions' }, el('h1', {}, name), state,
      command('Pause', 'PUT', '/pause', 'It delivers what it holds, and then reads nothing until it is resumed.'),
      command('Resume', 'PUT', '/resume', 'It goes on from its offsets.'),
      command('Restart', 'POST', '/restart?includeTasks=true', 'Every task stops, and starts again from its offsets.'),
      reset),
    problem,
    el('div', { className: 'columns' }, throughput, lag),
    section('Tasks', tasks),
    section('Partitions', unread, partitions),
    section('Recent errors', errors),
    section('Dead letters', showLetters, ' ', showOlder, letters),
    section('Config', config),
  ];
  return { parts, refresh };
}
