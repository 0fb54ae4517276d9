"""GIFs of a policy playing."""

import io
from collections.abc import Sequence

import jax
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from jaxdqn.analysis.playback import Episode, Player
from jaxdqn.loading.user_code import blame
from jaxdqn.settings.schedule import Schedule, snapshot_evals
from jaxdqn.views import style
from jaxdqn.views.verdicts import number

SIDE = 260  # pixels
MAX_FRAMES = 100
MAX_STAGES = 6
PAPER, INK, ACCENT = 0, 1, 2
PALETTE = bytes.fromhex("".join(c[1:] for c in ("#FFFFFF", style.BASELINE, *style.COLOURS)))
FONT = ImageFont.load_default(13)


def playing(player: Player) -> bytes:
    """One episode of the kept network. The file's comment says whose it is."""
    c = next(c for c in player.results.combinations if player.run in c.runs)
    seed, kept = (x[c.runs == player.run][0] for x in (c.seeds, c.measured["kept_return"]))
    whose = f"Run {player.run} ({c.label}, seed {seed}) on {c.settings.task_label}"
    comment = f"{whose}, whose kept_return is {number(kept)}, in one episode."
    return _gif(player, [(f"run {player.run}", player.episodes()[0])], comment)


def stages(player: Player) -> bytes:
    """The snapshots and the final network side by side, from the same start."""
    steps = Schedule.of(player.settings).eval_steps
    saved: list[tuple[str | int, int]] = [
        *enumerate(snapshot_evals(player.settings)),
        ("final", -1),
    ]
    shown = saved[:: -(-len(saved) // MAX_STAGES) * -1][::-1]
    return _gif(player, [(f"{steps[i]:,} steps", player.episodes(name)[0]) for name, i in shown])


def _gif(player: Player, panels: Sequence[tuple[str, Episode]], comment: str = "") -> bytes:
    longest = max(len(episode.actions) for _, episode in panels)
    frames = []
    for time in np.unique(np.linspace(0, longest - 1, MAX_FRAMES).round().astype(int)):
        frame = Image.new("P", (SIDE * len(panels), SIDE + 20), PAPER)
        frame.putpalette(PALETTE)
        for i, (title, episode) in enumerate(panels):
            frame.paste(
                _scene(player, episode, min(time, len(episode.actions) - 1)), (i * SIDE, 20)
            )
            caption = f"{title}: return {number(episode.total)}"
            ImageDraw.Draw(frame).text((i * SIDE + 10, 3), caption, INK, FONT)
        frames.append(frame)
    data = io.BytesIO()
    durations = [40] * (len(frames) - 1) + [800]
    frames[0].save(
        data,
        "GIF",
        save_all=True,
        append_images=frames[1:],
        duration=durations,
        loop=0,
        comment=comment.encode(),
    )
    return data.getvalue()


def _scene(player: Player, episode: Episode, time: int) -> Image.Image:
    """The task's own drawing; else an image observation's cells, or a vector's bars."""
    scene = Image.new("P", (SIDE, SIDE), PAPER)
    pen, obs = ImageDraw.Draw(scene), episode.obs[time]
    if draw := player.task.draw:
        with blame(f"draw of --env {player.settings.env}"):
            for shape in draw(jax.tree.map(lambda x: x[time], episode.states), player.params):
                pixels = (np.asarray(shape, float) * (1, -1) + 1) * SIDE / 2
                if pixels.ndim == 1:
                    pen.ellipse([*(pixels - 9), *(pixels + 9)], ACCENT)
                else:
                    pen.line(pixels.ravel().tolist(), INK, 3)
    elif obs.ndim >= 2:
        frame = obs[0] if player.settings.history > 1 else obs
        lit = np.abs(frame.reshape(*frame.shape[:2], -1)) > 0.5
        cells = np.where(lit.any(axis=-1), ACCENT + lit.argmax(axis=-1) % 7, INK).astype(np.uint8)
        scene.paste(Image.fromarray(cells).resize((SIDE, SIDE), Image.Resampling.NEAREST))
    else:
        series = episode.obs.reshape(len(episode.obs), -1)[:, :32]
        heights = np.nan_to_num(series[time] / (np.abs(series).max(axis=0) + 1e-9))
        width = SIDE / len(heights)
        for i, height in enumerate(heights):
            top, bottom = sorted([SIDE / 2, SIDE / 2 * (1 - 0.9 * height)])
            pen.rectangle([(i + 0.1) * width, top, (i + 0.9) * width, bottom], ACCENT)
    return scene
