"""The moves on a partition, and the sweeps that are made of them (compiled).

Each single move is reversible. `docs/biclustering-mathematics.md` gives their Hastings ratios.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tallymc.arrays import FloatArray, IntArray
from tallymc.bicluster.steps.state import (
    Partition,
    Priors,
    Statistics,
    Table,
    commit,
    evaluate,
    free_cluster,
    omega_of,
    reassign,
    record,
    settle,
    weigh_prior,
)
from tallymc.sampling.compiled import inlined, kernel, log, part

MOVES = ("gibbs", "split", "merge", "reallocate", "block")
GIBBS, SPLIT, MERGE, REALLOCATE, BLOCK = range(len(MOVES))
STAT_NAMES = tuple(f"{move}_{outcome}" for move in MOVES for outcome in ("tried", "accepted"))
# Of anchor pairs in different clusters; the other pairs are reallocated.
MERGE_SHARE = 0.95
GUIDED_SHARE = 0.8
# Each half of a split starts with this many rows like the average member.
PRIOR_ROWS = 2.0
# A block move has at most this many steps, each of which may open a cluster.
MOST_STEPS = 12
# A change of the partition, and the log acceptance ratio that it had.
TRIAL = record("signature", "log_ratio")
# While tuning or searching, a change that was this bad is not evaluated again.
HOPELESS = -25.0


class Plan(NamedTuple):
    """The moves of one sweep. It never depends on the current partition."""

    # Gibbs moves. While a row is with its partner, it is drawn only at its visit rate.
    partner: IntArray  # (row,)
    visit_rate: FloatArray  # (row,)
    # Block moves, as in `Blocks`, and the chance that a sweep tries each.
    members: IntArray
    steps: IntArray
    bounds: IntArray
    block_rate: FloatArray
    # Merge-split moves, and births or deaths of clusters of one row.
    orders: IntArray  # (tree, row) the rows as each tree's leaves
    guides: IntArray  # (guide, place) example rows of two halves, as 2 * row + half; then -1
    n_pairs: float
    n_births: float


class Output(NamedTuple):
    """Where sweeps leave their results."""

    partitions: IntArray  # (draw, row) labels in order of appearance
    log_terms: FloatArray  # (draw, 2) the log prior and the log likelihood
    tallies: IntArray  # (draw, move, 3) moves tried, moves accepted, and their work
    closest: Any  # (block move,) of TRIAL: the trial whose log ratio was nearest to zero
    memory: Any  # hash table of TRIAL; empty while draws are kept


@kernel
def run_sweeps(
    table: Table,
    priors: Priors,
    plan: Plan,
    partition: Partition,
    statistics: Statistics,
    output: Output,
    draw: int,
    thin: int,
    power: float,
    until_change: bool,
    rng: np.random.Generator,
) -> int:
    """Fill the output from this draw on, each after `thin` sweeps of the posterior to a power.

    A proposal that is pending on entry is accepted first. Returns the number of draws complete,
    which is short if the partition needs more room or, with `until_change`, if it has changed. A
    further call then goes on from the same place.
    """
    totals, n = partition.totals[0], len(partition.labels)
    first_pair = len(plan.visit_rate) + len(plan.block_rate)
    n_pairs, n_births = math.ceil(plan.n_pairs), math.ceil(plan.n_births)
    while True:
        began, block, first, second, guide = totals.work, -1, 0, 0, np.int64(-1)
        # A move is accepted if its log gain, plus this, is above the log of a uniform number.
        kind, log_hastings = -1, math.inf
        if not totals.n_moved:
            operation = totals.cursor
            if draw == len(output.partitions) or totals.k + MOST_STEPS >= len(partition.clusters):
                return draw
            if totals.sweep == thin:
                _record(partition, statistics, output, draw)
                totals.sweep, draw = 0, draw + 1
                continue
            totals.cursor += 1
            if operation < len(plan.visit_rate):
                row = _next_row(plan, partition.labels, operation, rng)
                totals.cursor = min(row + 1, n)
                totals.work += 5 * (totals.cursor - operation)
                output.tallies[draw, GIBBS, 0] += totals.cursor - operation
                if row == n:
                    continue
                kind = GIBBS
                _gibbs(table, priors, plan, partition, statistics, row, power, rng)
            elif operation < first_pair:
                block = operation - len(plan.visit_rate)
                if rng.random() >= plan.block_rate[block]:
                    continue
                kind, log_hastings = BLOCK, 0.0
                _move_blocks(table, plan, partition, block, rng)
            elif operation < first_pair + n_pairs:
                if rng.random() * n_pairs >= plan.n_pairs:
                    continue
                # Anchors are a log-uniform distance apart in a tree: mostly alike, at any scale.
                tree, place = _below(len(plan.orders), rng), _below(n, rng)
                distance = int(math.exp(math.log(n) * rng.random()))
                first, second = plan.orders[tree, place], plan.orders[tree, (place + distance) % n]
                if rng.random() < GUIDED_SHARE and len(plan.guides):
                    guide = np.int64(_below(len(plan.guides), rng))
                    first, second = plan.guides[guide, 0] // 2, plan.guides[guide, 1] // 2
                kind = MERGE if rng.random() < MERGE_SHARE else REALLOCATE
                if partition.labels[first] == partition.labels[second]:
                    kind = SPLIT
                log_hastings = math.log(MERGE_SHARE) * ((kind == SPLIT) - (kind == MERGE))
                if kind == MERGE:
                    _merge(table, partition, first, second)
                else:
                    log_hastings -= _allocate(
                        table,
                        priors,
                        plan.guides,
                        partition,
                        statistics,
                        first,
                        second,
                        guide,
                        rng,
                        kind != MERGE,
                    )
            elif operation < first_pair + n_pairs + n_births:
                if rng.random() * n_births >= plan.n_births:
                    continue
                kind = SPLIT if rng.random() < 0.5 else MERGE
                log_hastings = _birth_or_death(table, partition, kind == SPLIT, rng)
            else:
                totals.cursor, totals.sweep = 0, totals.sweep + 1
                continue
            output.tallies[draw, kind, 0] += kind != GIBBS

        accepted = False
        if totals.n_moved:
            weigh_prior(priors, partition)
            gain = -math.inf
            remembered = block >= 0 and len(output.memory) > 0
            place = abs(totals.signature >> 8) % max(len(output.memory), 1)
            if remembered and output.memory[place].signature == totals.signature:
                gain = output.memory[place].log_ratio
            if totals.new_log_prior > -math.inf and not -math.inf < gain < HOPELESS:
                evaluate(table, priors, partition, statistics)
                gain = totals.new_log_prior + totals.new_log_likelihood
                gain -= totals.log_prior + totals.log_likelihood
                excess = power * gain + log_hastings - math.log(rng.random())
                # The way back has probability at most one, so most merges fail without it.
                if first != second and kind != SPLIT and excess > 0:
                    excess += _allocate(
                        table,
                        priors,
                        plan.guides,
                        partition,
                        statistics,
                        first,
                        second,
                        guide,
                        rng,
                        kind == SPLIT,
                    )
                accepted = excess > 0 or log_hastings == math.inf
            if remembered:
                output.memory[place].signature = totals.signature
                output.memory[place].log_ratio = gain
            if block >= 0 and totals.signature and abs(gain) < abs(output.closest[block].log_ratio):
                output.closest[block].signature = totals.signature
                output.closest[block].log_ratio = gain
            if accepted:
                commit(priors, partition, statistics)
            settle(partition, statistics, accepted)
        if kind >= 0:
            output.tallies[draw, kind, 1] += accepted
            output.tallies[draw, kind, 2] += totals.work - began
            if accepted and until_change:
                return draw


@inlined
def _below(limit: int, rng: np.random.Generator) -> int:
    """A uniform integer from 0 to limit - 1."""
    return int(rng.random() * limit)


@part
def _record(partition: Partition, statistics: Statistics, output: Output, draw: int) -> None:
    totals, number, k = partition.totals[0], statistics.terms[1], 0
    for cluster in range(len(partition.clusters)):
        number[cluster, 0] = -1
    for row in range(len(partition.labels)):
        cluster = partition.labels[row]
        if number[cluster, 0] < 0:
            number[cluster, 0] = k
            k += 1
        output.partitions[draw, row] = number[cluster, 0]
    output.log_terms[draw, 0], output.log_terms[draw, 1] = totals.log_prior, totals.log_likelihood


@inlined
def _next_row(plan: Plan, labels: IntArray, row: int, rng: np.random.Generator) -> int:
    """The first row from this one on that is visited, or else the number of rows."""
    while (
        row < len(labels)
        and labels[row] == labels[plan.partner[row]]
        and rng.random() >= plan.visit_rate[row]
    ):
        row += 1
    return row


@part
def _gibbs(
    table: Table,
    priors: Priors,
    plan: Plan,
    partition: Partition,
    statistics: Statistics,
    row: int,
    power: float,
    rng: np.random.Generator,
) -> None:
    """Draw the row among the clusters, as the largest of their log weights plus Gumbel noise.

    A column's factor is at most its value for a certain prediction, which bounds a log weight
    before all columns have been seen. Most clusters fall behind the best early, and are dropped.
    """
    totals, clusters, by_size = partition.totals[0], partition.clusters, priors.by_size
    own, weight = partition.labels[row], table.weight[row]
    if clusters[own].size == 1 or totals.k == 1:
        return
    scratch, rate, m = statistics.scratch, statistics.rate, len(table.multiplicity)
    _fill_factors(table, priors, statistics, row, clusters[own].slot, clusters[own].size, totals.k)
    intercept, factor, ceiling = scratch[0], scratch[1], scratch[2]
    totals.work += 100 + 6 * m + 30 * totals.k

    # The partner's cluster is weighed by the visit rate, which makes up for the skipped visits.
    home, slope = partition.labels[plan.partner[row]], power * priors.column_weight
    leaving = by_size[clusters[own].weight - weight] - by_size[clusters[own].weight]
    chosen, best = own, _gumbel(plan.visit_rate[row] if own == home else 1.0, rng)
    for cluster in range(len(clusters)):
        other = clusters[cluster]
        if cluster == own or not other.size:
            continue
        slot = other.slot
        if statistics.slots[slot].rate_k != totals.k:
            _fill_rate(priors, statistics, slot, other.size, totals.k)
            totals.work += 4 * m
        score = power * (leaving + by_size[other.weight + weight] - by_size[other.weight])
        score += _gumbel(plan.visit_rate[row] if cluster == home else 1.0, rng)
        chunk, n_chunks = 0, len(table.chunks) - 1
        while chunk < n_chunks and score + slope * ceiling[chunk] > best:
            first, end = table.chunks[chunk], table.chunks[chunk + 1]
            start = intercept
            for u in range(2, rate.shape[1]):
                for j in range(first, end):
                    factor[j] = start[j] + scratch[7 + u, j] * rate[slot, u, j]
                start = factor
            product = 1.0
            for j in range(first, end):
                product *= (
                    start[j] + scratch[7, j] * rate[slot, 0, j] + scratch[8, j] * rate[slot, 1, j]
                )
            score += slope * table.multiplicity[first] * log(product)
            chunk += 1
        totals.work += 30 * chunk
        if chunk == n_chunks and score > best:
            chosen, best = cluster, score
    if chosen != own:
        reassign(table, partition, row, np.int64(chosen))


@inlined
def _gumbel(weight: float, rng: np.random.Generator) -> float:
    """Gumbel noise, plus the log of a weight."""
    return -log(-log(rng.random() + 1e-300) / weight)


@inlined
def _fill_factors(
    table: Table, priors: Priors, statistics: Statistics, row: int, slot: int, size: int, k: int
) -> None:
    """Write each column's factor for moving the row as a line in the new cluster's rates.

    The scratch gets the intercepts in row 0, the slopes from row 7 on, and in row 2 an upper bound
    on the log factor of all the chunks from each one on.
    """
    scratch, status, m = statistics.scratch, statistics.status[0], len(table.multiplicity)
    intercept, most, total, cell = scratch[0], scratch[1], scratch[2], scratch[3]
    mixture, removal = scratch[4], scratch[5]
    minor, missing, n_own = statistics.counts[slot], statistics.counts[slot, m:], len(status) - 1
    for j in range(m):
        intercept[j] = most[j] = total[j] = status[n_own, j]
        cell[j] = -1.0
    # A cell is 1 if minor, -1 if it is the consensus, and 0 if missing.
    for place in range(table.starts[row], table.starts[row + 1]):
        entry = table.entries[place]
        cell[entry - m * (entry >= m)] = entry < m
    for u in range(n_own):
        first, end = priors.bounds[u], priors.bounds[u + 1]
        for p in range(first, end):
            for j in range(m):
                a, b, seen = priors.beta[p, 0, j], priors.beta[p, 1, j], size - 1.0 - missing[j]
                alike = a + (minor[j] - 1.0) if cell[j] > 0 else b + (seen - minor[j])
                inverse = (a + b + seen) / alike if cell[j] else 1.0
                share = statistics.share[slot, p, j] if end - first > 1 else 1.0
                weight = omega_of(priors.omega, p, j, 1 / k) * share
                mixture[j] = weight + (mixture[j] if p > first else 0.0)
                removal[j] = weight * inverse + (removal[j] if p > first else 0.0)
        for j in range(m):
            without = status[u, j] * removal[j] / mixture[j]
            total[j] += status[u, j]
            most[j] += without
            intercept[j] += without if cell[j] <= 0 else 0.0
            scratch[7 + u, j] = without * cell[j]
    for j in range(m):
        mixture[j] = 1 / total[j]
        intercept[j] *= mixture[j]
        most[j] *= mixture[j]
    for u in range(n_own):
        for j in range(m):
            scratch[7 + u, j] *= mixture[j]
    bound = 0.0
    for chunk in range(len(table.chunks) - 2, -1, -1):
        product = 1.0
        for j in range(table.chunks[chunk], table.chunks[chunk + 1]):
            product *= most[j]
        bound += table.multiplicity[table.chunks[chunk]] * log(product)
        total[chunk] = bound


@inlined
def _fill_rate(priors: Priors, statistics: Statistics, slot: int, size: int, k: int) -> None:
    rate, m = statistics.rate[slot], statistics.rate.shape[2]
    minor, missing, mixture = (
        statistics.counts[slot],
        statistics.counts[slot, m:],
        statistics.scratch[4],
    )
    for u in range(len(rate)):
        first, end = priors.bounds[u], priors.bounds[u + 1]
        for p in range(first, end):
            for j in range(m):
                a, b = priors.beta[p, 0, j], priors.beta[p, 1, j]
                share = statistics.share[slot, p, j] if end - first > 1 else 1.0
                weight = omega_of(priors.omega, p, j, 1 / k) * share
                mixture[j] = weight + (mixture[j] if p > first else 0.0)
                mean = (a + minor[j]) / (a + b + (size - missing[j]))
                rate[u, j] = weight * mean + (rate[u, j] if p > first else 0.0)
        for j in range(m * (end - first > 1)):
            rate[u, j] /= mixture[j]
    statistics.slots[slot].rate_k = k


@part
def _move_blocks(
    table: Table, plan: Plan, partition: Partition, move: int, rng: np.random.Generator
) -> None:
    """Make the move's steps, forwards or backwards. Each step is its own inverse."""
    labels, first, end = partition.proposed, plan.bounds[move], plan.bounds[move + 1]
    backwards = rng.random() < 0.5
    for number in range(first, end):
        step = plan.steps[first + end - 1 - number if backwards else number]
        start, stop, a = step[0], step[1], np.int64(labels[step[2]])
        alone = step[3] < 0
        b = np.int64(labels[plan.members[start + _below(stop - start, rng)] if alone else step[3]])
        if alone and a == b:
            b = np.int64(free_cluster(partition))
        elif alone:
            # A merge must be the undoing of a split.
            left = partition.drafts[b].size
            for place in range(start, stop):
                label = labels[plan.members[place]]
                left += len(labels) * (label == a) - (label == b)
            b = a if left else b
        for place in range(start, stop if a != b else start):
            row = np.int64(plan.members[place])
            if labels[row] == a or labels[row] == b:
                reassign(table, partition, row, a + b - labels[row])
        partition.totals[0].work += 200 + 10 * (stop - start)


