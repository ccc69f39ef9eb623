// Where each broker goes. It depends on the links that exist, never on their states or rates.

const ROUNDS = 150;

/** Points whose distances are close to the hops between them (stress majorization). */
export function arrange(names, pairs, earlier) {
  const { hops, neighbours } = measure(names, pairs);
  const kept = names.filter((name) => earlier.has(name));
  const isNew = kept.length < Math.max(3, names.length * 0.75);
  const starts = isNew ? [0, 1, 2, 3, 4, 5] : [0];
  const tries = starts.map((start) => {
    const random = seeded(start + 1);
    const points = names.map((name, at) => {
      const anchor = earlier.get(name) ?? earlier.get(names[neighbours[at][0]]);
      if (isNew || !anchor) return { x: random() * 4, y: random() * 4 };
      return { x: anchor.x + random() / 10, y: anchor.y + random() / 10 };
    });
    if (isNew) untangle(points, hops, random);
    return { points, stress: relax(points, hops) };
  });
  const { points } = tries.reduce((best, each) => (each.stress < best.stress ? each : best));
  if (isNew) lieFlat(points);
  return new Map(names.map((name, at) => [name, points[at]]));
}

function measure(names, pairs) {
  const neighbours = names.map(() => []);
  for (const [one, other] of pairs.map((ends) => ends.map((name) => names.indexOf(name)))) {
    neighbours[one].push(other);
    neighbours[other].push(one);
  }
  const found = names.map((_, start) => {
    // A map's iterator also visits what is added meanwhile, which makes this breadth-first.
    const reached = new Map([[start, 0]]);
    for (const [at, hops] of reached) {
      for (const next of neighbours[at]) if (!reached.has(next)) reached.set(next, hops + 1);
    }
    return reached;
  });
  const apart = Math.max(...found.map((reached) => Math.max(...reached.values()))) / 2 + 1;
  return {
    neighbours,
    hops: found.map((reached) => names.map((_, at) => reached.get(at) ?? apart)),
  };
}

/** Ever smaller corrections to random pairs, which get past the folds that `relax` would keep. */
function untangle(points, hops, random) {
  const pick = () => Math.floor(random() * points.length);
  for (let step = Math.max(...hops.map((row) => Math.max(...row))) ** 2; step > 0.1; step *= 0.75) {
    for (let count = 0; count < points.length ** 2; count++) {
      const [i, j] = [pick(), pick()];
      if (i === j) continue;
      const [a, b] = [points[i], points[j]];
      const [dx, dy] = [a.x - b.x, a.y - b.y];
      const share =
        (Math.min(step / hops[i][j] ** 2, 1) * (1 - hops[i][j] / (Math.hypot(dx, dy) || 1))) / 2;
      [a.x, a.y, b.x, b.y] = [
        a.x - share * dx,
        a.y - share * dy,
        b.x + share * dx,
        b.y + share * dy,
      ];
    }
  }
}

/** Returns the stress that is left. */
function relax(points, hops) {
  let stress = 0;
  for (let round = 0; round < ROUNDS && points.length > 1; round++) {
    stress = 0;
    points.forEach((point, i) => {
      let [x, y, total] = [0, 0, 0];
      points.forEach((other, j) => {
        if (i === j) return;
        const [dx, dy, weight] = [point.x - other.x, point.y - other.y, hops[i][j] ** -2];
        const distance = Math.sqrt(dx * dx + dy * dy) || 1;
        x += weight * (other.x + (hops[i][j] * dx) / distance);
        y += weight * (other.y + (hops[i][j] * dy) / distance);
        total += weight;
        stress += weight * (distance - hops[i][j]) ** 2;
      });
      [point.x, point.y] = [x / total, y / total];
    });
  }
  return stress;
}

/** Turn the longest direction to the horizontal, as screens are wide. */
function lieFlat(points) {
  const mean = (of) => points.reduce((sum, point) => sum + of(point), 0) / points.length;
  const [x, y] = [mean((p) => p.x), mean((p) => p.y)];
  const spread = mean((p) => (p.x - x) ** 2 - (p.y - y) ** 2);
  const angle = Math.atan2(2 * mean((p) => (p.x - x) * (p.y - y)), spread) / 2;
  const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
  for (const p of points) [p.x, p.y] = [p.x * cos + p.y * sin, p.y * cos - p.x * sin];
}

function seeded(state) {
  return () => (state = (state * 48271) % 2147483647) / 2147483647;
}
