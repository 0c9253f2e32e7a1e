"""The baselines that a paper's optimizer must beat: random search, and Optuna's TPE."""

import numpy as np

from malsight.training.optimizers.interface import OptimizerConfig, Proposals


def run_random_search(config: OptimizerConfig) -> Proposals:
    """Run a random search.

    Args:
        config: The optimizer's inputs.

    Yields:
        Populations of uniformly random points.
    """
    yield config.sample_initial_population()
    while True:
        yield config.rng.random((config.population, config.dimensions))


def run_tpe(config: OptimizerConfig) -> Proposals:
    """Run Optuna's tree-structured Parzen estimator.

    Args:
        config: The optimizer's inputs.

    Yields:
        One point at a time.
    """
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    seed = int(config.rng.integers(1 << 31))
    sampler = optuna.samplers.TPESampler(n_startup_trials=config.population, seed=seed)
    study = optuna.create_study(sampler=sampler)
    axis_names = [str(axis) for axis in range(config.dimensions)]
    if config.start is not None:
        study.enqueue_trial(dict(zip(axis_names, config.start.tolist(), strict=True)))
    while True:
        trial = study.ask()
        errors = yield np.array([[trial.suggest_float(name, 0, 1) for name in axis_names]])
        study.tell(trial, float(errors[0]))
