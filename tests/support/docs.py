"""The pages of the manual, and the commands and examples on them."""

import re
import shlex

from tests.support.data import ROOT

DOCS = ROOT / "docs"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(DOCS.rglob("*.md")), *ROOT.glob("framework/pretrained/*/*.md")]
# Each step of these needs the one before, so a test runs each page whole and in order.
QUICK_START = DOCS / "tutorial/quickstart.md"
TUTORIAL = DOCS / "tutorial/first-forecast.md"
WAKE = DOCS / "tutorial/wake.md"
PRETRAINING = DOCS / "how-to/pretraining.md"  # and so does this one


def commands_of(text):
    """The shell commands in a text, as lists of words, without what is marked [optional]."""
    lines = re.findall(r"^    ((?:opmix|python|pip|torchrun) .*)", text.replace("\\\n", ""), re.MULTILINE)
    parts = (re.sub(r" \[[^]]*\]", "", part) for line in lines for part in line.split(" && "))
    return [shlex.split(part, comments=True) for part in parts]


def blocks_of(text, language):
    """The contents of a text's fenced blocks in one language."""
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def files_of(text):
    """The Python files that a text tells the reader to save, by name."""
    return dict(re.findall(r'```py title="(.*?)"\n(.*?)```', text, re.DOTALL))
