"""Resuming, growing and sharing a results folder, and what happens when it is damaged."""

import errno
import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import jaxdqn
from jaxdqn import InputError
from jaxdqn.running import runner
from jaxdqn.settings.combination import Settings
from jaxdqn.settings.study import resolve
from jaxdqn.store import checkpoints, files, folder, parts
from jaxdqn.store.manifest import Manifest, code_key
from tests.helpers import assert_same_runs, sweep

STUDY = {"shaping": ["none", "bonus"], "coef": [10, 1000], "seeds": 5}


def stored(path):
    return {part.name: part.read_bytes() for part in parts.paths(path)}


class Stop(Exception):
    pass


def interrupted(out, monkeypatch):
    """A folder with some runs finished, and some checkpointed half-way."""
    save = checkpoints.Checkpoints.save

    def save_then_stop(self, runs, round, state):
        save(self, runs, round, state)
        if max(runs) >= 4 and round >= 100:
            raise Stop

    with monkeypatch.context() as patch, pytest.raises(Stop):
        patch.setattr(runner, "CHUNK_SECONDS", 0)
        patch.setattr(runner, "CHECKPOINT_SHARE", 1e9)
        patch.setattr(checkpoints.Checkpoints, "save", save_then_stop)
        sweep(out, checkpoint_every=0, device="cpu", **STUDY)
    return sorted((out / "checkpoints").iterdir())


def test_a_stopped_sweep_says_so_and_resumes_to_the_same_results(study, tmp_path, monkeypatch):
    assert interrupted(tmp_path, monkeypatch)
    with pytest.warns(UserWarning, match="unfinished"):
        assert 0 < len(jaxdqn.load(tmp_path).runs()["run"]) < 15
    before, rows = stored(tmp_path), []
    assert_same_runs(sweep(tmp_path, callback=rows.append, **STUDY), study)
    assert before.items() <= stored(tmp_path).items() and not (tmp_path / "checkpoints").exists()
    assert min(s for r in rows for n, s in zip(r["run"], r["step"], strict=True) if n == 4) > 1600


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b[:9000] + b"?!?!" + b[9004:]]
)
def test_a_damaged_checkpoint_is_named_and_costs_only_time(
    study, tmp_path, monkeypatch, capsys, damage
):
    paths = interrupted(tmp_path, monkeypatch)
    for path in paths:
        path.write_bytes(damage(path.read_bytes()))
    assert_same_runs(jaxdqn.run(config=tmp_path / "repeat.toml", out=tmp_path), study)
    assert f"{paths[-1].name} is damaged" in capsys.readouterr().out


def test_checkpoint_arrays_have_names_and_those_of_0_2_0_are_discarded(
    study, tmp_path, monkeypatch, capsys
):
    paths = interrupted(tmp_path, monkeypatch)
    for path in paths:
        with files.open_arrays(path) as saved:
            arrays = dict(saved)
        assert arrays["state.agent.learner.params"][0].shape == study.stored(0, 0).params.shape
        assert arrays["state.round"][0] == arrays["round"]
        head = {name: arrays.pop(name) for name in ("runs", "round")}
        files.write_arrays(path, head | {f"leaf_{i}": x for i, x in enumerate(arrays.values())})
    assert_same_runs(sweep(tmp_path, quiet=False, **STUDY), study)
    out = " ".join(capsys.readouterr().out.split())
    assert f"{paths[-1].name} was written by another version" in out and "damaged" not in out


def test_a_checkpoint_is_read_by_name_and_discarded_once(tmp_path):
    state, said = {".a": np.array([1, 2]), ".b": np.array([3, 4])}, []
    checkpoints.Checkpoints(tmp_path, [], said.append).save([5, 6], 10, state)
    found, one = checkpoints.Checkpoints(tmp_path, [5, 6], said.append), np.array([0])
    assert list(found.restore([6], {".b": one, ".a": one}, None).items()) == [
        (".b", [4]),
        (".a", [2]),
    ]
    assert [found.restore([run], {".a": one, ".c": one}, None) for run in (5, 6)] == [None, None]
    assert len(said) == 1 and "another version" in said[0]
    assert not list((tmp_path / "checkpoints").iterdir())


def test_a_study_grows_by_training_only_what_is_new(study, tmp_path):
    small = sweep(tmp_path, shaping="bonus", coef=1000, first_seed=1, seeds=2).runs()
    before, rows = stored(tmp_path), []
    grown = sweep(tmp_path, callback=rows.append, **STUDY)
    assert_same_runs(grown, study)
    assert {run for table in rows for run in table["run"]} == set(range(2, 15))
    assert before.items() <= stored(tmp_path).items()
    for name in ("run", "seed", "coef"):
        assert grown.runs()[name][:2].tolist() == small[name].tolist()


def test_shards_in_any_order_make_the_same_study(study, tmp_path):
    for shard in ("2/3", "0/3"):
        assert not sweep(tmp_path, shard=shard, **STUDY).finished
    assert not (tmp_path / "runs.csv").exists()
    assert_same_runs(sweep(tmp_path, shard="1/3", report=True, **STUDY), study)
    assert (tmp_path / "report.html").exists()
    assert Manifest.read(tmp_path).timing["updates"] == study.manifest.timing["updates"]


@pytest.mark.parametrize(
    "change, message",
    [
        ({"lr": 0.5}, "--lr 0.0.*, where this study has --lr 0.5"),
        ({"coef": 10}, "--coef 1000"),
        ({"seeds": 3}, "seeds 0 to 4"),
        ({"env": "pendulum"}, "--env mountain_car"),
    ],
)
def test_a_different_study_is_refused_with_the_difference(study_copy, change, message):
    before = {path: path.read_bytes() for path in study_copy.glob("*.*")}
    with pytest.raises(InputError, match=message):
        sweep(study_copy, **STUDY | change)
    assert before == {path: path.read_bytes() for path in study_copy.glob("*.*")}


