// The scripts are joined in the order of their names. Text only ever enters the page as text nodes.

const byId = id => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const figure = x => Number.isInteger(x) ? String(x) : String(Number(x.toPrecision(3)));

function complain(error) {
  byId("problem").hidden = !error;
  byId("problem").textContent = error?.message ?? "";
}

// call returns the response, or throws the server's words. The paths are relative, so a proxy may add a prefix.
async function call(path, options = {}) {
  const key = byId("key").value.trim();
  const response = await fetch(path, { ...options, headers: key ? { Authorization: `Bearer ${key}` } : {} });
  byId("key-form").hidden = response.status !== 401;
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  const message = response.status === 401 ? "This server needs its API key." : body.error?.message ?? response.statusText;
  throw Object.assign(new Error(message), { status: response.status });
}
const read = async (path, query = {}) => (await call(`${path}?${new URLSearchParams(query)}`)).json();
