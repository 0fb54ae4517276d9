"""Other libraries' names lead to ours by their meaning."""

import pytest

import jaxdqn
from jaxdqn import InputError, sweep
from jaxdqn.settings.config import SPECS
from jaxdqn.settings.hints import MEANINGS


def test_every_hint_leads_from_a_name_we_lack_to_one_we_have():
    assert {ours for ours, _ in MEANINGS.values()} <= set(SPECS)
    assert not set(MEANINGS) & set(SPECS)


def test_a_file_of_zoo_names_gets_every_hint_at_once(tmp_path):
    (tmp_path / "zoo.toml").write_text("n_timesteps = 1e5\nlearning_rate = 0.1\ntrain_freq = 4\n")
    with pytest.raises(InputError) as refusal:
        jaxdqn.make_trainer(config=tmp_path / "zoo.toml")
    for ours in ("steps", "lr", "steps_per_update"):
        assert f"here it is '{ours}'" in str(refusal.value)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("--tau", "--polyak"),
        ("--gradient-steps", "--updates-per-step"),
        ("--learning-starts", "--warmup"),
    ],
)
def test_a_flag_gets_its_hint(theirs, ours):
    with pytest.raises(InputError, match=f"here it is '{ours}'"):
        sweep.main([theirs, "1"])


def test_a_keyword_gets_its_hint():
    with pytest.raises(InputError, match="here it is 'steps'"):
        jaxdqn.make_trainer(total_timesteps=1000)
