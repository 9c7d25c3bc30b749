"""Frames of pandas and Polars, and their Parquet, read as their CSV does."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sojourn import InputError
from sojourn.data.reader import read_recording

START = datetime(2026, 3, 29, 0, 55)  # five minutes before Europe's clocks change
LABELS = {
    "small": (lambda at: at, ["int64", "Int16", "float64", "category"], [pl.UInt8, pl.Float64]),
    "long": (lambda at: 2**62 + at, ["int64", "UInt64"], [pl.Int64, pl.UInt64]),
    "decimal": (lambda at: "1.1" + "0" * at, ["str", "category"], [pl.String, pl.Categorical]),
    "text": (lambda at: f"lot é{at}", ["object", "string", "category"], [pl.Categorical]),
}
"""How to make a value, and the types that pandas and Polars can hold it in."""
CLOCKS = {
    "seconds": (lambda at: at / 4, ["float64", "Float32"], [pl.Float64]),
    "nanoseconds": (lambda at: 1_773 * 10**15 + at, ["int64", "Int64"], [pl.Int64]),
    "naive": (
        lambda at: START + timedelta(minutes=at),
        ["datetime64[s]", "datetime64[ns]"],
        [pl.Datetime("ms"), pl.Datetime("ns")],
    ),
    "zoned": (
        lambda at: START.replace(tzinfo=UTC) + timedelta(minutes=at),
        ["datetime64[us, Europe/Berlin]"],
        [pl.Datetime("us", "Europe/Berlin")],
    ),
    "dates": (lambda at: START.date() + timedelta(days=at), ["object"], [pl.Date]),
    "text": (
        lambda at: f"{START + timedelta(minutes=at):%d-%b-%y %I:%M %p}",
        ["str", "category"],
        [pl.String, pl.Categorical],
    ),
}
READINGS = {
    "floats": (lambda at: at / 8, ["float32", "Float64", "double[pyarrow]"], [pl.Float32]),
    "integers": (lambda at: at - 9, ["Int8", "Int64", "category"], [pl.Int8, pl.Int64]),
    "booleans": (lambda at: at % 3 == 0, ["boolean", "object"], [pl.Boolean]),
    "decimals": (lambda at: Decimal(at) / 10, ["object"], [pl.Decimal(9, 2)]),
    "text": (lambda at: "Bad" if at == 5 else f"{at}.1", ["str"], [pl.String, pl.Categorical]),
    "lists": (lambda at: [at / 2, 1.0], ["object"], [pl.List(pl.Float64), pl.Array(pl.Float32, 2)]),
}


@st.composite
def logs(draw):
    """A pandas frame and a Polars frame of one log, and the lengths of its episodes."""
    lengths = draw(st.lists(st.integers(4, 7), min_size=1, max_size=3))
    episodes, steps = np.repeat(range(len(lengths)), lengths).tolist(), list(range(sum(lengths)))
    order = steps[:: draw(st.sampled_from([1, -1]))]
    missing = draw(st.sets(st.sampled_from([1, 2]), max_size=1))
    columns = {"episode": (LABELS, episodes), "time": (CLOCKS, steps), "obs_a": (READINGS, steps)}
    columns |= {"obs_b": (READINGS, steps), "mode": ({"text": LABELS["text"]}, episodes)}
    in_pandas, in_polars = {}, {}
    for name, (kinds, counts) in columns.items():
        make, pandas_types, polars_types = kinds[draw(st.sampled_from(sorted(kinds)))]
        cells = [None if name == "obs_b" and at in missing else make(counts[at]) for at in order]
        in_pandas[name] = pd.Series(cells, dtype=draw(st.sampled_from(pandas_types)))
        in_polars[name] = pl.Series(cells).cast(draw(st.sampled_from(polars_types)))
    actions = {"action": [at + 0.5 for at in order], "reward": [-at for at in order]}
    frame = pd.DataFrame(in_pandas | actions)
    index = draw(st.sampled_from([None, "time", ["episode", "time"], "filtered"]))
    if index == "filtered":
        frame.index = np.square(steps)
    elif index:
        frame = frame.set_index(index)
    return frame, pl.DataFrame(in_polars | actions), lengths


def contents(data, **options):
    recording = read_recording(data, drop_invalid=True, **options)
    found = {key: value for key, value in vars(recording).items() if key not in ("about", "name")}
    return found | {"columns": recording.about.columns, "problems": len(recording.about.problems)}


@given(logs(), st.sampled_from([None, "obs_b,obs_a"]))
def test_frames_and_their_parquet_read_as_the_csv_does(log, obs):
    in_pandas, in_polars, lengths = log
    in_pandas.to_csv("log.csv")
    expected = contents("log.csv", obs=obs)
    assert len(set(expected["ids"])) == len(lengths)
    assert (np.diff(expected["actions"].ravel()) > 0).all()
    assert sum(lengths) - 2 <= len(expected["actions"]) <= sum(lengths)
    in_pandas.to_parquet("pandas.parquet")
    in_polars.write_parquet("polars.parquet")
    in_polars.write_ipc("polars.arrow")
    for data in (in_pandas, in_polars, "pandas.parquet", "polars.parquet", "polars.arrow"):
        np.testing.assert_equal(contents(data, obs=obs), expected)


def test_a_historians_export_reads_alike_from_its_csv_and_from_frames():
    table = pd.DataFrame({"TIC.PV": np.arange(40) + 0.5, "TIC.OP": 50.5, "TIC.MODE": "AUTO"})
    table = table.astype(object)
    table.iloc[[0, 9]], table.iloc[4, 0], table.iloc[30, 1] = "I/O Timeout", "Bad", ""
    times = pd.date_range("2026-03-02", periods=40, freq="min")
    table.insert(0, "Timestamp", times.strftime("%d-%b-%y %H:%M:%S"))
    table = table.drop(index=range(15, 25))
    table.to_csv("log.csv", index=False)
    for data in ("log.csv", table, pd.read_csv("log.csv"), pl.read_csv("log.csv")):
        recording = read_recording(data, obs="TIC.PV", action="TIC.OP", drop_invalid=True)
        assert (recording.lengths.tolist(), recording.episodes) == ([3, 4, 5, 5, 9], 2)
        assert recording.about.problems[0].startswith("4 rows")


@pytest.mark.parametrize(
    "index",
    [
        pd.DatetimeIndex(
            ["2026-03-14 10:09", "2026-03-14 10:02", "2026-03-14 10:01", "2026-03-14 10:00"]
        ),
        pd.to_timedelta([9, 2, 1, 0], "D"),
        pd.RangeIndex(3, -1, -1, name="step"),
    ],
)
def test_an_index_of_times_or_steps_is_the_clock_and_no_input(index):
    frame = pd.DataFrame({"x": [4.0, 3, 2, 1], "action": 0.5}, index)
    frame.to_csv("log.csv")
    frame.to_parquet("log.parquet")
    for data in (frame, "log.csv", "log.parquet", pd.read_csv("log.csv")):
        recording = read_recording(data, obs="*")
        assert recording.obs[""].tolist() == [[1], [2], [3], [4]]
        assert recording.lengths.tolist() == ([4] if index.name else [3, 1])


def test_a_frames_dates_and_times_of_day_are_read_together():
    moments = [datetime(2026, 3, 14 + day, 10, minute) for day in (1, 0) for minute in (2, 1, 0)]
    frame = pl.DataFrame({"at": moments, "obs": range(6, 0, -1), "action": 0.5})
    frame = frame.with_columns(date=pl.col("at").dt.date(), time=pl.col("at").dt.time()).drop("at")
    recording = read_recording(frame)
    assert recording.obs[""].ravel().tolist() == [1, 2, 3, 4, 5, 6]
    assert recording.lengths.tolist() == [3, 3]


def test_only_the_columns_that_are_used_need_to_be_numbers():
    frame = pd.DataFrame({"obs": [1.0, 2], "action": 0.5, "info": [{"a": 1}, object()], 7: "x"})
    assert len(read_recording(frame)) == 2
    with pytest.raises(InputError, match="row 0, column 7, holds 'x'"):
        read_recording(frame, obs="7")
    views = pa.table({"obs": pa.array(["1,5", "2"], pa.string_view()), "action": [0.5, 1]})
    assert read_recording(views, decimal=",").obs[""].tolist() == [[1.5], [2]]
