// Keep the service's answers in step with what the page shows.
//
// Each drawing of the page asks again for all that it needs. A request goes out only when the
// question or the data's version is new, or when the last one failed.

import { get } from "./service.js";

const answers = new Map();
const asked = new Set();
let announce = () => {};
let round = 0;

export function onAnswer(listener) {
  announce = listener;
}

/** What has failed is tried again at the next drawing. */
export function tryAgain() {
  round += 1;
}

/**
 * Gives `{ value, error, isLoading }`. While a `subject` is asked about anew, its last value stays.
 * After a failure, that stays only if it answers this very question.
 */
export function ask(subject, path, query, { text, version, patience = 120_000 } = {}) {
  const answer = answers.get(subject) ?? {};
  answers.set(subject, answer);
  asked.add(answer);
  const question = JSON.stringify([path, query, text]);
  // The service works costly answers out anew only now and then, and says so.
  const isUnfinished = answer.error?.mayPass || answer.value?.is_stale;
  const isOld = version !== answer.version || (isUnfinished && answer.round !== round);
  if (question !== answer.question) {
    answer.request?.abort();
    Object.assign(answer, { question, error: undefined, isLoading: true });
  } else if (answer.request || !isOld) return answer;

  const request = new AbortController();
  const signal = AbortSignal.any([request.signal, AbortSignal.timeout(patience)]);
  const settle = (value, error) => {
    if (request.signal.aborted) return;
    Object.assign(answer, { value, error, isLoading: false, request: undefined, round });
    announce();
  };
  Object.assign(answer, { request, version });
  get(path, query, { text, signal }).then(settle, (error) =>
    settle(error.mayPass && !answer.isLoading ? answer.value : undefined, error),
  );
  return answer;
}

/** Those that were asked for since the last call. The others are forgotten. */
export function takeAsked() {
  for (const [subject, answer] of answers) {
    if (asked.has(answer)) continue;
    answer.request?.abort();
    answers.delete(subject);
  }
  asked.clear();
  return [...answers.values()];
}

/** Works `derive` out once for each value, however often the page is drawn. */
export function once(derive) {
  const derived = new WeakMap();
  return (value) => {
    if (!derived.has(value)) derived.set(value, derive(value));
    return derived.get(value);
  };
}
