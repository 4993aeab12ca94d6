// The server's routes. Paths are relative, so the console works wherever the server is mounted.

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** JSON.parse, except that an integer too long for a number keeps all its digits. */
export function parse(text) {
  if (!JSON.rawJSON || !/\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (key, value, { source }) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source)
      ? JSON.rawJSON(source)
      : value,
  );
}

export const isRecord = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !JSON.isRawJSON?.(value);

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

async function request(method, path, query = {}, body = undefined) {
  const options = { method };
  if (body !== undefined) {
    options.headers = { "Content-Type": "application/json" };
    options.body = JSON.stringify(body);
  }
  const response = await fetch(`${path}?${queryOf(query)}`, options).catch(() => {
    throw new ApiError("The server cannot be reached.", 0);
  });
  if (response.ok) return parse(await response.text());
  if (response.status === 401 && path !== "sign-in") dispatchEvent(new Event("signed-out"));
  const reply = await response.json().catch(() => null); // A proxy's error page is no JSON.
  const message = reply?.error?.message ?? `The server replied with status ${response.status}.`;
  throw new ApiError(message, response.status);
}
