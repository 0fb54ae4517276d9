"""Stream every evaluation to TensorBoard while the sweep trains. Needs tensorboardX.

python examples/tensorboard_stream.py
tensorboard --logdir runs/tensorboard
"""

from typing import Any

import numpy as np
from tensorboardX import SummaryWriter

import jaxdqn


def main(logdir: str = "runs/tensorboard", **settings: Any) -> jaxdqn.Results:
    with SummaryWriter(logdir) as writer:

        def log(rows: dict[str, np.ndarray]) -> None:
            for name in rows.keys() - {"run", "step"}:
                for run, step, value in zip(rows["run"], rows["step"], rows[name], strict=True):
                    if np.isfinite(value):
                        writer.add_scalar(f"{name}/run {run}", value, step)

        return jaxdqn.run(jaxdqn.Config(env="pendulum", seeds=4), callback=log, **settings)


if __name__ == "__main__":
    main()
