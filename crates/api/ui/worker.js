// Calls to the worker, and the last two minutes of what it said.

export const SAMPLES_KEPT = 120;

// For each connector: its tasks now, and a sample of its rate and lag for each poll.
export const connectors = new Map();

export const pathOf = (name) => `/connectors/${encodeURIComponent(name)}`;

export async function call(method, path, body, patience = 95_000) {
  // The origin has no user and password in it, which fetch would refuse.
  const response = await fetch(location.origin + path, {
    method,
    headers: { 'Content-Type': 'application/json' },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(patience),
  });
  const reply = await response.json().catch(() => null);
  if (!response.ok) throw new Error(reply?.message ?? `The worker answered ${response.status}`);
  return reply;
}

export const stateOf = (task) => (task.state === 'RUNNING' && task.error ? 'RETRYING' : task.state);

export async function poll() {
  const rows = await call('GET', '/offtake/status', undefined, 8000);
  const [now, byName] = [performance.now(), Map.groupBy(rows, (row) => row.connector)];
  for (const name of connectors.keys()) if (!byName.has(name)) connectors.delete(name);
  for (const [name, tasks] of byName) {
    const before = connectors.get(name);
    const progress = tasks.map((task) => task.progress).filter(Boolean);
    const records = progress.reduce((sum, task) => sum + task.records, 0);
    const lags = Object.assign({}, ...progress.map((task) => task.lag_ms));
    const lag = Object.keys(lags).length ? Math.max(...Object.values(lags)) : null;
    // A restarted task counts from zero again.
    const rate = before ? (Math.max(records - before.records, 0) * 1000) / (now - before.now) : null;
    const samples = before ? [...before.samples, { rate, lag }].slice(-SAMPLES_KEPT) : [];
    const states = tasks.map(stateOf);
    const state = ['FAILED', 'RETRYING', 'UNASSIGNED', 'RUNNING'].find((worst) => states.includes(worst)) ?? states[0];
    connectors.set(name, { tasks, state, records, rate, lag, lags, samples, now });
  }
}
