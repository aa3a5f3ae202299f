// Builds elements. All text goes in as text nodes, so no name or label can become markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => void)>} Attributes */

/**
 * Functions are listeners, and an attribute that is false or undefined is left out.
 * @template {Element} E
 * @param {E} target
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function dress(target, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function') target.addEventListener(name, value);
    else if (value !== false && value !== undefined) target.setAttribute(name, String(value));
  }
  for (const child of children) if (child) target.append(child);
  return target;
}

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function html(tag, attributes, ...children) {
  return dress(document.createElement(tag), attributes, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes, ...children) {
  return dress(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);
}

/**
 * A name that a line can break inside, between the parts of its path.
 * @param {string} name
 */
export function breakable(name) {
  return name.split(/(?<=::|\.)/).flatMap((part) => [part, html('wbr', {})]);
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Replaces an element's children. The focus stays on whatever has the same id.
 * @param {string} id
 * @param {Child[]} children
 */
export function fill(id, ...children) {
  const focused = document.activeElement?.id;
  byId(id).replaceChildren(...children.filter((child) => child).map((child) => /** @type {Node | string} */ (child)));
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

/**
 * @param {string} id
 * @param {string} text
 * @param {() => void} click
 * @param {boolean} [isPressed] For one that is a switch.
 */
export function button(id, text, click, isPressed) {
  return html('button', { id, type: 'button', click, 'aria-pressed': isPressed?.toString() }, text);
}

/**
 * A key of a legend.
 * @param {string} colour The name of a variable in the style sheet.
 */
export function swatch(colour) {
  const square = html('i', { class: 'swatch' });
  square.style.background = `var(--${colour})`;
  return square;
}
