"""Text in each encoding that the docs promise."""

import numpy as np
import pytest

from data_tools.importers.file import File
from data_tools.importers.text import decoded
from tests.support.labelled import plane, saved


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", ["é", "Mühle – 5 °C, 3 €"])
def test_text_comes_back_as_it_was_saved(text, encoding):
    assert decoded(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("shift", range(6))
def test_a_head_that_is_cut_within_a_character_is_not_garbled(tmp_path, encoding, shift):
    text = "x" * shift + "𝜈𝜈−,1\n" * 9000
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))
    head = File(tmp_path / "a.csv").head_text
    assert len(head) > 20000 and text.startswith(head)


def test_labels_in_an_array_of_characters_are_decoded_whole(tmp_path):
    source = plane().assign_coords(name=np.array(["θ".encode(), "é".encode("cp1252")]))
    assert File(saved(source, tmp_path / "a.nc")).archive.labels["name"] == ["θ", "é"]
