"""How to fit: small, frozen settings objects. The engines beside this module do the work."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any, Self

import numpy as np
from numpyro.distributions import Distribution
from numpyro.infer.autoguide import AutoGuide

from ppl_inference.arguments import check_choice, check_count, check_flag, check_positive, check_probability, check_type

_FEWEST_COOLING_SWEEPS = 40
_COLDEST = 1e-4  # the exact sweep divides by the temperature, in integers of limited range
SAMPLERS = ("auto", "exact", "alias")


@dataclass(frozen=True)
class Annealing:
    """The temperatures of the Gibbs sampler's warm-up. Sweep j runs at `floor + start * decay ** j`.

    Args:
        start: the first temperature. `Annealing(1)` does not anneal.
        decay: the factor from one sweep to the next. Without it, the temperature falls geometrically to 1 over the
            first half of the warm-up, or its first 40 sweeps if that is longer. The rest lets the chain settle.
        floor: added to every temperature.
    """

    start: float = 3.0
    decay: float | None = None
    floor: float = 0.0

    def __post_init__(self) -> None:
        check_positive("start", self.start)
        check_type("decay", self.decay, Real | None, "a number above 0 and at most 1")
        check_type("floor", self.floor, Real, "a number of at least 0")
        if self.decay is not None and not 0 < self.decay <= 1:
            raise ValueError(f"`decay` must be above 0 and at most 1, not {self.decay!r}.")
        if not 0 <= self.floor < np.inf:
            raise ValueError(f"`floor` must be a finite number of at least 0, not {self.floor!r}.")

    @classmethod
    def paper(cls) -> Self:
        """Foulds's schedule, meant for 1,000 sweeps.

        Returns:
            The schedule 0.0001 + 10 * 0.99 ** j, which ends near temperature 0.
        """
        return cls(start=10.0, decay=0.99, floor=1e-4)

    def temperatures(self, sweeps: int) -> np.ndarray:
        """The schedule for one warm-up.

        Args:
            sweeps: the length of the warm-up.

        Returns:
            The temperature of each sweep.
        """
        check_count("sweeps", sweeps, least=0)
        if self.decay is None:
            n_cooling = min(sweeps, max(sweeps // 2, _FEWEST_COOLING_SWEEPS))
            cooling = np.geomspace(self.start, 1, n_cooling + 1)[:-1]
            schedule = np.concatenate([cooling, np.ones(sweeps - n_cooling)])
        else:
            schedule = self.start * self.decay ** np.arange(sweeps)
        return np.maximum(self.floor + schedule, _COLDEST)


@dataclass(frozen=True, kw_only=True, repr=False)
class Method:
    """What every method has. Its `repr` leaves out the defaults."""

    progress: bool | None = None

    def __post_init__(self) -> None:
        if self.progress is not None:
            check_flag("progress", self.progress)

    def __repr__(self) -> str:
        changed = [setting.name for setting in fields(self) if getattr(self, setting.name) != setting.default]
        arguments = ", ".join(f"{name}={getattr(self, name)!r}" for name in changed)
        return f"{type(self).__name__}({arguments})"


@dataclass(frozen=True, kw_only=True, repr=False)
class Minibatch(Method):
    """The settings that `MAP`, `EM` and `SVI` share."""

    optimizer: Any = None
    learning_rate: float = 0.03
    batch_size: int | None = None
    max_steps: int = 20_000
    validation: float = 0.1
    patience: int = 3
    refit: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.optimizer is not None:
            has_methods = hasattr(self.optimizer, "init") and hasattr(self.optimizer, "update")
            from_numpyro = type(self.optimizer).__module__.startswith("numpyro")
            if not has_methods or from_numpyro or isinstance(self.optimizer, type):
                raise TypeError(f"`optimizer` must be made by optax, as `optax.adagrad(0.1)` is: {self.optimizer!r}.")
            if self.learning_rate != Minibatch.learning_rate:
                raise ValueError("`learning_rate` is for the default Adam. Give yours to the optimiser itself.")
        check_positive("learning_rate", self.learning_rate)
        check_count("max_steps", self.max_steps)
        check_count("patience", self.patience)
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size)
        check_flag("refit", self.refit)
        if not isinstance(self.validation, Real) or not 0 <= self.validation < 1:
            raise ValueError(f"`validation` is a share of the rows, from 0 to below 1, not {self.validation!r}.")


@dataclass(frozen=True, kw_only=True, repr=False)
class MAP(Minibatch):
    """The posterior's mode, by minibatch gradient steps with early stopping.

    Args:
        optimizer: an optax optimiser. The default is Adam. Its steps are shortened once the score levels off.
        learning_rate: that of the default Adam.
        batch_size: rows in a batch. The default depends on the data's size.
        max_steps: the most steps that may lead to the result.
        validation: the share of rows held out to stop early and to choose prior scales.
        patience: epochs without a gain in the score, after which a phase of training ends. For a wide matrix or
            text, whose steps are costly, the phases before the last wait for only one.
        refit: repeat the chosen steps on all rows, so that the validation rows train too. Where steps are costly,
            only the last stretch is on all rows.
        progress: show a progress bar. By default, only in a terminal or notebook.
    """


@dataclass(frozen=True, kw_only=True, repr=False)
class EM(Minibatch):
    """The posterior's mode, by gradient steps on the expected complete log-likelihood.

    Args:
        optimizer, learning_rate, batch_size, max_steps, validation, patience, refit, progress: as for `MAP`.
    """


@dataclass(frozen=True, kw_only=True, repr=False)
class SVI(Minibatch):
    """Stochastic variational inference.

    Args:
        guide: a NumPyro autoguide class, or a function like one: `guide(program, init_loc_fn=...)`.
            The default is a mean-field normal.
        draws: how many draws from the guide stand for the posterior.
        optimizer, learning_rate, batch_size, max_steps, validation, patience, refit, progress: as for `MAP`.
    """

    guide: Callable[..., Any] | None = None
    draws: int = 200

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("draws", self.draws)
        if self.guide is not None and not _makes_guides(self.guide):
            raise TypeError(
                "`guide` must be a NumPyro autoguide class, such as `AutoNormal`, or a function that takes "
                f"`(program, init_loc_fn)`, not {self.guide!r}."
            )


def _makes_guides(guide: Any) -> bool:
    """An instance of a guide or of a distribution can be called too, but not on a program."""
    if isinstance(guide, AutoGuide | Distribution):
        return False
    try:
        inspect.signature(guide).bind("program", init_loc_fn=None)
    except TypeError:
        return False
    return True


@dataclass(frozen=True, repr=False)
class Sampler(Method):
    """The settings that `NUTS` and `Gibbs` share."""

    warmup: int
    draws: int
    chains: int

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("warmup", self.warmup, least=0)
        check_count("draws", self.draws)
        check_count("chains", self.chains)


@dataclass(frozen=True, repr=False)
class NUTS(Sampler):
    """The No-U-Turn sampler on the whole data, for small problems. Chains start around a MAP fit.

    Args:
        warmup: draws that tune the sampler, and are discarded.
        draws: draws that each chain keeps.
        chains: independent runs.
        target_accept_prob: higher values take shorter steps, which diverge less often.
        max_tree_depth: a draw takes at most 2 ** this many gradients.
        progress: show a progress bar. By default, only in a terminal or notebook.
    """

    warmup: int = 300
    draws: int = 300
    chains: int = 2
    target_accept_prob: float = field(default=0.8, kw_only=True)
    max_tree_depth: int = field(default=8, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("max_tree_depth", self.max_tree_depth)
        check_probability("target_accept_prob", self.target_accept_prob)


@dataclass(frozen=True, repr=False)
class Gibbs(Sampler):
    """Collapsed Gibbs sampling of the topic model. Chains run on threads.

    A setting that is None or "auto" is filled in from the number of topics and the length of the text, whatever else is
    given. The fit's `method` has the values that were used.

    Args:
        warmup: annealed sweeps over the corpus, which are discarded.
        draws: sweeps at temperature 1. By default the two come to about a second's work: from 200 sweeps for a small
            corpus down to 12, or to 7 with over 200 topics.
        chains: independent runs. Predictions average over them.
        sampler: "exact" draws from the full conditional, "alias" is Metropolis-Hastings-Walker, and
            "auto" picks by the number of topics.
        start: "shared" begins every chain from one factorisation of the passages, so that a topic has one number in
            all of them, and answers pool them. From "random" starts they differ more, which predicts a little better.
            "auto" shares it for up to 200 topics.
        annealing: the warm-up's temperatures. The default cools from 1.5 in a few sweeps, or with over 200 topics
            is `Annealing(2)`.
        proposals: for "alias", proposals per token in each sweep.
        keep: how many of each chain's draws, evenly spaced, keep their assignments. The default is all of them,
            up to 25 million assignments.
        progress: show a progress bar. By default, only in a terminal or notebook.
    """

    warmup: Any = None
    draws: Any = None
    chains: int = 4
    sampler: str = "auto"
    start: str = field(default="auto", kw_only=True)
    annealing: Any = field(default=None, kw_only=True)
    proposals: int = field(default=2, kw_only=True)
    keep: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        warmup, draws = (1 if x is None else x for x in (self.warmup, self.draws))
        Sampler(warmup, draws, self.chains, progress=self.progress)  # which checks them
        check_choice("sampler", self.sampler, SAMPLERS)
        check_choice("start", self.start, ("auto", "shared", "random"))
        check_count("proposals", self.proposals, least=2)
        if not isinstance(self.annealing, Annealing | None):
            raise TypeError(f"`annealing` must be an `Annealing(...)`, not {self.annealing!r}.")
        if self.keep is not None:
            check_count("keep", self.keep)


@dataclass(frozen=True, repr=False)
class GivenDraws(Method):
    """The `method` of a fit that `from_draws` made. Nothing can be fitted by it."""

    chains: int
    draws: int
