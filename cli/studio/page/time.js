// Times as the page writes them, and the round times of an axis.

import { state } from "./state.js";

const [SECOND, MINUTE, HOUR, DAY] = [1e6, 6e7, 3.6e9, 8.64e10];

/** @type {(unit: number, counts: number[]) => number[]} */
const times = (unit, counts) => counts.map((count) => count * unit);
const STEPS = [
  ...[1, 10, 100, 1e3, 1e4, 1e5].flatMap((unit) => times(unit, [1, 2, 5])),
  ...[SECOND, MINUTE].flatMap((unit) => times(unit, [1, 2, 5, 10, 15, 30])),
  ...times(HOUR, [1, 2, 3, 6, 12]),
  ...times(DAY, [1, 2, 7, 14, 30, 90, 365, 1826, 18262, 182621, 1826210]),
];

const offset = () => (state.events?.sample.zoneOffset ?? 0) * SECOND;

/**
 * The date, the time of day, and the six digits after the second. Times within a day of zero have no date,
 * since they are counted from a start of the user's own.
 * @param {number} time
 */
function parts(time) {
  const local = time + offset();
  const [date, clock] = new Date(Math.floor(local / 1000)).toISOString().split("T");
  const fraction = String(Math.round(((local % SECOND) + SECOND) % SECOND)).padStart(6, "0");
  return { date: Math.abs(local) < DAY ? "" : date, clock: clock.slice(0, 8), fraction };
}

/** @param {number} time */
export function clockTime(time) {
  const { clock, fraction } = parts(time);
  return `${clock}.${fraction.replace(/000$/, "")}`;
}

/** @param {number} time */
export const fullTime = (time) => `${parts(time).date} ${clockTime(time)}`.trim();

/**
 * @param {number} start
 * @param {number} end
 */
export function span(start, end) {
  if (start === end) return fullTime(end);
  return `${fullTime(start)} to ${parts(start).date === parts(end).date ? clockTime(end) : fullTime(end)}`;
}

/**
 * The date of `time`, and the zone in which times are shown.
 * @param {number} time
 */
export function dateAndZone(time) {
  const shift = new Date(Math.abs(offset()) / 1000).toISOString().slice(11, 16);
  return `${parts(time).date} ${offset() ? `${offset() < 0 ? "−" : "+"}${shift}` : "UTC"}`;
}

/**
 * At most `most` round times from `from` to `to`, each with its label.
 * @param {number} from
 * @param {number} to
 * @param {number} most
 * @returns {[number, string][]}
 */
export function roundTimes(from, to, most) {
  const step = STEPS.find((size) => (to - from) / size <= most) ?? to - from;
  const first = Math.ceil((from + offset()) / step) * step - offset();
  return Array.from({ length: Math.floor((to - first) / step) + 1 }, (_, count) => {
    const time = first + count * step;
    const { date, clock, fraction } = parts(time);
    const digits = step >= SECOND ? "" : `.${fraction.slice(0, step >= 1000 ? 3 : 6)}`;
    const isMidnight = (time + offset()) % DAY === 0;
    return [time, date && isMidnight ? date : clock.slice(0, step >= MINUTE ? 5 : 8) + digits];
  });
}
