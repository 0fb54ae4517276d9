"""Train Stable-Baselines3's DQN on MountainCar with RL Zoo's settings, on one core."""

import json
import sys

import gymnasium
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import EvalCallback, StopTrainingOnRewardThreshold


def main(seed: int, steps: int, solved_at: float) -> None:
    torch.set_num_threads(1)
    model = DQN(
        "MlpPolicy",
        "MountainCar-v0",
        learning_rate=4e-3,
        batch_size=128,
        buffer_size=10_000,
        learning_starts=1000,
        gamma=0.98,
        target_update_interval=600,
        train_freq=16,
        gradient_steps=8,
        exploration_fraction=0.2,
        exploration_final_eps=0.07,
        policy_kwargs={"net_arch": [256, 256]},
        seed=seed,
        device="cpu",
    )
    watch = EvalCallback(
        gymnasium.make("MountainCar-v0"),
        StopTrainingOnRewardThreshold(solved_at),
        n_eval_episodes=16,
        eval_freq=steps // 20,
        verbose=0,
        warn=False,
    )
    model.learn(steps, watch)
    print(json.dumps({"best": float(watch.best_mean_reward), "steps": model.num_timesteps}))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
