// Chooses the page, and refreshes it once a second.

import { connectorPage } from './connector.js';
import { formPage } from './form.js';
import { overviewPage } from './overview.js';
import { poll } from './worker.js';

const main = document.querySelector('main');
let page;

function route() {
  const name = new URLSearchParams(location.hash.split('?')[1]).get('name');
  page = name !== null ? connectorPage(name) : location.hash === '#/new' ? formPage() : overviewPage();
  main.replaceChildren(...page.parts);
  main.focus();
  page.refresh?.();
}

async function keepFresh() {
  document.querySelector('#unreachable').hidden = await poll().then(() => true, () => false);
  page.refresh?.();
  setTimeout(keepFresh, 1000);
}

addEventListener('hashchange', route);
route();
keepFresh();
