"""Pairs the detections of one pass with AIS tracks, one to one, in the likeliest way."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from ..scenes.sentinel1 import shift_seconds, usual_looks
from .tracks import States, Tracks, norm, to_places, to_space, towards

PLACE_M = 30.0  # the error of a radar's and a receiver's position together
TAILS = 4.0  # degrees of freedom of Student's t, which the errors follow
STRANGERS = 1e-7  # ships with no AIS in a square metre
STEADY = 0.15  # Half the ships hold their course, and stray this much of what the others do.
DOUBT = -1.0  # log odds, over which a ship that is left over may still be the one seen
ANTENNA = 0.2  # of its length, that a ship's antenna lies from its middle
LENGTH_ERROR, WRONG_LENGTHS = 0.3, 0.05  # in the logarithm; the share that tell nothing
LENGTH_SPREAD = 3.0  # of the logarithms of all ships' lengths, as a width
USUAL_INCIDENCE = 38.0
# Where the geometry is not known, the shift is less sure, and so is each ship's moment.
SHIFT_ERROR, GUESSED_SHIFT_ERROR, GUESSED_SECONDS = 0.05, 0.2, 8.0
STEP_S, FARTHEST_M = 30.0, 6000.0


@dataclass
class Sightings:
    """M detections. `times` are seconds since 1970, and what is not known is NaN."""

    places: np.ndarray
    times: np.ndarray
    lengths: np.ndarray
    looks: np.ndarray
    incidences: np.ndarray

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, index: np.ndarray) -> Self:
        return type(self)(*(values[index] for values in vars(self).values()))


@dataclass
class Pairs:
    """Positions among the sightings and among the tracks, and the geometry that fitted best.

    `strangers` are the sightings with no name, which no spare track could account for either.
    """

    sightings: np.ndarray
    ships: np.ndarray
    distances: np.ndarray
    ages: np.ndarray
    strangers: np.ndarray
    geometry: int


def assign(seen: Sightings, tracks: Tracks) -> Pairs:
    """Where the geometry is not known, it tries no shift, and those of either kind of pass."""
    rows, ships = _candidates(seen, tracks)
    near, states = seen[rows], tracks.at(ships, seen.times[rows])
    lengths, points = tracks.ships.lengths[ships], to_space(near.places)
    fits = _length_odds(near.lengths, lengths)
    hulls = np.nan_to_num(np.where(np.isnan(lengths), near.lengths, lengths), nan=100)
    floor = PLACE_M**2 + (ANTENNA * hulls) ** 2
    floor += (np.isnan(near.looks) * GUESSED_SECONDS * norm(states.velocities)) ** 2
    sways, outcomes = _seconds(near) * states.speed_errors, []
    for geometry in range(3 if np.isnan(seen.looks).any() else 1):
        drawn, along, shift_errors = as_drawn(states, near, geometry)
        kinds = []
        for share in (STEADY, 1):
            across = floor + (share * states.errors) ** 2
            ahead = across + shift_errors**2 + (share * sways) ** 2
            kinds.append(_place_odds(points - drawn, along, across, ahead))
        odds = fits + np.logaddexp(*kinds) - np.log(2)
        chosen = _best(rows, ships, odds, (len(seen), len(tracks)))
        doubts = rows[(odds > DOUBT) & ~np.isin(ships, ships[chosen])]
        strangers = np.setdiff1d(np.arange(len(seen)), np.append(rows[chosen], doubts))
        distances, ages = norm(points - drawn)[chosen], states.ages[chosen]
        pairs = Pairs(rows[chosen], ships[chosen], distances, ages, strangers, geometry)
        outcomes.append((odds[chosen].sum(), pairs))
    return max(outcomes, key=lambda outcome: outcome[0])[1]


def as_drawn(
    states: States, near: Sightings, geometry: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where the radar draws each ship, the satellite's direction, and the error along that.

    The radar looks to its right, and draws a ship that moves away from it too early on its way.
    """
    places, guessed = to_places(states.points), np.isnan(near.looks)
    guesses = (np.full(len(near), 90.0), *usual_looks(places[:, 1]))[geometry]
    looks = np.where(guessed, guesses, near.looks)
    shifts = -_seconds(near) * (states.velocities * towards(places, looks)).sum(1)
    errors = shifts * np.where(guessed, GUESSED_SHIFT_ERROR, SHIFT_ERROR)
    along = towards(places, looks - 90)
    return states.points + along * (shifts * (~guessed | (geometry > 0)))[:, None], along, errors


def _seconds(near: Sightings) -> np.ndarray:
    return shift_seconds(np.nan_to_num(near.incidences, nan=USUAL_INCIDENCE))


def _candidates(seen: Sightings, tracks: Tracks) -> tuple[np.ndarray, np.ndarray]:
    """The pairs that are near enough to be weighed, by sighting and then by ship."""
    moments, pairs = (seen.times / STEP_S).round() * STEP_S, [np.zeros((2, 0), int)]
    for moment in np.unique(moments):
        own = np.flatnonzero(moments == moment)
        states = tracks.at(np.arange(len(tracks)), np.full(len(tracks), moment))
        reach = 700 + 120 * norm(states.velocities) + 4 * states.errors + 300 * states.speed_errors
        tree = KDTree(to_space(seen.places[own]))
        lists = tree.query_ball_point(states.points, reach.clip(max=FARTHEST_M))
        pairs += [np.stack([own[at], np.full(len(at), i)]) for i, at in enumerate(lists) if at]
    rows, ships = np.unique(np.hstack(pairs), axis=1)
    return rows, ships


def _place_odds(
    offsets: np.ndarray, along: np.ndarray, across_m2: np.ndarray, along_m2: np.ndarray
) -> np.ndarray:
    """The log odds that a detection at this offset is the ship, and no stranger."""
    ahead = (offsets * along).sum(1) ** 2
    squares = ahead / along_m2 + (norm(offsets) ** 2 - ahead) / across_m2
    peak = -np.log(2 * np.pi * np.sqrt(across_m2 * along_m2) * STRANGERS)
    return peak - (TAILS / 2 + 1) * np.log1p(squares / TAILS)


def _length_odds(measured: np.ndarray, reported: np.ndarray) -> np.ndarray:
    """0 where a side has none. The radar's blur makes small ships look much alike."""
    strays = np.log((measured.clip(0) + 20) / (reported + 20)) / LENGTH_ERROR
    density = np.exp(-(strays**2) / 2) / (LENGTH_ERROR * np.sqrt(2 * np.pi))
    return np.nan_to_num(np.log(WRONG_LENGTHS + (1 - WRONG_LENGTHS) * density * LENGTH_SPREAD))


def _best(
    rows: np.ndarray, ships: np.ndarray, odds: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    """Positions of the pairs with the greatest sum of odds. Any sighting may stay alone."""
    good = np.flatnonzero(odds > 0)
    # The solver takes a weight of 0 for no edge, so every weight is 1 higher.
    edges = sparse.csr_array((odds[good] + 1, (rows[good], ships[good])), shape)
    graph = sparse.hstack([edges, sparse.eye_array(shape[0])], format="csr")
    _, partners = min_weight_full_bipartite_matching(graph, maximize=True)
    return good[partners[rows[good]] == ships[good]]
