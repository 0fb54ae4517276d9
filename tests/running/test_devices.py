"""GPUs that fail, are shared or fill up, as mocks; and the cache of programs."""

import shutil
import tracemalloc
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import jaxdqn
from jaxdqn.running import cache, cluster, gpus, runner, saving
from jaxdqn.running.machine import Machine
from jaxdqn.store import checkpoints
from tests.helpers import TINY, assert_same_runs, by_identity, command, flags, sweep
from tests.running.test_runner import plan, pretend

OLD_DRIVER = "CUDA driver version is insufficient"
FULL = jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9")


@pytest.fixture
def host(monkeypatch, tmp_path):
    """Sets what JAX answers for the backends `gpu` and `cuda`, and how the plugin starts."""
    real = jax.local_devices

    def have(gpu="Unknown backend: 'gpu'", cuda="Unknown backend cuda", plugin=None):
        def local_devices(backend):
            if isinstance(found := {"gpu": gpu, "cuda": cuda}.get(backend), str):
                raise RuntimeError(found)
            return found or real(backend=backend)

        def initialize():
            if plugin:
                raise RuntimeError(plugin)

        entry = SimpleNamespace(load=lambda: SimpleNamespace(initialize=initialize))
        monkeypatch.setattr(jax, "local_devices", local_devices)
        monkeypatch.setattr(gpus, "_plugins", lambda: [] if plugin is None else [entry])
        monkeypatch.setattr(gpus, "DRIVER_FILES", [tmp_path])

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    before = jax.config.values["jax_platforms"]
    jax.config.update("jax_platforms", None)
    yield have
    jax.config.update("jax_platforms", before)


def card(number=0, stats=None):
    return SimpleNamespace(id=number, device_kind="Card", memory_stats=lambda: stats)


@pytest.mark.parametrize("device", ["auto", "gpu"])
@pytest.mark.parametrize("where", ["gpu", "cuda", "plugin"])
def test_a_gpu_that_fails_to_start_is_named_with_its_error(host, device, where):
    host(**{where: OLD_DRIVER})
    with pytest.raises(jaxdqn.InputError, match=f"failed to start: {OLD_DRIVER}. --device cpu"):
        Machine.find(device)
    assert not Machine.find("cpu").batched


@pytest.mark.parametrize(
    "plugin, advice",
    [(None, "the extra `cuda`"), ("", "sees no card"), ("CUDA_ERROR_NO_DEVICE",) * 2],
)
def test_without_a_card_auto_takes_the_cpu_and_the_advice_fits(host, plugin, advice):
    host(plugin=plugin)
    assert not Machine.find("auto").batched
    with pytest.raises(jaxdqn.InputError, match=advice):
        Machine.find("gpu")


@pytest.mark.parametrize("stats", [None, {}, {"bytes_limit": 0, "bytes_in_use": 0}])
def test_an_allocator_that_reports_no_limit_still_gets_a_plan(host, stats):
    host(gpu=[card(0, stats), card(1, {"bytes_limit": 5000, "bytes_in_use": 1000})])
    assert Machine.find("auto").device_memory == 4000


SLURM = {"SLURM_STEP_NUM_TASKS": 5, "SLURM_STEP_TASKS_PER_NODE": "2(x2),1", "SLURM_PROCID": 3}
SLURM |= {"SLURM_NODEID": 1, "SLURM_LOCALID": 1}
MPI = {"RANK": 6, "SIZE": 8, "LOCAL_RANK": 2, "LOCAL_SIZE": 4}


@pytest.mark.parametrize(
    "variables, visible, share, own",
    [
        (SLURM, 4, (3, 5), [1, 3]),
        (SLURM | {"SLURM_GPUS_PER_TASK": 1}, 1, (3, 5), [0]),
        (SLURM | {"SLURM_TRES_PER_TASK": "gres/gpu:2"}, 2, (3, 5), [0, 1]),
        (SLURM | {"SLURM_GPUS_ON_NODE": 4}, 2, (3, 5), [0, 1]),
        (SLURM | {"SLURM_PROCID": 4, "SLURM_NODEID": 2, "SLURM_LOCALID": 0}, 3, (4, 5), [0, 1, 2]),
        (SLURM | {"SLURM_PTY_PORT": 1}, 2, (0, 1), [0, 1]),
        (SLURM | {f"OMPI_COMM_WORLD_{k}": x for k, x in MPI.items()}, 2, (6, 8), [0]),
    ],
)
def test_a_launcher_gives_each_process_its_share_and_its_cards(
    host, monkeypatch, variables, visible, share, own
):
    host(gpu=[card(i) for i in range(visible)])
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    place = cluster.launched()
    assert place.share == share
    assert [gpu.id for gpu in Machine.find("auto").at(place).workers] == own