@part
def _birth_or_death(
    table: Table, partition: Partition, birth: bool, rng: np.random.Generator
) -> float:
    """Give any row a cluster of its own, or end such a cluster. Returns the log Hastings ratio."""
    labels, clusters, n, n_alone = partition.labels, partition.clusters, len(partition.labels), 0
    for cluster in range(len(clusters)):
        n_alone += clusters[cluster].size == 1
    row = _below(n, rng)
    size = clusters[labels[row]].size
    if birth:
        if size > 1:
            reassign(table, partition, row, free_cluster(partition))
        return math.log(n / (n - 1) * (size - 1) / (n_alone + 1 + (size == 2)))
    if not n_alone:
        return 0.0
    row, skipped = -1, _below(n_alone, rng)
    while skipped >= 0:
        row += 1
        skipped -= clusters[labels[row]].size == 1
    joined = np.int64(labels[(row + 1 + _below(n - 1, rng)) % n])
    reassign(table, partition, row, joined)
    return math.log((n - 1) / n * n_alone / clusters[joined].size)


@part
def _merge(table: Table, partition: Partition, first: int, second: int) -> None:
    a, b = np.int64(partition.labels[first]), np.int64(partition.labels[second])
    leaving = a if partition.clusters[a].size < partition.clusters[b].size else b
    for row in range(len(partition.labels)):
        if partition.labels[row] == leaving:
            reassign(table, partition, row, a + b - leaving)


