"""Finds the funcol world that each of PyTorch's groups belongs to.

Groups of one world share a thread and their memory, and a cycle among them is found. So every group
is a subgroup of the default group if that is funcol's. Otherwise it is a subgroup of the first
world that has all of its members, and if there is none, the members start one.
"""

import atexit
import sys
import weakref
from dataclasses import dataclass
from typing import Any

import torch.distributed as dist

from funcol import _extension


@dataclass
class _World:
    group: Any
    # For each of PyTorch's global ranks that is a member, its rank here.
    ranks: dict[int, int]


# The default group's world, while the default group is funcol's.
_default: list[_World] = []
# Worlds beside another backend's default group. They last as long as that group does, whichever
# subgroups are destroyed, so that all members of a new group choose the same world.
_beside: "weakref.WeakKeyDictionary[Any, list[_World]]" = weakref.WeakKeyDictionary()


def create_backend(*arguments: Any) -> Any:
    """PyTorch's hook for a new group, which only the members call.

    Given `(store, rank, size, timeout)`, as Gloo's constructor is, it makes a group on its own.
    """
    if isinstance(arguments[0], dist.Store):
        return _extension.load().Group(*arguments, "").as_backend()
    options = arguments[0]
    members = list(options.global_ranks_in_group)
    if not members:
        _default[:] = [_start_world(options, list(range(options.group_size)))]
        return _default[0].group.as_backend()
    world = _find_world(options, members)
    ranks = [world.ranks[member] for member in members]
    return world.group.subgroup(options.group_id, ranks, options.timeout).as_backend()


def _find_world(options: Any, members: list[int]) -> _World:
    if _default and _default[0].group.is_open:
        return _default[0]
    worlds = _beside.setdefault(dist.group.WORLD, [])
    for world in worlds:
        if world.ranks.keys() >= set(members):
            return world
    worlds.append(_start_world(options, sorted(members)))
    return worlds[-1]


def _start_world(options: Any, members: list[int]) -> _World:
    ranks = {member: rank for rank, member in enumerate(members)}
    is_default = not options.global_ranks_in_group
    own = options.group_rank if is_default else ranks[dist.get_rank()]
    note = ""
    if members != list(range(len(members))):
        note = f" (ranks 0 to {len(members) - 1} here are PyTorch's ranks {members})"
    # A later default group may give this group's name, and so its keys, to other members.
    store = dist.PrefixStore(str(hash(tuple(members))), options.store)
    return _World(_extension.load().Group(store, own, len(members), options.timeout, note), ranks)


@atexit.register
def _close_groups() -> None:
    """Finishes pending calls while Python can still run their callbacks and free their tensors."""
    if _extension.load.cache_info().currsize:
        # Python sets this if an exception ends the program.
        _extension.load().close_all(hasattr(sys, "last_value"))
