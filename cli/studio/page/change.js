// What has changed between two texts, and where that leaves a place in the older one.

/** @import { Place } from "./types.js" */
/** @typedef {{start: number, oldEnd: number, newEnd: number}} Change */

const isSecondHalf = (/** @type {string} */ unit = "") => /[\udc00-\udfff]/.test(unit);

/**
 * The shortest stretch that holds all the differences, and cuts no character in two.
 * @param {string} old
 * @param {string} now
 * @returns {Change}
 */
export function changeBetween(old, now) {
  const shorter = Math.min(old.length, now.length);
  let [start, tail] = [old === now ? shorter : 0, 0];
  while (start < shorter && old[start] === now[start]) start++;
  if (start > 0 && isSecondHalf(old[start])) start--;
  while (start + tail < shorter && old[old.length - 1 - tail] === now[now.length - 1 - tail]) tail++;
  if (isSecondHalf(old[old.length - tail])) tail--;
  return { start, oldEnd: old.length - tail, newEnd: now.length - tail };
}

/**
 * @param {Place} place
 * @param {Change} change
 * @returns {Place}
 */
export function moved([from, to], { start, oldEnd, newEnd }) {
  const shifted = (/** @type {number} */ offset) => offset + newEnd - oldEnd;
  return [
    from < start ? from : Math.max(shifted(from), newEnd),
    to <= start ? to : to >= oldEnd ? shifted(to) : start,
  ];
}
