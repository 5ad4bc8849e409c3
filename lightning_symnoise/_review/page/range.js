// The noise rate's 90% range after a spot check's answers. This repeats the fit of
// _scoring/spot_check.py and logistic.py, which explain it, with other random draws.

/** [low, high] for answers [{index, wrong}], in any order. */
const rateRange = (() => {
  const DRAWS = 2000;
  const FREEDOM = 12;

  const times = (length, make) => Array.from({ length }, (_, place) => make(place));
  const sum = (values) => values.reduce((total, value) => total + value, 0);
  const clip = (value, low, high) => Math.min(Math.max(value, low), high);
  const logGamma = (x) => (x - 0.5) * Math.log(x) - x + 1 / (12 * x); // up to a constant

  function dot(a, b, stop = a.length) {
    let total = 0;
    for (let i = 0; i < stop; i++) total += a[i] * b[i];
    return total;
  }

  /** Always the same numbers, so that the same answers give the same range. */
  function generator() {
    let state = 123456789;
    const uniform = () => (state = (state * 48271) % 2147483647) / 2147483647;
    const normal = () => Math.sqrt(-2 * Math.log(uniform())) * Math.cos(2 * Math.PI * uniform());
    const chiSquare = () => -2 * sum(times(FREEDOM / 2, () => Math.log(uniform())));

    function binomial(trials, chance) {
      if (chance > 0.5) return trials - binomial(trials, 1 - chance);
      const mean = trials * chance;
      if (mean > 50) return clip(Math.round(mean + normal() * Math.sqrt(mean * (1 - chance))), 0, trials);
      let hits = 0;
      let mass = (1 - chance) ** trials;
      for (let rest = uniform() - mass; rest > 0 && hits < trials; rest -= mass) {
        mass *= ((trials - hits) / (hits + 1)) * (chance / (1 - chance));
        hits++;
      }
      return hits;
    }
    return { normal, chiSquare, binomial };
  }

  /** The lower triangle L, where the matrix is L times L transposed. */
  function cholesky(matrix) {
    const root = matrix.map(() => []);
    matrix.forEach((row, i) => {
      for (let j = 0; j <= i; j++) {
        const rest = row[j] - dot(root[i], root[j], j);
        root[i][j] = i === j ? Math.sqrt(rest) : rest / root[j][j];
      }
    });
    return root;
  }

  function solveLower(root, values) {
    const result = [];
    values.forEach((value, i) => result.push((value - dot(root[i], result, i)) / root[i][i]));
    return result;
  }

  function solveUpper(root, values) {
    const result = [...values];
    for (let i = result.length - 1; i >= 0; i--) {
      result[i] /= root[i][i];
      for (let j = 0; j < i; j++) result[j] -= root[i][j] * result[i];
    }
    return result;
  }

  /** The answers by group and node, and for each group the rows that are `left` at each node. */
  function tally(data, answers) {
    const byLabel = new Map();
    for (const { label } of answers) byLabel.set(label, (byLabel.get(label) ?? 0) + 1);
    const leading = [...byLabel.keys()]
      .filter((label) => byLabel.get(label) >= data.least_answers)
      .sort((a, b) => byLabel.get(b) - byLabel.get(a) || a - b)
      .slice(0, data.most_groups);
    const left = leading.map((label) => [...data.label_counts[label]]);
    left.push(data.counts.map((all, node) => all - sum(left.map((counts) => counts[node]))));
    const cells = new Map();
    for (const { label, place, wrong } of answers) {
      const group = leading.includes(label) ? leading.indexOf(label) : leading.length;
      for (const node of new Set([Math.floor(place), Math.ceil(place)])) {
        const key = `${group} ${node}`;
        const part = 1 - Math.abs(place - node);
        if (!cells.has(key)) cells.set(key, { group, node, asked: 0, hits: 0 });
        cells.get(key).asked += part;
        cells.get(key).hits += wrong ? part : 0;
        left[group][node] -= part;
      }
    }
    return { cells: [...cells.values()], left };
  }

  /** Draws of the coefficients `w`, each with its log weight and the wrong labels that it expects. */
  function posterior({ centre, features, spread }, { cells, left }, random) {
    const shapes = features[0].length;
    const size = shapes + left.length;

    function evaluate(w) {
      const atNode = centre.map((value, node) => Math.exp(clip(value + dot(features[node], w), -300, 300)));
      const ofGroup = left.map((_, group) => Math.exp(spread * w[shapes + group]));
      let density = -dot(w, w) / 2;
      for (const { group, node, asked, hits } of cells) {
        const odds = atNode[node] * ofGroup[group];
        density += (hits && hits * Math.log(odds)) - asked * Math.log(1 + odds);
      }
      let expected = 0;
      for (let group = 0; group < left.length; group++) {
        for (let node = 0; node < atNode.length; node++) {
          const odds = atNode[node] * ofGroup[group];
          expected += (left[group][node] * odds) / (1 + odds);
        }
      }
      return { w, density, expected };
    }

    const design = cells.map(({ group, node }) => [...features[node], ...left.map((_, k) => (k === group ? spread : 0))]);
    let best = evaluate(times(size, () => 0));
    let root;
    for (let round = 0; round < 100; round++) {
      const slope = best.w.map((value) => -value);
      const curvature = times(size, (i) => times(i + 1, (j) => (i === j ? 1 : 0)));
      cells.forEach(({ node, asked, hits }, cell) => {
        const row = design[cell];
        const chance = 1 / (1 + Math.exp(-centre[node] - dot(row, best.w)));
        for (let i = 0; i < size; i++) {
          slope[i] += row[i] * (hits - asked * chance);
          for (let j = 0; j <= i; j++) curvature[i][j] += row[i] * row[j] * asked * chance * (1 - chance);
        }
      });
      root = cholesky(curvature);
      const step = solveUpper(root, solveLower(root, slope));
      if (dot(step, step) < 1e-8) break;
      const tries = times(15, (halvings) => evaluate(best.w.map((value, i) => value + step[i] / 2 ** halvings)));
      best = tries.reduce((a, b) => (b.density > a.density ? b : a));
    }

    // Importance sampling, from Student's t around the mode.
    const degrees = FREEDOM + size;
    const scale = sum(root.map((row, i) => Math.log(row[i]))) + logGamma(degrees / 2) - (size / 2) * Math.log(FREEDOM / 2);
    const draws = [];
    while (draws.length < DRAWS) {
      const stretch = Math.sqrt(FREEDOM / random.chiSquare());
      const offset = best.w.map(() => stretch * random.normal());
      const proposal = scale - (degrees / 2) * Math.log1p(dot(offset, offset) / FREEDOM);
      const step = solveUpper(root, offset);
      for (const sign of [1, -1]) {
        const { w, density, expected } = evaluate(best.w.map((value, i) => value + sign * step[i]));
        draws.push({ w, expected, logWeight: density - proposal });
      }
    }
    const top = Math.max(...draws.map((draw) => draw.logWeight));
    const weights = draws.map((draw) => Math.exp(draw.logWeight - top));
    const mass = sum(weights);
    const mean = times(size, (i) => dot(weights, draws.map((draw) => draw.w[i])) / mass);
    return { draws, evidence: top + Math.log(mass), atMean: evaluate(mean).expected };
  }

  /** The range and the best estimate of how many of the `open` rows are wrong. */
  function fit(data, answers, open) {
    const random = generator();
    const counts = tally(data, answers);
    const [near, far] = data.models.map((model) => posterior(model, counts, random));
    const top = Math.max(near.evidence, far.evidence);
    const outcomes = [...near.draws, ...far.draws].map(({ expected, logWeight }) => ({
      wrong: random.binomial(open, clip(expected / Math.max(open, 1), 0, 1)),
      weight: Math.exp(logWeight - top),
    }));
    outcomes.sort((a, b) => a.wrong - b.wrong);
    const mass = sum(outcomes.map(({ weight }) => weight));
    const quantile = (share) => {
      let below = 0;
      return outcomes.find(({ weight }) => (below += weight) >= share * mass).wrong;
    };
    const trust = 1 / (1 + Math.exp(far.evidence - near.evidence));
    // No curve reaches 0 or 1, but labels can all be right.
    return [
      answers.some(({ wrong }) => wrong) ? quantile(data.tail) : 0,
      answers.every(({ wrong }) => wrong) ? open : quantile(1 - data.tail),
      trust * near.atMean + (1 - trust) * far.atMean,
    ];
  }

  return (given) => {
    const data = report.range;
    const wrongAt = new Map(given.map(({ index, wrong }) => [index, wrong]));
    const answers = data.rows.flatMap((index, k) =>
      wrongAt.has(index) ? { wrong: wrongAt.get(index), label: data.labels[k], score: data.scores[k], place: data.places[k] } : [],
    );
    if (!answers.length) return [...data.own];
    const open = data.size - answers.length;
    const found = answers.filter(({ wrong }) => wrong).length;
    const foreseen = sum(answers.map(({ score }) => score));
    const before = [...data.prior.map((end) => end * data.size), data.sum].map((total) => total - foreseen);
    const weight = Math.min(answers.length / data.enough, 1);
    const [low, high, estimate] = fit(data, answers, open).map(
      (after, k) => found + (1 - weight) * clip(before[k], 0, open) + weight * clip(after, 0, open),
    );
    return [Math.min(low, estimate), Math.max(high, estimate)].map((total) => (total / data.size) * data.share);
  };
})();
