import json
from pathlib import Path

import numpy as np
import pytest

from jaxdqn import Config, InputError, cli
from jaxdqn.loading.builder import prepare
from jaxdqn.settings.baseline import pair_with_baselines
from jaxdqn.settings.schedule import Schedule
from jaxdqn.settings.study import resolve
from jaxdqn.settings.values import split_reference
from tests.helpers import ROOT, declaring


def study(**settings):
    return resolve(Config(**settings), declaring({"signal": "speed"}))


def labels(**settings):
    found = study(**settings)
    return [c.label(found.axes) for c in found.combinations]


def test_the_default_study_compares_shapings_and_env_alone_does_not():
    assert {c.shaping for c in study().combinations} == {"none", "bonus", "potential"}
    assert len(study().combinations) >= 5 and len(study().seeds) >= 8
    assert [c.shaping for c in study(env="pendulum").combinations] == ["none"]


def test_combinations_that_train_the_same_thing_count_once():
    found = labels(env="mountain_car", shaping=["none", "potential"], coef=[30, 100, 100.0])
    assert found == ["none", "potential coef=30", "potential coef=100"]


def test_a_coefficient_alone_means_potential():
    assert study(env="mountain_car", coef=5).combinations[0].shaping == "potential"


def test_later_sources_override_earlier_ones(tmp_path):
    (tmp_path / "s.toml").write_text('preset = "mountain-car-article"\nlr = 0.5\ngamma = 0.5\n')
    found = study(config=tmp_path / "s.toml", gamma=0.25, coef=7)
    assert {(c.lr, c.gamma, c.loss, c.test_episodes) for c in found.combinations} == {
        (0.5, 0.25, "huber", 512)
    }
    assert [c.coef for c in found.combinations] == [None, 7, 7]
    assert labels(preset="mountain-car-article", shaping="none") == ["mountain_car"]


@pytest.mark.parametrize(
    "preset", ["mountain-car-article", "mountain-car-article-printed", "pendulum-article"]
)
def test_the_article_presets_resolve_as_in_0_2_0(preset):
    common, varied = json.loads((ROOT / "tests/data/presets-0.2.0.json").read_text())[preset]
    since = {"rule": "dqn", "optimizer": "adam", "explore": "plain", "time_limit": "truncates"}
    since["relative_errors"] = False
    for found, own in zip(prepare(Config(preset=preset))[0].combinations, varied, strict=True):
        assert found == dict.fromkeys(found) | common | own | since


def test_ranges_and_arrays_are_axes():
    coefs = [c.coef for c in study(env="pendulum", coef="log:1:1000:20").combinations]
    np.testing.assert_allclose(coefs, np.geomspace(1, 1000, 20), rtol=1e-5)
    assert labels(env="pendulum", n_step="lin:1:5:3") == ["n_step=1", "n_step=3", "n_step=5"]
    assert labels(env="pendulum", n_step=np.arange(1, 3)) == ["n_step=1", "n_step=2"]


def test_a_range_of_whole_numbers_is_rounded_also_in_the_stored_config(tmp_path):
    config = Config(
        env="mountain_car", steps="log:1e4:1e6:4", env_param={"max_steps": "log:20:200:3"}
    )
    found, _ = prepare(config)
    assert {c.steps for c in found.combinations} == {10_000, 46_416, 215_443, 1_000_000}
    assert {c["env.max_steps"] for c in found.combinations} == {20, 63, 200}
    (tmp_path / "repeat.toml").write_text(found.to_toml(tmp_path))
    again, _ = prepare(Config(config=tmp_path / "repeat.toml"))
    assert {c.identity for c in again.combinations} == {c.identity for c in found.combinations}


def test_changed_physics_have_no_threshold_unless_one_is_given():
    def thresholds(**settings):
        return [c.solved_at for c in prepare(Config(**settings))[0].combinations]

    physics = {"env": "mountain_car", "env_param": {"force": [0.001, 0.0005]}}
    assert thresholds(**physics) == [-110, None]
    assert thresholds(**physics, solved_at=-150) == [-150, -150]
    tuned = Config(env="CartPole-v1", env_param={"length": [0.5, 1]})
    found = resolve(tuned, declaring({"env.length": 0.5})).combinations
    assert [c.solved_at for c in found] == [475, None]


def env_params(words):
    parser = cli.Parser("sweep", "", "")
    parser.add_settings(["env_param"])
    return cli.config_from(parser.read(["--env-param", *words.split()])).env_param


@pytest.mark.parametrize("words", ["a=0,001", "a 0,05", "a=-0,5", "a=1,000", "a=lin:0,01:1:3"])
def test_a_decimal_comma_is_named(words):
    with pytest.raises(InputError, match="--env-param a=.* decimal comma"):
        env_params(words)


@pytest.mark.parametrize("values", ["0,10,30", "0.2,1", "1,0", "1,0.5", "1e-05,0,-1"])
def test_a_list_is_not_taken_for_a_decimal_comma(values):
    assert env_params(f"a={values}") == {"a": values.split(",")}


