// The server's routes. Paths are relative, so the console works wherever the server is mounted.

export class ApiError extends Error {
  /** `details` is the server's whole `error`. */
  constructor(message, status, details = {}) {
    super(message);
    this.status = status;
    this.details = details;
  }
}

/** Whether the server has refused an id or a filter, so that asking again will not help. */
export const isRefusal = (error) => [404, 422].includes(error.status);

/** The keys under which the server's replies hold the programs' own values. */
const VALUE_KEYS = new Set(["input", "output", "info", "answer", "default", "const", "enum"]);

const isRaw = (value) => Boolean(JSON.isRawJSON?.(value));

/** JSON.parse, except that a number keeps its text if it would be written otherwise, as 2.0 would. */
export const parse = (text) =>
  JSON.parse(text, (key, value, { source } = {}) =>
    typeof value === "number" && source && source !== String(value) ? JSON.rawJSON(source) : value,
  );

/** Makes the server's own numbers, such as durations, plain again. Users' values keep their text. */
function withPlainNumbers(data) {
  if (isRaw(data)) return Number(data.rawJSON);
  if (typeof data !== "object" || data === null) return data;
  for (const [key, part] of Object.entries(data)) {
    if (!VALUE_KEYS.has(key)) data[key] = withPlainNumbers(part);
  }
  return data;
}

export const isNumber = (value) => typeof value === "number" || isRaw(value);

export const isRecord = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !isRaw(value);

export const runPath = (id, ...rest) => ["runs", id, ...rest].map(encodeURIComponent).join("/");

/** A query string. A null is left out, and an array repeats its name. */
export function queryOf(query) {
  const pairs = Object.entries(query).flatMap(([name, given]) =>
    [given ?? []].flat().map((value) => [name, value]),
  );
  return new URLSearchParams(pairs);
}

export const get = (path, query) => request("GET", path, query);
export const post = (path, body, query) => request("POST", path, query, body);
export const remove = (path) => request("DELETE", path);

/** The items of a paged route, until there are `wanted`; and whether more may follow. */
export async function gather(path, query, wanted) {
  const items = [];
  let cursor = null;
  do {
    const page = await get(path, { ...query, cursor });
    items.push(...page[path]);
    cursor = page.next_cursor;
  } while (cursor && items.length < wanted);
  return { items, more: Boolean(cursor) };
}

/** The file that a route gives. */
export const getFile = async (path) => (await send("GET", path)).blob();

async function request(...given) {
  return withPlainNumbers(parse(await (await send(...given)).text()));
}

async function send(method, path, query = {}, body = undefined) {
  const options = { method };
  if (body !== undefined) {
    options.headers = { "Content-Type": "application/json" };
    options.body = JSON.stringify(body);
  }
  const response = await fetch(`${path}?${queryOf(query)}`, options).catch(() => {
    throw new ApiError("The server cannot be reached.", 0);
  });
  if (response.ok) return response;
  if (response.status === 401 && path !== "sign-in") dispatchEvent(new Event("signed-out"));
  const reply = await response.json().catch(() => null); // A proxy's error page is no JSON.
  const message = reply?.error?.message ?? `The server replied with status ${response.status}.`;
  throw new ApiError(message, response.status, reply?.error);
}
