"""The charts' library, bundled once."""

import sys

import pytest

from jaxdqn.views import vega


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it moves the cache by XDG_CACHE_HOME")
def test_another_process_bundles_it_once_and_a_cache_is_not_needed(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "vl_convert", None)  # so this process cannot
        vega.bundle_meanwhile()
        script = vega.script()
        vega.bundle_meanwhile()
    assert "vegaEmbed" in script and not vega._bundlers

    (blocked := tmp_path / "a file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(blocked))
    vega.bundle_meanwhile()
    assert "vegaEmbed" in vega.script()
