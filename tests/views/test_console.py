"""The progress line."""

from types import SimpleNamespace

from jaxdqn.views import console


def test_only_a_wait_within_training_is_put_down_to_long_episodes(monkeypatch, capsys):
    clock = SimpleNamespace(now=1.0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(console, "time", clock)
    meter = console.Meter(console.Screen(), 100)
    meter(0, restored=True)
    clock.now += 1
    meter(50)
    clock.now += 60  # the next group compiles
    meter(0, restored=True)
    assert "long episodes" not in capsys.readouterr().out
    clock.now += 30
    meter(0)
    assert "long episodes, for 30 s" in capsys.readouterr().out
