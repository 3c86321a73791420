"""Write Millrace plugins in Python.

A plugin is a `plugin.py` that marks a function or a class with each role that it has:

    from millrace_guest import Message, stage

    @stage
    def uppercase(message: Message) -> str:
        return message.text().upper()

The decorators return what they are given, so a test simply calls it.
"""

from . import log
from .errors import Failed, PluginError, Refuse, Retry, Unavailable
from .messages import BuildState, Message, Output, Scrap, Settings, Task, Value
from .roles import (
    Builder,
    Decision,
    attempt,
    builder,
    key_filter,
    ready_predicate,
    result_consumer,
    scrap_consumer,
    stage,
    task_source,
)

__all__ = [
    "BuildState",
    "Builder",
    "Decision",
    "Failed",
    "Message",
    "Output",
    "PluginError",
    "Refuse",
    "Retry",
    "Scrap",
    "Settings",
    "Task",
    "Unavailable",
    "Value",
    "attempt",
    "builder",
    "key_filter",
    "log",
    "ready_predicate",
    "result_consumer",
    "scrap_consumer",
    "stage",
    "task_source",
]
