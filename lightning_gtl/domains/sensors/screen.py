"""Weighs "the sensor is wrong" against "something happened", before any prior is fitted to the readings.

A reading is evidence until something shows it false, and being large, low or constant shows nothing. It only opens an
*episode*: a sensor's consecutive readings far outside its ordinary range, or held at one exact value. Three witnesses
may speak for an episode:

- **Neighbours** that leave their ranges with it, the same way. Those with its very value may share its fault.
- **Its own past**: a level that it often rests at, or a distance that it has always kept.
- **Its shape**: an event builds up or dies away, where a fault comes and goes in one step.

With two neighbours that have values of their own, it is an event. With no witness, it is set aside. Between the two it
is kept, and doubted. The bound allows for a doubted reading being false, and for one that was set aside being true.
Only a sentinel value, a code for a gap, is false beyond doubt.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from lightning_gtl.certificate.findings import Finding
from lightning_gtl.domains.sensors.past import Past
from lightning_gtl.domains.sensors.ranges import Range, column_means, ordinary_range
from lightning_gtl.domains.sensors.repeats import FEWEST_VISITS, SHORTEST_RUN, Runs, isolated_levels, repeats, unanimous

_FEWEST_SENSORS = 4
# Excesses over the ordinary range: one that opens an episode, and one that no tail of the ordinary values reaches.
_FAR, _GROSS = 0.5, 6.0
# The share of a reading's excess that a neighbour must show, as at the flank of a plume.
_ECHO = 0.03
# The share of an episode's height that a fault covers in one step.
_STEP = 0.6
# The clustering below which readings lie at random.
_SCATTERED = 0.15
_LONGEST_SCALE = 1e5
_REMEDIES = {
    "stuck": "its readings were set aside: check the sensor",
    "wild": "its readings were set aside: check the sensor and its unit",
    "doubted": "its readings were kept, and the bound allows for a fault: mask them if they are false",
}


class Screened(NamedTuple):
    """Arrays are [T, N]."""

    kept: np.ndarray  # the readings, with NaN for those set aside
    disputed: np.ndarray  # NaN, or the value that was decided against: a reading set aside, or a doubted one's usual
    findings: list[Finding]


class _Masks(NamedTuple):
    """Masks [T, R], and the range that they were weighed against."""

    sentinels: np.ndarray
    stuck: np.ndarray
    wild: np.ndarray
    doubted: np.ndarray
    usual: Range


def screen(neighbours: sp.csr_array, readings: np.ndarray, history: np.ndarray | Past | None) -> Screened:
    """``neighbours`` [N, N] are as ``Priors.neighbours`` gives them."""
    sensors = np.flatnonzero(~np.isnan(readings).all(0))
    kept = readings.copy()
    disputed = np.full(readings.shape, np.nan)
    if len(sensors) < _FEWEST_SENSORS:
        return Screened(kept, disputed, [])
    values = readings[:, sensors]
    past = None if history is None else Past.of(history).at(sensors)
    found = _classify(values, past, neighbours[sensors][:, sensors])
    aside = found.stuck | found.wild
    kept[:, sensors] = np.where(aside | found.sentinels, np.nan, values)
    disputed[:, sensors] = np.select([aside, found.doubted], [values, found.usual.centre], np.nan)
    kinds = ("wild", found.sentinels), ("stuck", found.stuck), ("wild", found.wild), ("doubted", found.doubted)
    return Screened(kept, disputed, [*_findings(values, sensors, found.usual, kinds)])


def screen_record(record: np.ndarray) -> tuple[np.ndarray, list[Finding]]:
    """A dense past, with NaN for what is set aside. It has no graph, so any sensor is a witness for any other."""
    if np.isnan(record).all():
        return record.copy(), []
    found = _classify(record, None, None)
    # With no bound to allow for a mistake, and no near neighbours to ask, it takes more to leave a value out.
    wild = found.sentinels | (found.wild & (np.abs(found.usual.excess(record)) > _GROSS))
    # A snapshot of one value, true or not, says nothing of how the nodes differ.
    stuck = (found.stuck | unanimous(record)) & ~wild & (record.shape[1] >= _FEWEST_SENSORS)
    findings = _findings(record, np.arange(record.shape[1]), found.usual, (("wild", wild), ("stuck", stuck)))
    return np.where(wild | stuck, np.nan, record), [*findings]


def _classify(readings: np.ndarray, history: Past | None, links: sp.csr_array | None) -> _Masks:
    sentinels, ceilings, isolated = _exact_values(readings, history, links)
    values = np.where(sentinels | ceilings, np.nan, readings)
    frozen, pinned, saturated, habitual = repeats(values, history)
    agreed = unanimous(values)
    frozen &= ~agreed
    held = (isolated | pinned | agreed) & ~frozen
    moving = np.where(held | frozen, np.nan, values)
    usual = ordinary_range(values if np.isnan(moving).all() else moving, history)
    values[frozen] = np.nan
    excess = usual.excess(values)
    if history is not None:
        held &= pinned | agreed | (excess != 0)
    if not (held.any() or (np.abs(excess) > _FAR).any()):
        return _Masks(sentinels, frozen, ceilings, saturated, usual)
    aside, doubted = _judge_episodes(values, usual, held, habitual, history is not None, links)
    stuck = frozen | (aside & pinned)
    return _Masks(sentinels, stuck, (aside & ~stuck) | ceilings, doubted | (saturated & ~aside), usual)


def _judge_episodes(
    values: np.ndarray,
    usual: Range,
    held: np.ndarray,
    habitual: np.ndarray,
    has_history: bool,
    links: sp.csr_array | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the readings to set aside, and of those to doubt."""
    excess, heights = usual.excess(values), values - usual.centre
    # An episode ends where its sensor changes sides, or begins or ceases to be held.
    side = np.where(held, np.where(heights < 0, -2, 2), np.sign(excess))
    episodes = Runs(np.where(np.isnan(values), np.nan, side))
    is_held = episodes.mean(held) > 0
    size = np.abs(episodes.mean(excess))
    opened = is_held | (size > _FAR)

    independent, alike = (episodes.mean(each) for each in _witnesses(values, excess, held, links))
    crowd = episodes.cells(opened & (independent + alike >= 1.5))
    by_neighbours = (independent + alike >= 0.5) | (episodes.mean(_moves_with(crowd, heights)) > 0.5)
    by_past = episodes.mean(habitual) > 0.5
    if has_history:
        by_past |= episodes.mean((values == usual.low) & (values == usual.high)) == 1
    else:
        # Over a whole record, one level apart from the rest is a reservoir's, unless it is the 0 of a dead sensor.
        steady = (links is None) & (size > 0) & (episodes.mean(values != 0) > 0)
        by_past |= _always_apart(episodes, values, size) & (steady | ~is_held)
    by_shape = _gradual(episodes, heights) & ~is_held

    event = (independent >= 1.5) & ~is_held
    witnessed = by_neighbours | by_past | by_shape
    return episodes.cells(opened & ~witnessed), episodes.cells(opened & witnessed & ~event)


