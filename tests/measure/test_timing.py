from types import SimpleNamespace

from hotloop.measure import race, timing


def test_rivals_take_turns_are_waited_for_and_have_their_first_call_apart(monkeypatch):
    calls, waited = [], []
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: sum(waited)))

    def rival(name, seconds):
        cost = seconds if name in calls else 100
        calls.append(name)
        return [SimpleNamespace(block_until_ready=lambda: waited.append(cost))]

    times = race({"a": lambda: rival("a", 1), "b": lambda: rival("b", 3)}, rounds=2)
    assert "".join(calls) == "ababba"
    assert times == {"a": (100, [1, 1]), "b": (100, [3, 3])}
