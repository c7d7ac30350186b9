"""The rule for writing, on plain files and folders."""

import os

import pytest

from data_tools.outputs import Output, Writer
from opmix import OpmixError

WRITER = Writer("one command")
ALLOWED = Writer("one command", overwrite=True)


def write_folder(path, writer=WRITER, **files):
    with Output(path, writer, parts=["part*"]).writing() as draft:
        draft.mkdir()
        for name, text in files.items():
            (draft / name).write_text(text)


def texts(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_an_untouched_output_is_replaced_whole_even_after_a_move(tmp_path):
    write_folder(tmp_path / "a/out", part1="old", part2="old")
    (tmp_path / "a").rename(tmp_path / "b")
    write_folder(tmp_path / "b/out", part1="new")
    assert texts(tmp_path / "b/out") == {"part1": "new"}


def test_a_change_that_keeps_the_size_and_the_time_is_noticed(tmp_path):
    output = Output(tmp_path / "out", WRITER)
    output.write_text("ours")
    before = output.path.stat()
    output.path.write_text("mine")
    os.utime(output.path, ns=(before.st_atime_ns, before.st_mtime_ns))
    output.remove()
    with pytest.raises(OpmixError, match="--overwrite"):
        output.write_text("ours")
    assert output.path.read_text() == "mine"


def test_an_earlier_output_that_the_user_has_put_back_is_theirs(tmp_path):
    output = Output(tmp_path / "out", WRITER)
    output.write_text("first")
    output.write_text("second")
    output.path.write_text("first")
    assert list(output.foreign_files()) == [output.path]


def test_the_output_of_another_command_and_an_input_are_not_replaced(tmp_path):
    write_folder(tmp_path / "out", part="old")
    for writer in (Writer("another command"), Writer(WRITER.name, inputs=[tmp_path / "out/part"])):
        with pytest.raises(OpmixError, match="--overwrite"):
            write_folder(tmp_path / "out", writer, part="new")
    assert texts(tmp_path / "out") == {"part": "old"}


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    with pytest.raises(OpmixError, match="--overwrite"), Output(tmp_path / "out", WRITER).writing() as draft:
        draft.write_text("ours")
        (tmp_path / "out").write_text("mine")
    assert texts(tmp_path) == {"out": "mine"}


def test_overwriting_a_folder_keeps_what_is_no_part_of_the_output(tmp_path):
    (tmp_path / "out").mkdir()
    for name in ("notes", "part1", "part2"):
        (tmp_path / "out" / name).write_text("mine")
    write_folder(tmp_path / "out", ALLOWED, part1="new")
    assert texts(tmp_path / "out") == {"notes": "mine", "part1": "new"}
    with pytest.raises(OpmixError, match="is a folder"):
        Output(tmp_path / "out", ALLOWED).write_text("a file")


def test_a_link_is_the_users_and_what_it_points_to_is_never_touched(tmp_path):
    write_folder(tmp_path / "kept", part="old")
    (tmp_path / "link").symlink_to("kept")
    with pytest.raises(OpmixError, match="--overwrite"):
        write_folder(tmp_path / "link", part="new")
    write_folder(tmp_path / "link", ALLOWED, part="new")
    assert texts(tmp_path / "kept") == {"part": "old"} and texts(tmp_path / "link") == {"part": "new"}


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_kill_around_the_rename_leaves_an_output_that_is_still_known(tmp_path, monkeypatch, is_replaced):
    def killed(output, draft):
        if is_replaced:
            draft.replace(output.path)
        raise KeyboardInterrupt

    output = Output(tmp_path / "out", WRITER)
    output.write_text("first")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Output, "replace_by", killed)
        output.write_text("second")
    output.write_text("third")
    assert output.path.read_text() == "third"
