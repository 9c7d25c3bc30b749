"""Logs as people, Windows and spreadsheets save them."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sojourn
from sojourn.data.reader import read_recording
from sojourn.data.recording import End

CLEAN = """\
episode,step,obs_temp,obs_pressure,action,reward,done,note
0,0,20.5,1013.25,0.5,-1.5,false,Zoë
0,1,21.5,1014.5,-0.25,-1.25,false,
0,2,-22.75,1015.75,0.75,-0.5,true,ok
1,0,18.25,1200.5,1.0,-2.0,false,ok
1,1,19.0,999.0,-1.0,-1.0,true,
"""
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def read(text, encoding="utf-8", **options):
    Path("log.csv").write_bytes(text.encode(encoding))
    return read_recording("log.csv", **options)


def numbers(recording):
    labels = ("about", "name", "ids")
    return {key: value for key, value in vars(recording).items() if key not in labels}


SAVED_AGAIN = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": GERMAN,
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "thousands": re.sub(r";1(\d\d\d),", r";1.\1,", GERMAN),
    "sep line": "sep=;\n" + GERMAN,
    "titles": "Boiler 3, March\nSample rate,10\n\n" + CLEAN,
    "titles in a grid": "Boiler 3;;;;;;;\n;;;;;;;\n" + GERMAN,
    "units": HEADER + ",,°C,hPa,%,,,\n" + "".join(ROWS),
    "empty rows": HEADER + "\n" + ROWS[0] + ",,,,,,,\n" + "".join(ROWS[1:]) + "\n  \n\n",
    "header again": HEADER + "".join(ROWS[:3]) + HEADER + "".join(ROWS[3:]),
    "totals": CLEAN + "Total,4,56.5,5243,1,-6.25,,\nExported by the historian\n",
    "capitals": CLEAN.upper(),
    "padding": CLEAN.replace(",", " , "),
    "quotes": re.sub(r"([^,\n]+)", r'"\1"', CLEAN),
    "last cells dropped": CLEAN.replace(",\n", "\n"),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "an index": "," + HEADER + "".join(f"{at},{row}" for at, row in enumerate(ROWS)),
    "minus signs": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "accountants' negatives": re.sub(r"-([\d.]+)", r"(\1)", CLEAN),
    "named episodes": re.sub(r"^(\d),", r"run \1,", CLEAN, flags=re.MULTILINE),
    "merged cells": re.sub(r"^\d,([12]),", r",\1,", CLEAN, flags=re.MULTILINE),
    "upside down": HEADER + "".join(reversed(ROWS)),
    "packed": re.sub(r"(-?\d+\.\d+),(\d{3,}\.\d+)", r'"[\1, \2]"', CLEAN).replace(
        "obs_temp,obs_pressure", "obs"
    ),
    "savetxt": "# " + CLEAN.replace(",\n", ",-\n").replace(",", " "),
}


@pytest.mark.parametrize("way", SAVED_AGAIN)
def test_a_log_saved_another_way_reads_the_same(way):
    np.testing.assert_equal(numbers(read(SAVED_AGAIN[way])), numbers(read(CLEAN)))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings_keep_numbers_and_names(encoding):
    recording = read(GERMAN.replace("obs_temp", "obs_temp (°C)"), encoding)
    assert recording.about.columns.obs == ("obs_temp (°C)", "obs_pressure")
    assert recording.obs[""][2].tolist() == [-22.75, 1015.75]
    assert (recording.lengths.tolist(), recording.mean_return) == ([3, 2], -3.125)


@given(
    st.lists(st.floats(-1e12, 1e12), min_size=2, max_size=8),
    st.sampled_from([",.", ";,", ";.", "\t,"]),
    st.sampled_from(["{!r}", "{:.17e}", " {!r} "]),
)
def test_any_number_survives(values, marks, form):
    rows = (marks[0].join(["0", form.format(x), "0.5"]).replace(".", marks[1]) for x in values)
    recording = read("\n".join([marks[0].join(["episode", "obs", "action"]), *rows]))
    assert recording.obs[""].ravel().tolist() == values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("19.0", ""), r"NaN at episode 1, step 1, column obs_temp \(line 6"),
        (CLEAN.replace("21.5", "#DIV/0!"), "line 3, column obs_temp, holds '#div/0!'"),
        (CLEAN.replace("21.5,", "21,5,7,"), "line 3 is ragged"),
        (CLEAN.replace("true,ok", "2,ok"), "line 4, column done, holds 2"),
        (CLEAN + ",,56.5,5243,1,-6.25,,\n", "line 7, column episode, is blank"),
        (CLEAN.replace("obs_pressure", "obs_temp"), "two columns are named obs_temp"),
        (CLEAN.replace("obs_", ""), "temp, pressure.*--obs"),
        ("episode;obs;action\n0;1,250;1\n0;2,500;0\n", "'1,250'.*--decimal"),
        ("episode;obs;action\n0;1.250;1\n0;2.500;0\n", "'1.250'.*--decimal"),
        ("obs,action,reward\n1,0.5,\n2,0.5,3\n", "`rewards` holds NaN.*line 2"),
        ("obs,action,reward\n1,0.5,3\n2,,3\n", "`actions` holds NaN.*line 3"),
        ("batch,obs,action\n" + "a,1,2\n" * 3 + "b,1,2\n" * 3, "--episode batch"),
        ('#{"t_start": 1}\nr,l,t\n9.0,9,0.1\n', "monitor file"),
        (HEADER, "no rows"),
    ],
)
def test_what_cannot_be_read_or_told_is_named(text, message):
    with pytest.raises(sojourn.InputError, match=f"log.csv.*{message}"):
        read(text)


def test_the_user_can_name_the_columns_and_the_decimal_mark():
    text = "Batch;T [K];P;valve;cost\nx;1,250;3;0;1\nx;2,500;4;1;2\ny;1,000;5;0;4\n"
    options = {"action": "valve", "reward": "COST", "episode": "batch"}
    recording = read(text, obs="p,T", decimal=",", **options)
    assert recording.obs[""].tolist() == [[3, 1.25], [4, 2.5], [5, 1]]
    assert (recording.actions.dtype, recording.mean_return) == (np.int64, 3.5)
    assert read(text, obs="*", decimal=".", **options).obs[""][0].tolist() == [1250, 3]


def test_a_decimal_comma_is_found_after_many_rows_of_whole_numbers():
    recording = read("obs;action\n" + "0;1\n" * 300 + "1,250;0\n0,5;1\n")
    assert recording.obs[""][-2:].tolist() == [[1.25], [0.5]]


def test_names_are_words_and_numbered_columns_go_by_number():
    names = ["obs_10", "obs_2", "obstacle", "actual", "action", "action_prob"]
    recording = read_recording(pa.table({name: [0.5, 1] for name in names}), episode="none")
    assert recording.about.columns == (("obs_2", "obs_10"), ("action",))


def timed(steps, episodes=None):
    columns = {"step": steps, "obs": steps, "action": np.full(len(steps), 0.5)}
    return read_recording(pa.table(columns | ({"episode": episodes} if episodes else {})))


@given(st.lists(st.integers(3, 6), min_size=2, max_size=4), st.randoms())
def test_shuffled_rows_are_put_back(lengths, random):
    rows = [(step, episode) for episode, length in enumerate(lengths) for step in range(length)]
    recording = timed(*zip(*random.sample(rows, len(rows)), strict=True))
    assert sorted(recording.lengths) == sorted(lengths)
    assert recording.obs[""].ravel().tolist() == [t for n in recording.lengths for t in range(n)]


def test_gaps_repeats_and_restarts_of_the_clock():
    broken = timed([0, 1, 2, 5, 6, 6, 7, 0, 1], [0] * 7 + [1] * 2)
    assert (broken.lengths.tolist(), broken.episodes) == ([3, 2, 2, 2], 2)
    assert ["repeats" in text for text in broken.about.problems] == [True, False]
    assert timed([0, 1, 2, 3, 0, 1, 2, 0, 1]).lengths.tolist() == [4, 3, 2]
    joined = timed([0, 1, 2, 3, 4, 5] * 3, [0] * 6 + [1] * 6 + [0] * 6)
    assert joined.lengths.tolist() == [6, 6, 6]
    assert timed(np.random.default_rng(0).lognormal(0, 0.5, 200).cumsum()).episodes == 1
    jittery = timed(np.r_[:10, 0.01:10, 0.02:10])
    assert jittery.lengths.tolist() == [10, 10, 10]


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        ("0,1,0.1,5 0,2,0.2,6 0,3,,", {}),
        ("0,1,, 0,2,0.1,5 0,3,0.2,6", {}),
        ("0,1,0.1, 0,2,0.2,5 0,3,,6", {}),
        ("0,1,0.9,0 0,2,0.1,5 0,3,0.2,6", {"alignment": "after"}),
    ],
)
def test_every_alignment_gives_the_same_steps(rows, options):
    recording = read("\n".join(["episode,obs,action,reward", *rows.split()]), **options)
    assert recording.obs[""].ravel().tolist() == [1, 2]
    assert (recording.actions.ravel().tolist(), recording.rewards.tolist()) == ([0.1, 0.2], [5, 6])
    assert recording.finals[""].tolist() == [[3]]


def test_flags_and_successors_in_columns():
    text = "obs,next_obs,terminated,truncated\n1,2,0,0\n2,3,1,0\n7,8,0,1\n4,5,0,0\n9,1,0,0\n"
    recording = read(text)
    assert recording.ends.tolist() == [End.TERMINAL, End.TIMEOUT, End.CUT, End.UNFINISHED]
    assert recording.finals[""].ravel().tolist() == [3, 8, 5, 1]
