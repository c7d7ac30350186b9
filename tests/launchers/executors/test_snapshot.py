"""A snapshot runs the code as it was at the launch, and does not compile again what has been compiled."""

import os
import py_compile
from importlib.machinery import SourceFileLoader
from unittest import mock

import pytest

from launchers.executors import snapshot


@pytest.mark.parametrize("is_edited", [False, True])
def test_bytecode_is_kept_only_if_it_is_up_to_date(is_edited, tmp_path, monkeypatch):
    source = tmp_path / "checkout/framework/module.py"
    source.parent.mkdir(parents=True)
    source.write_text("value = 1")
    os.utime(source, (1000, 1000))
    py_compile.compile(source, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    if is_edited:
        source.write_text("value = 2")
    monkeypatch.setattr(snapshot, "_ROOT", tmp_path / "checkout")
    snapshot.take_snapshot(tmp_path / "code")

    loader = SourceFileLoader("module", str(tmp_path / "code/framework/module.py"))
    with mock.patch.object(loader, "source_to_code", wraps=loader.source_to_code) as compiling:
        code = loader.get_code("module")
    exec(code, names := {})
    assert (names["value"], compiling.called, code.co_filename) == (1 + is_edited, is_edited, loader.path)
