// Calls the server. The paths are relative, so a proxy may add a prefix.

import { byId } from "./dom.js";

/** A Refusal is an error that the server or a form has found. */
export class Refusal extends Error {
  /**
   * @param {string} message
   * @param {{status?: number, param?: string | null}} cause param names the field at fault
   */
  constructor(message, { status, param } = {}) {
    super(message);
    this.status = status;
    this.param = param;
  }
}

const whatToDo = `Check that treepo is running at ${location.host}, and try again.`;

/**
 * @param {string} path
 * @param {RequestInit} options
 */
async function call(path, options = {}) {
  const key = byId("key", HTMLInputElement).value.trim();
  // A header is bytes, which fetch takes as one character each.
  const keyBytes = String.fromCharCode(...new TextEncoder().encode(key));
  const headers = new Headers(key ? { Authorization: `Bearer ${keyBytes}` } : {});
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error(`The server does not answer. ${whatToDo}`);
  });
  const { status } = response;
  byId("key-form", HTMLFormElement).hidden = status !== 401;
  if (response.ok) return response;
  if (status === 401) {
    const message = key ? "That API key is wrong. Enter the server's." : "This server needs its API key. Enter it.";
    throw new Refusal(message, { status });
  }
  const { error } = await response.json().catch(() => ({}));
  const message = error?.message ?? `Something other than treepo answered, with the status ${status}. ${whatToDo}`;
  throw new Refusal(message, { status, param: error?.param });
}

function brokeOff() {
  return new Error(`The server's answer broke off. ${whatToDo}`);
}

/**
 * @param {string} path
 * @param {Record<string, string | number>} query
 * @returns {Promise<any>}
 */
export async function read(path, query = {}) {
  const pairs = Object.entries(query).map(([name, value]) => [name, String(value)]);
  const response = await call(`${path}?${new URLSearchParams(pairs)}`);
  return response.json().catch(() => Promise.reject(brokeOff()));
}

/**
 * Posts a request, and returns its server-sent events once the server has accepted it.
 * @param {string} path
 * @param {string} body
 * @param {AbortSignal} signal
 */
export async function stream(path, body, signal) {
  return events(await call(path, { method: "POST", body, signal }));
}

/**
 * @param {Response} response
 * @returns {AsyncGenerator<any>}
 */
async function* events(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  while (true) {
    const chunk = await reader?.read().catch(() => undefined);
    if (!chunk || chunk.done) throw brokeOff();
    const lines = chunk.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new Refusal(event.error.message, event.error);
      yield event;
    }
  }
}
