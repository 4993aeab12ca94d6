// A run's rating, which the server derives from the lowest score in its feedback.

import { h } from "./dom.js";
import { visible } from "./format.js";

export const RATING_LABEL = "graphflow.feedback";
export const RATINGS = ["negative", "neutral", "positive"];

export const ratingOf = (score) => RATINGS[Math.sign(score - 0.5) + 1];
export const rating = (name) => name && h("span.badge", { "data-rating": name }, visible(name));
