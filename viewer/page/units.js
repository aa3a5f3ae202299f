// Sizes, times and rates as people say them.

/** @import {Sum} from './types.js' */

const UNITS = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];

/** @param {number} bytes */
function unitOf(bytes) {
  const at = Math.min(UNITS.length - 1, Math.floor(Math.log2(Math.max(1, Math.abs(bytes))) / 10));
  return { scale: 1024 ** at, name: UNITS[at] };
}

/**
 * @param {number} value
 * @param {number} scale
 */
function inUnit(value, scale) {
  return (value / scale).toFixed(scale > 1 && Math.abs(value) < 9.95 * scale ? 1 : 0).replace('-', '−');
}

/** @param {number} bytes */
export function size(bytes) {
  const { scale, name } = unitOf(bytes);
  return `${inUnit(bytes, scale)} ${name}`;
}

/**
 * `39 MiB` and `±5`: the error is in the value's unit.
 * @param {Sum} sum
 * @param {boolean} isChange
 */
export function amount({ value, variance }, isChange) {
  const error = Math.sqrt(variance);
  const { scale, name } = unitOf(Math.max(Math.abs(value), error));
  const sign = isChange && value >= 0 ? '+' : '';
  return [`${sign}${inUnit(value, scale)} ${name}`, `±${inUnit(error, scale)}`];
}

/**
 * @param {number} part
 * @param {number} whole
 */
export function percent(part, whole) {
  const share = (100 * part) / Math.max(1, whole);
  return share > 0 && share < 0.5 ? '<1%' : `${share.toFixed(0)}%`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 9.95) return `${seconds.toFixed(1)} s`;
  if (seconds < 120) return `${seconds.toFixed(0)} s`;
  if (seconds < 7200) return `${(seconds / 60).toFixed(0)} min`;
  return seconds < 172800 ? `${(seconds / 3600).toFixed(1)} h` : `${(seconds / 86400).toFixed(1)} days`;
}

/** @param {number} bytesPerSecond */
export function rate(bytesPerSecond) {
  const periods = Object.entries({ s: 1, min: 60, h: 3600 });
  const [name, seconds] = periods.find((period) => bytesPerSecond * period[1] >= 2 ** 20) ?? ['day', 86400];
  return `+${size(bytesPerSecond * seconds)}/${name}`;
}

/**
 * The end of a path, with the line.
 * @param {string} file
 * @param {number} line
 */
export function place(file, line) {
  return file.split('/').slice(-2).join('/') + (file && line ? `:${line}` : '');
}
