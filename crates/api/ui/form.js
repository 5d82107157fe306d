// A new connector, from the worker's own config definitions.

import { button, el, errorText, section } from './dom.js';
import { linkTo } from './overview.js';
import { call } from './worker.js';

const TYPING_PAUSE = 300;
const UP_FRONT = ['name', 'tasks.max', 'kafka.topic', 'destination.type'];
// The output mode sets these.
const MANAGED = ['connector.class', 'output.format', 'output.value.field', 'output.value.merge', 'output.value.schema'];

const MODES = {
  'Full envelope': () => ({}),
  'Payload only': (source) => ({ 'output.value.field': source.payload_field }),
  'Envelope with the payload decoded': (source) => ({ 'output.value.merge': source.payload_field }),
  Avro: (source) => ({ 'output.format': 'avro', 'output.value.schema': source.value_schema }),
};

const select = (name, options) => el('select', { name }, options.map((option) => el('option', { value: option }, option)));

function field({ definition, value }) {
  const choices = definition.type === 'BOOLEAN' ? ['true', 'false'] : value.recommended_values;
  const type = definition.type === 'PASSWORD' ? 'password' : 'text';
  const input = choices.length
    ? select(definition.name, ['', ...choices])
    : el('input', { name: definition.name, type, placeholder: definition.default_value ?? '', autocomplete: 'off', spellcheck: false });
  const title = definition.name + (definition.required ? ' (required)' : '');
  return el('label', {}, title, input, el('small', {}, definition.documentation.replaceAll('`', '')), errorText());
}

export function formPage() {
  const [sources, mode] = [select('source', []), select('mode', Object.keys(MODES))];
  const [fields, problems, records] = [el('div'), errorText(), el('pre', { id: 'preview' })];
  const extra = el('textarea', { name: 'extra', rows: 2, spellcheck: false });
  let [shape, timer, latest] = [null, 0, 0];

  function config() {
    const typed = [...fields.querySelectorAll('input, select')].filter((input) => input.value).map((input) => [input.name, input.value]);
    const lines = extra.value.split('\n').map((line) => line.match(/^\s*([^=\s]+)\s*=(.*)$/)?.slice(1)).filter(Boolean);
    return { 'connector.class': sources.value, ...Object.fromEntries([...typed, ...lines]) };
  }

  // Only a valid config tells what its records look like, so the mode is added to one that has passed.
  async function whole() {
    const plain = config();
    if (mode.selectedIndex > 0) shape ??= await call('POST', '/offtake/shape', plain);
    return { ...MODES[mode.value](shape), ...plain };
  }

  const inputOf = (name) => fields.querySelector(`[name="${CSS.escape(name)}"]`);
  const validation = () => call('PUT', `/connector-plugins/${sources.value}/config/validate`, config());
  const attempt = (action) => () => action().catch((error) => (problems.textContent = error.message));

  // Fields of other destinations, and the like, come and go with the values that they depend on.
  function showThoseThatApply(configs) {
    for (const { value: { name, visible } } of configs) {
      const input = inputOf(name);
      if (input) input.parentNode.hidden = !visible;
    }
    for (const group of fields.querySelectorAll('details')) group.hidden = !group.querySelector('label:not([hidden])');
  }

  async function validate() {
    const turn = ++latest;
    const { configs } = await validation();
    if (turn !== latest) return;
    showThoseThatApply(configs);
    const elsewhere = [];
    for (const { value: { name, errors } } of configs) {
      const input = inputOf(name);
      if (input) [input.ariaInvalid, input.parentNode.lastChild.textContent] = [String(errors.length > 0), errors.join('\n')];
      if (!input?.checkVisibility()) elsewhere.push(...errors.map((error) => `${name}: ${error}`));
    }
    problems.textContent = elsewhere.join('\n');
  }

  async function layOut() {
    shape = null;
    fields.replaceChildren();
    const entries = (await validation()).configs.filter(({ definition }) => definition.group !== 'Other' && !MANAGED.includes(definition.name));
    const isUpFront = ({ definition }) => definition.required || UP_FRONT.includes(definition.name);
    const groups = Map.groupBy(entries.filter((entry) => !isUpFront(entry)), (entry) => entry.definition.group);
    const folded = ([group, members]) => el('details', {}, el('summary', {}, `${group} settings`), members.map(field));
    fields.replaceChildren(...entries.filter(isUpFront).map(field), ...[...groups].map(folded));
    showThoseThatApply(entries);
  }

  const preview = attempt(async () => {
    records.textContent = 'Reading…';
    const shown = await whole().then((config) => call('POST', '/offtake/preview', config)).finally(() => (records.textContent = ''));
    records.textContent = shown.join('\n\n') || 'The source has no records to show.';
  });

  const create = attempt(async () => {
    const settings = await whole();
    location.hash = linkTo((await call('POST', '/connectors', { name: settings.name, config: settings })).name);
  });

  const onInput = () => {
    clearTimeout(timer);
    timer = setTimeout(attempt(validate), TYPING_PAUSE);
  };
  [fields.oninput, extra.oninput, sources.onchange] = [onInput, onInput, attempt(layOut)];
  mode.onchange = () => records.textContent && preview();
  attempt(async () => {
    const classes = (await call('GET', '/connector-plugins')).map((plugin) => plugin.class.split('.').pop());
    sources.append(...[...new Set(classes)].map((name) => el('option', {}, name)));
    await layOut();
  })();

  const form = el('form', { className: 'columns', onsubmit: (event) => (event.preventDefault(), create()) },
    section('Settings', el('label', {}, 'Source', sources), fields, el('label', {}, 'Other keys, as key=value lines', extra)),
    section('Output', el('label', {}, 'Mode', mode),
      el('div', { className: 'actions' }, button('Preview', preview), el('button', { className: 'primary' }, 'Create')),
      el('small', {}, 'A preview reads real records, and commits and acknowledges none.'), problems, records));
  return { parts: [el('h1', {}, 'New connector'), form] };
}
