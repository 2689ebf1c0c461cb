"""The readers of AIS."""

import csv
import gzip
import zipfile
from datetime import UTC, datetime

import duckdb
import numpy as np
import pytest

from c_afbifpn.errors import UserError
from c_afbifpn.maritime import unpacking
from c_afbifpn.maritime.ais import KNOT, Window, read_ais

from .fleet import NOAA, NOON, report, write_table

SECONDS = NOON.replace(tzinfo=UTC).timestamp()
ROWS = [
    report(244000001, (3.5, 54.25), -60, 12.5, 300.5, "ANNA, I", 120),
    report(244000001, (3.49, 54.26), 30, 12.5, 300.5, "ANNA, I", 120),
    report(244000002, (3.25, 54.5), 0, 102.3, 360, "", 0),
]
DANISH = ["# Timestamp", "Type of mobile", "MMSI", "Latitude", "Longitude", "SOG", "COG", "Name"]


def read(path, seconds=SECONDS):
    return read_ais([path], [Window(seconds, seconds, -180, 360, -90, 90)])[0]


def assert_rows(reports):
    assert reports.mmsi.tolist() == [244000001, 244000001, 244000002]
    assert (reports.times - SECONDS).tolist() == [-60, 30, 0]
    assert reports.places == pytest.approx(np.array([[3.5, 54.25], [3.49, 54.26], [3.25, 54.5]]))
    assert reports.names.tolist() == ["ANNA, I", "ANNA, I", ""]
    for values, known in ("speeds", 12.5 * KNOT), ("courses", 300.5), ("lengths", 120):
        assert getattr(reports, values) == pytest.approx([known, known, np.nan], nan_ok=True)


def respelt(spelling):
    return [[r[0], datetime.fromisoformat(r[1]).strftime(spelling), *r[2:]] for r in ROWS]


@pytest.mark.parametrize("spelling", ["%Y-%m-%d %T", "%FT%T.000Z", "%d.%m.%Y %T", "%Y%m%dT%H%M%S"])
def test_noaa(spelling, tmp_path):
    assert_rows(read(write_table(tmp_path / "it's [1].csv", respelt(spelling))))


def test_a_table_as_a_spreadsheet_saves_it(tmp_path):
    rows = [[str(cell).replace(".", ",") for cell in row] for row in ROWS]
    path = write_table(tmp_path / "a.csv", [[], *rows, NOAA], delimiter=";")
    path.write_bytes(b"\xef\xbb\xbfMy reports\r\n\r\n" + path.read_bytes() + b"244000009;2024-0")
    assert_rows(read(path))


def test_a_stray_quote_hides_no_line(tmp_path):
    path = write_table(tmp_path / "a.csv", ROWS, quoting=csv.QUOTE_ALL)
    header, rest = path.read_text().split("\n", 1)
    path.write_text(f'{header}\n999,2024-03-05T12:00:00,54,3,0,0,"BIG,20\n{rest}')
    reports = read(path)
    assert (reports.names[0], reports.lengths[0]) == ('"BIG', 20)
    assert_rows(reports[1:])


def test_danish_dates_are_day_first_and_only_ships_count(tmp_path):
    kinds = {1: "Class A", 2: "Class B", 3: "AtoN", 4: "Base Station", 5: "SAR Airborne"}
    rows = [["05/03/2024 12:00:00", kind, 219000000 + i, 55, 11] for i, kind in kinds.items()]
    rows += [["05/03/2024 12:00:00", "", mmsi, 55, 11] for mmsi in (2190064, 992191000, 111219500)]
    rows += [
        ["05/03/2024 12:00:00", "Class A", 219000007, *place] for place in [(91, 0), (55, 181)]
    ]
    path = write_table(tmp_path / "a.csv", [[*row, "", "", "Unknown"] for row in rows], DANISH)
    assert (read(path).mmsi.tolist(), set(read(path).names)) == ([219000001, 219000002], {""})


def test_packed_files(tmp_path, monkeypatch):
    path = write_table(tmp_path / "a.csv", ROWS)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(path.read_bytes()))
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("README.txt", "About")
        archive.write(path, "day/a.csv")
    columns = """MMSI AS mmsi, BaseDateTime AS base_date_time, SOG AS sog, COG AS cog, Length,
        VesselName AS vessel_name, format('POINT ({} {})', LON, LAT)::GEOMETRY AS geometry"""
    for name, own in {"a.parquet": "*", "geo.parquet": columns, "a.csv.zst": "*"}.items():
        duckdb.execute(f"COPY (SELECT {own} FROM '{path}') TO '{tmp_path / name}'")
    monkeypatch.setattr(unpacking, "BLOCK_BYTES", 35)
    monkeypatch.setattr(unpacking, "PIECE_BLOCKS", 2)
    for name in ("a.csv.gz", "a.zip", "a.parquet", "geo.parquet", "a.csv.zst"):
        assert_rows(read(tmp_path / name))


