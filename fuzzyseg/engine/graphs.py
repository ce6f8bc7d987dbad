"""Dask graphs that add up one result for each chunk of an image."""

from __future__ import annotations

import operator
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dask.delayed import Delayed
from dask.task_spec import DataNode, Task, TaskRef


def sum_over(
    function: Callable[..., Any], arguments: Sequence[tuple], inputs: Mapping | None = None
) -> Delayed:
    """The sum of `function(*each)`. An argument may be a `TaskRef` to a key of the graph `inputs`.

    Results are added in pairs, so few are held at once, and in the order of `blocks.add_up`.
    """
    token = uuid.uuid4().hex
    shared = f"function-{token}"  # it may hold the position of every tile of a file, so it is stored once
    graph: dict[Any, Any] = {**(inputs or {}), shared: DataNode(shared, function)}

    def add_task(name: str, *call: Any) -> TaskRef:
        key = (f"{name}-{token}", len(graph))
        graph[key] = Task(key, *call)
        return TaskRef(key)

    def add_up(parts: Sequence[tuple]) -> TaskRef:
        if len(parts) == 1:
            return add_task("chunk", operator.call, TaskRef(shared), *parts[0])
        middle = len(parts) // 2
        return add_task("sum", operator.add, add_up(parts[:middle]), add_up(parts[middle:]))

    return Delayed(add_up(arguments).key, graph)
