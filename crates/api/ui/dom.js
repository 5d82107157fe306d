// Builds elements. Strings only ever become text nodes, so no name or payload can become markup.

export function el(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter((child) => child != null));
  return element;
}

export const button = (text, onclick, className = '') => el('button', { type: 'button', onclick, className }, text);
export const section = (title, ...children) => el('section', {}, el('h2', {}, title), ...children);
export const code = (value) => el('code', {}, typeof value === 'string' ? value : JSON.stringify(value));
export const stateBadge = (state) => el('span', { className: `state ${state}` }, state);
export const errorText = (text = '') => el('p', { className: 'error', role: 'status' }, text);
export const count = (number) => (number == null ? '' : Math.round(number).toLocaleString());
export const time = (millis) => new Date(millis).toLocaleTimeString();

export function duration(millis) {
  if (millis == null) return '';
  const [size, unit] = [[3600e3, 'h'], [60e3, 'min']].find(([size]) => millis >= size) ?? [1000, 's'];
  return `${(millis / size).toFixed(1)}\u00a0${unit}`;
}

// A table whose `show(rows)` replaces only the cells that changed, so focus and selection survive.
export function table(headings, whenEmpty) {
  const body = el('tbody');
  const grid = el('table', {}, el('thead', {}, el('tr', {}, headings.map((text) => el('th', {}, text)))), body);
  const empty = el('p', { className: 'faint', hidden: true }, whenEmpty);
  const show = (rows) => {
    [grid.hidden, empty.hidden] = [rows.length === 0, rows.length > 0];
    while (body.rows.length > rows.length) body.deleteRow(-1);
    rows.forEach((cells, index) => {
      const row = body.rows[index] ?? body.insertRow();
      cells.forEach((content, column) => {
        const [shown, fresh] = [row.cells[column] ?? row.insertCell(), el('td', {}, content)];
        if (!shown.isEqualNode(fresh)) shown.replaceWith(fresh);
      });
    });
  };
  return Object.assign(el('div', {}, grid, empty), { show });
}

// Resolves to whether the user agreed. Cancel comes first, so it has the focus.
export function confirmed(question, verb, ...details) {
  const choices = el('form', { method: 'dialog', className: 'actions' },
    el('button', { autofocus: true }, 'Cancel'), el('button', { value: 'yes', className: 'primary' }, verb));
  const dialog = el('dialog', { ariaLabel: question }, el('h2', {}, question), details, choices);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === 'yes');
    };
  });
}
