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

const patienceMilliseconds = 60_000;
const whatToDo = `Check that treepo is running at ${location.host}, and try again.`;

/**
 * @param {string} path
 * @param {RequestInit} options
 */
async function call(path, options = {}) {
  const key = byId("key", HTMLInputElement).value.trim();
  // fetch takes a header's value as one character for each byte, so the key's UTF-8 is spelt that way.
  const keyBytes = String.fromCharCode(...new TextEncoder().encode(key));
  const headers = new Headers(options.headers);
  if (key) headers.set("Authorization", `Bearer ${keyBytes}`);
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error(`The server does not answer. ${whatToDo}`);
  });
  const { status } = response;
  byId("key-form", HTMLFormElement).hidden = status !== 401;
  if (response.ok || status === 304) return response;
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

/** @typedef {Record<string, string | number>} Query */
/** @typedef {{poll: boolean, signal: AbortSignal}} Asking with poll, the server is asked what has changed */

/**
 * Returns an answer and its ETag. The answer is null if the ETag is the known one.
 * @param {string} path
 * @param {Query} query
 * @param {AbortSignal} [signal]
 * @returns {Promise<{value: any, text: string, tag: string}>}
 */
export async function readTagged(path, query, signal, known = "") {
  const pairs = Object.entries(query).map(([name, value]) => [name, String(value)]);
  const response = await call(`${path}?${new URLSearchParams(pairs)}`, {
    headers: known ? { "If-None-Match": known } : {},
    signal: AbortSignal.any([AbortSignal.timeout(patienceMilliseconds), ...(signal ? [signal] : [])]),
  });
  try {
    const text = response.status === 304 ? "null" : await response.text();
    return { value: JSON.parse(text), text, tag: response.headers.get("ETag") ?? "" };
  } catch {
    throw brokeOff();
  }
}

/**
 * @param {string} path
 * @param {Query} query
 * @param {AbortSignal} [signal]
 */
export const read = async (path, query = {}, signal = undefined) => (await readTagged(path, query, signal)).value;

/**
 * A Resource holds a route's last answer. It is the same object until the server has another.
 * @template Value
 */
export class Resource {
  /** @type {Value | undefined} */ #value;
  /** The answer's JSON. */ text = "";
  #query = "";
  #tag = "";

  /** @param {string} path */
  constructor(path) {
    this.path = path;
  }

  /**
   * @param {Query} query
   * @param {Asking} asking
   */
  async get(query, { poll, signal }) {
    const known = JSON.stringify(query) === this.#query;
    if (poll || !known) {
      const { value, text, tag } = await readTagged(this.path, query, signal, known ? this.#tag : "");
      this.#query = JSON.stringify(query);
      this.#tag = tag;
      if (value !== null && text !== this.text) [this.#value, this.text] = [value, text];
    }
    return /** @type {Value} */ (this.#value);
  }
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