def described(hashed="same", **settings):
    """The manifest of a study of one combination, whose env is not loaded."""
    (c,) = resolve(jaxdqn.Config(**settings)).combinations
    code = {code_key(c.env, c.env, "default"): {"jax": "1", "computation": hashed}}
    return Manifest("", [c], [{}], [], {}, [[0, 0, 2]], code, {}, "")


@pytest.mark.skipif(os.name == "nt", reason="needs symbolic links")
@pytest.mark.parametrize("stored_as", ["task.py", "{}/task.py", "link.py", "../{.name}/task.py"])
def test_a_file_is_one_task_however_its_path_is_spelt(tmp_path, monkeypatch, stored_as):
    monkeypatch.chdir(tmp_path)
    out, stored_as = tmp_path / "runs" / "out", stored_as.format(tmp_path)
    out.mkdir(parents=True)
    for name in ("task.py", "other.py"):
        Path(name).touch()
    Path("link.py").symlink_to("task.py")
    Path("deep").symlink_to(out)
    old = described(env="task.py")  # then spelt as it was typed, as before 0.3.0
    code = {code_key(stored_as, stored_as, "default"): next(iter(old.code.values()))}
    spelt = Settings(old.combinations[0] | {"env": stored_as})
    replace(old, combinations=[spelt], code=code).write(out)
    (out / "repeat.toml").write_text(f'env = "{os.path.abspath(stored_as)}"')

    def accepted(**settings):
        old, grown = folder.merged(out, described(**settings))
        assert old.combinations[0].task_label == grown.combinations[0].task_label
        with pytest.raises(InputError, match="code of .* has changed"):
            folder.merged(out, described("edited", **settings))
        return grown.blocks == old.blocks

    for name in ("./task.py", tmp_path / "task.py", "link.py", "deep/../../task.py"):
        assert accepted(env=name)
    with pytest.raises(InputError, match="different study"):
        accepted(env="other.py")
    monkeypatch.chdir(out)
    assert accepted(config="repeat.toml")


def test_a_folder_with_the_old_threshold_on_changed_physics_resumes(tmp_path):
    physics = {"env": "mountain_car", "env_param": {"force": 0.0005}}
    described(**physics, solved_at=-110).write(tmp_path)
    old, grown = folder.merged(tmp_path, described(**physics))
    assert grown.blocks == old.blocks and grown.combinations[0].solved_at is None


def test_someone_elses_files_are_not_overwritten(tmp_path):
    (tmp_path / "runs.csv").write_text("mine")
    with pytest.raises(InputError, match="would be overwritten"):
        sweep(tmp_path)


@pytest.mark.parametrize(
    "second, clashes",
    [((0, 1), True), ((1, 2), True), ((3, 4), True), ((0, 3), True), ((2, 4), False)],
)
def test_a_second_writer_of_the_same_runs_is_refused(study, tmp_path, second, clashes):
    with folder.claim(tmp_path, study.manifest, "", (1, 2)):
        try:
            with folder.claim(tmp_path, study.manifest, "", second):
                refused = False
        except InputError as error:
            refused = "already training" in str(error)
    assert refused == clashes


def test_a_full_disk_is_reported_and_loses_nothing(study_copy, monkeypatch):
    def half_written(file, **arrays):
        file.write(b"PK")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = stored(study_copy)
    monkeypatch.setattr(files.np, "savez", half_written)
    with pytest.raises(jaxdqn.StorageError, match="No space left"):
        sweep(study_copy, **STUDY | {"seeds": 6})
    assert stored(study_copy) == before and len(list((study_copy / "parts").iterdir())) == len(
        before
    )


def test_a_read_only_folder_is_reported_and_still_loads(study_copy, monkeypatch):
    real = os.open

    def refuse(path, flags, *args, **options):  # permission bits would not stop root
        if str(study_copy) in str(path) and flags & (os.O_RDWR | os.O_WRONLY):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        return real(path, flags, *args, **options)

    monkeypatch.setattr(os, "open", refuse)
    with pytest.raises(InputError, match="Cannot write to the folder .* Read-only"):
        sweep(study_copy, **STUDY | {"seeds": 6})
    assert jaxdqn.load(study_copy).finished


def test_one_policy_loads_without_reading_the_others(study, study_copy):
    path, _ = parts.index(study_copy)[0]
    weights = study.stored(0, "final").params.tobytes()
    path.write_bytes(path.read_bytes().replace(weights, bytes(len(weights))))
    results = jaxdqn.load(study_copy)
    assert all(results.policy(run)([-0.5, 0]) in range(3) for run in range(1, 15))
    with pytest.raises(InputError, match="damaged"):
        results.policy(0)


def test_a_newer_or_damaged_folder_gets_a_clear_error(study_copy, tmp_path):
    with pytest.raises(InputError, match="not a results folder"):
        jaxdqn.load(tmp_path)
    part, path = parts.paths(study_copy)[0], study_copy / "manifest.json"
    part.write_bytes(part.read_bytes()[:-40])
    with pytest.raises(InputError, match=f"{part.name} is damaged"):
        jaxdqn.load(study_copy)
    content = json.loads(path.read_text())
    for text, message in [
        (json.dumps(content | {"format": 99}), "format 99, newer"),
        (json.dumps(content | {"blocks": [[7, 0, 1]]}), "damaged"),
        (json.dumps(content)[:50], "damaged"),
        ("[]", "damaged"),
    ]:
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            jaxdqn.load(study_copy)
