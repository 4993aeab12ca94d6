// Steps' addresses, such as `support/tools#3/refund`. No other file takes one apart.

import { visible } from "./format.js";

export const parentOf = (address) => address.slice(0, Math.max(address.lastIndexOf("/"), 0));
export const leafOf = (address) => address.slice(address.lastIndexOf("/") + 1);
export const rootOf = (address) => address.split("/")[0];
export const withoutRoot = (address) => address.slice(address.indexOf("/") + 1);
export const isWithin = (address, above) => address === above || address.startsWith(`${above}/`);

/** An address without its occurrences, which is the same in each round of a loop. */
export const unnumbered = (address) => address.replace(/#\d+/g, "");

/** An address, or a part of one, for a person: unescaped, and without the runtime's own marks. */
export const stepName = (address) =>
  visible(address)
    .replace(/(^|\/)(run\/)?:(approval)-\w+/g, "$1$3")
    .replace(/(^|\/):/g, "$1")
    .replace(/#(\d+)/g, " #$1")
    .replaceAll("/", " › ")
    .replace(/%(25|2F|23|3A)/g, decodeURIComponent);

/** The same without the target's name, for a page that is about one run. */
export const shortName = (address) => stepName(withoutRoot(address));

/** The model step that an event's address is one attempt of. */
export const withoutAttempt = (address) => address.replace(/\/attempt(#\d+)?$/, "");
