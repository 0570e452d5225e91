import numpy as np
import pytest

from netling.data.tables.writing import write_csv
from netling.errors import InputError


def test_file_opens_safely_in_a_spreadsheet(tmp_path):
    path = tmp_path / "out.csv"
    write_csv(path, {"=값": ["=1+1", "-3", "가,나", "@x"], "n": np.array([-1.5, np.nan, 2, 3])})
    expected = "\ufeff'=값,n\n'=1+1,-1.5\n-3,\n\"가,나\",2.0\n'@x,3.0\n"
    assert path.read_text(encoding="utf-8") == expected


def test_standard_output_has_no_mark_and_no_blank_line(capsys):
    write_csv(None, {"prediction": ["a", None]})
    assert capsys.readouterr().out == 'prediction\na\n""\n'


def test_errors(tmp_path):
    with pytest.raises(InputError, match="Cannot write"):
        write_csv(tmp_path / "absent" / "out.csv", {"a": [1]})
    with pytest.raises(InputError, match="one length"):
        write_csv(None, {"a": [1], "b": [1, 2]})
