// From the brokers' points to boxes on the screen, which cover neither each other nor a link.

const ROUNDS = 150;
const LONGEST_LINK = 300;
const MOST_STRETCH = 2.2;
const CLEARING_ROUNDS = 7;
const CLEARANCE = 5;

/** Where a box may be moved to from its place, nearest first. */
const MOVES = Array.from({ length: 600 }, (_, count) => {
  // A sunflower's spiral, which fills a disc evenly.
  const [radius, angle] = [10 * Math.sqrt(count), count * Math.PI * (3 - Math.sqrt(5))];
  return { x: Math.round(radius * Math.cos(angle)), y: Math.round(radius * Math.sin(angle)) };
});

/** Pixels within `frame`, at which boxes of the given sizes keep `gap` apart. */
export function fit(points, sizes, frame, gap) {
  const turned = ({ x, y }) => (frame.height > frame.width ? { x: y, y: x } : { x, y });
  const boxes = [...points].map(([name, point]) => ({
    ...turned(point),
    ...sizes.get(name),
    name,
  }));
  const axes = [
    ["x", "width"],
    ["y", "height"],
  ].map(([axis, extent]) => {
    const values = boxes.map((box) => box[axis]);
    const [low, high] = [Math.min(...values), Math.max(...values)];
    const margin = boxes.reduce((sum, box) => sum + box[extent], 0) / boxes.length / 2 + 1.5 * gap;
    const room = Math.max(frame[extent] - 2 * margin, 1);
    const scale = Math.min(room / (high - low || 1e-9), LONGEST_LINK);
    return { axis, extent, middle: (low + high) / 2, scale };
  });
  const most = Math.min(...axes.map((each) => each.scale)) * MOST_STRETCH;
  for (const { axis, extent, middle, scale } of axes) {
    for (const box of boxes)
      box[axis] = frame[extent] / 2 + (box[axis] - middle) * Math.min(scale, most);
  }
  for (let round = 0; round < ROUNDS; round++) {
    for (const box of boxes) {
      for (const { axis, extent } of axes) {
        const margin = box[extent] / 2 + gap;
        box[axis] = Math.min(Math.max(box[axis], margin), frame[extent] - margin);
      }
    }
    if (!separate(boxes, gap)) break;
  }
  return new Map(
    boxes.map((box) => [box.name, { ...box, x: Math.round(box.x), y: Math.round(box.y) }]),
  );
}

/** By how much two boxes would have to part, along each axis, to be `gap` apart. */
const overlap = (a, b, gap) => ({
  x: (a.width + b.width) / 2 + gap - Math.abs(a.x - b.x),
  y: (a.height + b.height) / 2 + gap - Math.abs(a.y - b.y),
});

function separate(boxes, gap) {
  let moved = false;
  for (const [at, a] of boxes.entries()) {
    for (const b of boxes.slice(at + 1)) {
      const depth = overlap(a, b, gap);
      if (depth.x <= 0 || depth.y <= 0) continue;
      const axis = depth.x < depth.y ? "x" : "y";
      const push = (depth[axis] / 2 + 0.5) * (a[axis] < b[axis] ? -1 : 1);
      a[axis] += push;
      b[axis] -= push;
      moved = true;
    }
  }
  return moved;
}

/** Move the boxes that are in the way of others, or of links. Returns whether none is any more. */
export function clearLinks(boxes, pairs, frame) {
  const all = [...boxes.values()];
  const links = pairs.map((ends) => ends.map((name) => boxes.get(name)));
  const isClear = () => all.every((box) => !faultsAt(box, all, links));
  for (let round = 0; round < CLEARING_ROUNDS && !isClear(); round++) {
    for (const box of all) {
      const { x, y } = box;
      let best = { x, y, faults: Infinity };
      for (const move of MOVES) {
        Object.assign(box, { x: x + move.x, y: y + move.y });
        const faults = isInside(box, frame, CLEARANCE) ? faultsAt(box, all, links) : Infinity;
        // Every other round, a box that is stuck goes somewhere as bad, which may free the rest.
        const isBetter = faults < best.faults || (faults === best.faults && round % 2 === 1);
        if (isBetter && faults < Infinity) best = { x: box.x, y: box.y, faults };
        if (!faults) break;
      }
      Object.assign(box, { x: best.x, y: best.y });
    }
  }
  return isClear();
}

export const isInside = ({ x, y, width, height }, frame, margin) =>
  Math.min(x, frame.width - x) >= width / 2 + margin &&
  Math.min(y, frame.height - y) >= height / 2 + margin;

export function touches(a, b, gap) {
  const depth = overlap(a, b, gap);
  return depth.x > 0 && depth.y > 0;
}

function faultsAt(box, all, links) {
  let faults = 0;
  // To hide a broker is worse than to hide any number of links.
  for (const other of all) if (other !== box && touches(box, other, 2 * CLEARANCE)) faults += 1000;
  for (const [a, b] of links) {
    if (a !== box && b !== box) faults += Number(runsUnder(a, b, box));
    else
      for (const other of all) if (other !== a && other !== b && runsUnder(a, b, other)) faults++;
  }
  return faults;
}

function runsUnder(a, b, box) {
  const [dx, dy] = [b.x - a.x, b.y - a.y];
  const [x, y] = [box.x - (a.x + b.x) / 2, box.y - (a.y + b.y) / 2];
  const [across, down] = [box.width / 2 + CLEARANCE, box.height / 2 + CLEARANCE];
  // They are apart if they are along either axis, or at right angles to the link.
  return (
    Math.abs(x) < across + Math.abs(dx) / 2 &&
    Math.abs(y) < down + Math.abs(dy) / 2 &&
    Math.abs(dx * y - dy * x) < across * Math.abs(dy) + down * Math.abs(dx)
  );
}