def test_default_steps_and_buffer_follow_the_environments():
    few, many = study(env="mountain_car", num_envs=[16, 4096]).combinations
    assert Schedule.of(many).rounds == Schedule.of(few).rounds
    assert many.buffer_size >= 200 * 4096


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"lr": 0}, "--lr must be a number above 0"),
        ({"lr": "0,001"}, "decimal comma"),
        ({"lr": "log:0,1:1:3"}, "decimal comma"),
        ({"lr": "nan"}, "--lr"),
        ({"lr": True}, "--lr"),
        ({"lr": []}, "--lr was given an empty list"),
        ({"gamma": 1.5}, "--gamma"),
        ({"batch_size": 2.5}, "--batch-size must be a whole number"),
        ({"seeds": 0}, "--seeds"),
        ({"seeds": 10**6}, "limit is 1,000,000"),
        ({"lr": "log:1:2:1000", "gamma": "lin:0:1:1000"}, "limit is 100,000"),
        ({"coef": "log:0:1:5"}, "--coef"),
        ({"hidden": "32,32"}, "--hidden"),
        ({"hidden": [64, 32]}, "32x32"),
        ({"hidden": ["64", "64"]}, "32x32"),
        ({"double": "maybe"}, "--double must be true or false"),
        ({"shaping": "potentail"}, "did you mean 'potential'"),
        ({"preset": "pendulum-artcle"}, "did you mean 'pendulum-article'"),
        ({"shaping": "none", "coef": 3}, "--coef has no effect"),
        ({"lottery": 0.5}, "--lottery has no effect without --replay best"),
        ({"polyak": 0.1, "target_period": 5}, "--target-period has no effect"),
        ({"steps": 1000, "warmup": 1000}, "must exceed --warmup"),
        ({"steps": 20, "warmup": 0}, "--n-step"),
        ({"steps": 1600, "evals": 101}, "--evals"),
        ({"buffer_size": 10}, "--buffer-size"),
        ({"shard": "3/3"}, "--shard"),
        ({"baseline": "lr=7"}, "matches no combination"),
        ({"case": [{"seeds": 3}]}, "cannot be in a case"),
        ({"config": "missing.toml"}, "missing.toml"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        study(**settings)


def test_a_config_saved_on_windows_gives_the_same_study(tmp_path):
    clean = Path(__file__).parents[2] / "examples" / "study.toml"
    saved = tmp_path / "saved.toml"
    saved.write_bytes(b"\xef\xbb\xbf" + clean.read_bytes().replace(b"\n", b"\r\n"))
    assert study(config=saved).combinations == study(config=clean).combinations
    assert len(study(config=saved).combinations) == 8


@pytest.mark.parametrize(
    "content, message",
    [
        (b"batchsize = 3", "did you mean 'batch_size'"),
        (b"[[case]]\ncoeff = 3", "did you mean 'coef'"),
        (b"lr = ", "not valid TOML"),
        (b"", "no settings"),
        ("lr = 1".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_bad_config_file_is_explained(tmp_path, content, message):
    (tmp_path / "s.toml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        study(config=tmp_path / "s.toml")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"preset": "mountain-car-article", "shaping": "none"},
        {"preset": "pendulum-article", "baseline": "lottery=0", "first_seed": 3},
        {"env": ["mountain_car", "pendulum"], "num_envs": [16, 64], "polyak": [0, 0.1]},
        {"env": "mine.py:Task", "env_param": {"mass": [1, 2]}, "shaping": "sub/my.py:f"},
        {"env": "pendulum", "shaping": ["none", "my.py:f"], "baseline": "./my.py:f"},
    ],
)
def test_the_stored_config_repeats_the_study(tmp_path, monkeypatch, settings):
    monkeypatch.chdir(tmp_path)
    Path("my.py").touch()
    first, folder = study(**settings), Path("runs/a")
    folder.mkdir(parents=True)
    (folder / "repeat.toml").write_text(first.to_toml(folder))
    again = study(config=folder / "repeat.toml")
    for name in ("combinations", "seeds", "axes", "baseline"):
        assert getattr(again, name) == getattr(first, name)


def test_a_reference_keeps_its_drive_letter():
    assert split_reference(r"C:\x.py:name") == (r"C:\x.py", "name")
    assert split_reference(r"C:\x.py") == (r"C:\x.py", "")


def pairs(**settings):
    found = study(**settings)
    names = [c.label(found.axes) for c in found.combinations]
    paired = pair_with_baselines(found.combinations, found.axes, found.baseline)
    return {names[i]: names[j] for i, j in paired.items()}


def test_the_baseline_is_unshaped_and_alike_on_other_axes():
    assert pairs(env="pendulum", shaping=["bonus", "none"], lr=[1, 2]) == {
        "bonus lr=1": "none lr=1",
        "bonus lr=2": "none lr=2",
    }


def test_without_shaping_the_baseline_is_the_first_or_the_one_asked_for():
    assert pairs(env="pendulum", lr=[1, 2, 3]) == {"lr=2": "lr=1", "lr=3": "lr=1"}
    assert pairs(env="pendulum", lr=[1, 2], baseline="lr=2") == {"lr=1": "lr=2"}


def test_different_tasks_are_never_compared():
    assert pairs(env=["pendulum", "mountain_car"]) == {}
    physics = {"env": "pendulum", "env_param": {"torque": [1, 2]}}
    assert pairs(**physics) == {}
    assert pairs(**physics, lr=[1, 2]) == {
        "lr=2 env.torque=1": "lr=1 env.torque=1",
        "lr=2 env.torque=2": "lr=1 env.torque=2",
    }
    assert pairs(**physics, baseline="env.torque=2") == {"env.torque=1": "env.torque=2"}