def sentences(*fields):
    """From (value, bits), by ITU-R M.1371."""
    bits = "".join(f"{value % 2**width:0{width}b}" for value, width in fields)
    sixes = [int(bits[i : i + 6].ljust(6, "0"), 2) for i in range(0, len(bits), 6)]
    payload = "".join(chr(six + 48 + 8 * (six > 39)) for six in sixes)
    parts = [payload[i : i + 60] for i in range(0, len(payload), 60)]
    for i, part in enumerate(parts, 1):
        fill = -len(bits) % 6 * (i == len(parts))
        body = f"AIVDM,{len(parts)},{i},{'7' * (len(parts) > 1)},A,{part},{fill}"
        yield f"!{body}*{np.bitwise_xor.reduce(list(body.encode())):02X}"


def position(mmsi, _, lat, lon, knots, course, *__, kind=1):
    place = (round(lon * 600_000), 28), (round(lat * 600_000), 27)
    motion = (round(knots * 10), 10), (0, 1), *place, (round(course * 10), 12)
    return next(sentences((kind, 6), (0, 2), (mmsi, 30), (0, 12), *motion, (0, 40)))


@pytest.mark.parametrize(
    "line", ["\\s:a,c:{0:.0f}*00\\{2}", "{0:.0f},{2}", "{2},r003,{0:.0f}", "{1:%F %T} {2}"]
)
def test_nmea(line, tmp_path):
    def stamped(offset, text):
        return line.format(SECONDS + offset, datetime.fromtimestamp(SECONDS + offset, UTC), text)

    name = [(ord(letter) % 64, 6) for letter in "ANNA, I".ljust(20, "@")]
    first, second = sentences(
        (5, 6), (0, 2), (244000001, 30), (0, 74), *name, (70, 8), (100, 9), (20, 9), (0, 166)
    )
    lines = [stamped(t, position(*row)) for t, row in zip((-60, 30, 0), ROWS, strict=True)]
    lines += [stamped(5, first), second, "noise", stamped(9, position(*ROWS[2], kind=21))]
    lines += [stamped(70, position(*ROWS[0])[:-2] + "FF"), stamped(9000, position(*ROWS[0]))]
    (tmp_path / "a.log").write_text("\r\n".join(lines))
    assert_rows(read(tmp_path / "a.log"))


def test_only_the_window_is_read_also_across_the_antimeridian(tmp_path):
    places = [(179.9, 0.5), (-179.9, 0.5), (170, 0.5), (179.9, 3)]
    rows = [report(i + 1, place) for i, place in enumerate(places)] + [report(9, places[0], 1900)]
    windows = [Window(SECONDS + t, SECONDS + t, 179, 2, 0, 1) for t in (0, 3600, 7200)]
    every = read_ais([write_table(tmp_path / "a.csv", rows)], windows)
    assert [reports.mmsi.tolist() for reports in every] == [[1, 2], [9], []]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "MMSI,LAT,LON\n1,2,3", "no column for time"),
        ("a.csv", "mmsi,time (EST),lat,lon\n1,2024-03-05T12:00,2,3", "no column for time"),
        ("a.csv", "", "no column for mmsi"),
        ("a.csv", "mmsi,time,lat,lon\n1,03/05/2024 12:00,2,3", "either way round"),
        ("a.csv", "mmsi,time,lat,lon\n1,2024-03-05,2,3", "the time '2024-03-05'"),
        ("a.csv", "mmsi,time,lat,lon\n1,2024-03-05T12:00,54N,3E", "decimal degrees"),
        ("a.csv", "mmsi,time,lat,lon\n2.44E+08,2024-03-05T12:00,54,3", "whole MMSIs"),
        ("a.nmea", position(*ROWS[0]), "no times"),
        ("a.zip", "PK", "Download it again"),
        ("a.parquet", "PAR1", "Download it again"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read(tmp_path / name)


def test_real_files(real_ais):
    new_york = read(real_ais / "new_york.csv", datetime(2020, 6, 30, 0, 30, tzinfo=UTC).timestamp())
    assert len(set(new_york.mmsi)) == 295
    shrike = new_york[new_york.mmsi == 366999618][0]
    assert (shrike.names, shrike.lengths) == ("CG SHRIKE", 26)
    assert shrike.courses == pytest.approx(349, abs=5)  # Its heading. The file has about -62.
    denmark = read(real_ais / "denmark.csv", datetime(2026, 4, 26, tzinfo=UTC).timestamp())
    assert {211429600, 219013976} <= set(denmark.mmsi)
    assert not {2190064, 219034509} & set(denmark.mmsi)  # a base station and a buoy
    assert denmark.places[:, 1].max() < 60


@pytest.fixture
def real_ais(datasets):
    if not (folder := datasets.parent / "ais").is_dir():
        pytest.skip("needs the reports in ais/, beside DETECTRON2_DATASETS")
    return folder