def _exact_values(
    values: np.ndarray, history: Past | None, links: sp.csr_array | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Masks of the sentinel values, of those that may be a scale's end, and of other isolated levels, such as 0 V."""
    sentinels, ceilings, isolated = np.zeros((3, *values.shape), dtype=bool)
    for level, is_sentinel in isolated_levels(values):
        at = values == level
        visits = np.count_nonzero(at[1:] & ~at[:-1])
        # Gaps come and go at random. An event lasts, or takes neighbours together.
        brief = visits >= max(FEWEST_VISITS, 0.4 * at.sum())
        clustering = _clustering(at, ~np.isnan(values), links)
        known = history is not None and (history.summary.low <= level).any() and (history.summary.high >= level).any()
        if known or not (is_sentinel or (brief and clustering < _SCATTERED)):
            isolated |= at
        elif links is not None and clustering > 0.5 and max(np.nanmedian(values[~at]), 0) < level < _LONGEST_SCALE:
            # A sudden storm may drive neighbours to 999.9 too.
            ceilings |= at
        else:
            sentinels |= at
    return sentinels, ceilings, isolated


def _clustering(marked: np.ndarray, read: np.ndarray, links: sp.csr_array | None) -> float:
    """How often a marked reading's neighbours are marked too: 0 is as often as any reading, and 1 is always."""
    near_marked, near_read = (
        (each.sum(1, keepdims=True) - each if links is None else each @ links.sign())[marked].sum()
        for each in (marked, read)
    )
    chance = (marked.sum() - 1) / read.sum()
    return float((near_marked / max(near_read, 1) - chance) / (1 - chance))


def _witnesses(
    values: np.ndarray, excess: np.ndarray, held: np.ndarray, links: sp.csr_array | None
) -> tuple[np.ndarray, np.ndarray]:
    """[T, R]: how many neighbours leave their ranges the same way with other values, and how many share the value."""
    independent, alike = np.zeros((2, *values.shape))
    if links is None:
        for sign in (1, -1):
            # Faults that strike at random meet by chance. An event brings more together than is usual.
            marked = sign * excess > _FAR
            company = marked.sum(1, keepdims=True) - 1
            alike += marked & (company > 3 * marked.sum(1).mean())
        return independent, alike
    times, places = np.nonzero(held | (excess != 0))
    pairs = links[places].tocoo()
    own, other = (times[pairs.row], places[pairs.row]), (times[pairs.row], pairs.col)
    same = values[own] == values[other]
    echoes = (excess[own] != 0) & (np.sign(excess[own]) * excess[other] > _ECHO * np.abs(excess[own]))
    agrees = same | (echoes & ~(held[own] & held[other]))
    company = np.zeros(values.shape)
    np.add.at(company, own, agrees)
    # Two faults often lie near each other by chance, so a mere pair must be the nearest.
    agrees &= (pairs.data > 1) | (company[own] > 1) | (company[other] > 1)
    copied = same | held[other]
    np.add.at(independent, own, agrees & ~copied)
    np.add.at(alike, own, agrees & copied)
    # Among many sensors that were dead from the start, some are neighbours by chance.
    read = ~np.isnan(values)
    dead = held & (held | ~read).all(0)
    many = dead.any(0).sum() > _FEWEST_SENSORS and dead.sum() < 0.75 * read.sum()
    if many and len(values) >= SHORTEST_RUN and _clustering(dead, read, links) < _SCATTERED:
        alike[dead] = 0
    return independent, alike


def _moves_with(crowd: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """[T, R]: where a sensor moves about as far as a ``crowd`` does just then. The graph may lack their link."""
    typical = column_means(np.where(crowd, heights, np.nan).T)[:, None]
    return np.abs(heights - typical) < np.abs(typical) / 3


def _gradual(episodes: Runs, heights: np.ndarray) -> np.ndarray:
    """By episode: whether it begins or ends by a step that is small for its height above the sensor's centre."""
    series = heights[episodes.times, episodes.places]
    steps = np.where(np.diff(episodes.places) == 0, np.abs(np.diff(series)), np.inf)
    steps = np.pad(steps, 1, constant_values=np.inf)
    return np.minimum(steps[episodes.starts], steps[episodes.ends + 1]) < _STEP * np.abs(episodes.mean(heights))


def _always_apart(episodes: Runs, values: np.ndarray, size: np.ndarray) -> np.ndarray:
    """By episode: whether it is all that its sensor ever read, as in another pressure zone or on a summit."""
    whole = (episodes.lengths == (~np.isnan(values)).sum(0)[episodes.sensors]) & (episodes.lengths >= SHORTEST_RUN)
    swings = column_means(np.abs(values - column_means(values)))
    # Another unit also multiplies the swings.
    return whole & ((size < _GROSS) | (swings[episodes.sensors] < 5 * np.nanmedian(swings)))


def _findings(
    values: np.ndarray, sensors: np.ndarray, usual: Range, kinds: tuple[tuple[str, np.ndarray], ...]
) -> Iterator[Finding]:
    for kind, mask in kinds:
        if not mask.any():
            continue
        runs = Runs(np.where(np.isnan(values), np.nan, mask))
        for run in np.flatnonzero(runs.levels):
            place = runs.sensors[run]
            times = runs.times[runs.starts[run] : runs.ends[run] + 1]
            least, most = values[times, place].min(), values[times, place].max()
            evidence = f"it read {least:.6g}" + f" to {most:.6g}" * int(least < most)
            if kind == "stuck":
                evidence += f" {len(times)} times in a row"
            else:
                evidence += f", where {usual.low[place]:.4g} to {usual.high[place]:.4g} is usual"
            yield Finding(kind, "sensor", int(sensors[place]), int(times[0]), int(times[-1]), evidence, _REMEDIES[kind])
