"""How long tasks tell their caller where they are."""

from collections.abc import Callable

# Called with the name of a long task, the work done and the work in all.
Progress = Callable[[str, int, int], None]
# Not a task but a result, which is told once and always shown.
JOINT_NEWS = "Articles in the joint news set"


def no_progress(task: str, done: int, total: int) -> None:
    pass