@part
def _allocate(
    table: Table,
    priors: Priors,
    guides: IntArray,
    partition: Partition,
    statistics: Statistics,
    first: int,
    second: int,
    guide: int,
    rng: np.random.Generator,
    propose: bool,
) -> float:
    """Give the anchors' clusters' rows to the anchors one by one: at random, or as they lie now.

    Returns the log probability of the allocation. A half predicts a cell from its own counts or
    from those of all the members, as likely as the rows so far make it that the halves differ in
    that column. That is far cheaper than the model's own prediction, and the acceptance ratio makes
    up the difference. A guide's example rows are seen first, so that the halves start out apart.
    """
    labels, m, scratch = partition.labels, len(table.multiplicity), statistics.scratch
    a, b = np.int64(labels[first]), np.int64(labels[second])
    members, position, n_members = statistics.members, statistics.position, 2
    members[0], members[1] = first, second
    for each in range(len(labels)):
        if (labels[each] == a or labels[each] == b) and each != first and each != second:
            other = 2 + _below(n_members - 1, rng)
            members[n_members] = members[other]
            members[other] = each
            n_members += 1

    # Rows 0 to 3 of the scratch hold each half's counts of minor and of consensus cells.
    in_a, in_b = (
        statistics.counts[partition.clusters[a].slot],
        statistics.counts[partition.clusters[b].slot],
    )
    weight, cell, differs, average, n_active = scratch[4], scratch[5], scratch[6], scratch[7], 0
    for j in range(m):
        n_minor = in_a[j] + (a != b) * in_b[j]
        n_seen = n_members - in_a[m + j] - (a != b) * in_b[m + j]
        position[j] = -1
        # A column in which fewer than two members differ from the rest cannot group them.
        if 1 < n_minor < n_seen - 1:
            position[j] = n_active
            average[n_active], differs[n_active] = n_minor / n_seen, 0.5
            scratch[0, n_active] = scratch[2, n_active] = PRIOR_ROWS * n_minor / n_seen
            scratch[1, n_active] = scratch[3, n_active] = PRIOR_ROWS * (1 - n_minor / n_seen)
            weight[n_active], cell[n_active] = table.multiplicity[j] * priors.column_weight, -1.0
            n_active += 1
    if a == b:
        b = np.int64(free_cluster(partition))

    log_probability, size_a, size_b = 0.0, 0, 0
    for place in range(-guides.shape[1] * (guide >= 0), n_members):
        example = np.int64(guides[guide, place] if place < 0 else 2 * members[place] + (place == 1))
        if example < 0:
            continue
        row, half = example // 2, example % 2
        for at in range(table.starts[row], table.starts[row + 1]):
            entry = table.entries[at]
            active = position[entry - m * (entry >= m)]
            if active >= 0:
                cell[active] = entry < m
        if place >= 2:
            # Adding the example rows can take a half past the largest size that the prior knows.
            by_size, last = priors.by_size, len(priors.by_size) - 2
            log_odds = by_size[min(size_b, last) + 1] - by_size[min(size_b, last)]
            log_odds -= by_size[min(size_a, last) + 1] - by_size[min(size_a, last)]
            for j in range(n_active):
                pooled = (1 - differs[j]) * (average[j] if cell[j] > 0 else 1 - average[j])
                alike_a = scratch[0, j] if cell[j] > 0 else scratch[1, j]
                alike_b = scratch[2, j] if cell[j] > 0 else scratch[3, j]
                all_a, all_b = scratch[0, j] + scratch[1, j], scratch[2, j] + scratch[3, j]
                in_half_a = (differs[j] * alike_a + pooled * all_a) * all_b
                in_half_b = (differs[j] * alike_b + pooled * all_b) * all_a
                log_odds += weight[j] * abs(cell[j]) * log(in_half_b / in_half_a)
            small = math.exp(-abs(log_odds))
            chance = (1.0 if log_odds > 0 else small) / (1 + small)
            half = np.int64(rng.random() < chance if propose else labels[row] == b)
            log_probability -= max(-log_odds if half else log_odds, 0.0) + log(1 + small)
        size_a, size_b = size_a + int(half == 0), size_b + int(half == 1)
        ones, zeros = scratch[2 * half], scratch[2 * half + 1]
        for j in range(n_active):
            pooled = (1 - differs[j]) * (average[j] if cell[j] > 0 else 1 - average[j])
            own = differs[j] * (ones[j] if cell[j] > 0 else zeros[j])
            updated = own / (own + pooled * (ones[j] + zeros[j]))
            differs[j] = updated if cell[j] else differs[j]
            ones[j] += cell[j] > 0
            zeros[j] += cell[j] < 0
            cell[j] = -1.0
        if propose and place >= 0 and labels[row] != (b if half else a):
            reassign(table, partition, row, b if half else a)
    mean_entries = len(table.entries) // len(labels)
    partition.totals[0].work += (
        2 * len(labels) + 3 * m + n_members * (150 + 5 * n_active + mean_entries)
    )
    return log_probability
