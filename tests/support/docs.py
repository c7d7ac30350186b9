"""The pages of the manual, and the commands on them."""

import re
import shlex

from tests.support.data import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("framework/pretrained/*/*.md")]


def commands_of(text):
    """As words, without what is marked [optional]."""
    lines = re.findall(r"^    ((?:opmix|python|pip|torchrun) .*)", text.replace("\\\n", ""), re.MULTILINE)
    parts = (re.sub(r" \[[^]]*\]", "", part) for line in lines for part in line.split(" && "))
    return [shlex.split(part, comments=True) for part in parts]