@pytest.mark.parametrize("variables", [{"SLURM_STEP_NUM_TASKS": 4}, SLURM | {"SLURM_PROCID": 5}])
def test_a_launchers_faulty_variables_are_refused(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    with pytest.raises(jaxdqn.InputError, match="launcher's variables"):
        cluster.launched()


def test_a_search_says_that_it_cannot_be_shared(monkeypatch, tmp_path):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    with pytest.raises(jaxdqn.InputError, match="cannot be shared among 2 processes"):
        jaxdqn.run_search(env="mountain_car", lr="log:0.001:0.1", out=tmp_path)


def full_above(monkeypatch, width):
    """A wider batch than this gets through one chunk, which is saved, before memory runs out."""
    compile_group, widths = runner.compile_group, []

    def compiled(group, *others):
        def advance(state, hyper, until):
            if group.width > width and np.asarray(state.round)[0] > 0:
                raise FULL
            return own.advance(state, hyper, until)

        widths.append(group.width)
        ((device, own),) = compile_group(group, *others).items()
        return {device: own._replace(advance=advance)}

    monkeypatch.setattr(runner, "compile_group", compiled)
    return widths


@pytest.mark.slow
def test_running_out_of_memory_narrows_the_batch_and_loses_nothing(tmp_path, monkeypatch, capsys):
    pretend(monkeypatch, batched=True, workers=jax.devices()[:1])
    settings = {"lr": 1e-4, "checkpoint_every": 0}
    whole = by_identity(sweep(tmp_path / "whole", seeds=2, **settings))
    widths, restore, resumed = full_above(monkeypatch, 2), saving.restored, []
    monkeypatch.setattr(saving, "restored", lambda *x: resumed.append(restore(*x)) or resumed[-1])
    narrowed = by_identity(sweep(tmp_path / "a", seeds=4, quiet=False, **settings))
    assert widths == [4, 2] and len(narrowed) == 4
    assert [state is not None for state in resumed] == [False, True, True]
    assert "ran out of memory; going on with 2 at once" in capsys.readouterr().out
    for key, run in whole.items():
        np.testing.assert_allclose(narrowed[key][3], run[3], atol=5e-4)


def test_a_run_that_never_fits_ends_in_a_message_and_can_be_resumed(study, tmp_path, monkeypatch):
    settings = {"shaping": ["none", "bonus"], "coef": [10, 1000], "seeds": 5}
    with monkeypatch.context() as patch:
        full_above(patch, 0)
        with pytest.raises(jaxdqn.InputError, match="Even one run does not fit.*RESOURCE_EXH"):
            sweep(tmp_path, **settings)
    assert_same_runs(sweep(tmp_path, **settings), study)


def test_checkpoints_count_against_the_disk(monkeypatch):
    (group,) = plan(**TINY)
    free = SimpleNamespace(free=group.results_bytes + group.checkpoint_bytes // 2)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: free)
    with pytest.raises(jaxdqn.InputError, match="and the checkpoints .* too full"):
        plan(**TINY)


def test_a_checkpoint_is_restored_in_pieces_and_its_damage_is_still_seen(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "PIECE_BYTES", 2**16)
    ring = np.random.default_rng(0).random((3, 100_001, 8), np.float32)
    checkpoints.Checkpoints(tmp_path, [], print).save([4, 5, 6], 1, saving.named({"ring": ring}))

    def restored():
        saved = checkpoints.Checkpoints(tmp_path, [4, 5, 6], print)
        return saving.restored(saved, [5, 4, 4], {"ring": ring[0]}, jax.devices()[0])

    np.testing.assert_array_equal(restored()["ring"], ring[[1, 0, 0]])
    tracemalloc.start()
    restored()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < ring[0].nbytes / 2
    (path,) = (tmp_path / "checkpoints").iterdir()
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    assert restored() is None


def test_xlas_own_caches_are_off():
    with cache.persistent("test"):
        assert jax.config.values["jax_persistent_cache_enable_xla_caches"] == "none"


@pytest.mark.slow
def test_a_cache_entry_that_was_cut_short_is_replaced(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    words = flags(env="mountain_car", seeds=1, report="false", **TINY)

    def train():
        done = command("sweep", *words, cwd=tmp_path, env={"XDG_CACHE_HOME": str(tmp_path)})
        assert done.returncode == 0 and "Warning" not in done.stderr
        return {path: path.stat().st_size for path in tmp_path.glob("jaxdqn/*/*-cache")}

    entries = train()
    largest = max(entries, key=entries.get)
    largest.write_bytes(largest.read_bytes()[:100])
    assert train()[largest] > entries[largest] / 2
