// Lays a graph out in ranks, so that messages flow one way and few lines cross. `along` is the
// direction of flow, and `across` the other.

/**
 * @typedef {{ from: string, to: string }} Link
 * @typedef {{ along: number, across: number }} Point
 * @typedef {{ box: Point, gap: Point, room: number }} Measures
 *   `room` is how far along the groups that have no link to each other may follow one another.
 * @typedef {Point & { rank: number, breadth: number, before: Slot[], after: Slot[] }} Slot
 *   A place in a rank, for a node or for a line that passes through.
 */

const SWEEPS = 4;
const LINE_BREADTH = 4;

/**
 * @template {Link} L
 * @param {string[]} names
 * @param {L[]} links Each between two different nodes
 * @param {Measures} measures
 * @returns {{ extent: Point, places: Map<string, Point>, lines: { link: L, isBack: boolean, stops: Point[] }[] }}
 *   A place or a stop is the middle of a box. Stops are in the order of their ranks.
 */
export function layOut(names, links, measures) {
  const { box, gap, room } = measures;
  const ranks = rank(names, links);
  const slots = new Map(names.map((name) => [name, slot(at(ranks, name), box.across)]));
  const lines = links.map((link) => {
    const [from, to] = [at(slots, link.from), at(slots, link.to)];
    const isBack = from.rank > to.rank;
    return { link, isBack, stops: isBack ? join(to, from) : join(from, to) };
  });

  // Groups follow each other along a shelf for as long as there is room.
  const step = box.along + gap.along;
  const extent = { along: 0, across: 0 };
  const corner = { along: 0, across: 0 };
  for (const group of connected([...slots.values()])) {
    const length = group.reduce((most, it) => Math.max(most, it.rank), 0) * step + box.along;
    if (corner.along > 0 && corner.along + length > Math.max(room, extent.along)) {
      Object.assign(corner, { along: 0, across: extent.across + gap.across });
    }
    for (const it of group) it.along = corner.along + it.rank * step + box.along / 2;
    extent.across = Math.max(extent.across, arrange(group, corner.across, gap.across));
    extent.along = Math.max(extent.along, corner.along + length);
    corner.along += length + gap.along;
  }
  return { extent, places: slots, lines };
}

/**
 * The value of a key that is known to be there.
 * @template K, V
 * @param {Map<K, V>} map
 * @param {K} key
 */
const at = (map, key) => /** @type {V} */ (map.get(key));

/**
 * @param {number} rank
 * @param {number} breadth
 * @returns {Slot}
 */
const slot = (rank, breadth) => ({ rank, breadth, along: 0, across: 0, before: [], after: [] });

/**
 * Puts each node one rank past those that feed it. The link that closes a cycle does not count.
 * @param {string[]} names
 * @param {Link[]} links
 */
function rank(names, links) {
  const leaving = Map.groupBy(links, (link) => link.from);
  const next = (/** @type {string} */ name) => (leaving.get(name) ?? []).map((link) => link.to);
  const fed = new Set(links.map((link) => link.to));

  // In the reverse of the order in which a search finishes with them, only such links lead back.
  /** @type {string[]} */
  const finished = [];
  const seen = new Set();
  const stack = [{ name: "", rest: [...names.filter((it) => !fed.has(it)), ...names].reverse() }];
  for (let top = stack[0]; top; top = stack.at(-1)) {
    const name = top.rest.pop();
    if (name === undefined) {
      stack.pop();
      if (stack.length > 0) finished.push(top.name);
    } else if (!seen.has(name)) {
      seen.add(name);
      stack.push({ name, rest: next(name).reverse() });
    }
  }

  const ranks = new Map(names.map((name) => [name, 0]));
  const placed = new Set();
  for (const name of finished.toReversed()) {
    placed.add(name);
    for (const to of next(name).filter((it) => !placed.has(it))) {
      ranks.set(to, Math.max(at(ranks, to), at(ranks, name) + 1));
    }
  }
  // A node that nothing feeds stands just before the first that it feeds.
  for (const name of names.filter((it) => !fed.has(it) && leaving.has(it))) {
    ranks.set(name, Math.min(...next(name).map((to) => at(ranks, to))) - 1);
  }
  return ranks;
}

/**
 * Links two slots through one in each rank between them.
 * @param {Slot} first
 * @param {Slot} last
 */
function join(first, last) {
  const stops = [first];
  for (let previous = first; previous !== last; ) {
    const next = previous.rank + 1 >= last.rank ? last : slot(previous.rank + 1, LINE_BREADTH);
    previous.after.push(next);
    next.before.push(previous);
    stops.push(next);
    previous = next;
  }
  return stops;
}

/**
 * The groups that have no link to each other, largest first.
 * @param {Slot[]} slots
 */
function connected(slots) {
  const seen = new Set();
  const groups = [];
  for (const first of slots) {
    if (seen.has(first)) continue;
    const group = new Set([first]);
    for (const member of group) {
      seen.add(member);
      for (const other of [...member.before, ...member.after]) group.add(other);
    }
    groups.push([...group]);
  }
  return groups.sort((a, b) => b.length - a.length);
}

/**
 * Moves each slot of a group towards its neighbours, rank by rank, forth and back.
 * @param {Slot[]} group
 * @param {number} start Where the group begins
 * @param {number} gap
 * @returns {number} Where it ends
 */
function arrange(group, start, gap) {
  const byRank = Map.groupBy(group, (it) => it.rank);
  const ranks = [...byRank.keys()].sort((a, b) => a - b).map((it) => at(byRank, it));
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    for (const members of ranks.toReversed()) settle(members, "after", gap);
    for (const members of ranks) settle(members, "before", gap);
  }
  const least = group.reduce((min, it) => Math.min(min, it.across - it.breadth / 2), Infinity);
  for (const it of group) it.across += start - least;
  return group.reduce((max, it) => Math.max(max, it.across + it.breadth / 2), start);
}

/**
 * Puts each slot of a rank level with its neighbours on one side. Slots that would overlap form a
 * run, which stands where its members want to be on average.
 * @param {Slot[]} members
 * @param {"before" | "after"} side
 * @param {number} gap
 */
function settle(members, side, gap) {
  for (const it of members.filter((member) => member[side].length > 0)) {
    it.across = it[side].reduce((sum, other) => sum + other.across, 0) / it[side].length;
  }
  members.sort((a, b) => a.across - b.across);

  /** @type {{ count: number, breadth: number, start: number }[]} */
  const runs = [];
  for (const it of members) {
    const breadth = it.breadth + gap;
    let run = { count: 1, breadth, start: it.across - breadth / 2 };
    for (
      let last = runs.at(-1);
      last && last.start + last.breadth > run.start;
      last = runs.at(-1)
    ) {
      runs.pop();
      const count = last.count + run.count;
      const start = (last.start * last.count + (run.start - last.breadth) * run.count) / count;
      run = { count, breadth: last.breadth + run.breadth, start };
    }
    runs.push(run);
  }
  let index = 0;
  for (let { count, start } of runs) {
    for (const it of members.slice(index, index + count)) {
      it.across = start + (it.breadth + gap) / 2;
      start += it.breadth + gap;
    }
    index += count;
  }
}
