"""Data parallelism: each device takes its own part of every batch, and all take the mean of their gradients.

That mean is a single collective operation on one flat vector. Every host must trace the very same program, as XLA
pairs collectives by their places in it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

Devices = Sequence[Any] | None
_AXIS = "shard"


def stack(trees: Sequence[Any]) -> Any:
    """Trees of one structure as a single one, with a new first axis on every leaf."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


@dataclass(frozen=True)
class Shards:
    """One shard for each device. Without any, there is one shard, on JAX's default device."""

    devices: tuple[Any, ...] = ()

    @classmethod
    def over(cls, devices: Devices) -> Self:
        if devices is None:
            return cls()
        if not isinstance(devices, Sequence) or not devices or not all(isinstance(d, jax.Device) for d in devices):
            raise TypeError(f"`devices` must be a list of JAX devices, such as `jax.devices()`, not {devices!r}.")
        hosts = {device.process_index for device in devices}
        if hosts != {jax.process_index()} and len(hosts) != jax.process_count():
            raise ValueError("`devices` must all be this host's, or come from every host. Pass `jax.devices()`.")
        return cls(tuple(sorted(set(devices), key=lambda device: (device.process_index, device.id))))

    def __len__(self) -> int:
        return max(len(self.devices), 1)

    @property
    def own(self) -> list[int]:
        """The numbers of this host's shards."""
        return [i for i, device in enumerate(self.devices) if device.process_index == jax.process_index()] or [0]

    @property
    def spans_hosts(self) -> bool:
        return len(self.own) < len(self)

    def gather(self, values: Any) -> np.ndarray:
        """(hosts, ...): every host's array, exactly. All must call this, with arrays of one shape and type."""
        values = np.asarray(values)
        if not self.spans_hosts:
            return values[None]
        raw = process_allgather(np.frombuffer(values.tobytes(), np.uint8))  # as bytes, or JAX would narrow them
        return np.frombuffer(raw.tobytes(), values.dtype).reshape(-1, *values.shape)

    def join(self, batches: Sequence[Any]) -> Any:
        """A batch for each of this host's shards, as one."""
        return stack(batches) if self.devices else batches[0]

    def mean(self, tree: Any) -> Any:
        """Within `compile`, the mean over all shards."""
        if not self.devices:
            return tree
        flat, unravel = ravel_pytree(tree)
        return unravel(jax.lax.pmean(flat, _AXIS))

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Compile `function(steps of joined batches, *shared)`, whose result must be the same on every shard."""
        if not self.devices:
            return jax.jit(function)
        mesh, specs = Mesh(np.array(self.devices), (_AXIS,)), (P(None, _AXIS), P())

        def one_shard(batches: Any, shared: Any) -> Any:
            return function(jax.tree.map(lambda x: x[:, 0], batches), *shared)

        def place(tree: Any, spec: P) -> Any:
            sharding = NamedSharding(mesh, spec)
            return jax.tree.map(
                lambda x: (
                    x
                    if getattr(x, "sharding", None) == sharding
                    else jax.make_array_from_process_local_data(sharding, np.asarray(x))
                ),
                tree,
            )

        compiled = jax.jit(jax.shard_map(one_shard, mesh=mesh, in_specs=specs, out_specs=P(), check_vma=False))
        return lambda batches, *shared: compiled(*map(place, (batches, shared), specs))


ONE_SHARD = Shards()
