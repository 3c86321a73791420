// Pages describe what they show, and `render` changes the document to match. Elements that stay are
// kept, so a refresh disturbs no focus, selection or typing. A string only ever becomes a text node.

/**
 * @typedef {(event: any) => void} Handler
 * @typedef {Record<string, string | number | boolean | null | undefined | Handler>} Props
 *   Attributes, `onEVENT` handlers and `--custom` properties. `key` tells siblings apart.
 * @typedef {{ tag: string, props: Props, children: Item[] }} Tag
 * @typedef {Tag | string} Item
 * @typedef {Item | number | false | null | undefined} Leaf
 * @typedef {Leaf | (Leaf | (Leaf | Leaf[])[])[]} Content
 */

const SVG = "http://www.w3.org/2000/svg";

/** @type {WeakMap<Node, Tag>} */
const rendered = new WeakMap();

/**
 * Describes an element.
 * @param {string} selector A tag and its classes, such as `p.note`
 * @param {Props} [props]
 * @param {...Content} content
 * @returns {Tag}
 */
export function h(selector, props = {}, ...content) {
  const [tag = "", ...classes] = selector.split(".");
  const names = [...classes, props.class].filter(Boolean).join(" ");
  return { tag, props: { ...props, class: names || null }, children: itemsOf(content) };
}

/** @param {Content[]} content */
function itemsOf(content) {
  return content.flat(4).flatMap((it) => {
    if (typeof it === "number") return String(it);
    return it || [];
  });
}

/**
 * @param {Element} parent
 * @param {...Content} content
 */
export function render(parent, ...content) {
  update(parent, itemsOf(content));
}

/** @param {Item | undefined} item */
function identity(item) {
  return typeof item === "object" ? `${item.tag} ${item.props.key ?? ""}` : "";
}

/**
 * @param {Element} parent
 * @param {Item[]} items
 */
function update(parent, items) {
  const spare = Map.groupBy([...parent.childNodes].reverse(), (node) =>
    node instanceof Text ? "" : identity(rendered.get(node)) || "foreign",
  );
  const kept = items.map((item) => spare.get(identity(item))?.pop());
  for (const node of [...spare.values()].flat()) node.remove();

  let next = parent.firstChild;
  items.forEach((item, index) => {
    const node = kept[index] ?? create(parent, item);
    if (typeof item !== "string") patch(/** @type {HTMLElement} */ (node), item);
    else if (node.nodeValue !== item) node.nodeValue = item;
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  });
}

/**
 * @param {Element} parent
 * @param {Item} item
 */
function create(parent, item) {
  if (typeof item === "string") return document.createTextNode(item);
  const isDrawn = item.tag === "svg" || parent.namespaceURI === SVG;
  return isDrawn ? document.createElementNS(SVG, item.tag) : document.createElement(item.tag);
}

/**
 * @param {HTMLElement} element
 * @param {Tag} tag
 */
function patch(element, tag) {
  const before = rendered.get(element);
  if (before === tag) return;
  rendered.set(element, tag);
  for (const name of Object.keys({ ...before?.props, ...tag.props })) {
    const value = tag.props[name];
    if (name === "key" || value === before?.props[name]) continue;
    if (name.startsWith("on")) Reflect.set(element, name, value);
    else if (name.startsWith("--")) element.style.setProperty(name, String(value ?? ""));
    else if (value === false || value == null) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  update(element, tag.children);
  // What is typed stays until the page asks for another value.
  if (tag.props.value !== before?.props.value) Reflect.set(element, "value", tag.props.value ?? "");
}

/**
 * The text in each named field of a form.
 * @param {HTMLFormElement} form
 * @returns {Record<string, string>}
 */
export function fieldsOf(form) {
  return Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value)]));
}

/**
 * A handler of `submit` that stays on the page.
 * @param {(fields: Record<string, string>) => void} use
 * @returns {(event: Event) => void}
 */
export function submitted(use) {
  return (event) => {
    event.preventDefault();
    use(fieldsOf(/** @type {HTMLFormElement} */ (event.currentTarget)));
  };
}
