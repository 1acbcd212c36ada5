import re

from hotloop.loop import Status
from support import ROOT, assert_close


def test_the_engines_example_runs():
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/engine.md").read_text(), re.S)
    names = {}
    exec(example, names)
    assert names["chunk"].status is Status.CONVERGED
    assert_close(names["solutions"].state.tolist(), [[1, 2, 3]] * 8, 1e-2)
