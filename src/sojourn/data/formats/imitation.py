"""The `imitation` package's Arrow folders, which have a row for each episode."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from sojourn.core.errors import InputError
from sojourn.data.formats.arrays import array_roles, as_log, cut_unless_whole
from sojourn.data.formats.arrow import column_names, read_columns, shards, to_array
from sojourn.data.log import Log, agreed_lengths, boundaries_after, mark_ends
from sojourn.data.reading import Reading
from sojourn.data.recording import About


def read_imitation(folder: Path, reading: Reading) -> Log:
    paths = shards(folder)
    if not {"obs", "acts", "terminal"} <= set(column_names(paths[0])):
        raise InputError("the `imitation` package did not write it. Name its .arrow files instead.")
    # `infos` holds encoded objects, and is never read.
    names = [name for name in column_names(paths[0]) if name not in ("terminal", "infos")]
    roles = array_roles(names, reading)
    table = pa.concat_tables(
        read_columns(path, [*roles.used, "terminal"], reading) for path in paths
    )
    arrays = {name: to_array(pc.list_flatten(table[name]), name) for name in roles.used}
    lengths = {
        name: pc.list_value_length(table[name]).to_numpy() - (name == "obs") for name in roles.used
    }
    ends = mark_ends({}, boundaries_after(agreed_lengths(lengths)))
    log = as_log(About("imitation Arrow"), roles, arrays, ends)
    return cut_unless_whole(log, to_array(table["terminal"], "terminal"))
