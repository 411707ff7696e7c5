import datetime
import re
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from pausepoint.engine.proposals.plain import plain
from pausepoint.storage.codec import decode, encode

DAYS = pd.date_range("2027-03-27", periods=3, tz="Europe/Lisbon", name="day")
COLUMNS = {
    "int": [1, 2, 3],
    "small": np.array([1.5, np.nan, -0.0], "float32"),
    "flag": [True, False, True],
    "text": ["a", None, "é"],
    "string": pd.array(["a", None, "c"], "string"),
    "text objects": pd.Series(["a", "b", "c"], dtype=object),
    "objects": [Decimal("1.10"), [1], None],
    "nullable": pd.array([2**62, None, 3], "Int64"),
    "maybe": pd.array([True, None, False], "boolean"),
    "ratio": pd.array([0.1, None, 2], "Float32"),
    "when": pd.to_datetime(["2027-01-02 03:04:05.123456789", None, "1900-01-01 00:00:00.0"]),
    "zoned": DAYS,
    "took": pd.to_timedelta([1, None, 3], "s"),
    "size": pd.Categorical(["s", None, "l"], ["s", "m", "l"], ordered=True),
    "band": pd.cut([1, 5, 9], 2),
    "month": pd.period_range("2027-01", periods=3, freq="M"),
}
FRAME = pd.DataFrame(COLUMNS)
FRAME.attrs["source"] = "ledger"
FRAMES = {
    "every dtype": FRAME,
    "no rows": FRAME.iloc[:0],
    "no columns": FRAME[[]],
    "empty": pd.DataFrame(),
    "by day": FRAME.set_index(DAYS),
    "by month": FRAME.set_index("month"),
    "two levels": FRAME.set_index(["size", "int"]),
    "repeated names": pd.DataFrame([[1, "a"]], columns=["x", "x"], index=["row"]),
    "pivoted": FRAME.groupby("flag").agg({"int": ["sum", "mean"]}),
    "numbered": pd.DataFrame(np.eye(3)).iloc[::2],
}


@pytest.mark.parametrize("name", FRAMES)
def test_a_frame_comes_back_exactly(name):
    frame = FRAMES[name]
    data = encode(frame)
    loaded = decode(data)
    pd.testing.assert_frame_equal(loaded, frame, check_exact=True, check_index_type=True)
    assert loaded.attrs == frame.attrs
    assert encode(loaded) == data == encode(decode(data, build=False))


@pytest.mark.parametrize("name", COLUMNS)
def test_a_series_and_an_index_come_back_exactly(name):
    series = FRAME[name].set_axis(DAYS)
    pd.testing.assert_series_equal(decode(encode(series)), series, check_exact=True)
    index = pd.Index(series, dtype=series.dtype)
    pd.testing.assert_index_equal(decode(encode(index)), index, exact=True)


@pytest.mark.parametrize(
    "value",
    [
        pd.Timestamp("2027-01-02 03:04:05.123456789"),
        pd.Timestamp("2027-10-31 01:30Z").tz_convert("Europe/Lisbon"),
        pd.Timestamp("2027-01-02T03:04+05:30"),
        pd.Timestamp(datetime.date(9999, 1, 2)),
        *(pd.Timedelta("1 day 1 ns"), pd.Period("2027Q1"), pd.Interval(0, 1.5), pd.NaT, pd.NA),
    ],
    ids=repr,
)
def test_a_scalar_comes_back_exactly(value):
    loaded = decode(encode(value))
    assert (type(loaded), repr(loaded)) == (type(value), repr(value))
    assert getattr(loaded, "unit", None) == getattr(value, "unit", None)


def test_a_loaded_frame_can_be_changed():
    frame = decode(encode(FRAME))
    frame.loc[0, "int"] = 9
    assert frame["int"].tolist() == [9, 2, 3]


def test_a_reader_without_pandas_sees_the_cells():
    shown = plain(decode(encode(FRAME.iloc[[0]]), build=False))["columns"]
    cells = [shown[name][0] for name in ("int", "text", "size", "band", "month")]
    assert cells == [1, "a", "s", [0.992, 5.0], "2027-01"]
    assert re.fullmatch(r"2027-03-27T00:00:00\.0+Z", shown["zoned"][0])
    assert re.fullmatch(r"10* [mun]?s", shown["took"][0])


def test_where_pandas_is_not_installed_a_frame_is_kept_as_it_is():
    script = (
        "import sys; sys.modules['pandas'] = None\n"
        "from pausepoint.storage.codec import decode, encode\n"
        "data = sys.stdin.buffer.read(); value = decode(data)\n"
        "print(value.name, encode(value) == data)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], input=encode(FRAME))
    assert printed.split() == [b"DataFrame", b"True"]
