"""Ships and their AIS reports, placed in metres east and north of a point in the North Sea."""

import csv
from datetime import datetime, timedelta

import numpy as np
import pyproj

from c_afbifpn.inference import Detections

NOON = datetime(2024, 3, 5, 12)
NOAA = ["MMSI", "BaseDateTime", "LAT", "LON", "SOG", "COG", "VesselName", "Length"]


def at(east, north, origin=(3.0, 54.0)):
    return pyproj.Proj(proj="aeqd", lon_0=origin[0], lat_0=origin[1])(east, north, inverse=True)


def when(seconds=0, days=0):
    return (NOON + timedelta(days, seconds)).isoformat()


def report(mmsi, place, seconds=0, knots=0, course=0, name="", length="", days=0):
    return [mmsi, when(seconds, days), place[1], place[0], knots, course, name, length]


def write_table(path, rows, header=NOAA, **dialect):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows([header, *rows])
    return path


def read_table(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def seen(*places, days=0, **fields):
    arrays = {key: np.array(values, float) for key, values in fields.items()}
    times = np.full(len(places), when(days=days))
    return Detections.blank(len(places), centres=np.array(places), times=times, **arrays)
