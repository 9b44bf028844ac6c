"""The base of each method's settings, and of the estimators that hold them."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, Self, get_args

import numpy as np

from cobra_gpu.backend import Device
from cobra_gpu.methods.messages import listing

type Seed = int | np.random.Generator | np.random.SeedSequence | None


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What a user can choose about a method. A subclass adds fields, and checks them in `__post_init__`."""

    device: Device = "auto"
    rng: Seed = 0

    @classmethod
    def pick(cls, arguments: Mapping[str, Any]) -> Self:
        """Take the settings from among a public function's arguments, as in ``pick(locals())``."""
        chosen = {field.name: arguments[field.name] for field in fields(cls) if field.name in arguments}
        if chosen.get("rng", 0) is None:  # draw the seed here, so that it can be recorded
            chosen["rng"] = int(np.random.default_rng().integers(2**63))
        return cls(**chosen)

    def record(self) -> dict[str, Any]:
        """The settings but `device`, as values that JSON and AnnData files hold. A generator becomes None."""
        values = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "device"}
        values["rng"] = self.rng if isinstance(self.rng, Integral) and int(self.rng) < 2**63 else None
        return {name: np.asarray(value).tolist() for name, value in values.items()}

    def changed(self, *names: str) -> list[str]:
        """Those of these settings that are not at their defaults."""
        defaults: dict[str, Any] = {field.name: field.default for field in fields(self)}
        return [name for name in names if not np.array_equal(getattr(self, name), defaults[name])]


def no_effect(names: list[str], reason: str) -> list[str]:
    """The note, if there are any `names`, that these options were given in vain."""
    verb = "has" if len(names) == 1 else "have"
    return [f"{listing(f'{name}=' for name in names)} {verb} no effect {reason}."] if names else []


def require_choice(name: str, value: Any, choices: Any) -> None:
    """Refuse a value that is not among those of `choices`, an alias of a `Literal` type."""
    *others, last = allowed = get_args(choices.__value__)
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{name}= must be {listing(map(repr, others))} or {last!r}, not {value!r}.")


def is_count(value: Any, least: int = 1) -> bool:
    """Whether this is a whole number of at least `least`. True and False are not."""
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


class Estimator:
    """scikit-learn's parameter protocol, so that `sklearn.clone` works, without importing scikit-learn.

    A subclass's `__init__` calls ``self._store(locals())``, and its `fit` takes ``pick(self.get_params())``.
    """

    device: Device

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, by name."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        """Change some of the constructor's arguments, for the next fit."""
        if unknown := [name for name in params if name not in self.get_params()]:
            raise ValueError(f"{type(self).__name__} has no parameter {listing(map(repr, unknown))}.")
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        given = {k: v for k, v in self.get_params().items() if repr(v) != repr(defaults[k].default)}
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in given.items())})"

    def _store(self, arguments: Mapping[str, Any]) -> None:
        vars(self).update({name: arguments[name] for name in inspect.signature(type(self)).parameters})
